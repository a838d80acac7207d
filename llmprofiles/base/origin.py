"""An origin says where a value came from."""

import os
from collections.abc import Hashable, Mapping
from typing import Any, Literal, NamedTuple

LayerName = Literal["default", "model", "profile", "env", "cli", "request"]


class Span(NamedTuple):
    """A span is a stretch of one line of a file. Lines and columns count from 1."""

    file: str
    line: int
    column: int = 1
    width: int = 1
    text: str = ""
    """It holds the whole line, for messages that quote it."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class Origin(NamedTuple):
    """An origin names a layer, and a place in it."""

    layer: LayerName
    source: str
    """It is spelt as its user typed it: `bot.yaml:7`, `--temp` or `max_tokens`."""
    span: Span | None = None
    implied: bool = False
    """Nobody typed this value: it is the default of the tool that the file was written for."""

    @classmethod
    def at(cls, span: Span, layer: LayerName = "profile") -> "Origin":
        """Return the origin of something that is written in a file."""
        return cls(layer=layer, source=f"{span.file}:{span.line}", span=span)

    @property
    def chosen(self) -> bool:
        """Tell whether a person set the value, so that it is no kind of default."""
        return self.layer not in ("default", "model") and not self.implied

    @property
    def place(self) -> str:
        """Return the most exact spelling of the place, for errors."""
        if self.span:
            return str(self.span)
        return self.source

    @property
    def short(self) -> str:
        """Return the source without folders, for replies to clients and for narrow tables."""
        return os.path.basename(self.source)

    def unquoted(self) -> "Origin":
        """Leave out the line's text, which an error would show, and which may hold a secret."""
        if self.span is None:
            return self
        return self._replace(span=self.span._replace(text=""))


BUILT_IN = Origin("default", "built-in")


def without_places(value: Any) -> Hashable:
    """Return a key that is equal for nested values which differ only in where they were written."""
    if isinstance(value, Origin):
        return value.layer, value.implied
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, tuple | list):
        return tuple(without_places(item) for item in value)
    key: Hashable = value
    return key
