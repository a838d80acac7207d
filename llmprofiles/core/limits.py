"""Caps and locks on one field, and the nearest value that keeps them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from llmprofiles.base.errors import quote
from llmprofiles.base.origin import Origin
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.thinking import USUAL_EFFORT


class Limit(NamedTuple):
    field: str
    origin: Origin
    min: Any = None
    max: Any = None
    allowed: tuple[Any, ...] | None = None
    locked: bool = False
    reject: bool = False
    """Refuse a request that breaks it, in place of clamping."""
    endless: int | None = None
    """The field's `Spec.endless`."""
    scale: tuple[str, ...] = ()
    """The field's `Spec.scale`."""

    def rank(self, value: Any) -> Any:
        """A word's place on the scale. A number is its own."""
        return self.scale.index(value) if self.scale and value is not None else value

    def size(self, value: Any) -> Any:
        """What `value` means when compared: `top_k: 0` keeps every token, so it is infinite."""
        return math.inf if self.endless is not None and value <= self.endless else self.rank(value)

    def admits(self, value: Any, operator_value: Any) -> bool:
        meaning = self.size(value)
        if self.locked and meaning != self.size(operator_value):
            return False
        if self.allowed is not None and all(meaning != self.size(v) for v in self.allowed):
            return False
        if meaning is None:
            # An unset effort is the model's own, which may be any. An unset number is none at all.
            return not self.scale or (self.min is None and self.max is None)
        if self.min is not None and meaning < self.rank(self.min):
            return False
        return self.max is None or bool(meaning <= self.rank(self.max))

    def __str__(self) -> str:
        parts = ["locked"] if self.locked else []
        if self.min is not None:
            parts.append(f"at least {quote(self.min)}")
        if self.max is not None:
            parts.append(f"at most {quote(self.max)}")
        if self.allowed is not None:
            parts.append(f"one of {quote(self.allowed)}")
        return " and ".join(parts)

    @property
    def stated(self) -> str:
        """For a message to a client: `top_k is at most 9 (bot.yaml:4)`."""
        return f"{self.field} is {self} ({self.origin.short})"

    def rules(self) -> dict[str, Any]:
        """The limit as a profile spells it."""
        rules = {"min": self.min, "max": self.max, "allowed": thaw(self.allowed)}
        stated = {key: rule for key, rule in rules.items() if rule is not None}
        if self.locked:
            stated["locked"] = True
        return stated | {"on_violation": "reject" if self.reject else "clamp"}


def combine(limits: Sequence[Limit]) -> Limit:
    """One limit that admits only what all of a field's `limits` do."""
    rank = limits[-1].rank
    bounds = limits[-1]._replace(
        min=max((limit.min for limit in limits if limit.min is not None), default=None, key=rank),
        max=min((limit.max for limit in limits if limit.max is not None), default=None, key=rank),
        locked=any(limit.locked for limit in limits),
        reject=any(limit.reject for limit in limits),
    )
    choices = next((limit.allowed for limit in limits if limit.allowed is not None), None)
    if choices is None:
        return bounds
    return bounds._replace(allowed=tuple(v for v in choices if all(x.admits(v, v) for x in limits)))


def is_possible(limit: Limit) -> bool:
    if limit.allowed is not None:
        return bool(limit.allowed)
    return limit.min is None or limit.max is None or limit.rank(limit.min) <= limit.rank(limit.max)


def has_neighbours(limit: Limit, value: Any) -> bool:
    """Whether another value can be nearer to `value`, or further from it."""
    return type(value) in (int, float) or (bool(limit.scale) and value is not None)


def nearest(limit: Limit, value: Any, fallback: Any) -> Any:
    """The admitted value closest to `value`, or `fallback` where closeness means nothing."""
    if value is None and limit.scale and limit.allowed is None:
        value = USUAL_EFFORT
    meaning = limit.size(value)
    if limit.allowed is None:
        if limit.min is not None and meaning < limit.rank(limit.min):
            return limit.min
        return limit.max if limit.max is not None and meaning > limit.rank(limit.max) else value
    if not has_neighbours(limit, value):
        return fallback if fallback in limit.allowed else limit.allowed[0]
    choices = sorted(limit.allowed, key=limit.size)
    if meaning == math.inf:
        return choices[-1]
    return min(choices, key=lambda choice: abs(limit.size(choice) - meaning))
