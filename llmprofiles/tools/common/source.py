"""A file that may be another tool's, and the formats in which it may be written."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from llmprofiles.base.errors import closest, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer
from llmprofiles.parsing.table import Table
from llmprofiles.parsing.text import Text, error_at
from llmprofiles.parsing.yaml_file import load_document
from llmprofiles.settings.fields import PROFILE_KEYS, FieldTable
from llmprofiles.settings.foreign_names import FOREIGN_SAMPLERS
from llmprofiles.settings.scalars import normal
from llmprofiles.tools.common.file_names import MARKDOWN, is_manifest

MOST_SUGGESTIONS = 20
"""At most this many keys of a file are searched for slips, since each takes a millisecond."""

Sections = Mapping[str, Callable[[], Layer]]
"""This maps the name of each preset in a file to its reader. Only the picked one is read."""

_FIRST_LINE = re.compile(r"^[^\S\n]*+([^\s#;][^\n]*+)", re.MULTILINE)
_DOCUMENT_START = re.compile(r"""\{|---|%YAML|["']?[\w$<-]++["']? *+:(?:\s|$)""")

_Result = TypeVar("_Result")


class Source:
    """A file whose format may not be known yet. It is parsed once, when that is first needed."""

    def __init__(
        self, text: Text, fields: FieldTable, path: Path | None = None, *, is_model: bool = False
    ) -> None:
        self.fields = fields
        self.origin = Origin("profile", text.name)
        self.text = text
        self.path = path
        self.is_model = is_model
        self._results: dict[object, object] = {}

    @classmethod
    def of_server(cls, name: str, fields: FieldTable) -> "Source":
        """Return a source that stands for a running server's reply, which is the `model` layer."""
        source = cls(Text(name, ""), fields)
        source.origin = Origin("model", name)
        return source

    def once(self, read: Callable[["Source"], _Result]) -> _Result:
        """Return `read(self)`, and keep the result, since detection and reading both need it."""
        if read not in self._results:
            self._results[read] = read(self)
        return cast(_Result, self._results[read])

    def is_named(self, *endings: str) -> bool:
        """Tell whether the file's name has one of these lower-case endings, in any case."""
        return self.text.name.lower().endswith(endings)

    @cached_property
    def first_line(self) -> str:
        """Return the first line that is neither blank nor a comment."""
        match = _FIRST_LINE.search(self.text.content)
        if match is None:
            return ""
        return match[1]

    @property
    def is_document(self) -> bool:
        """Tell whether the file is YAML or JSON. If so, no text in a value changes its format."""
        if self.is_named(".yaml", ".yml", ".json"):
            return True
        if self.is_named(*MARKDOWN):
            return False
        return _DOCUMENT_START.match(self.first_line) is not None

    @property
    def is_json(self) -> bool:
        """Tell whether the file starts as a JSON object does."""
        return self.text.content.lstrip().startswith("{")

    @cached_property
    def document(self) -> Any:
        """Return the file's content, read as YAML or JSON."""
        return load_document(self.text)

    @property
    def table(self) -> Table:
        """Return the document, which must be a mapping or empty."""
        if self.document is None:
            return Table()
        if not isinstance(self.document, Table):
            message = f"expected keys with values, not {quote(self.document)}"
            hint = "check that the file is of this format"
            raise error_at(self.text.span(1), message, hint, code="wrong_format")
        return self.document

    @cached_property
    def keys(self) -> frozenset[str]:
        """Return the document's top-level keys in their normal spelling. Other files have none."""
        if not self.is_document:
            return frozenset()
        if is_manifest(self.text.content):  # It may hold several documents.
            return frozenset()
        if not isinstance(self.document, Table):
            return frozenset()
        return frozenset(normal(key) for key in self.document)

    def has_any_key(self, keys: Collection[str]) -> bool:
        """Tell whether one of these keys stands at the top of the document."""
        return not self.keys.isdisjoint(keys)

    @property
    def is_surely_ours(self) -> bool:
        """Tell whether the document has a key that only our profiles have."""
        return self.has_any_key(set(PROFILE_KEYS) - {"description"})

    def leans_our_way(self, known: Collection[str]) -> bool:
        """Tell whether a key that is not `known` to a tool is one of ours, or a slip for one."""
        other_keys = sorted(self.keys.difference(known, FOREIGN_SAMPLERS))
        our_keys = (*self.fields.spellings, *self.fields.file_keys, *PROFILE_KEYS)
        return any(closest(key, our_keys, 0.8) for key in other_keys[:MOST_SUGGESTIONS])


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of file that `--from NAME` and `NAME:FILE` read."""

    name: str
    title: str
    """Messages say that a file "is read as" this."""
    detect: Callable[[Source], bool]
    """This tells whether a file looks like one of this format."""
    presets: Callable[[Source], Sections]
    """This lists the presets in a file."""
    beside: str | None = None
    """The presets of the format with this name may stand in the same file."""


def one_preset(read: Callable[[Source], Layer]) -> Callable[[Source], Sections]:
    """Return the `presets` of a format whose files each hold one preset."""

    def presets(source: Source) -> Sections:
        return {"": partial(read, source)}

    return presets
