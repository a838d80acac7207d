"""llama-swap's config: each `models.<id>.cmd` is a command line that no shell reads."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from llmprofiles.base.errors import ConfigError, Problem, quote
from llmprofiles.core.layer import Layer
from llmprofiles.core.limits import Limit
from llmprofiles.launchers.launches import Launch, launches_in
from llmprofiles.launchers.programs import Program
from llmprofiles.launchers.starts import Starter, assigned
from llmprofiles.parsing.table import Table
from llmprofiles.parsing.text import error_at
from llmprofiles.parsing.words import DOUBT, Word
from llmprofiles.settings.scalars import Bare
from llmprofiles.settings.value_types import MAX_DEPTH
from llmprofiles.tools.common.preset import Entry, Preset, entries
from llmprofiles.tools.common.source import Sections, Source

_MACRO = re.compile(r"\$\{([\w.-]++)\}")
_OWN_NAME = "MODEL_ID"

_Reader = Callable[[Source, Launch], Preset]


def detect(source: Source) -> bool:
    return bool(_models(source))


def presets(source: Source, program: Program, read: _Reader) -> Sections:
    """One for each model that runs `program`, and one for each of its other names."""
    found, starter = {}, Starter(source.text)
    for name, table in _models(source).items():
        runs: Program = "llama-server"  # For any other, reading it says so.
        with suppress(ConfigError):
            if "vllm" in source.text.content:
                runs = _Model(source, name, table, starter).launch().program
        for key in [name, *_variants(name, table)] if runs == program else ():
            found[key] = partial(_read, source, name, table, key, read)
    return found


def _models(source: Source) -> dict[str, Table]:
    models = _inner(source.table, "models") if "models" in source.keys else {}
    return {
        name: model
        for name, model in models.items()
        if isinstance(model, Table) and _get(model, "cmd")
    }


def _get(table: Table, name: str) -> Entry | None:
    return next((entry for entry in entries(table) if entry.name == name), None)


def _inner(table: Table, name: str) -> Table:
    entry = _get(table, name)
    return entry.value if entry and isinstance(entry.value, Table) else Table()


def _variants(name: str, model: Table) -> dict[str, Table]:
    return {
        key.replace(f"${{{_OWN_NAME}}}", name): values
        for key, values in _inner(_inner(model, "filters"), "setparamsbyid").items()
        if isinstance(values, Table)
    }


def _read(source: Source, name: str, table: Table, variant: str, read: _Reader) -> Layer:
    model, filters = _Model(source, name, table, Starter(source.text)), _inner(table, "filters")
    preset = read(source, model.launch())
    # llama-swap rewrites each request. The values that it puts in are those that run.
    found = [*entries(_inner(filters, "setparams"))]
    found += entries(_variants(name, table).get(variant, Table()))
    # A key that ends in ? fills in only what is still missing.
    fillers = [entry for entry in reversed(found) if entry.key.endswith("?")]
    for entry in fillers + [entry for entry in found if not entry.key.endswith("?")]:
        is_forced = not entry.key.endswith("?")
        entry = entry._replace(key=entry.key.removesuffix("?"), value=model.value(entry))
        before = dict(preset.settings)
        if repr(DOUBT).strip("'") in repr(entry.value):
            preset.drop_for_run_time(entry)
        elif not preset.take_from_request(entry):
            preset.unknown(entry, preset.fields.spellings)
        elif is_forced:
            for field, setting in preset.settings.items():
                if setting != before.get(field):
                    _lock(preset, field, entry)
    for entry in entries(filters):
        if entry.name in ("stripparams", "strip_params") and entry.value:
            preset.strips_requests(entry)
        elif entry.name not in ("setparams", "setparamsbyid") and entry.value:
            preset.unsupported(entry, "a profile has no such filter")
    description = _get(table, "description")
    return preset.finish(description and description.prose)


def _lock(preset: Preset, field: str, entry: Entry) -> None:
    """Keep requests from changing a field, as llama-swap does by overwriting it."""
    if all(limit.field != field for limit in preset.limits):
        spec = preset.fields.specs[field]
        lock = Limit(field, entry.key_origin, locked=True, endless=spec.endless, scale=spec.scale)
        preset.limits.append(lock)


class _Model:
    def __init__(self, source: Source, name: str, table: Table, starter: Starter) -> None:
        self.name, self.table, self.starter = name, table, starter
        self.tables = (_inner(table, "macros"), source.once(_shared_macros))
        self.split: dict[Entry, list[Word]] = {}

    def macro(self, name: str) -> Entry | None:
        for table in self.tables:
            if name in table:
                return Entry(name, table[name], table.origin(name), table.key_origin(name))
        return None

    def launch(self) -> Launch:
        cmd, env = _get(self.table, "cmd"), _get(self.table, "env")
        assert cmd
        written = self.starter.listed(self.table, env.key) if env else []
        variables = assigned(word._replace(marked=self.text(word.marked)) for word in written)
        for _, launch in launches_in(self.starter.starts(list(self.words(cmd)), variables)):
            return launch
        message = f"the cmd of {quote(self.name)} does not run llama-server or vLLM"
        raise ConfigError(
            Problem(
                message,
                cmd.key_origin,
                hint="import the script that it runs, or pick another model",
            )
        )

    def words(self, entry: Entry, depth: int = 0) -> Iterator[Word]:
        """The words of a cmd or a macro, with the macros in them filled in."""
        span = entry.key_origin.span
        assert span
        if depth > MAX_DEPTH:
            message = f"macros nest deeper than the limit of {MAX_DEPTH} levels"
            raise error_at(span, message, "check that none of them uses itself")
        if not isinstance(entry.value, str | int | float | None):
            raise error_at(span, f"{quote(entry.key)} must be text", "write it as one command line")
        if entry not in self.split:
            line = "" if entry.value is None else str(entry.value)
            self.split[entry] = self.starter.split(Word(line, span))
        for word in map(self.starter.allowance.spend, self.split[entry]):
            if (found := _MACRO.fullmatch(word.marked)) and (macro := self.macro(found[1])):
                yield from self.words(macro, depth + 1)
            else:
                yield word._replace(marked=self.text(word.marked, depth))

    def text(self, written: str, depth: int = 0) -> str:
        def filled(found: re.Match[str]) -> str:
            if not (macro := self.macro(found[1])):
                return self.name if found[1] == _OWN_NAME else found[0] + DOUBT
            if isinstance(macro.value, str) and "$" not in macro.value and macro.origin.span:
                return self.starter.allowance.spend(Word(macro.value, macro.origin.span)).marked
            return " ".join(word.marked for word in self.words(macro, depth + 1))

        return _MACRO.sub(filled, written)

    def value(self, entry: Entry) -> Any:
        def filled(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: filled(member) for key, member in value.items()}
            if isinstance(value, list):
                return list(map(filled, value))
            if not (isinstance(value, str) and _MACRO.search(value)):
                return value
            return Bare(self.text(value)) if _MACRO.fullmatch(value) else self.text(value)

        return filled(entry.value)


def _shared_macros(source: Source) -> Table:
    return _inner(source.table, "macros")
