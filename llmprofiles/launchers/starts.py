"""What each kind of launcher is read to: commands, with their variables."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from llmprofiles.base.errors import quote
from llmprofiles.base.origin import Span
from llmprofiles.launchers.scripts.lexer import tokens_within
from llmprofiles.launchers.scripts.script import Command, Script
from llmprofiles.launchers.scripts.variables import Variable
from llmprofiles.launchers.scripts.wrappers import Environment
from llmprofiles.parsing.table import Table
from llmprofiles.parsing.text import Text, error_at
from llmprofiles.parsing.words import DOUBT, Allowance, Finder, Word
from llmprofiles.tools.common.source import Source

_REFERENCE = re.compile(
    r"\$\$|\$([A-Za-z_]\w*+)|\$\{(\w++)(?:(:?[-+?])((?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+))?\}"
)


class Start(NamedTuple):
    command: Command
    image: Word | None = None
    """Of a container, whose words need not name its program."""
    name: str | None = None


class Starter:
    """Makes the starts of one file."""

    def __init__(self, file: Text) -> None:
        self.file = file
        self.allowance = Allowance()

    def starts(
        self,
        words: list[Word],
        environment: Mapping[str, Word],
        unread: Iterable[Word] = (),
        image: Word | None = None,
        name: str | None = None,
    ) -> list[Start]:
        """One, unless the words hand a script to a shell."""
        variables = {
            key: Variable((self.allowance.spend(word),), exported=True)
            for key, word in environment.items()
        }
        script = Script(self.file, Environment(variables, {}, image is not None), self.allowance)
        script.unread = dict.fromkeys(unread)
        script.run(words, script.place)
        return [Start(c, image if c.words is words else None, name) for c in script.commands()]

    def image(self, container: Table) -> Word:
        built = Word("its image", next(iter(container.spans.values()), (self.file.span(1),))[0])
        return next((self.filled(word, {}) for word in self.listed(container, "image")), built)

    def split(self, line: Word) -> list[Word]:
        return [token.word for token in tokens_within(self.file, line, "arguments")]

    def listed(self, table: Table, key: str) -> list[Word]:
        """The text or the texts under `key`."""
        if (value := table.get(key)) is None:
            return []
        finder = Finder(self.file, table.spans[key][1])
        if not isinstance(value, list):
            return [Word(_text(key, value, finder.last), finder.last)]
        texts = [_text(key, item, finder.last) for item in value]
        return [Word(text, finder.find(text.strip().partition("\n")[0])) for text in texts]

    def replaced(
        self, word: Word, reference: re.Pattern[str], variables: Mapping[str, Word]
    ) -> Word:
        """With each `reference` filled in. Its group is a name, and `$$` has none."""

        def value(found: re.Match[str]) -> str:
            if found[1] in variables:
                return self.allowance.spend(variables[found[1]]).marked
            return found[0] + DOUBT if found[1] else "$"

        return word._replace(marked=reference.sub(value, word.marked))

    def filled(self, word: Word, variables: Mapping[str, Word]) -> Word:
        """With `$NAME` and `${NAME:-default}` filled in, as Docker does it."""

        def value(found: re.Match[str]) -> str:
            if not (name := found[1] or found[2]):
                return "$"
            given, operator = variables.get(name), found[3] or "?"
            is_set = given is not None and (given.marked or ":" not in operator)
            if operator[-1] == "?" or (is_set and operator[-1] == "-"):
                return self.allowance.spend(given).marked if given else f"${{{name}}}{DOUBT}"
            other = self.filled(word._replace(marked=found[4]), variables)
            return (other if is_set or operator[-1] == "-" else other.doubted()).marked

        return word._replace(marked=_REFERENCE.sub(value, word.marked))


def _text(key: str, value: Any, span: Span) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float | None):
        raise error_at(span, f"{quote(key)} must hold text", "put each entry in quotes")
    return "" if value is None else str(value)


def neighbours(source: Source, span: Span, *names: str) -> list[Word]:
    """Those of `names` that lie beside the launcher, where its tool finds them unasked."""
    folder = source.path and source.path.parent
    return [Word(name, span) for name in names if folder and os.path.exists(folder / name)]


def assigned(words: Iterable[Word]) -> dict[str, Word]:
    """From `NAME=value`. A name alone passes on a value from outside."""
    found = {}
    for word in words:
        name, equals, value = word.marked.partition("=")
        found[name] = Word(value if equals else f"${name}{DOUBT}", word.span)
    return found
