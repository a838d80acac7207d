"""Printing that all commands share. It needs no rich, which would slow every start."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import click

from llmprofiles.base.errors import ConfigError, Error, Notice, Problem, masked, printable
from llmprofiles.base.origin import Span

Cell = tuple[str, str]
"""Text, and the name of its style."""

_STYLES: dict[str, dict[str, Any]] = {
    "": {},
    "bold": {"bold": True},
    "dim": {"dim": True},
    "source": {"fg": "cyan"},
    "notice": {"fg": "yellow"},
    "error": {"fg": "red", "bold": True},
}
_EXCERPT_WIDTH = 100
_MOST_PROBLEMS = 50


def on_printed(entry: Notice | Problem | Error) -> None:
    """Receive each notice and error as data. Tests replace this, to go by codes and not words."""


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str, stream: TextIO | None = None) -> str:
    """Users' `text`, made harmless, and styled if `stream` (stdout by default) takes colour."""
    text = printable(text)
    if style and text and wants_colour(stream or sys.stdout):
        return click.style(text, **_STYLES[style])
    return text


def print_table(rows: Sequence[Sequence[Cell]]) -> None:
    """Print aligned columns. The last cell of a row may run on without widening its column."""
    widths: dict[int, int] = {}
    for row in rows:
        for column, (text, _) in enumerate(row[:-1]):
            widths[column] = max(widths.get(column, 0), len(printable(text)))
    for row in rows:
        cells = (
            paint(text, style) + " " * (widths.get(column, 0) - len(printable(text)))
            for column, (text, style) in enumerate(row)
        )
        print("  ".join(cells).rstrip())


def print_json(data: object) -> None:
    text = json.dumps(data, indent=2, ensure_ascii=False)
    # JSON leaves these as they are, but a terminal obeys them and UTF-8 has no lone surrogates.
    print(re.sub("[\x7f-\x9f\ud800-\udfff]", lambda found: json.dumps(found[0])[1:-1], text))


def print_notices(notices: Iterable[Notice]) -> None:
    sys.stdout.flush()
    for notice in notices:
        on_printed(notice)
        label = paint("notice:", "notice", sys.stderr)
        print(label, printable(notice.message), file=sys.stderr)


def print_error(error: Error) -> None:
    if not isinstance(error, ConfigError):
        on_printed(error)
        label = paint("error:", "error", sys.stderr)
        print(label, printable(str(error), keep="\n"), file=sys.stderr)
        return
    for problem in error.problems[:_MOST_PROBLEMS]:
        on_printed(problem)
        print(format_problem(problem, stream=sys.stderr), file=sys.stderr)
    if (more := len(error.problems) - _MOST_PROBLEMS) > 0:
        print(f"… and {more} more", file=sys.stderr)


def format_problem(
    problem: Problem, label: str = "error", style: str = "error", stream: TextIO | None = None
) -> str:
    """The problem with its place and, where it stands in a file, the line that it is on."""
    lead = paint(f"{label}:", style, stream)
    span = problem.origin.span if problem.origin else None
    if span is None or not span.text.strip():
        return f"{lead} {printable(str(problem))}"
    line, start, width = _excerpt(span)
    carets = paint("^" * width, style, stream)
    return (
        f"{lead} {printable(str(problem._replace(hint=None)))}\n"
        f"  {span.line} | {line}\n"
        f"  {' ' * len(str(span.line))} | {' ' * start}{carets} {printable(problem.hint or '')}"
    ).rstrip()


def _excerpt(span: Span) -> tuple[str, int, int]:
    """The part of a line around the span, with the span's offset and width in that part."""
    start, span = span.column - 1, span._replace(text=masked(span.text))
    cut = max(start - _EXCERPT_WIDTH // 2, 0) if len(span.text) > _EXCERPT_WIDTH else 0
    text = span.text[cut : cut + _EXCERPT_WIDTH].replace("\t", " ")
    before = ("…" if cut else "") + printable(text[: start - cut])
    marked = printable(text[start - cut :][: span.width])
    after = printable(text[start - cut :][span.width :])
    end = "…" if cut + _EXCERPT_WIDTH < len(span.text) else ""
    return before + marked + after + end, len(before), max(len(marked), 1)
