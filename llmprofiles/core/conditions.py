"""The `if` of a profile's `when` block."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import combinations
from typing import NamedTuple

from llmprofiles.base.errors import quote
from llmprofiles.base.origin import Origin
from llmprofiles.settings.thinking import MODES

_LATEST = ":latest"
_PART = re.compile(r"\[!?+.[^\]]*+\]|.", re.DOTALL)


class Condition(NamedTuple):
    """Each member that is not empty must hold. Members are named as a profile names them."""

    origin: Origin
    model: tuple[str, ...] = ()
    not_model: tuple[str, ...] = ()
    reasoning: tuple[str, ...] = ()

    @property
    def tests_model(self) -> bool:
        return bool(self.model or self.not_model)

    def fits_model(self, *names: str) -> bool:
        """Each name is a last path part, and all mean one model. With none, `not_model` holds."""
        if any(_any_fits(self.not_model, name) for name in names):
            return False
        return not self.model or any(_any_fits(self.model, name) for name in names)

    def fits_mode(self, mode: str | None) -> bool:
        return not self.reasoning or mode in self.reasoning

    def written(self) -> dict[str, str | list[str]]:
        tests = {key: getattr(self, key) for key in TESTS}
        return {key: x[0] if len(x) == 1 else list(x) for key, x in tests.items() if x}

    def __str__(self) -> str:
        leads = {"model": "model is", "not_model": "model is not", "reasoning": "reasoning is"}
        return " and ".join(f"{leads[key]} {quote(x)}" for key, x in self.written().items())


TESTS = Condition._fields[1:]


def last_part(model: str) -> str:
    return re.split(r"[/\\]", model.strip().rstrip("/\\"))[-1]


def untagged(model: str) -> str:
    """To Ollama, a name is the same model with and without its default tag."""
    return model.removesuffix(_LATEST)


def possible_modes(conditions: Iterable[Condition]) -> list[str]:
    conditions = list(conditions)
    return [mode for mode in MODES if all(x.fits_mode(mode) for x in conditions)]


def may_hold_together(conditions: Iterable[Condition]) -> bool:
    """False only if no model and mode can meet them all."""
    conditions = list(conditions)
    barred = [pattern for x in conditions for pattern in x.not_model]
    wanted = [
        [p for p in x.model if "/" not in p and not any(_covers(bar, p) for bar in barred)]
        for x in conditions
        if x.model
    ]
    return (
        bool(possible_modes(conditions))
        and all(wanted)
        and all(
            any(_overlap(a, b) for a in ours for b in theirs)
            for ours, theirs in combinations(wanted, 2)
        )
    )


def _any_fits(patterns: tuple[str, ...], name: str) -> bool:
    bare = untagged(name.lower())
    names = (bare, bare + _LATEST) if ":" not in bare else (bare,)
    return any(fnmatchcase(each, pattern.lower()) for pattern in patterns for each in names)


def _covers(wide: str, pattern: str) -> bool:
    """Whether `wide` is sure to match all that `pattern` does."""
    is_plain = not re.search(r"[?\[]", wide + pattern)
    return wide.lower() == pattern.lower() or (is_plain and _any_fits((wide,), pattern))


def _overlap(first: str, second: str) -> bool:
    """Whether one name can match both patterns. A set of letters is taken for any letter."""
    a, b = (_PART.findall(untagged(x.lower())) for x in (first, second))
    reached, pending = set(), [(0, 0)]
    while pending:
        if (place := pending.pop()) in reached:
            continue
        reached.add(place)
        i, j = place
        x, y = "".join(a[i : i + 1]), "".join(b[j : j + 1])
        if "*" in (x, y):
            pending += [(i + 1, j)] * bool(x) + [(i, j + 1)] * bool(y)
        elif x and y and (x == y or "?" in (x, y) or len(x + y) > 2):
            pending.append((i + 1, j + 1))
    return (len(a), len(b)) in reached
