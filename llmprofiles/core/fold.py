"""The operator's layers, merged once. No I/O happens here."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from llmprofiles.base.errors import Notice
from llmprofiles.base.origin import BUILT_IN, Origin
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.limits import Limit
from llmprofiles.core.policy import Breach, Policy
from llmprofiles.core.stack import Stack
from llmprofiles.settings.config import RuntimeConfig, SamplingConfig, runtime_of
from llmprofiles.settings.effects import unreached
from llmprofiles.settings.fields import OTHER_IN_SLOT, FieldTable
from llmprofiles.settings.stages import STAGES

History = dict[str, tuple[Setting, ...]]
"""For each field, every value that it was given, from the winner down to the default."""


class Fold(NamedTuple):
    history: History
    may_idle: dict[str, Setting]
    """The winning values that a person set, as against any kind of default, and that may idle."""
    config: SamplingConfig
    runtime: RuntimeConfig
    policy: Policy
    breaches: Mapping[str, Breach]
    notices: tuple[Notice, ...]
    stack: Stack
    """Only the layers that apply."""
    case: Hashable
    """Folds of one resolver that share it have the same values and limits."""


def fold(stack: Stack, case: Hashable = None) -> Fold:
    fields, hosts = stack.fields, Origin("default", stack.fields.config.__name__)
    history: History = {
        name: (Setting(fields.defaults[name], hosts if name in fields.host_defaults else BUILT_IN),)
        for name in fields.specs
    }
    for layer in stack.layers:
        history = stack_on(history, layer.settings)
    notices = [notice for layer in stack.layers for notice in layer.notices]
    if trained := stack.model.context_length:
        history["n_ctx"] = _fit_context(history["n_ctx"], trained, notices)
    winners = {name: settings[0] for name, settings in history.items()}
    policy = Policy(_limits(stack, winners["n_predict"]))
    breaches = policy.hold_operator(winners, _yielding(stack))
    values = {name: setting.value for name, setting in winners.items()}
    values |= {name: breach.clamped for name, breach in breaches.items()}
    config = fields.config.model_construct(**_only(fields.sampling, values))
    runtime = runtime_of(_only(fields.runtime, values), stack.cache)
    notices += _idle_limits(policy, config, fields)
    may_idle = {
        name: setting
        for name, setting in winners.items()
        if setting.origin.chosen and _may_idle(name, setting, fields)
    }
    return Fold(history, may_idle, config, runtime, policy, breaches, tuple(notices), stack, case)


def _yielding(stack: Stack) -> set[Origin]:
    """The values and limits that meet the others only at times."""
    origins = origins_in(layer for layer in stack.profiles if layer.when or layer.yields)
    return origins | {x.origin for layer in stack.profiles if layer.clamps for x in layer.limits}


def origins_in(layers: Iterable[Layer]) -> set[Origin]:
    """Of their values and their limits."""
    origins: set[Origin] = set()
    for layer in layers:
        origins |= {x.origin for x in layer.settings.values()} | {x.origin for x in layer.limits}
    return origins


def stack_on(history: History, settings: Mapping[str, Setting]) -> History:
    """`history` with one more layer on top."""
    history = dict(history)
    for name, setting in settings.items():
        history[name] = (setting, *history[name])
        other = OTHER_IN_SLOT.get(name)
        takes_the_slot = other and other not in settings and setting.value is not None
        if other and takes_the_slot and history[other][0].value is not None:
            history[other] = (Setting(None, setting.origin), *history[other])
    return history


def _may_idle(name: str, setting: Setting, fields: FieldTable) -> bool:
    """A value that is off asks for nothing. A request can make a temperature of 1 move, though."""
    return name in fields.sampling and (
        name == "temperature" or not fields.is_off(name, setting.value)
    )


def _only(fields: Mapping[str, object], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in fields}


def _fit_context(
    settings: tuple[Setting, ...], trained: int, notices: list[Notice]
) -> tuple[Setting, ...]:
    """No engine runs a context longer than the model's own, so none is shown."""
    value, origin = settings[0]
    if 0 < value <= trained:
        return settings
    if origin == BUILT_IN:
        return (Setting(trained, Origin("model", "the model's context length")), *settings)
    if value:
        lead = f"n_ctx {value} ({origin.short}) is more than the model was trained on"
        notices.append(Notice("adjusted", "n_ctx", f"{lead}, so {trained} is used", origin))
    return (Setting(trained, origin), *settings[1:])


def token_cap(n_predict: Setting) -> list[Limit]:
    """Give the cap that `n_predict` also sets when it is a flag or a variable."""
    if n_predict.origin.layer in ("env", "cli") and n_predict.value >= 0:
        return [Limit("n_predict", n_predict.origin, max=n_predict.value, endless=-1)]
    return []


def _limits(stack: Stack, n_predict: Setting) -> list[Limit]:
    limits = [limit for layer in stack.layers for limit in layer.limits]
    limits += token_cap(n_predict)
    return [limit._replace(reject=True) for limit in limits] if stack.reject else limits


def _idle_limits(policy: Policy, config: SamplingConfig, fields: FieldTable) -> Iterator[Notice]:
    for limit in policy.limits:
        stage = fields.sampling[limit.field].stage
        if stage and (found := unreached(STAGES[stage], config)):
            lead = f"the limit on {limit.field} ({limit.origin.short})"
            yield found.notice(limit.field, lead, limit.origin)
