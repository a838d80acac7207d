"""What `llmprof diff` finds between two profiles, presets or servers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from llmprofiles.base.errors import ConfigError, Notice, Problem
from llmprofiles.base.origin import Origin
from llmprofiles.core.conditions import last_part
from llmprofiles.core.differences import (
    BlockDifference,
    differing_limits,
    differing_values,
    limit_rules,
)
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.resolution import Resolution
from llmprofiles.core.stack import Stack
from llmprofiles.models.store import find_model
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.table import inner
from llmprofiles.resolver import Resolver
from llmprofiles.settings.fields import fields_of
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.sources import detection
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.limit_rules import RULES, add_limit
from llmprofiles.sources.profiles import LIVE_FORMAT, live_source, locate_profile, read_any
from llmprofiles.sources.search import Address, is_url, split_address
from llmprofiles.sources.stack import load_stack
from llmprofiles.tools.common.source import Source
from llmprofiles.tools.llama_cpp.read_props import unshown_fields


@dataclass(frozen=True, kw_only=True)
class Side:
    """One of the two arguments, loaded."""

    name: str
    resolver: Resolver
    is_server: bool = False
    """It is a server's `/props`, which shows one model in one mode."""
    unshown: frozenset[str] = frozenset()
    """The fields whose values a server does not tell."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """All that differs between two sides."""

    sides: tuple[Side, Side]
    resolutions: tuple[Resolution, Resolution]
    fields: list[str]
    limited: list[str]
    """The fields whose limits differ."""
    in_blocks: list[BlockDifference]
    """What differs only for other models or modes than those of `resolutions`."""
    not_compared: list[str]
    """The fields that one side sets, and the other, a server, does not show."""

    @property
    def same(self) -> bool:
        return not (self.fields or self.limited or self.in_blocks)

    def notices(self) -> Iterator[Notice]:
        yield from dict.fromkeys(x for resolution in self.resolutions for x in resolution.notices)
        if self.not_compared:
            message = f"not compared, as the server does not tell: {', '.join(self.not_compared)}"
            yield Notice("info", None, message, code="not_compared")


def compare(a: str, b: str, model: str | None, reasoning: str | None) -> Comparison:
    """Compare two references, for every model and mode that is not given."""
    first, second = _load_both(a, b)
    servers = [side for side in (first, second) if side.is_server]
    for side in servers:
        if model is None and "model" not in side.unshown:
            model = side.resolver.runtime.model
    request = {"model": model, "reasoning": reasoning}
    pair = (first.resolver.resolve(request), second.resolver.resolve(request))
    all_fields = fields_of().specs
    fields = [field for field in all_fields if _differs(field, *pair)]
    limited = [field for field in all_fields if _limits_differ(field, *pair)]
    in_blocks = []
    not_compared = []
    if servers:
        unshown = first.unshown | second.unshown
        if _is_same_model(*pair) is None:
            unshown |= {"model"}
        not_compared = [x for x in fields if x in unshown and _is_set(x, (first, second), pair)]
        fields = [x for x in fields if x not in unshown and _matters_to_a_server(x, *pair)]
    else:
        layers_a = _open_layers(first, pair[0], model, reasoning)
        layers_b = _open_layers(second, pair[1], model, reasoning)
        in_blocks = _block_differences(layers_a, layers_b, fields, limited)
    return Comparison(
        sides=(first, second),
        resolutions=pair,
        fields=fields,
        limited=limited,
        in_blocks=in_blocks,
        not_compared=not_compared,
    )


def _load_both(a: str, b: str) -> list[Side]:
    # Settings in variables would be laid over both sides, and hide where the profiles differ.
    environment = Environment(only_places=True)
    sides = []
    problems: list[Problem] = []
    for reference in (a, b):
        try:
            sides.append(_load(reference, environment))
        except ConfigError as error:
            problems += map(_as_an_argument, error.problems)
    if problems:
        raise ConfigError(*dict.fromkeys(problems))
    return sides


def _as_an_argument(problem: Problem) -> Problem:
    """Drop the origin `--profile`, which nobody typed here."""
    if problem.origin is not None and problem.origin.layer == "cli":
        return problem._replace(origin=None)
    return problem


def _load(reference: str, environment: Environment) -> Side:
    if is_url(reference):
        return _server_side(reference, live_source(reference, environment.fields))
    stack = load_stack(reference, environment, lambda _: Layer(), None, read_default_model=False)
    address = split_address(reference)
    named = Setting(reference, Origin("cli", "diff"))
    path = locate_profile(named, environment.search(), environment.fields)
    if path.is_file():  # A pipe cannot be read a second time.
        source = detection.open_source(path, environment.fields)
        if (address.format or detection.detect(source, address.section)) == LIVE_FORMAT:
            return _server_side(reference, source)
    return Side(name=reference, resolver=Resolver(stack))


def _server_side(name: str, source: Source) -> Side:
    """Read a `/props` with the model and the limits that it shows, which a profile leaves out."""
    layer = read_any(source, Address("", LIVE_FORMAT)).layer
    origin = Origin("profile", source.text.name)
    builder = LayerBuilder(source.fields)
    for field, rules in inner(source.table, "limits").items():
        if field in source.fields.sampling and isinstance(rules, dict):
            add_limit(builder, field, {x: rules[x] for x in RULES if x in rules}, origin)
    settings = dict(layer.settings)
    unshown = unshown_fields(source) | {"model"}
    model = source.table.get("model_path")
    if isinstance(model, str) and model:
        settings["model"] = Setting(model, origin)
        unshown.remove("model")
    # The layer's notices say what a profile would leave out, and here nothing is left out.
    notices = [x for x in layer.notices if x.kind != "info" and x.field != "limits"]
    layer = layer._replace(settings=settings, limits=builder.build().limits, notices=tuple(notices))
    resolver = Resolver(Stack(source.fields, profiles=(layer,)))
    return Side(name=name, resolver=resolver, is_server=True, unshown=frozenset(unshown))


def _differs(field: str, a: Resolution, b: Resolution) -> bool:
    # Text tells a ban (false) from a bias of 0, and one order of a schema's keys from another.
    return json.dumps(a.value(field)) != json.dumps(b.value(field))


def _limits_differ(field: str, a: Resolution, b: Resolution) -> bool:
    rules_a = limit_rules(a.limits_by_field.get(field, []))
    rules_b = limit_rules(b.limits_by_field.get(field, []))
    return json.dumps(rules_a) != json.dumps(rules_b)


def _is_set(field: str, sides: tuple[Side, Side], pair: tuple[Resolution, Resolution]) -> bool:
    """Tell whether a side that knows the field has a value that someone chose."""
    if field == "model":
        return any(
            not side.is_server and resolution.origin(field).chosen
            for side, resolution in zip(sides, pair, strict=True)
        )
    return any(resolution.origin(field).chosen for resolution in pair)


def _matters_to_a_server(field: str, a: Resolution, b: Resolution) -> bool:
    """Tell whether a difference counts. A server lists every value, set or not, idle or not."""
    if field == "model":
        return not _is_same_model(a, b)
    if field == "n_ctx":  # Our default is not the server's, and no export gives it to one.
        return "default" not in (a.origin(field).layer, b.origin(field).layer)
    if field == "samplers":
        in_both = set(a.config.samplers) & set(b.config.samplers)
        is_one_left_out = any(
            stage not in in_both for side in (a, b) for stage in _stages_that_run(side)
        )
        shared_a = [stage for stage in a.chain if stage in b.chain]
        shared_b = [stage for stage in b.chain if stage in a.chain]
        return is_one_left_out or shared_a != shared_b
    return a.effect(field).acts or b.effect(field).acts


def _stages_that_run(resolution: Resolution) -> list[str]:
    return [stage for stage in resolution.chain if stage in resolution.config.samplers]


def _is_same_model(a: Resolution, b: Resolution) -> bool | None:
    """Compare two models by their files' names. None means that the names do not settle it."""
    if "default" in (a.origin("model").layer, b.origin("model").layer):
        return None
    if last_part(a.runtime.model) == last_part(b.runtime.model):
        return True
    files = []
    for runtime in (a.runtime, b.runtime):
        model = ModelRef.of(runtime.model)
        path = model.path if model.kind == "path" else find_model(model, runtime.cache)
        if path is None:
            return None
        files.append(last_part(str(path)))
    return files[0] == files[1]


def _open_layers(
    side: Side, resolution: Resolution, model: str | None, reasoning: str | None
) -> list[Layer]:
    """List a side's layers with only the tests that `--model` and `--reasoning` leave open."""
    if model is not None and resolution.origin("model").chosen:
        model = resolution.shown("model")
    layers = []
    for layer in side.resolver.stack.layers:
        when = list(layer.when)
        if model is not None:
            if not all(condition.fits_model(last_part(model)) for condition in when):
                continue
            when = [condition._replace(model=(), not_model=()) for condition in when]
        if reasoning is not None:
            if not all(condition.fits_mode(resolution.config.reasoning) for condition in when):
                continue
            when = [condition._replace(reasoning=()) for condition in when]
        layers.append(layer._replace(when=tuple(x for x in when if x.written())))
    return layers


def _block_differences(
    a: list[Layer], b: list[Layer], fields: list[str], limited: list[str]
) -> list[BlockDifference]:
    """Compare what blocks set or limit. `fields` and `limited` are known to differ already."""
    if not any(layer.when for layer in (*a, *b)):
        return []
    found = [
        x for x in differing_values(a, b, fields_of().defaults) if x.when or x.field not in fields
    ]
    found += [x for x in differing_limits(a, b) if x.when or x.field not in limited]
    return found
