"""These probes test the settings that show in a single reply, so replies need not repeat.

They are the token cap, the thinking switch, a stop string, a bias, a schema and a grammar.
"""

import re
from collections import Counter
from collections.abc import Iterable

from llmprofiles.audit.apis import ProbeReply, Values
from llmprofiles.audit.report import (
    ProbeResult,
    ProbeStopped,
    honoured,
    ignored,
    inconclusive,
    run_probe,
)
from llmprofiles.audit.server import LONG_TOKENS, AuditedRoute

_MARKER = "zq7"
"""No model writes this unasked, and the prompt does not mention it."""
_MARKER_SCHEMA = {
    "type": "object",
    "properties": {_MARKER: {"type": "boolean"}},
    "required": [_MARKER],
    "additionalProperties": False,
}
_MARKER_GRAMMAR = f'root ::= "{_MARKER}"'
_BIASED_TOKEN = "5000"
"""This id lies past the special tokens and the single bytes, and within any vocabulary."""
_ONE_TOKEN_REPEATED = re.compile(r"(.{1,30}?)\1{2,}")


class TokenCapProbe:
    """This tests the token cap. It starts before the other probes, since it keeps them short."""

    def __init__(self, route: AuditedRoute) -> None:
        self._route = route
        self._replies: dict[str, ProbeReply] = {}
        self._failures: dict[str, ProbeStopped] = {}

    def find_cap(self) -> bool:
        """Give the route a cap that keeps its replies short, and tell whether there is one.

        This also warms the server up. If the route answers nothing, it raises `ProbeStopped`.
        """
        route = self._route
        for values in ({"temperature": 0}, {}):  # Some models take no temperature.
            for cap in route.api.small_caps:
                route.small_cap = cap
                if working_key := self._first_working_key(values):
                    route.cap_key = working_key
                    return True
                if self._replies:
                    route.cap_key = next(iter(self._replies))
                    # The server may have a short cap of its own.
                    return all(reply.length <= LONG_TOKENS for reply in self._replies.values())
        last_key = route.api.cap_keys[-1]
        raise self._failures[last_key]

    def run(self, values: Values, expected_text: str = "") -> ProbeResult:
        """Judge every spelling of the cap, and send those that `find_cap` did not try.

        `expected_text` is the reply to `values`. A late word of it is sent as a stop string, which
        ends a reply whose cap is ignored.
        """
        route = self._route
        opening = " ".join(expected_text.split()[: route.small_cap + 1])
        words = re.findall(r"\w{3,}", expected_text)
        late_words = [word for word in words if word not in opening]
        if late_words:
            values = {**values, "stop": [late_words[-1]]}

        spellings = {}
        for key in route.api.cap_keys:
            spellings[key] = run_probe(self._probe_spelling, key, values)
        best = spellings[route.cap_key]
        for result in spellings.values():
            if result.verdict == "honoured":
                best = result
                break
        return ProbeResult(verdict=best.verdict, evidence=best.evidence, spellings=spellings)

    def _first_working_key(self, values: Values) -> str | None:
        """Try the cap's keys until one holds, and keep the outcome of each."""
        route = self._route
        self._failures.clear()
        for key in route.api.cap_keys:
            try:
                reply = route.send({**values, key: route.small_cap})
            except ProbeStopped as stopped:
                is_first_key = key == route.api.cap_keys[0]
                if is_first_key and not stopped.is_refusal:
                    raise  # The route is missing or broken, whatever the key.
                self._failures[key] = stopped
                continue
            self._replies[key] = reply
            if reply.length <= route.small_cap:
                return key
        return None

    def _probe_spelling(self, key: str, values: Values) -> ProbeResult:
        route = self._route
        cap = route.small_cap
        if key in self._failures:
            return self._failures[key].result
        reply = self._replies.get(key)
        if reply is None:
            reply = route.send({**values, key: cap})

        unit = "tokens" if reply.token_count else "words"
        evidence = f"{key} {cap} gave {reply.length} {unit}"
        if reply.length > cap:
            return ignored(evidence)
        controls = route.plain_replies
        if not controls or any(control.length <= cap for control in controls):
            return inconclusive(f"{evidence}, but a larger cap did not give more")
        if reply.token_count and reply.token_count < cap - 1:
            return inconclusive(f"{evidence}, so the reply ended by itself")
        return honoured(f"{evidence}, and a larger cap gave {controls[0].length}")


class ForcingProbes:
    """These probes force a reply into a shape that the route's plain replies do not have."""

    def __init__(self, route: AuditedRoute, values: Values) -> None:
        """Every request will carry `values` beside the setting under test."""
        self._route = route
        self._values = values
        self._controls = list(route.plain_replies)

    def run(self) -> dict[str, ProbeResult]:
        """Return the result for each field."""
        return {
            # This turns thinking off, so that the others can reach an answer within a few tokens.
            "reasoning": run_probe(self._probe_reasoning),
            "stop": run_probe(self._probe_stop),
            "logit_bias": run_probe(self._probe_logit_bias),
            "json_schema": run_probe(self._probe_constraint, "json_schema", _MARKER_SCHEMA),
            "grammar": run_probe(self._probe_constraint, "grammar", _MARKER_GRAMMAR),
        }

    def _probe_reasoning(self) -> ProbeResult:
        if not any(control.thinks for control in self._controls):
            if self._generate("reasoning", "on").thinks:
                return honoured("it thinks when turned on, and not otherwise")
            return inconclusive("it did not think when turned on; the model may be unable to")
        if not all(control.thinks for control in self._controls):
            return inconclusive("some plain replies think, and some do not")

        reply = self._generate("reasoning", "off")
        if reply.thinks:
            return ignored("it still thinks when turned off")
        self._values = {**self._values, "reasoning": "off"}
        self._controls = [reply]
        return honoured("it thinks, but not when turned off")

    def _probe_stop(self) -> ProbeResult:
        self._require_no_thinking()
        letter = _commonest_letter(control.text for control in self._controls)
        if any(control.text.count(letter) < 2 for control in self._controls):
            return inconclusive("the replies are too short to cut")

        text = self._generate("stop", [letter]).text
        evidence = f"stop {self._route.quote(letter)} gave {self._route.quote(text)}"
        if letter in text[:-1]:  # A server may leave the stop string at the end.
            return ignored(evidence)
        return honoured(evidence)

    def _probe_logit_bias(self) -> ProbeResult:
        if any(_repeats_one_token(control.text) for control in self._controls):
            return inconclusive("plain replies repeat one token too")

        text = self._generate("logit_bias", {_BIASED_TOKEN: 100}).text
        evidence = f"+100 on token {_BIASED_TOKEN} gave {self._route.quote(text)}"
        if _repeats_one_token(text):
            return honoured(evidence)
        is_unchanged = any(text == control.text for control in self._controls)
        if text and (is_unchanged or _is_prose(text)):
            return ignored(evidence)
        return inconclusive(evidence)

    def _probe_constraint(self, field: str, value: object) -> ProbeResult:
        """Send a schema or a grammar that demands the marker, and look for it in the reply."""
        reply = self._generate(field, value, max_tokens=LONG_TOKENS)
        evidence = f"a {field} that demands {_MARKER} gave {self._route.quote(reply.text)}"
        if _MARKER in reply.text:
            return honoured(evidence)
        self._require_no_thinking()
        content = reply.content.lstrip()
        if not content or content.startswith(("{", "`")):
            return inconclusive(evidence)  # The cap may have cut it off before the marker.
        return ignored(evidence)

    def _generate(self, field: str, value: object, *, max_tokens: int | None = None) -> ProbeReply:
        if not self._controls:
            raise ProbeStopped("no plain reply came to compare with")
        return self._route.generate({**self._values, field: value}, max_tokens=max_tokens)

    def _require_no_thinking(self) -> None:
        if any(control.thinks for control in self._controls):
            raise ProbeStopped("the model thinks first, so a short reply does not reach its answer")


def _commonest_letter(texts: Iterable[str]) -> str:
    letters = Counter(character for character in "".join(texts) if character.isalpha())
    return max(letters, key=lambda letter: letters[letter], default="e")


def _repeats_one_token(text: str) -> bool:
    # A server may send any amount of text, and the pattern backtracks.
    without_spaces = "".join(text[:1000].split())
    return _ONE_TOKEN_REPEATED.fullmatch(without_spaces) is not None


def _is_prose(text: str) -> bool:
    """Tell whether more than half of a text's words, and more than three, are different."""
    words = text.split()
    return len(set(words)) > max(len(words) // 2, 3)
