"""Files of `key = value` lines: llama-server's preset INI, and files of variables.

Python's configparser cannot read the presets, in which a `;` or a `#` ends a value anywhere.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from llmprofiles.base.origin import Span
from llmprofiles.parsing.arguments import Word
from llmprofiles.parsing.table import too_many
from llmprofiles.parsing.text import Text, error_at
from llmprofiles.settings.value_types import MAX_VALUES

UNNAMED = "default"
"""llama-server gives this name to the keys above the first section."""

_CONTENT_LINE = re.compile(r"^[^\S\n]*+(?P<content>[^\s;#][^\n]*+)", re.MULTILINE)
_SECTION_HEADER = re.compile(r"\[(?P<name>[^\]]*+)\]\s*+(?:[;#].*+)?")
_PAIR = re.compile(r"(?P<key>[\w.-]++)\s*+=\s*+(?P<value>[^;#]*+)")

_VARIABLE = re.compile(r"(?:export ++)?(?P<name>[A-Z_][A-Z0-9_]*+)=(?P<value>.*+)")
_QUOTED = re.compile(r"""(?:'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)")\s*+(?:#.*+)?""")
_COMMENT_START = re.compile(r"\s#")
_REFERENCE = re.compile(r"\$[{(A-Za-z_]")


@dataclass(frozen=True, kw_only=True)
class Pair:
    """One `key = value` line."""

    key: str
    value: str
    key_span: Span
    value_span: Span
    cut: bool
    """A `;` or `#` that touches the value has ended it, which was probably not meant."""


@dataclass(frozen=True, kw_only=True)
class Section:
    """A `[name]` line with the pairs below it."""

    name: str
    span: Span
    pairs: list[Pair]


def read_sections(text: Text) -> list[Section]:
    """Return the sections of a preset INI in the order written. Names and keys may repeat."""
    sections: list[Section] = []
    for start, end in _content_lines(text):
        span = text.span_at(start, end)
        if header := _SECTION_HEADER.fullmatch(text.content, start, end):
            name = header["name"].strip() or UNNAMED
            sections.append(Section(name=name, span=span, pairs=[]))
        elif pair := _PAIR.match(text.content, start, end):
            if not sections:
                sections.append(Section(name=UNNAMED, span=span, pairs=[]))
            sections[-1].pairs.append(_read_pair(text, pair, line_end=end))
        elif text.content.startswith("[", start):
            message = "this is not a valid section header"
            raise error_at(span, message, hint="write it as [name]", code="invalid_ini")
        else:
            raise error_at(
                span,
                "this line is no section, setting or comment",
                hint="write key = value, as in temp = 0.7 or jinja = true",
                code="invalid_ini",
            )
    return sections


def _read_pair(text: Text, match: re.Match[str], line_end: int) -> Pair:
    value = match["value"].rstrip()
    value_start = match.start("value")
    value_end = value_start + len(value)
    has_comment = match.end() < line_end
    return Pair(
        key=match["key"],
        value=value,
        key_span=text.span_at(match.start("key"), match.end("key")),
        value_span=text.span_at(value_start, value_end),
        cut=has_comment and value_end == match.end(),
    )


def is_env_file(text: Text) -> bool:
    """Tell whether every line is blank, a comment or `NAME=value`."""
    return all(_VARIABLE.match(line["content"]) for line in _CONTENT_LINE.finditer(text.content))


def read_env_file(text: Text) -> dict[str, Word]:
    """Read `NAME=value` lines as Docker and systemd do, where a value needs no quotes."""
    variables = {}
    for start, end in _content_lines(text):
        match = _VARIABLE.match(text.content, start, end)
        if match is None:
            continue
        value = _unquote(match["value"].strip())
        span = text.span_at(match.start("value"), match.end("value"))
        if _REFERENCE.search(value):
            variables[match["name"]] = Word.uncertain(value, span)
        else:
            variables[match["name"]] = Word(marked=value, span=span)
    return variables


def _unquote(written: str) -> str:
    """Return a variable's value without its quotes, and without a comment after it."""
    quoted = _QUOTED.fullmatch(written)
    if quoted is None:
        return _COMMENT_START.split(written)[0].rstrip()
    if quoted["single"] is not None:
        return quoted["single"]
    return quoted["double"].replace('\\"', '"')


def _content_lines(text: Text) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each line that is neither blank nor a comment."""
    for count, line in enumerate(_CONTENT_LINE.finditer(text.content)):
        start, end = line.span("content")
        if count == MAX_VALUES:
            raise too_many(text.span_at(start, end))
        yield start, end
