"""The one place where users' files become text."""

import json
import os
import sys
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from llmprofiles.base.errors import ConfigError, Problem, did_you_mean
from llmprofiles.base.origin import Origin, Span

MIB = 2**20
MAX_SETTINGS_BYTES = MIB


class Text:
    """Decoded text with `\\n` line ends, and the name that messages give it."""

    def __init__(self, name: str, content: str) -> None:
        self.name = name
        self.content = content

    @cached_property
    def lines(self) -> list[str]:
        return self.content.split("\n")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.lines[:-1])]

    def span(self, line: int, column: int = 1, width: int = 1) -> Span:
        line = min(line, len(self.lines))
        return Span(self.name, line, column, width, self.lines[line - 1])

    def offset(self, span: Span) -> int:
        """Where `span` starts in `content`."""
        return self._starts[span.line - 1] + span.column - 1

    def span_at(self, start: int, end: int | None = None) -> Span:
        """The span of `content[start:end]`, cut at the end of its first line."""
        line = bisect_right(self._starts, start)
        column = start - self._starts[line - 1]
        width = min((end or start) - start, len(self.lines[line - 1]) - column)
        return self.span(line, column + 1, max(width, 1))


def error_at(
    span: Span, message: str, hint: str | None = None, code: str = "invalid"
) -> ConfigError:
    return ConfigError(Problem(message, Origin.at(span), None, hint, code))


def shown_path(path: Path) -> str:
    """A path as short as it can be said from the working folder."""
    try:
        return str(Path(os.path.abspath(path)).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return os.path.normpath(path)


def decode(data: bytes, name: str, first_line: int = 1) -> Text:
    try:
        content = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + first_line
        message = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}"
        raise error_at(Span(name, line), message, "save the file as UTF-8") from None
    if "\0" in content:
        message = "this holds NUL bytes, so it is binary, or UTF-16 without a byte order mark"
        raise error_at(Span(name, first_line), message, "save it as UTF-8 text")
    return Text(name, content.replace("\r\n", "\n").replace("\r", "\n"))


def read_file(
    path: Path,
    what: str = "file",
    origin: Origin | None = None,
    *,
    name: str | None = None,
    limit: int = MAX_SETTINGS_BYTES,
) -> Text:
    """Read `path`. Errors call it a `what`, and point at the `origin` that named it."""
    name = name or shown_path(path)
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"cannot read the {what} {name}: {reason}"
        raise ConfigError(Problem(message, origin, hint=_missing_hint(path))) from None
    return _decode_within(data, name, what, origin, limit)


def read_argument(
    argument: str, what: str, origin: Origin | None = None, *, limit: int = MAX_SETTINGS_BYTES
) -> Text:
    """Read the file that a command was given, where `-` is standard input."""
    if argument == "-":
        return _decode_within(sys.stdin.buffer.read(limit + 1), "<stdin>", what, origin, limit)
    return read_file(Path(argument), what, origin, limit=limit)


def _decode_within(data: bytes, name: str, what: str, origin: Origin | None, limit: int) -> Text:
    if len(data) > limit:
        message = f"the {what} {name} is larger than the limit of {limit // MIB} MiB"
        raise ConfigError(
            Problem(message, origin, None, "check that it is the right file", "too_large")
        )
    return decode(data, name)


def _missing_hint(path: Path) -> str:
    try:
        siblings = [] if path.exists() else os.listdir(path.parent)
    except (OSError, ValueError):
        siblings = []
    return did_you_mean(path.name, siblings) or "give the path of a file that you can read"
