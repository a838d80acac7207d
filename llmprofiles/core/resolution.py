"""The result of resolving one request. Everything but the config is worked out on demand."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, NamedTuple, Self, cast

from typing_extensions import TypeVar

from llmprofiles.base.errors import Notice, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.fold import Fold, stack_on
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.limits import Limit
from llmprofiles.core.policy import BREAKS_LIMIT, VOIDS_LIMIT, Breach, describe
from llmprofiles.core.provenance import Limited, Provenance, provenance_to_dict
from llmprofiles.core.stack import Stack
from llmprofiles.settings.chain import build_chain
from llmprofiles.settings.config import RuntimeConfig, SamplingConfig, changed
from llmprofiles.settings.effects import CONDITIONAL, Effect, asks_for_nothing, obstacle_to
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.frozen import FrozenDict, thaw
from llmprofiles.settings.model_ref import show_model

Config = TypeVar("Config", bound=SamplingConfig, default=SamplingConfig, covariant=True)


class CallArguments(NamedTuple):
    """A resolution as the keyword arguments of another tool's call."""

    arguments: dict[str, Any]
    notices: tuple[Notice, ...]
    """What did not carry over."""


class Resolution(Generic[Config]):
    """One validated config, with where each value came from and what did not take effect."""

    # Not `cached_property`, whose lock costs as much as the work that it would save.
    _chain: tuple[str, ...] | None = None
    _notices: tuple[Notice, ...] | None = None
    _provenance: Mapping[str, Provenance] | None = None

    def __init__(
        self, config: Config, fold: Fold, request: Layer, breaches: Mapping[str, Breach]
    ) -> None:
        self._config = config
        self._fold = fold
        self._request = request
        self._breaches = breaches

    @classmethod
    def of(cls, resolution: "Resolution[Config]") -> Self:
        """Return the same result as an instance of this class."""
        copy = cls.__new__(cls)
        vars(copy).update(vars(resolution))
        return copy

    @property
    def config(self) -> Config:
        return self._config

    @property
    def runtime(self) -> RuntimeConfig:
        return self._fold.runtime

    @property
    def fields(self) -> FieldTable:
        return self._fold.stack.fields

    @property
    def stack(self) -> Stack:
        """The operator's layers that apply to it."""
        return self._fold.stack

    @property
    def case(self) -> Hashable:
        """Resolutions of one resolver that share it have the same blocks, and so one `base`."""
        return self._fold.case

    @property
    def base(self) -> Self:
        """What the request was put on top of."""
        return type(self)(cast(Config, self._fold.config), self._fold, Layer(), {})

    @property
    def template_arguments(self) -> Mapping[str, Any]:
        """The request's other variables for the chat template, less those that a limit stopped."""
        return self._request.template_arguments

    @property
    def limits(self) -> tuple[Limit, ...]:
        """Every limit that the request was held to."""
        return self._fold.policy.limits

    @property
    def limits_by_field(self) -> Mapping[str, list[Limit]]:
        return self._fold.policy.by_field

    @property
    def asked(self) -> Mapping[str, Setting]:
        """The request's settings, less those that a limit dropped."""
        if not self._breaches:
            return self._request.settings
        dropped = {field for field, breach in self._breaches.items() if breach.clamped is None}
        return {f: setting for f, setting in self._request.settings.items() if f not in dropped}

    @property
    def chain(self) -> tuple[str, ...]:
        """The stages that act, in order, ending in the one that picks."""
        if self._chain is None:
            self._chain = build_chain(self._config)
        return self._chain

    @property
    def provenance(self) -> Mapping[str, Provenance]:
        """The origin of every sampling and runtime field."""
        if self._provenance is None:
            self._provenance = FrozenDict(self._trace())
        return self._provenance

    @property
    def notices(self) -> tuple[Notice, ...]:
        """Everything that was set and does not happen as it was asked for."""
        if self._notices is None:
            found = [*self._fold.notices, *self._request.notices]
            if self._breaches or self._fold.breaches:
                found += self._limit_notices()
            self._add_idle_notices(found)
            self._notices = tuple(found)
        return self._notices

    def with_seed(self, seed: int) -> "Resolution[Config]":
        """As if the request, which set a seed that no limit binds, had set this one."""
        request = self._request
        settings = {**request.settings, "seed": Setting(seed, request.settings["seed"].origin)}
        config = changed(self._config, {"seed": seed})
        return Resolution(config, self._fold, Layer(settings, *request[1:]), self._breaches)

    def effect(self, field: str) -> Effect:
        """Whether `field` acts, and if something keeps it from acting, what."""
        if (spec := self.fields.sampling.get(field)) is None:
            return Effect(True)
        if found := obstacle_to(field, spec, self._config, self.runtime, self.chain):
            return Effect(False, found.reason)
        return Effect(not asks_for_nothing(field, spec, self._config))

    def value(self, field: str) -> Any:
        """The value of a sampling or runtime field."""
        return getattr(self.runtime if field in self.fields.runtime else self._config, field)

    def origin(self, field: str) -> Origin:
        """Where one field was set, without the cost of `provenance`."""
        return (self.asked.get(field) or self._fold.history[field][0]).origin

    def shown(self, field: str, *, folders: bool = True) -> Any:
        """A value as output holds it: plain JSON, and a model's address without credentials."""
        return self._show(field, folders, self.value(field))

    def to_dict(self, *, folders: bool = True) -> dict[str, Any]:
        """What `llmprof resolve --format json` prints. Replies to clients leave `folders` out."""
        return {
            "sampling": {name: thaw(value) for name, value in self._config},
            "runtime": {name: self.shown(name, folders=folders) for name in self.fields.runtime},
            "provenance": {
                field: provenance_to_dict(found, partial(self._show, field, folders), folders)
                for field, found in self.provenance.items()
            },
            "chain": list(self.chain),
            "notices": [notice.to_dict() for notice in self.notices],
        }

    def __repr__(self) -> str:
        set_here = (f for f in self.fields.sampling if self.provenance[f].layer != "default")
        return f"Resolution({', '.join(f'{f}={quote(self.value(f))}' for f in set_here)})"

    def _show(self, field: str, folders: bool, value: Any) -> Any:
        return show_model(value, folders) if field == "model" else thaw(value)

    def _breaches_in_force(self) -> dict[str, Breach]:
        asked = self.asked
        clamped_defaults = {f: b for f, b in self._fold.breaches.items() if f not in asked}
        return clamped_defaults | dict(self._breaches)

    def _trace(self) -> Iterator[tuple[str, Provenance]]:
        breaches = self._breaches_in_force()
        for field, (winner, *shadowed) in stack_on(self._fold.history, self.asked).items():
            breach = breaches.get(field)
            limited = Limited(breach.requested.value, breach.limit.origin) if breach else None
            yield field, Provenance(winner.origin, tuple(shadowed), limited)

    def _limit_notices(self) -> Iterator[Notice]:
        for field, breach in self._breaches_in_force().items():
            if (origin := breach.requested.origin).layer != "default":
                lead = _named(field, *breach.requested)
                clash = describe(field, breach, breach.limit.origin.short)
                message = f"{lead} {clash}, so {quote(self.value(field))} is used"
                code = BREAKS_LIMIT if breach.limit.field == field else VOIDS_LIMIT
                yield Notice("limited", field, message, origin, code=code)

    def _add_idle_notices(self, found: list[Notice]) -> None:
        config, fields, stages = self._config, self.fields, self.chain
        for field, (_, origin) in {**self._fold.may_idle, **self.asked}.items():
            spec = fields.specs[field]
            if field not in CONDITIONAL and (spec.stage is None or spec.stage in stages):
                continue
            value = getattr(config, field)
            # Forms send every box. An untouched one that only tunes a stage asks for nothing.
            if spec.off is None and origin.layer == "request" and value == fields.defaults[field]:
                continue
            if obstacle := obstacle_to(field, spec, config, self._fold.runtime, stages):
                found.append(obstacle.notice(field, _named(field, value, origin), origin))
        if config.ignore_eos and (config.grammar is not None or config.json_schema is not None):
            origin = self.origin("ignore_eos")
            lead = f"ignore_eos ({origin.short}) leaves a grammar no way to end"
            found.append(
                Notice("conflict", "ignore_eos", f"{lead}, so engines refuse the pair", origin)
            )


def _named(field: str, value: Any, origin: Origin) -> str:
    """`top_k 10 (--top-k)`, without the place if it only repeats the name."""
    return f"{field} {quote(value)}" + ("" if origin.short == field else f" ({origin.short})")
