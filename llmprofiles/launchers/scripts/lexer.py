"""Tokens, and the part of splitting a script into them that is the same for every shell.

Python's shlex gives no positions, loses the backslashes of Windows paths, and does not tell
`$X` from `'$X'`.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from llmprofiles.base.errors import ConfigError
from llmprofiles.base.origin import Origin, Span
from llmprofiles.parsing.arguments import UNCERTAIN, Word
from llmprofiles.parsing.table import too_many
from llmprofiles.parsing.text import Text, error_at
from llmprofiles.settings.value_types import MAX_VALUES

ShellName = Literal["sh", "cmd", "powershell"]

MAX_PIECES = 100_000

LINE_CONTINUATION = re.compile(r"[\\^`][^\S\n]*+(?:\n|\Z)")
"""sh, cmd and PowerShell continue a line with these. People mix them up, so each takes all."""

# A character that is special in any of the shells ends a run of plain text.
_PLAIN_TEXT = re.compile(r"""[^\s'"\\$`%!^;&|()<>{},]++|.""", re.DOTALL)
_PLAIN_TEXT_IN_QUOTES = re.compile(r"""[^"\\$`%!\n]++|.""", re.DOTALL)
_BRACKET_OR_QUOTED = re.compile(r"""\\.|'[^'\n]{0,999}+'|[(){}]""", re.DOTALL)
_WINDOWS_PATH = re.compile(r"(?:[A-Za-z]:|\.\.?)\\\w")


@dataclass(frozen=True, kw_only=True)
class Piece:
    """A stretch of a word. `a"$B"` has a plain piece, and a quoted one that expands."""

    text: str
    quoted: bool = False
    expands: bool = False
    """The text is a variable or a substitution, as it was written."""

    def with_text(self, text: str) -> "Piece":
        return Piece(text=text, quoted=self.quoted, expands=self.expands)


@dataclass(frozen=True, kw_only=True)
class ShellToken:
    """A word made of pieces, or an operator such as `&&`, a line break or PowerShell's `$x =`."""

    span: Span
    pieces: tuple[Piece, ...] = ()
    operator: str = ""

    @classmethod
    def uncertain(cls, written: str, span: Span) -> "ShellToken":
        """Return a word that stands for a value which only a run could tell."""
        return cls(span=span, pieces=(Piece(text=written + UNCERTAIN, quoted=True),))

    @cached_property
    def word(self) -> Word:
        """Return the word without its quotes, and with its variables as they are written."""
        return Word(marked="".join(piece.text for piece in self.pieces), span=self.span)

    @property
    def text(self) -> str:
        return self.word.text

    @cached_property
    def keyword(self) -> str:
        """Return what a parser goes by: the operator, or the text if none of it is quoted."""
        if any(piece.quoted for piece in self.pieces):
            return ""
        return self.operator or self.text

    def with_pieces(self, pieces: Iterable[Piece]) -> "ShellToken":
        return ShellToken(span=self.span, pieces=tuple(pieces), operator=self.operator)

    def without_start(self, length: int) -> "ShellToken":
        """Return the word without its first `length` characters, such as the `T=` of `T=$1`."""
        pieces = []
        for piece in self.pieces:
            if length == 0 or length < len(piece.text):
                pieces.append(piece.with_text(piece.text[length:]))
            length = max(length - len(piece.text), 0)
        return self.with_pieces(pieces)


class SpanFinder:
    """Places words that quotes or YAML have reshaped, by looking for each after the last one."""

    REACH = 2000
    """The next word is looked for within this many characters."""

    def __init__(self, file: Text, start: Span) -> None:
        self._file = file
        self._last_span = start
        self._position = file.offset(start)

    def find(self, written: str) -> Span:
        """Return the span of `written`, or that of the last word if it is not there."""
        written = written.replace(UNCERTAIN, "")
        limit = self._position + len(written) + self.REACH
        start = self._file.content.find(written, self._position, limit)
        if start >= 0 and written.strip():
            self._position = start + len(written)
            self._last_span = self._file.span_at(start, self._position)
        return self._last_span


def gap_pattern(comment: str) -> re.Pattern[str]:
    """Return a pattern for what lies between tokens: spaces, continued lines and comments."""
    pattern = rf"(?:[^\S\n]++|{LINE_CONTINUATION.pattern}|{comment})*+"
    return re.compile(pattern, re.IGNORECASE | re.DOTALL)


class Lexer:
    """Splits a script into tokens. Each shell fills in the patterns, and overrides what differs."""

    GAP: re.Pattern[str]
    """This matches what is skipped before each token."""
    OPERATOR: re.Pattern[str]
    """This matches an operator at the start of a token."""
    WORD_ENDERS: str
    """These characters end a word, as white space does."""
    ESCAPE_IN_QUOTES: re.Pattern[str]
    """This matches an escape between double quotes."""
    PLACEHOLDER = re.compile(r"<[^\s<>&(#][^<>\n]{0,80}+(?<![\s&])(?<!\s\d)>")
    """This matches `<your model>`. Read as two redirections, that would swallow the next flag."""
    QUOTES_END_WITH_LINE = False

    @classmethod
    def tokenize(cls, file: Text) -> list[ShellToken]:
        """Return the tokens of a script that is a whole file."""
        return cls(file, locate=file.span_at).read_all()

    @classmethod
    def tokenize_word(cls, file: Text, script: Word) -> list[ShellToken]:
        """Return the tokens of a script that is one word or one value of `file`."""
        finder = SpanFinder(file, script.span)

        def locate(start: int, end: int) -> Span:
            return finder.find(script.marked[start:end])

        try:
            return cls(Text(file.name, script.marked), locate).read_all()
        except ConfigError as error:
            # Its positions are those within the word, so point at the word as a whole.
            origin = Origin.at(script.span)
            problems = [problem._replace(origin=origin) for problem in error.problems]
            raise ConfigError(*problems) from None

    def __init__(self, text: Text, locate: Callable[[int, int], Span]) -> None:
        """`locate` gives the span in the user's file for a start and an end in `text`."""
        self.text = text
        self.content = text.content
        self.locate = locate
        self.position = 0
        self.piece_count = 0
        self.in_windows_path = False

    # Tokens

    def read_all(self) -> list[ShellToken]:
        tokens: list[ShellToken] = []
        for _ in range(MAX_VALUES + 1):
            self.skip(self.GAP)
            if self.at_end():
                return tokens
            tokens += self.read_special() or [self.read_token()]
        raise too_many(self.text.span_at(self.position))

    def read_special(self) -> list[ShellToken]:
        """Read something that is not split by the usual rules, if it starts here."""
        return []

    def read_token(self) -> ShellToken:
        start = self.position
        operator = self.read_operator()
        if operator:
            return ShellToken(span=self.locate(start, self.position), operator=operator)
        return self.word_token(start, self.read_word())

    def word_token(self, start: int, pieces: Iterable[Piece]) -> ShellToken:
        """Return the token for a word that runs from `start` to here."""
        return ShellToken(span=self.locate(start, self.position), pieces=tuple(pieces))

    def read_operator(self) -> str:
        if self.PLACEHOLDER.match(self.content, self.position):
            return ""
        operator = self.skip(self.OPERATOR)
        if operator.startswith("\n"):
            return "\n"  # Blank lines after it are part of it.
        return operator

    # The pieces of a word

    def read_word(self) -> list[Piece]:
        self.in_windows_path = _WINDOWS_PATH.match(self.content, self.position) is not None
        pieces = []
        while not self.at_end() and not self.peek().isspace():
            self.count_piece()
            if placeholder := self.skip(self.PLACEHOLDER):
                pieces.append(Piece(text=placeholder + UNCERTAIN, quoted=True))
            elif self.ends_word():
                break
            elif self.peek() == '"':
                pieces += self.read_double_quoted()
            else:
                pieces.append(self.read_piece())
        return pieces

    def ends_word(self) -> bool:
        return self.peek() in self.WORD_ENDERS

    def read_piece(self) -> Piece:
        """Read the next piece of a word, outside double quotes."""
        reference = self.read_reference(quoted=False)
        if reference:
            return Piece(text=reference, expands=True)
        return self.read_plain_text()

    def read_plain_text(self) -> Piece:
        return Piece(text=self.skip(_PLAIN_TEXT))

    def read_reference(self, *, quoted: bool) -> str:
        """Read a variable or a substitution, if one starts here, and return it as written."""
        return ""

    def read_double_quoted(self) -> list[Piece]:
        start = self.position
        self.position += 1
        pieces = [Piece(text="", quoted=True)]  # With this, "" is a word too.
        while self.peek() != '"':
            self.count_piece()
            if self.QUOTES_END_WITH_LINE and self.peek() in ("", "\n"):
                return pieces
            if self.at_end():
                raise self.never_closed(start, '"')
            if self.ESCAPE_IN_QUOTES.match(self.content, self.position):
                pieces.append(self.read_escape())
            elif reference := self.read_reference(quoted=True):
                pieces.append(Piece(text=reference, quoted=True, expands=True))
            else:
                pieces.append(Piece(text=self.skip(_PLAIN_TEXT_IN_QUOTES), quoted=True))
        self.position += 1
        return pieces

    def read_escape(self) -> Piece:
        """Read the escape character and the one after it. An escaped line break is nothing."""
        self.position += 1
        char = self.peek()
        self.position += len(char)
        return Piece(text=char.replace("\n", ""), quoted=True)

    def read_enclosed(self, mark: str) -> str:
        """Read from one `mark` to the next, and return the text between them."""
        start = self.position
        end = self.content.find(mark, start + 1)
        if end < 0:
            raise self.never_closed(start, mark)
        self.position = end + 1
        return self.content[start + 1 : end]

    def read_bracketed(self) -> str:
        """Read a `$(…)` or a `${…}`, which may hold others, and return it as written."""
        start = self.position
        opener = self.content[start + 1]
        closer = {"(": ")", "{": "}"}[opener]
        depth = 0
        for match in _BRACKET_OR_QUOTED.finditer(self.content, start + 1):
            self.count_piece()
            if match[0] == opener:
                depth += 1
            elif match[0] == closer:
                depth -= 1
            if depth == 0:
                self.position = match.end()
                return self.content[start : self.position]
        raise self.never_closed(start, "$" + opener)

    # Moving through the text

    def at_end(self) -> bool:
        return self.position >= len(self.content)

    def peek(self) -> str:
        """Return the next character, or an empty text at the end."""
        return self.content[self.position : self.position + 1]

    def is_at(self, *prefixes: str) -> bool:
        return self.content.startswith(prefixes, self.position)

    def skip(self, pattern: re.Pattern[str]) -> str:
        """Move past what `pattern` matches here, if anything, and return it."""
        match = pattern.match(self.content, self.position)
        if match is None:
            return ""
        self.position = match.end()
        return match[0]

    def count_piece(self) -> None:
        self.piece_count += 1
        if self.piece_count > MAX_PIECES:
            raise error_at(
                self.text.span_at(self.position),
                f"this is past the limit of {MAX_PIECES} quotes, escapes and brackets",
                hint="keep only the command",
                code="too_large",
            )

    def never_closed(self, start: int, mark: str) -> ConfigError:
        span = self.text.span_at(start, start + len(mark))
        message = f"this {mark} is never closed"
        return error_at(span, message, hint="close it, or escape it", code="unclosed_quote")
