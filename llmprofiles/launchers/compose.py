"""Docker's compose files."""

import re
from collections.abc import Iterator
from pathlib import Path

from llmprofiles.launchers.starts import Start, Starter, assigned, neighbours
from llmprofiles.parsing.table import Table, inner, tables
from llmprofiles.parsing.words import DOUBT, Word
from llmprofiles.tools.common.source import Source

_USUAL_NAME = re.compile(r"((?:docker-)?compose)\.ya?ml")
_HAS_A_DEFAULT = re.compile(r"\$\{\w++:?-")


def detect(source: Source) -> bool:
    services = inner(source.table, "services") if "services" in source.keys else {}
    marks = ("image", "build", "extends", "command")
    return any(isinstance(s, Table) and not s.keys().isdisjoint(marks) for s in services.values())


def starts(source: Source) -> Iterator[Start]:
    starter, services = Starter(source.text), inner(source.table, "services")
    usual = _USUAL_NAME.fullmatch(Path(source.text.name).name)
    overrides = [f"{usual[1]}.override.{ending}" for ending in ("yml", "yaml")] if usual else []
    for name in services:
        service = inner(services, name)
        words = [*_words(starter, service, "entrypoint"), *_words(starter, service, "command")]
        written = str([service.get(key) for key in ("entrypoint", "command", "environment")])
        unasked = [".env", *overrides] if _HAS_A_DEFAULT.search(written) else overrides
        unread = _unread(starter, service) + neighbours(source, services.spans[name][0], *unasked)
        environment = _environment(starter, service)
        yield from starter.starts(words, environment, unread, starter.image(service), name)


def _words(starter: Starter, service: Table, key: str) -> list[Word]:
    words = [starter.filled(word, {}) for word in starter.listed(service, key)]
    return starter.split(words[0]) if isinstance(service.get(key), str) else words


def _environment(starter: Starter, service: Table) -> dict[str, Word]:
    table = service.get("environment")
    if not isinstance(table, Table):
        return assigned(starter.filled(w, {}) for w in starter.listed(service, "environment"))
    found = {name: Word(f"${name}{DOUBT}", table.spans[name][0]) for name in table}
    return found | {
        name: starter.filled(word, {}) for name in table for word in starter.listed(table, name)
    }


def _unread(starter: Starter, service: Table) -> list[Word]:
    if long_form := tables(service, "env_file"):
        files = [word for table in long_form for word in starter.listed(table, "path")]
    else:
        files = starter.listed(service, "env_file")
    if "build" in service:
        files.append(Word("its Dockerfile", service.spans["build"][0]))
    if "extends" in service:
        files.append(Word("the service that it extends", service.spans["extends"][0]))
    return files
