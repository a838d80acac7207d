"""A mapping from a file, which remembers where each key and value stood."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llmprofiles.base.errors import ConfigError, quote
from llmprofiles.base.origin import Origin, Span
from llmprofiles.parsing.text import error_at
from llmprofiles.settings.value_types import MAX_DEPTH, MAX_VALUES


@dataclass(frozen=True, kw_only=True)
class DoubtfulText:
    """A YAML scalar that its writer may have meant otherwise than YAML reads it."""

    text: str
    span: Span
    comment: str | None = None
    """What follows a plain scalar on its line, from the spaces before the `#`."""
    escape: str | None = None
    """An escape such as `\\n` that stays two characters, for want of double quotes."""


class Table(dict[str, Any]):
    def __init__(self) -> None:
        super().__init__()
        self.doubts: dict[str, list[DoubtfulText]] = {}
        """For each key, the doubtful scalars anywhere in its value."""
        self.spans: dict[str, tuple[Span, Span]] = {}

    def put(self, key: str, value: Any, key_span: Span, value_span: Span) -> None:
        if key in self:
            message = f"duplicate key {quote(key)}, first set on line {self.spans[key][0].line}"
            raise error_at(key_span, message, "keep one of them")
        self[key] = value
        self.spans[key] = (key_span, value_span)

    def key_origin(self, key: str) -> Origin:
        return Origin.at(self.spans[key][0])

    def origin(self, key: str) -> Origin:
        """The origin of the value: on the line of its key, and pointing at the value if there."""
        key_span, value_span = self.spans[key]
        return Origin.at(value_span if value_span.line == key_span.line else key_span)


class DictTable(Table):
    """A mapping from a program, all of which stands at one origin."""

    def __init__(self, mapping: Mapping[Any, Any], origin: Origin) -> None:
        super().__init__()
        for key, value in mapping.items():
            self[str(key)] = os.fspath(value) if isinstance(value, os.PathLike) else value
        self._origin = origin

    def key_origin(self, key: str) -> Origin:
        return self._origin

    origin = key_origin


def too_deep(span: Span) -> ConfigError:
    message = f"this nests deeper than the limit of {MAX_DEPTH} levels"
    return error_at(span, message, "flatten it", "too_large")


def too_many(span: Span) -> ConfigError:
    message = f"this is past the limit of {MAX_VALUES} values in a file"
    return error_at(span, message, "split it", "too_large")


def inner(table: Any, key: str) -> Table:
    value = table.get(key) if isinstance(table, Table) else None
    return value if isinstance(value, Table) else Table()


def tables(table: Table, key: str) -> list[Table]:
    value = table.get(key)
    return [item for item in value if isinstance(item, Table)] if isinstance(value, list) else []
