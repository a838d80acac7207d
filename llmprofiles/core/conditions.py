"""A condition is the `if` of a profile's `when` block."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import combinations
from typing import NamedTuple

from llmprofiles.base.errors import quote
from llmprofiles.base.origin import Origin
from llmprofiles.settings.thinking import MODES

TESTS = ("model", "not_model", "reasoning")
"""A condition can have these tests."""

_TEST_IN_WORDS = {"model": "model is", "not_model": "model is not", "reasoning": "reasoning is"}
_DEFAULT_TAG = ":latest"
_PATTERN_SYMBOL = re.compile(r"\[!?+.[^\]]*+\]|.", re.DOTALL)


class Condition(NamedTuple):
    """A condition holds if each test that is not empty does. Tests are named as in a profile."""

    origin: Origin
    model: tuple[str, ...] = ()
    not_model: tuple[str, ...] = ()
    reasoning: tuple[str, ...] = ()

    @property
    def tests_model(self) -> bool:
        return bool(self.model or self.not_model)

    def fits_model(self, *names: str) -> bool:
        """Tell whether the tests hold for a model with all these names, each a last path part.

        Without a name, `not_model` holds and `model` does not.
        """
        if any(_matches_any(name, self.not_model) for name in names):
            return False
        return not self.model or any(_matches_any(name, self.model) for name in names)

    def fits_mode(self, mode: str | None) -> bool:
        return not self.reasoning or mode in self.reasoning

    def written(self) -> dict[str, str | list[str]]:
        """Return the tests as a profile spells them."""
        tests: dict[str, str | list[str]] = {}
        for test in TESTS:
            values = getattr(self, test)
            if len(values) == 1:
                tests[test] = values[0]
            elif values:
                tests[test] = list(values)
        return tests

    def __str__(self) -> str:
        tests = self.written().items()
        return " and ".join(f"{_TEST_IN_WORDS[test]} {quote(value)}" for test, value in tests)


def last_part(model: str) -> str:
    """Return a model's name after its last slash, which is what patterns are matched against."""
    return re.split(r"[/\\]", model.strip().rstrip("/\\"))[-1]


def untagged(model: str) -> str:
    """Cut off Ollama's default tag, with and without which a name is the same model."""
    return model.removesuffix(_DEFAULT_TAG)


def possible_modes(conditions: Iterable[Condition]) -> list[str]:
    """List the thinking modes that meet all of the conditions."""
    modes = list(MODES)
    for condition in conditions:
        modes = [mode for mode in modes if condition.fits_mode(mode)]
    return modes


def may_hold_together(conditions: Iterable[Condition]) -> bool:
    """Tell whether some model and mode may meet all of the conditions. False is certain."""
    conditions = list(conditions)
    if not possible_modes(conditions):
        return False
    barred: list[str] = []
    for condition in conditions:
        barred += condition.not_model
    pattern_lists = []
    for condition in conditions:
        patterns = [pattern for pattern in condition.model if _can_match(pattern, barred)]
        if patterns:
            pattern_lists.append(patterns)
        elif condition.model:
            return False
    return all(_any_overlap(first, second) for first, second in combinations(pattern_lists, 2))


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    name = untagged(name.lower())
    for pattern in patterns:
        if fnmatchcase(name, pattern.lower()):
            return True
        if ":" not in name and fnmatchcase(name + _DEFAULT_TAG, pattern.lower()):
            return True
    return False


def _can_match(pattern: str, barred: Sequence[str]) -> bool:
    """Tell whether a last path part can match `pattern`, and none of `barred`."""
    return "/" not in pattern and not any(_covers(wide, pattern) for wide in barred)


def _covers(wide: str, pattern: str) -> bool:
    """Tell whether `wide` is sure to match all that `pattern` does."""
    if wide.lower() == pattern.lower():
        return True
    has_only_stars = not re.search(r"[?\[]", wide + pattern)
    return has_only_stars and _matches_any(pattern, [wide])


def _any_overlap(first_patterns: Sequence[str], second_patterns: Sequence[str]) -> bool:
    for first in first_patterns:
        if any(_overlap(first, second) for second in second_patterns):
            return True
    return False


def _overlap(first_pattern: str, second_pattern: str) -> bool:
    """Tell whether one name can match both patterns, by walking through both at once."""
    first = _symbols_of(first_pattern)
    second = _symbols_of(second_pattern)
    reached = set()
    pending = [(0, 0)]
    while pending:
        position = pending.pop()
        if position in reached:
            continue
        reached.add(position)
        in_first, in_second = position
        first_symbol = first[in_first]
        second_symbol = second[in_second]
        if not first_symbol and not second_symbol:
            return True
        if "*" in (first_symbol, second_symbol):
            # A star either ends here, or takes in the other pattern's symbol.
            if first_symbol:
                pending.append((in_first + 1, in_second))
            if second_symbol:
                pending.append((in_first, in_second + 1))
        elif _may_be_one_letter(first_symbol, second_symbol):
            pending.append((in_first + 1, in_second + 1))
    return False


def _symbols_of(pattern: str) -> list[str]:
    """Split a pattern into letters, wildcards and `[sets]`. An empty symbol marks its end."""
    return [*_PATTERN_SYMBOL.findall(untagged(pattern.lower())), ""]


def _may_be_one_letter(first: str, second: str) -> bool:
    """Tell whether two symbols can match the same letter. A `[set]` is taken for any letter."""
    if not first or not second:
        return False
    return first == second or "?" in (first, second) or len(first) > 1 or len(second) > 1


def if_text(conditions: Iterable[Condition]) -> str:
    """Spell conditions that must all hold, as messages and tables show them."""
    return "if " + " and ".join(map(str, conditions))
