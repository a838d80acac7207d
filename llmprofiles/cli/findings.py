"""What `llmprof check` finds in files and folders."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from llmprofiles.base.errors import ConfigError, Notice, Problem, quote
from llmprofiles.base.origin import Origin, Span
from llmprofiles.base.variables import PREFIX
from llmprofiles.core.blocks import NO_MODEL
from llmprofiles.core.conditions import Condition, last_part, may_hold_together, possible_modes
from llmprofiles.core.fold import origins_in
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.limits import combine
from llmprofiles.core.stack import Stack
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.constraints import dead_references
from llmprofiles.parsing.json_file import load_json
from llmprofiles.parsing.text import read_file, shown_path
from llmprofiles.resolver import Resolver
from llmprofiles.settings.fields import fields_of
from llmprofiles.sources import detection
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.other_programs import is_our_servers
from llmprofiles.sources.profiles import profile_layers
from llmprofiles.sources.search import SUFFIXES, split_address
from llmprofiles.tools.common.file_names import WORTH_CHECKING

Severity = Literal["error", "warning", "note"]

_OUR_ENDINGS = (*SUFFIXES, ".gbnf")
_SCHEMA_KEYS = frozenset(
    {"type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref", "$defs"}
)
_ARGUMENT = Origin("cli", "check")
_HINTS = {
    "unset": "give it a value, or remove it",
    "no_effect": "remove it",
    "conflict": "keep one of them",
    "unsupported": "remove it, or turn it off",
}


class Finding(NamedTuple):
    severity: Severity
    kind: str
    problem: Problem
    code: str | None = None


def expand(argument: str) -> Iterator[str]:
    """The argument itself, or the files under it that may hold settings."""
    if not os.path.isdir(argument):
        yield argument
        return
    # A folder that cannot be listed is yielded too, so that reading it reports why.
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(argument, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            is_known = name.lower().endswith(_OUR_ENDINGS) or WORTH_CHECKING.fullmatch(name)
            if is_known and not name.startswith("."):
                yield os.path.normpath(os.path.join(folder, name))
    yield from (error.filename for error in unreadable)


def check(reference: str) -> Iterator[Finding]:
    """Check a grammar, a JSON Schema, an env file, or each preset that `reference` holds."""
    path = Path(reference)
    name = path.name.lower()
    if name.endswith(".gbnf"):
        yield from _run(path, lambda: _constraint("grammar_file", reference))
    elif name.endswith(".json") and _is_schema(path):
        yield from _run(path, lambda: _constraint("json_schema_file", reference))
    elif name.endswith(".env") or name.startswith(".env."):
        yield from _run(path, lambda: Stack(fields_of(), env=tuple(_env_layers(path))))
    elif name.endswith(SUFFIXES) and _is_for_a_server(path):
        yield from _server_file(path)
    else:
        yield from _presets(reference)


def _is_for_a_server(path: Path) -> bool:
    try:
        source = detection.open_source(path, fields_of())
        return is_our_servers(source.document, source.fields) and not detection.detect(source)
    except ConfigError:
        return False


def _server_file(path: Path) -> Iterator[Finding]:
    from llmprofiles.cli.serve import missing_package
    from llmprofiles.server.load_setup import Given, load_setup

    try:
        setup = load_setup(Given(Setting(str(path), _ARGUMENT), alone=True))
        notices = [*setup.notices]
        if missing_package():
            message = "without the [serve] extra, its limits are not checked against each other"
            notices.append(Notice("info", None, message))
        else:
            from llmprofiles.server.dry_start import dry_router

            notices += (x for offer in dry_router(setup) for x in offer.resolver.resolve().notices)
    except ConfigError as error:
        yield from (Finding("error", "invalid", _placed(p, path)) for p in error.problems)
        return
    layers = [*setup.stacks.base.layers]
    layers += [layer for offered in setup.stacks.offered.values() for layer in offered]
    layers += [layer for model in (setup.models or {}).values() for layer in model.layers]
    layers += [layer for caller in (setup.callers or {}).values() for layer in caller.layers]
    yield from _dead_references(layers, path)
    for notice in notices:
        if notice.code != NO_MODEL:
            severity: Severity = "note" if notice.kind in ("info", "limited") else "warning"
            yield Finding(severity, notice.kind, _placed(notice.as_problem(), path), notice.code)


def _run(path: Path, read: Callable[[], Stack]) -> Iterator[Finding]:
    try:
        stack = read()
        resolver = Resolver(stack)
    except ConfigError as error:
        for problem in error.problems:
            yield Finding("error", "invalid", _placed(problem, path))
        return
    own = origins_in(_own_layers(stack))
    yield from _dead_blocks(resolver, path)
    yield from _dead_references(stack.layers, path)
    for notice in dict.fromkeys(notice for case in resolver.cases() for notice in case.notices):
        if notice.code == NO_MODEL:
            continue
        # What a profile inherits and then overrides is worth knowing, but is no slip.
        inherited = notice.kind == "no_effect" and notice.origin not in own
        problem = _placed(
            notice._replace(hint=notice.hint or _HINTS.get(notice.kind)).as_problem(), path
        )
        if inherited:
            message = f"in {shown_path(path)}, {problem.message}"
            problem = problem._replace(message=message, hint=None)
        is_note = inherited or notice.kind == "info"
        yield Finding("note" if is_note else "warning", notice.kind, problem, notice.code)


def _own_layers(stack: Stack) -> Iterator[Layer]:
    """The file's own, which is the last outside any block, and those that it holds in blocks."""
    own = stack.only().layers[-2]  # The flags' layer, which is empty, is on top of it.
    yield own
    yield from (
        layer for layer in stack.profiles if layer.when and layer.files[:1] == own.files[:1]
    )


def _dead_blocks(resolver: Resolver, path: Path) -> Iterator[Finding]:
    dead: list[tuple[Condition, ...]] = []
    for block in resolver.stack.blocks:
        is_inside_one = any(block[: len(outer)] == outer for outer in dead)
        if not is_inside_one and (reason := _why_never(block, resolver)):
            dead.append(block)
            message = f"this block can never apply: {reason}"
            problem = Problem(message, block[-1].origin, hint="correct its if, or remove it")
            yield Finding("warning", "no_effect", _placed(problem, path))


def _dead_references(layers: Iterable[Layer], path: Path) -> Iterator[Finding]:
    """Find each `$ref` for which an engine would refuse a schema that is set or allowed."""
    for layer in layers:
        schemas = []
        if "json_schema" in layer.settings:
            schemas.append(layer.settings["json_schema"])
        for limit in layer.limits:
            if limit.field == "json_schema":
                schemas += [Setting(schema, limit.origin) for schema in limit.allowed or ()]
        for schema, origin in schemas:
            for reference in dead_references(schema or {}):
                message = f"the $ref {quote(reference)} leads to no schema within json_schema"
                hint = "correct it, or put what it names under $defs"
                place = _place_of_reference(reference, layer) or origin
                problem = Problem(message, place, "json_schema", hint)
                yield Finding("error", "invalid", _placed(problem, path), "dead_ref")


def _place_of_reference(reference: str, layer: Layer) -> Origin | None:
    pattern = rf"""\$ref["']?\s*:\s*["']?({re.escape(reference)})(?=["'\s,}}]|$)"""
    for file in layer.files:
        with suppress(ConfigError):
            text = read_file(file)
            if found := re.search(pattern, text.content):
                return Origin.at(text.span_at(*found.span(1)))
    return None


def _why_never(block: tuple[Condition, ...], resolver: Resolver) -> str | None:
    if block[-1].model and all("/" in pattern for pattern in block[-1].model):
        return "a pattern is matched against the last path part of a name, which has no /"
    if not may_hold_together(block):
        return "its conditions, with those of any block around it, rule each other out"
    around = resolver.assuming([condition for condition in block if not condition.reasoning])
    limit = combine(own) if (own := around.limits_by_field.get("reasoning")) else None
    if limit and not any(limit.admits(x, around.config.reasoning) for x in possible_modes(block)):
        is_set_by_a_block = any(
            x.when and "reasoning" in x.settings for x in resolver.stack.profiles
        )
        return None if is_set_by_a_block and limit.locked else limit.stated
    model, origin = around.shown("model"), around.origin("model")
    if origin.chosen and not all(x.fits_model(last_part(model)) for x in block):
        return f"the model is {quote(last_part(model))} ({origin.short})"
    return None


def _profile(reference: str) -> Stack:
    search = Environment().search()
    # A file of that name beats a profile of that name, which --profile would prefer.
    name = os.path.join(".", reference) if os.path.isfile(reference) else reference
    return Stack(
        fields_of(), profiles=tuple(profile_layers([Setting(name, _ARGUMENT)], search, fields_of()))
    )


def _env_layers(path: Path) -> Iterable[Layer]:
    # The process's variables may fill in ${NAME}, but its own settings are not under test.
    others = {k: v for k, v in os.environ.items() if not k.upper().startswith(PREFIX)}
    return Environment(others, path).layers()


def _constraint(key: str, name: str) -> Stack:
    builder = LayerBuilder(fields_of())
    builder.set(key, name, _ARGUMENT)
    return _alone(builder.build)


def _presets(reference: str) -> Iterator[Finding]:
    path, readers = Path(reference), []
    with suppress(ConfigError):  # Reading it as one preset reports the fault.
        address = split_address(reference, None)
        path = Path(address.name)
        if address.section is None and os.path.isfile(path):
            readers = _sections(path, address.format)
    for read in readers or [partial(_profile, reference)]:
        yield from _run(path, read)


def _sections(path: Path, format: str | None) -> list[Callable[[], Stack]]:
    """A reader for each preset, if the file holds several. Naming each would parse it each time."""
    presets = detection.several_presets(detection.open_source(path, fields_of()), format)
    return [partial(_alone, read) for read in presets.values()]


def _alone(read: Callable[[], Layer]) -> Stack:
    return Stack(fields_of(), profiles=(read(),))


def _is_schema(path: Path) -> bool:
    if path.name.lower().endswith(".schema.json"):
        return True
    try:
        document: Any = load_json(read_file(path))
    except ConfigError:
        return False
    if not isinstance(document, dict) or not fields_of().specs.keys().isdisjoint(document):
        return False
    return not _SCHEMA_KEYS.isdisjoint(document)


def _placed(problem: Problem, path: Path) -> Problem:
    """A fault of a whole file stands at its start, so that editors and CI can link to it."""
    if problem.origin is not None and problem.origin.span:
        return problem
    origin = Origin.at(Span(shown_path(path), 1)) if os.path.isfile(path) else None
    return problem._replace(origin=origin)
