"""The steps that sh, cmd and PowerShell scripts are all read to."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llmprofiles.base.origin import Span
from llmprofiles.launchers.scripts.lexer import Lexeme, Piece
from llmprofiles.parsing.table import too_deep
from llmprofiles.parsing.words import DOUBT
from llmprofiles.settings.value_types import MAX_DEPTH


class Run(NamedTuple):
    tokens: list[Lexeme]
    as_one_line: bool = False
    """The arguments are joined, and the program splits them again."""


class Assign(NamedTuple):
    name: str
    span: Span
    items: list[Lexeme] | None
    """None keeps the value."""
    is_list: bool = False
    appends: bool = False
    exports: bool | None = None
    """None leaves that as it is."""
    is_local: bool = False


class Unset(NamedTuple):
    name: str


class Include(NamedTuple):
    """Another file, or a command's output, sets variables."""

    token: Lexeme


class Choice(NamedTuple):
    """Exactly one of the arms runs."""

    arms: list[list["Step"]]
    if_empty: str | None = None
    """The first arm runs if this variable has no value."""


class Loop(NamedTuple):
    body: list["Step"]


class Subshell(NamedTuple):
    body: list["Step"]


class Block(NamedTuple):
    """cmd fills in each `%NAME%` of it before it runs any of it."""

    body: list["Step"]


class Function(NamedTuple):
    name: str
    body: list["Step"]
    parameters: tuple[str, ...] = ()


class Leave(NamedTuple):
    ends_script: bool


class Break(NamedTuple):
    """The loop, or this round of it, may end here."""


class Scope(NamedTuple):
    """cmd's `setlocal` and `endlocal`."""

    opens: bool


class Label(NamedTuple):
    name: str


class Goto(NamedTuple):
    label: str | None
    """None if a variable names it."""


Action = Run | Assign | Unset | Include
Step = Action | Choice | Loop | Subshell | Block | Function | Leave | Label | Goto | Break | Scope


def opaque(written: str, span: Span) -> Lexeme:
    return Lexeme(span, (Piece(written + DOUBT, quoted=True),))


def unknown(name: str, span: Span) -> Assign:
    """The variable gets a value that only a run could tell."""
    return Assign(name, span, [opaque(f"${name.lstrip('$')}", span)])


def without_start(token: Lexeme, length: int) -> Lexeme:
    pieces = []
    for piece in token.pieces:
        if length < len(piece.text) or not length:
            pieces.append(piece._replace(text=piece.text[length:]))
        length = max(length - len(piece.text), 0)
    return token._replace(pieces=tuple(pieces))


class Tokens:
    """A parser's place. What it does not understand, it passes over."""

    def __init__(self, tokens: list[Lexeme]) -> None:
        self.tokens = tokens
        self.at = 0
        self.depth = 0

    @property
    def more(self) -> bool:
        return self.at < len(self.tokens)

    @property
    def ahead(self) -> str:
        return self.tokens[self.at].bare if self.more else ""

    def take(self) -> Lexeme:
        self.at += 1
        return self.tokens[self.at - 1]

    def skip(self, *texts: str) -> bool:
        found = self.more and self.ahead in texts
        self.at += found
        return found

    def skip_lines(self) -> None:
        while self.skip("\n"):
            pass

    def until(self, ends: Collection[str]) -> list[Lexeme]:
        start = self.at
        while self.more and self.ahead not in ends:
            self.at += 1
        return self.tokens[start : self.at]

    def words(self) -> list[Lexeme]:
        """Up to the next operator, without redirections."""
        found = []
        while self.more:
            operator = self.tokens[self.at].operator
            if not operator:
                found.append(self.take())
            elif "<" in operator or ">" in operator:
                self.at += 1
                self.at += self.more and not self.tokens[self.at].operator
            else:
                break
        return found

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise too_deep(self.tokens[self.at - 1].span)
        yield
        self.depth -= 1
