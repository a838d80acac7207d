"""Holds the operator's own values, and then each request, to the limits."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from llmprofiles.base.errors import ConfigError, Notice, Problem, printable, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core import voided_limits
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.limits import Limit, combine, has_neighbours, is_possible, nearest
from llmprofiles.settings import thinking
from llmprofiles.settings.config import SamplingConfig, changed
from llmprofiles.settings.fields import OTHER_IN_SLOT

BREAKS_LIMIT = "breaks_limit"
"""The code of the notice that a value was outside its field's own limit."""
VOIDS_LIMIT = "voids_limit"
"""The code of the notice that a value would have undone the limit on another field."""


class Breach(NamedTuple):
    """A value that a limit stopped, and what became of it."""

    requested: Setting
    limit: Limit
    clamped: Any = None
    """The value that took its place. None if the value was dropped, and the operator's stays."""


class Policy:
    def __init__(self, limits: Iterable[Limit]) -> None:
        self.limits = tuple(limits)
        self.by_field: dict[str, list[Limit]] = {}
        for limit in self.limits:
            self.by_field.setdefault(limit.field, []).append(limit)
        self.combined = {field: combine(limits) for field, limits in self.by_field.items()}
        self._guards: voided_limits.Guards | None = None
        problems = [
            Problem(
                f"no {field} can be " + " and ".join(f"{x} ({x.origin.source})" for x in limits),
                limits[-1].origin,
                field,
                "loosen one of the limits",
            )
            for field, limits in self.by_field.items()
            if not is_possible(self.combined[field])
        ]
        if problems:
            raise ConfigError(*problems)

    def hold_operator(
        self, winners: Mapping[str, Setting], yielding: Collection[Origin] = ()
    ) -> dict[str, Breach]:
        """The defaults that must be clamped. A value that someone set is an error instead.

        If the value or the limit is `yielding`, it is clamped too.
        """
        breaches = {}
        for field, limits in self.by_field.items():
            value = winners[field].value
            if broken := [limit for limit in limits if not limit.admits(value, value)]:
                clamped = nearest(self.combined[field], value, value)
                breaches[field] = Breach(winners[field], _tightest(broken, clamped), clamped)
        temperature, reach = (
            breaches[name].clamped if name in breaches else winners[name].value
            for name in ("temperature", "dynatemp_range")
        )
        for limit in self.by_field.get("temperature", ()):
            if voided_limits.overreaches(limit, temperature, reach):
                breaches.setdefault("dynatemp_range", Breach(winners["dynatemp_range"], limit, 0.0))
        for field, other in OTHER_IN_SLOT.items():
            # The slot went to the other field, and so the limited one cannot be clamped into it.
            if field in breaches and winners[other].value is not None:
                breaches[other] = Breach(winners[other], breaches[field].limit)

        def gives_way(field: str, breach: Breach) -> bool:
            origins = [breach.requested.origin, breach.limit.origin]
            origins += [winners[breach.limit.field].origin]
            if any(origin in yielding for origin in origins):
                return True
            if OTHER_IN_SLOT.get(field) in breaches:  # The value that took the slot is to blame.
                return breach.limit.field == field
            return not breach.requested.origin.chosen and breach.clamped is not None

        problems = [broken_by(f, b) for f, b in breaches.items() if not gives_way(f, b)]
        if problems:
            raise ConfigError(*problems)
        return breaches

    def admits_mode(self, mode: str, base: SamplingConfig) -> bool:
        """Whether `hold_request` would let a request's `reasoning` stand."""
        limit = self.combined.get("reasoning")
        if limit and not limit.admits(mode, base.reasoning):
            return False
        asked = changed(base, {"reasoning": mode})
        return not self._guards_for(base).voided_by("reasoning", asked)

    def hold_template_arguments(self, request: Layer) -> Layer:
        """`request` without the template's variables that could void a limit on thinking."""
        limits = [limit for limit in self.limits if limit.field in thinking.FIELDS]
        kept, notices = dict(request.template_arguments), list(request.notices)
        for name in filter(thinking.may_steer, request.template_arguments if limits else ()):
            limit = max(limits, key=lambda limit: limit.reject)
            origin = Origin("request", f"{thinking.TEMPLATE_KEY}.{printable(name[:64])}")
            lead = f"{origin.source} would void a limit: {limit.stated}"
            if limit.reject:
                raise ConfigError(refusal(lead, origin, limit.field))
            message = f"{lead}, so it is left out"
            notices.append(Notice("limited", limit.field, message, origin, code=VOIDS_LIMIT))
            del kept[name]
        return request._replace(template_arguments=kept, notices=tuple(notices))

    def hold_request(
        self, settings: Mapping[str, Setting], changes: dict[str, Any], base: SamplingConfig
    ) -> dict[str, Breach]:
        """Bring `changes` to `base` within the limits, in place, or refuse the request."""
        breaches: dict[str, Breach] = {}
        refused: dict[str, Breach] = {}

        def record(field: str, broken: list[Limit], clamped: Any = None) -> None:
            breaches[field] = Breach(settings[field], _tightest(broken, clamped), clamped)
            if clamped is None:
                del changes[field]
            else:
                changes[field] = clamped
            wants_the_cap = field == "n_predict" and settings[field].value == -1
            if not wants_the_cap and (strict := [limit for limit in broken if limit.reject]):
                refused[field] = Breach(settings[field], _tightest(strict, clamped))

        for field in [field for field in changes if field in self.by_field]:
            value, kept, limit = changes[field], getattr(base, field), self.combined[field]
            if not limit.admits(value, kept):
                broken = [each for each in self.by_field[field] if not each.admits(value, kept)]
                drop = limit.locked or not has_neighbours(limit, value)
                record(field, broken, None if drop else nearest(limit, value, kept))
        guards = self._guards_for(base)
        while voiding := guards.first_voiding(changes):
            record(*voiding)
        reach = changes.get("dynatemp_range", base.dynatemp_range)
        if reach and "temperature" in changes:
            # The range is the operator's, so it is the request's temperature that gives way.
            temperature = changes["temperature"]
            limits = self.by_field.get("temperature", [])
            if broken := [x for x in limits if voided_limits.overreaches(x, temperature, reach)]:
                record("temperature", broken, self._leave_room(temperature, reach))
        if refused:
            raise ConfigError(
                *(
                    refusal(_clash(field, b, b.limit.origin.short), b.requested.origin, field)
                    for field, b in refused.items()
                )
            )
        return breaches

    def _guards_for(self, base: SamplingConfig) -> voided_limits.Guards:
        """Give the guards around `base`, which is the same for nearly every request."""
        guards = self._guards
        if guards is None or guards.base is not base:
            guards = voided_limits.Guards(self.limits, base)
            self._guards = guards
        return guards

    def _leave_room(self, temperature: float, reach: float) -> float | None:
        """Give the nearest temperature that can move by `reach`, or None to drop the value."""
        limit = self.combined["temperature"]
        if limit.allowed:
            return None
        if limit.min:
            temperature = max(temperature, round(limit.min + reach, 12))
        if limit.max is not None:
            temperature = min(temperature, max(round(limit.max - reach, 12), 0.0))
        return temperature


def _tightest(broken: list[Limit], clamped: Any) -> Limit:
    """Of the limits that a value breaks, the one that decided what replaced it."""
    bounding = (x for x in broken if clamped is not None and clamped in (x.min, x.max))
    return next(bounding, broken[-1])


def describe(field: str, breach: Breach, limit_source: str) -> str:
    """What the value did wrong, worded to follow it."""
    limit = breach.limit
    clash = "breaks a limit" if limit.field == field else "would void a limit"
    return f"{clash}: {limit.field} is {limit} ({limit_source})"


def _clash(field: str, breach: Breach, limit_source: str) -> str:
    return f"{field} {quote(breach.requested.value)} {describe(field, breach, limit_source)}"


def broken_by(field: str, breach: Breach) -> Problem:
    """The operator's own value against the operator's own limit."""
    message = _clash(field, breach, breach.limit.origin.source)
    return Problem(message, breach.requested.origin, field, "change the value or the limit")


def refusal(message: str, origin: Origin, field: str) -> Problem:
    """A request's breach of a limit that rejects."""
    hint = "send a value within the limit, or leave the field out"
    return Problem(message, origin, field, hint, "over_limit")
