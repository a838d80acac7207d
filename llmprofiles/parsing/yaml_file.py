"""YAML with positions, and without YAML's guesses: an unquoted scalar stays `Bare` text."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from llmprofiles.base.errors import ConfigError, quote
from llmprofiles.base.origin import Span
from llmprofiles.parsing.json_file import load_json
from llmprofiles.parsing.table import DoubtfulText, Table, too_deep, too_many
from llmprofiles.parsing.text import MAX_SETTINGS_BYTES, Text, error_at
from llmprofiles.settings.scalars import Bare
from llmprofiles.settings.value_types import MAX_DEPTH, MAX_VALUES

_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)")
_CAUSES = (
    (r"^ *(?:- +)?[\w-]+:(\xa0)", "this is a no-break space; type a plain one"),
    (r"^ *(//)", "a comment starts with #, and JSON has none"),
    (r"^(```)", "remove the Markdown fence"),
)
"""What pasting from a page leaves behind, which the parser only trips over later."""
ESCAPE = re.compile(r"\\(?:[nrt]|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4})")
"""What stands for another character only in double quotes."""
_COMMENT = re.compile(r"[ \t]+#[^\n]*")
_MAX_EXPANDED = 4 * MAX_SETTINGS_BYTES


def load_document(text: Text) -> Any:
    """Read JSON or YAML. YAML alone would refuse JSON's tabs and misread its surrogate pairs."""
    if not text.content.lstrip().startswith("{"):
        return load_yaml(text)
    try:
        return load_json(text)
    except ConfigError as error:
        # Flow-style YAML also starts with a brace, but does not quote every key.
        if text.name.endswith(".json") or error.problems[0].code == "too_large":
            raise
    return load_yaml(text)


def load_yaml(text: Text) -> Any:
    """The file's one document, with each mapping as a `Table`. An empty file gives None."""
    try:
        return _Composer(text).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(text, error) from None
    except yaml.reader.ReaderError as error:
        span = text.span_at(error.position)
        message = f"YAML cannot hold the character {quote(text.content[error.position])}"
        raise error_at(span, message, "remove it, or escape it in double quotes") from None
    except ConfigError:
        raise
    except (ValueError, OverflowError):
        message = "not valid YAML: an escape or a directive holds a number out of range"
        raise error_at(text.span(1), message) from None


def comments_in(text: Text) -> dict[int, str]:
    """Find the comments of a valid YAML text, by the numbers of their lines."""
    content = text.content
    comments = {}
    gap_start = 0
    for token in yaml.scan(content, yaml.SafeLoader):
        # A # between two tokens can only start a comment.
        for found in re.finditer(r"#.*", content[gap_start : token.start_mark.index]):
            comments[text.span_at(gap_start + found.start()).line] = found[0].rstrip()
        gap_start = max(gap_start, token.end_mark.index)
    return comments


def _syntax_error(text: Text, error: yaml.MarkedYAMLError) -> ConfigError:
    mark = error.problem_mark
    if error.context_mark and (mark is None or not text.content[mark.index :].strip()):
        mark = error.context_mark  # The end of the file says less than what was left open.
    span = text.span_at(mark.index if mark else 0)
    if "\t" in span.text:
        tab = span._replace(column=span.text.index("\t") + 1)
        return error_at(tab, "YAML does not allow a tab here", "use spaces")
    hint = "check the indentation, and put text that holds : # [ { * or \\ in single quotes"
    if error.context == "while scanning a simple key" and error.context_mark:
        span, hint = text.span_at(error.context_mark.index), 'write "key: value", with the space'
    for pattern, cause in _CAUSES:
        if found := re.search(pattern, text.content, re.MULTILINE):
            span, hint = text.span_at(found.start(1), found.end(1)), cause
    message = ", ".join(filter(None, (error.context, error.problem)))
    return error_at(span, f"not valid YAML: {message}", hint)


class _Composer:
    """Builds values from the parser's events, counting what aliases expand to."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self.events: Iterator[Any] = yaml.parse(text.content, yaml.SafeLoader)
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.values = 0
        self.characters = 0
        self.doubts: list[DoubtfulText] = []

    def span(self, event: Any) -> Span:
        return self.text.span_at(event.start_mark.index, event.end_mark.index)

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event, 1)) is not None:
                if found is not None:
                    raise error_at(self.span(event), "a second document starts here", "remove ---")
                found = value
        return found

    def node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        if event.tag not in (None, "!") and not _STANDARD_TAG.fullmatch(event.tag):
            hint = "remove it, or put the text in quotes"
            raise error_at(self.span(event), f"the tag {quote(event.tag)} is not supported", hint)
        before = self.values, self.characters
        self.count(event, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value: Any = _scalar(event)
            self.note_doubts(event)
        elif depth > MAX_DEPTH:
            raise too_deep(self.span(event))
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(item, depth + 1) for item in self.members()]
        else:
            value = self.mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before[0], self.characters - before[1]
        return value

    def note_doubts(self, event: Any) -> None:
        if event.style != '"' and (escape := ESCAPE.search(event.value)):
            doubt = DoubtfulText(text=event.value, span=self.span(event), escape=escape[0])
            self.doubts.append(doubt)
        if event.style is not None or not event.value:
            return
        if comment := _COMMENT.match(self.text.content, event.end_mark.index):
            span = self.text.span_at(comment.start() + comment[0].index("#"), comment.end())
            self.doubts.append(DoubtfulText(text=event.value, span=span, comment=comment[0]))

    def alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            message = f"no finished anchor is called {quote(event.anchor)}"
            raise error_at(self.span(event), message, "define it above, or quote text with a *")
        value, values, characters = self.anchors[event.anchor]
        self.count(event, values, characters)
        return value

    def count(self, event: Any, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_VALUES:
            raise too_many(self.span(event))
        if self.characters > _MAX_EXPANDED:
            message = f"aliases expand past the limit of {_MAX_EXPANDED} characters"
            raise error_at(self.span(event), message, "use fewer of them", "too_large")

    def members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, depth: int) -> Table:
        table, merged = Table(), []
        for key_event in self.members():
            key, span = self.node(key_event, depth), self.span(key_event)
            if not isinstance(key, str):
                raise error_at(span, "a key must be text", "put it in quotes")
            event = next(self.events)
            doubts_before = len(self.doubts)
            value = self.node(event, depth)
            if isinstance(key, Bare) and key == "<<":
                merged += [(part, span) for part in (value if isinstance(value, list) else [value])]
            else:
                unset = isinstance(value, Bare) and value in _NULLS
                table.put(str(key), None if unset else value, span, self.span(event))
                table.doubts[key] = self.doubts[doubts_before:]
        for other, span in merged:
            if not isinstance(other, Table):
                raise error_at(span, "<< can only merge mappings", "point it at one")
            for key in [key for key in other if key not in table]:
                table.put(key, other[key], *other.spans[key])
                table.doubts[key] = other.doubts[key]
        return table


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style is None and not (event.tag or "").endswith(":str"):
        return Bare(event.value) if event.value else None
    # A character beyond U+FFFF may be escaped as two halves, as JSON does it.
    return str(event.value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
