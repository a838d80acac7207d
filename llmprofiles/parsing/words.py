"""The words of a command, and which of them only a run could settle."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from llmprofiles.base.origin import Span
from llmprofiles.parsing.text import MAX_SETTINGS_BYTES, Text, error_at
from llmprofiles.settings.value_types import MAX_VALUES

DOUBT = "\0"
"""Marks text that is not certain. No file holds it, and it survives joining and splitting."""

_MAX_EXPANDED = 4 * MAX_SETTINGS_BYTES
_MAX_WORDS = 4 * MAX_VALUES
_WORD_END = re.compile(r"\w++(?!\0)")
_REACH = 2000
"""How far past one word the next is looked for in the file."""


class Word(NamedTuple):
    marked: str
    span: Span

    @property
    def text(self) -> str:
        """A part that is not known stays as it was written, or is one value that it may have."""
        return self.marked.replace(DOUBT, "")

    @property
    def known(self) -> bool:
        return DOUBT not in self.marked

    @property
    def is_opaque(self) -> bool:
        """Whether it stands for text that could be anything, as `$1` does."""
        return not self.known and self.marked.startswith(("$", "%", "!", "`", "("))

    def doubted(self) -> "Word":
        if not self.marked.strip():
            return self
        marked = _WORD_END.sub(lambda found: found[0] + DOUBT, self.marked)
        return Word(marked if DOUBT in marked else marked + DOUBT, self.span)


def joined(parts: Iterable[Word], span: Span) -> Word:
    return Word("".join(part.marked for part in parts), span)


class Allowance:
    """Counts what variables or macros expand to, which a few lines can make enormous."""

    def __init__(self) -> None:
        self.words = 0
        self.characters = 0

    def spend(self, word: Word) -> Word:
        self.words += 1
        self.characters += len(word.marked)
        if self.words > _MAX_WORDS or self.characters > _MAX_EXPANDED:
            limits = f"{_MAX_WORDS} words and {_MAX_EXPANDED} characters"
            raise error_at(word.span, f"this expands past the limits of {limits}", "simplify it")
        return word


class Finder:
    """Places words that quotes or YAML have reshaped, by looking each up after the last."""

    def __init__(self, file: Text, start: Span) -> None:
        self.file = file
        self.last = start
        self.at = file.offset(start)

    def find(self, written: str) -> Span:
        written = written.replace(DOUBT, "")
        start = self.file.content.find(written, self.at, self.at + len(written) + _REACH)
        if start >= 0 and written.strip():
            self.at = start + len(written)
            self.last = self.file.span_at(start, self.at)
        return self.last


OWN_ARGUMENTS = re.compile(r"\$\{?(?:[1-9@*]|OPTARG\b|args\Z).*|%~?[1-9*]")
"""What the script is given. It is read as if that were nothing."""
