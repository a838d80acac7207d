"""JSON with positions. The standard decoder reads each scalar, and this walks the brackets."""

import json
import re
from collections.abc import Iterator
from typing import Any

from llmprofiles.base.errors import ConfigError, quote
from llmprofiles.parsing.table import Table, too_deep, too_many
from llmprofiles.parsing.text import Text, error_at
from llmprofiles.settings.value_types import MAX_DEPTH, MAX_VALUES

_WHITE_SPACE = re.compile(r"[ \t\n\r]*+")
_DECODER = json.JSONDecoder()
_HINT_FOR_UNEXPECTED = {
    r"\d": "use a decimal point, not a comma",
    r"[\]}]": "remove the comma before it",
    r"['“”]": "JSON takes plain double quotes",
    r"//|/\*|#": "JSON has no comments",
    r"True|False|None": "JSON spells them true, false and null",
}


def load_json(text: Text) -> Any:
    """Return the one value that `text` holds, with each object as a `Table`."""
    return _JsonReader(text).read_document()


class _JsonReader:
    def __init__(self, text: Text) -> None:
        self.text = text
        self.position = 0
        self.value_count = 0

    def read_document(self) -> Any:
        value = self.read_value(depth=1)
        if self.peek():
            raise self.unexpected("the end of the text", hint="keep one JSON value")
        return value

    def read_value(self, depth: int) -> Any:
        first = self.peek()
        self.value_count += 1
        if self.value_count > MAX_VALUES:
            raise too_many(self.text.span_at(self.position))
        if first not in ("[", "{"):
            return self.read_scalar()
        if depth > MAX_DEPTH:
            raise too_deep(self.text.span_at(self.position))
        if first == "[":
            return [self.read_value(depth + 1) for _ in self.members(closer="]")]
        table = Table()
        for _ in self.members(closer="}"):
            self.read_entry(table, depth + 1)
        return table

    def members(self, closer: str) -> Iterator[None]:
        """Pause at each member of the array or object that opens here, for the caller to read."""
        self.position += 1
        if self.peek() != closer:
            yield
            while self.peek() == ",":
                self.position += 1
                yield
            if self.peek() != closer:
                raise self.unexpected(f"a comma or {closer}", hint="add the one that is missing")
        self.position += 1

    def read_entry(self, table: Table, depth: int) -> None:
        if self.peek() != '"':
            raise self.unexpected("a key in double quotes")
        key_start = self.position
        key = self.read_scalar()
        key_span = self.text.span_at(key_start, self.position)

        if self.peek() != ":":
            raise self.unexpected("a colon", hint="put one after the key")
        self.position += 1

        self.skip_white_space()
        value_start = self.position
        value = self.read_value(depth)
        table.put(key, value, key_span, self.text.span_at(value_start, self.position))

    def read_scalar(self) -> Any:
        try:
            value, end = _DECODER.raw_decode(self.text.content, self.position)
        except json.JSONDecodeError as error:
            if self.peek() != '"':
                raise self.unexpected("a value") from None
            raise error_at(
                self.text.span_at(error.pos),
                f"not valid JSON: {error.msg.removesuffix(' at').lower()} here",
                hint="close the string, and write a backslash as \\\\ and a line break as \\n",
                code="invalid_json",
            ) from None
        except ValueError:
            span = self.text.span_at(self.position)
            raise error_at(span, "this number has too many digits", code="invalid_json") from None
        self.position = end
        return value

    def skip_white_space(self) -> None:
        match = _WHITE_SPACE.match(self.text.content, self.position)
        assert match
        self.position = match.end()

    def peek(self) -> str:
        """Skip white space, and return the next character. At the end, return an empty text."""
        self.skip_white_space()
        return self.text.content[self.position : self.position + 1]

    def unexpected(self, expected: str, hint: str | None = None) -> ConfigError:
        excerpt = self.text.content[self.position : self.position + 20].partition("\n")[0]
        actual = quote(excerpt) if excerpt else "the end"
        return error_at(
            self.text.span_at(self.position),
            f"not valid JSON: expected {expected}, found {actual}",
            hint=hint or _hint_for(excerpt),
            code="invalid_json",
        )


def _hint_for(excerpt: str) -> str | None:
    for pattern, hint in _HINT_FOR_UNEXPECTED.items():
        if re.match(pattern, excerpt):
            return hint
    return None
