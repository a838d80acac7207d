"""These probes test the settings that show only when replies are compared.

They are the temperature, the truncation samplers, the seed and the penalties. The *greedy text* is
the reply that always takes the likeliest token, and a *hot* reply is one at a high temperature.

`WholeReplyProbes` needs a server whose greedy text repeats. `FirstTokenProbes` is for the others.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import comb
from typing import Any

from llmprofiles.audit.apis import ProbeReply, Values
from llmprofiles.audit.report import (
    PENALTY_FIELDS,
    TRUNCATION_FIELDS,
    ProbeResult,
    ProbeStopped,
    honoured,
    ignored,
    inconclusive,
    run_probe,
)
from llmprofiles.audit.server import LONG_TOKENS, AuditedRoute
from llmprofiles.base.errors import quote

FINAL_CONTROL_REQUESTS = 2
"""The greedy text must come this many times again after the probes."""
ERROR_RATE = 0.01
"""First tokens pass a field that is in fact ignored at most this often."""

_LEAVES_ONE_TOKEN = {"temperature": 0, "top_k": 1, "top_p": 1e-6, "min_p": 1, "typical_p": 1e-6}
"""Each value leaves one token to sample from. That of `typical_p` need not be the likeliest."""
_SEED = 7
_OTHER_SEED = 8
_SENSITIVE_TO_ROUNDING = ("seed", "typical_p")
"""These fields pick among unlikely tokens, any number of which lie within rounding of another."""

_GREEDY_REPEATS = 3
_BEYOND_ROUNDING = 3
"""Rounding swaps two close tokens, so this many different replies must come from sampling."""
_BEYOND_ROUNDING_IF_SENSITIVE = 5
_SPARE_REQUESTS = 3
_LONG_REPLY_REPEATS = 3
_MIN_WORDS_FOR_A_PENALTY = 8
_FIRST_TOKEN_CONTROLS = 10
_FIRST_TOKEN_TRIALS = 5


class UnsteadyReplies(Exception):
    """A reply that had to repeat did not, so no comparison of whole replies on the route counts."""


@dataclass(frozen=True, kw_only=True)
class ReferenceReply:
    """This is a request's settings, with the text that they gave."""

    values: Values
    text: str


def find_greedy(route: AuditedRoute) -> ReferenceReply | None:
    """Find settings that give the same text each time, and keep the replies as plain ones.

    If the temperature is ignored, a truncation sampler may do it.
    """
    for field in ("temperature", "top_k", "top_p", "min_p"):
        values = {field: _LEAVES_ONE_TOKEN[field]}
        try:
            replies = _generate_while_equal(route, values)
        except ProbeStopped:
            continue
        route.plain_replies.extend(replies)
        text = replies[0].text
        if not text.strip():
            return None
        if replies[-1].text == text:
            return ReferenceReply(values=values, text=text)
    return None


def _generate_while_equal(route: AuditedRoute, values: Values) -> list[ProbeReply]:
    replies = [route.generate(values)]
    while len(replies) < _GREEDY_REPEATS and replies[-1].text == replies[0].text:
        replies.append(route.generate(values))
    return replies


def _find_hot(route: AuditedRoute, *, max_tokens: int | None = None) -> ReferenceReply:
    """Return a reply at the highest temperature that the server accepts, if it accepts any."""
    for temperature in (2, 1):
        values = {"temperature": temperature}
        try:
            reply = route.generate(values, max_tokens=max_tokens)
        except ProbeStopped as stopped:
            if stopped.is_refusal:
                continue
            raise
        return ReferenceReply(values=values, text=reply.text)
    reply = route.generate({}, max_tokens=max_tokens)
    return ReferenceReply(values={}, text=reply.text)


class WholeReplyProbes:
    """These probes compare whole replies with the greedy text, and with hot replies."""

    def __init__(self, route: AuditedRoute, greedy: ReferenceReply) -> None:
        self._route = route
        self._greedy = greedy
        self._hot_values: Values = {}
        self._hot_texts: list[str] = []
        """These are the control: hot replies with no other setting."""
        self._seeded: ReferenceReply | None = None
        """This is a hot reply under a seed. It stays None unless the seed is honoured."""
        self._long_text = ""
        """This is a long reply without a penalty, which the three penalties share."""
        # If the temperature is ignored it may be low, and then replies often agree by chance.
        self._repeats = 2 if "temperature" in greedy.values else 4

    def run(self) -> dict[str, ProbeResult]:
        """Return the result for each field. Later probes use the replies of earlier ones."""
        results = {"temperature": run_probe(self._probe_temperature)}
        for field in TRUNCATION_FIELDS:
            results[field] = run_probe(self._probe_truncation, field)
        results["seed"] = run_probe(self._probe_seed)
        for field in PENALTY_FIELDS:
            results[field] = run_probe(self._probe_penalty, field)
        return results

    def check_default(
        self, field: str, value: Any, results: Mapping[str, ProbeResult]
    ) -> ProbeResult:
        """Test a stated default, which is honoured if leaving the field out is like sending it.

        `results` are those that `run` returned.
        """
        route = self._route
        if field == "temperature" and value == 0:
            count = route.generate_texts({}, 2).count(self._greedy.text)
            evidence = f"{count} of 2 requests that set nothing gave the greedy text"
            if count == 2:
                return honoured(evidence)
            return ignored(evidence)

        verdict = results[field].verdict
        if verdict != "honoured":
            return inconclusive(f"{field} is {verdict} here, so there is nothing to compare with")
        if self._seeded is None:
            return inconclusive("without a seed, two replies cannot be compared")

        if field == "temperature":
            values = {"seed": _SEED}
            without = ReferenceReply(values=values, text=route.generate_long_text(values))
            return self._compare_seeded(without, {field: value}, max_tokens=LONG_TOKENS)
        # In a hot reply, even a small change to a truncation or a penalty shows.
        return self._compare_seeded(self._seeded, {field: value})

    def check_steady(self) -> None:
        """Raise `UnsteadyReplies` unless the greedy text is still the same."""
        texts = self._route.generate_texts(self._greedy.values, FINAL_CONTROL_REQUESTS)
        if set(texts) != {self._greedy.text}:
            raise UnsteadyReplies

    def _probe_temperature(self) -> ProbeResult:
        hot = _find_hot(self._route)
        self._hot_values = hot.values
        self._hot_texts = [hot.text, *self._route.generate_texts(hot.values, self._repeats)]
        if "temperature" not in self._greedy.values:
            return self._expect_greedy_text({"temperature": 0})

        self._require_hot_texts()
        temperature = hot.values.get("temperature", "the default")
        return honoured(
            "replies at temperature 0 are equal, "
            f"and {len(self._hot_texts)} at {temperature} differ from them"
        )

    def _probe_truncation(self, field: str) -> ProbeResult:
        self._require_hot_texts()
        values = {**self._hot_values, field: _LEAVES_ONE_TOKEN[field]}
        if field != "typical_p":
            return self._expect_greedy_text(values)

        texts = self._route.generate_texts(values, self._repeats)
        if _all_equal(texts) and texts[0] not in self._hot_texts:
            return honoured(f"{_describe(values)} gave one text {len(texts)} times")
        return self._confirm_ignored(values, texts)

    def _probe_seed(self) -> ProbeResult:
        self._require_hot_texts()
        values = {**self._hot_values, "seed": _SEED}
        texts = self._route.generate_texts(values, self._repeats)
        if not _all_equal(texts):
            return self._confirm_ignored(values, texts)

        other_reply = self._route.generate({**self._hot_values, "seed": _OTHER_SEED})
        if other_reply.text == texts[0]:
            return self._confirm_ignored(values, texts)
        self._seeded = ReferenceReply(values=values, text=texts[0])
        return honoured(f"one seed gave one text {len(texts)} times, and another did not")

    def _probe_penalty(self, field: str) -> ProbeResult:
        """Try a high and a low value, since a high one leaves a text without repeats as it is."""
        route = self._route
        high = 2
        low = 0.5 if field == "repeat_penalty" else -2
        for value in (high, low):
            if self._changes_greedy_text({field: value}):
                return honoured(f"{field} {value} changed the greedy text")

        # A seeded sample shows a smaller change than the greedy text does.
        reference = self._seeded or self._greedy
        if not self._long_text:
            self._long_text = route.generate_long_text(reference.values)
        penalised_values = {**reference.values, field: low}
        penalised_text = route.generate_long_text(penalised_values)
        if penalised_text != self._long_text:
            # Rounding has more room in a long reply than in the control, so both must repeat.
            for _ in range(_LONG_REPLY_REPEATS):
                self._require_long_text(reference.values, self._long_text)
                self._require_long_text(penalised_values, penalised_text)
            return honoured(f"{field} {low} changed a text that otherwise repeats")

        if len(self._long_text.split()) < _MIN_WORDS_FOR_A_PENALTY:
            return inconclusive("the replies are too short for a penalty to show")
        return ignored(f"neither {field} {high} nor {low} changed the text")

    def _expect_greedy_text(self, values: Values) -> ProbeResult:
        """Judge settings that ought to leave only the likeliest token."""
        texts = self._route.generate_texts(values, self._repeats)
        self._require_hot_texts()
        if set(texts) == {self._greedy.text}:
            return honoured(f"{_describe(values)} gave the greedy text {len(texts)} times")
        return self._confirm_ignored(values, texts)

    def _confirm_ignored(self, values: Values, texts: list[str]) -> ProbeResult:
        """Judge settings whose `texts` were not as expected, taking more replies if need be.

        Rounding also makes replies differ, but seldom in three ways, and later than sampling does.
        """
        texts = texts + self._route.generate_texts(values, _BEYOND_ROUNDING - len(texts))
        # Hot replies are all equal if the server has a seed of its own.
        if _all_equal(self._hot_texts + texts):
            return ignored(f"{_describe(values)} gave the same text as leaving it out")

        needed = _BEYOND_ROUNDING
        if any(field in values for field in _SENSITIVE_TO_ROUNDING):
            needed = _BEYOND_ROUNDING_IF_SENSITIVE
        word_count = _words_until_different(self._hot_texts) + 1
        while _count_openings(texts, word_count) < needed and len(texts) < needed + _SPARE_REQUESTS:
            texts.append(self._route.generate(values).text)

        if _count_openings(texts, word_count) < needed or texts.count(self._greedy.text) > 1:
            return inconclusive(f"with {_describe(values)}, some replies agree and some do not")
        return ignored(f"{_describe(values)} gave {len(set(texts))} different texts")

    def _changes_greedy_text(self, setting: Values) -> bool:
        """Tell whether a setting changes the greedy text. The changed text must repeat."""
        values = {**self._greedy.values, **setting}
        text = self._route.generate(values).text
        if text == self._greedy.text:
            return False
        if self._route.generate(values).text != text:
            raise UnsteadyReplies
        return True

    def _compare_seeded(
        self, without: ReferenceReply, setting: Values, *, max_tokens: int | None = None
    ) -> ProbeResult:
        """Judge a stated default by whether sending it changes a seeded reply."""

        def text_for(values: Values) -> str:
            return self._route.generate(values, max_tokens=max_tokens).text

        with_setting = {**without.values, **setting}
        text = text_for(with_setting)
        if text == without.text:
            return honoured(f"under one seed, sending {_describe(setting)} changes nothing")
        if text_for(with_setting) != text or text_for(without.values) != without.text:
            return inconclusive("replies under one seed did not repeat")
        return ignored(f"under one seed, sending {_describe(setting)} changes the text")

    def _require_hot_texts(self) -> None:
        """Stop the probe unless hot replies came, and none of them is the greedy text."""
        if not self._hot_texts:
            raise ProbeStopped("no replies at a high temperature came to compare with")
        if self._greedy.text in self._hot_texts:
            request = _describe(self._hot_values) or "the default"
            raise ProbeStopped(
                f"{request} also gave the greedy text: "
                "the temperature is ignored or capped, or another setting leaves one token"
            )

    def _require_long_text(self, values: Values, expected: str) -> None:
        if self._route.generate_long_text(values) != expected:
            raise ProbeStopped("longer replies do not repeat")


def _all_equal(texts: list[str]) -> bool:
    return len(set(texts)) == 1


def _count_openings(texts: list[str], word_count: int) -> int:
    """Count how many different ways the texts begin, in their first `word_count` words."""
    return len({tuple(text.split()[:word_count]) for text in texts})


def _words_until_different(texts: list[str]) -> int:
    """Return how many words it takes for the texts to differ by more than rounding explains."""
    for word_count in range(1, LONG_TOKENS):
        if _count_openings(texts, word_count) >= _BEYOND_ROUNDING:
            return word_count
    return LONG_TOKENS


class FirstTokenProbes:
    """These probes use statistics of the first token, where greedy replies do not repeat.

    Batches round differently, and one swapped token changes all that follows. Nothing comes before
    the first token.
    """

    def __init__(self, route: AuditedRoute) -> None:
        self._route = route
        self._max_tokens = 1
        if route.small_cap != route.api.small_caps[0]:  # The server refuses very small caps.
            self._max_tokens = route.small_cap
        self._hot_values: Values = {}
        self._controls: list[str] = []
        """These are the first tokens of hot replies with no other setting."""

    def run(self) -> dict[str, ProbeResult]:
        """Return the result for each field."""
        results = {}
        for field, value in _LEAVES_ONE_TOKEN.items():
            results[field] = run_probe(self._probe, field, value)
        results["seed"] = run_probe(self._probe, "seed", _SEED)
        for field in PENALTY_FIELDS:
            results[field] = inconclusive(
                "greedy replies do not repeat, and the first token does not show a penalty"
            )
        return results

    def _probe(self, field: str, value: float) -> ProbeResult:
        """Judge a setting that ought to give the same first token each time."""
        if not self._controls:
            self._sample_controls()
        values = {**self._hot_values, field: value}
        trials: list[str] = []
        while len(trials) < _FIRST_TOKEN_TRIALS and len(set(trials)) < _BEYOND_ROUNDING:
            trials.append(self._sample(values))

        distinct = len(set(trials))
        evidence = f"{_describe(values)} gave {distinct} different first tokens in {len(trials)}"
        if distinct >= _BEYOND_ROUNDING and field not in _SENSITIVE_TO_ROUNDING:
            return ignored(f"{evidence}, which is more than rounding explains")
        if distinct > 1:
            return inconclusive(f"greedy replies do not repeat, and {evidence}")

        p_value = chance_of_agreeing(trials, self._controls)
        evidence = f"{_describe(values)} gave one first token {len(trials)} times"
        if p_value > ERROR_RATE:
            return inconclusive(f"{evidence}, but that could be chance (p = {p_value:.2g})")
        return honoured(
            f"{evidence}, unlike {len(self._controls)} replies without it (p = {p_value:.2g})"
        )

    def _sample_controls(self) -> None:
        hot = _find_hot(self._route, max_tokens=self._max_tokens)
        controls = [_first_word(hot.text)]
        while len(controls) < _FIRST_TOKEN_CONTROLS:
            controls.append(self._sample(hot.values))
        self._hot_values = hot.values
        self._controls = controls

    def _sample(self, values: Values) -> str:
        reply = self._route.generate(values, max_tokens=self._max_tokens)
        return _first_word(reply.text)


def chance_of_agreeing(trials: list[str], controls: list[str]) -> float:
    """Return the chance that as many tokens as `trials`, picked blindly from both, are all equal.

    This is the p-value of an exact permutation test.
    """
    pool = Counter(trials + controls)
    agreeing_picks = sum(comb(count, len(trials)) for count in pool.values())
    all_picks = comb(pool.total(), len(trials))
    return agreeing_picks / all_picks


def _first_word(text: str) -> str:
    words = text.split()
    if not words:
        return ""
    return words[0]


def _describe(values: Values) -> str:
    """Return a request's settings as evidence words them: `temperature 2 and top_k 1`."""
    return " and ".join(f"{field} {quote(value)}" for field, value in values.items())
