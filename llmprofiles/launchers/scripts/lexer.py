"""Splits a shell script into words and operators. Nothing in it is ever run.

Python's shlex gives no positions, loses the backslashes of Windows paths, and does not tell
`$X` from `'$X'`.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from llmprofiles.base.errors import ConfigError
from llmprofiles.base.origin import Origin, Span
from llmprofiles.parsing.table import too_many
from llmprofiles.parsing.text import Text, error_at
from llmprofiles.parsing.words import DOUBT, Finder, Word
from llmprofiles.settings.value_types import MAX_VALUES

ShellSyntax = Literal["posix", "batch", "powershell", "arguments"]
"""`arguments` is one command that no shell reads: quotes work, but `;` and `$` are plain text."""

MAX_PIECES = 100_000

_JOIN = r"[\\^`][^\S\n]*+(?:\n|\Z)"  # How sh, cmd and PowerShell continue a line.
_JOINS = re.compile(_JOIN)
_REMARKS = {
    "posix": r"#[^\n]*+|```[^\n]*+",
    "batch": r"(?:::|@?rem(?!\S))[^\n]*+",
    # An attribute, as in [ValidateRange(0, 2)], changes no value.
    "powershell": r"<#.*?(?:#>|\Z)|#[^\n]*+|\[\w{1,99}+\([^\]]{0,500}+(?<=\))\]",
    # YAML's folding turns a comment on a line of its own into one that hides all that follows.
    "arguments": r"(?:\A|\n)[^\S\n]*+#[^\n]*+|#(?![^\n]*? --?[a-z])[^\n]*+|\n",
}
_GAPS = {
    syntax: re.compile(rf"(?:[^\S\n]++|{_JOIN}|{remark})*+", re.IGNORECASE | re.DOTALL)
    for syntax, remark in _REMARKS.items()
}
_OPERATORS = {
    "posix": re.compile(r"\n\s*+|[0-9&]?(?:<<<|<<-?|>>|[<>]&?)|&&|\|\||;;&?|;&|[;&|()]"),
    "batch": re.compile(r"\n\s*+|[0-9]?(?:>>|[<>]&?)|&&|\|\||[&|()]"),
    "powershell": re.compile(r"\n\s*+|[0-9*]?(?:>>|>&?)|&&|\|\||@?[({]|[;&|)},]"),
    "arguments": re.compile(r"(?!)"),
}
_ENDERS = {"posix": ";&|()<>", "batch": "&|()<>", "powershell": ";&|(){},>", "arguments": ""}
_PLAIN = re.compile(r"""[^\s'"\\$`%!^;&|()<>{},]++|.""", re.DOTALL)
_PLAIN_IN_QUOTES = re.compile(r"""[^"\\$`%!\n]++|.""", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*+|[0-9@*#?!$])", re.ASCII)
_POWERSHELL_VARIABLE = re.compile(r"\$(?:\w++:(?=\w))?\w++")
_MEMBER = re.compile(r"(?:\.\w++|\[[^\]\n]{0,99}+\])++")
_COMMENT = re.compile(r"#[^\n]*+")
_SPLAT = re.compile(r"@\w++(?!\S)")
_TARGET = re.compile(
    r"(?:\[[\w.]{1,99}+(?:\[\])?\] *+){0,9}+\$(?:\w++:)?[\w.\[\]]++ *+[-+*/]?=", re.ASCII
)
_HERE_STRING = re.compile(r"""@(["'])[^\S\n]*+\n(.*?)(?:\n\1@|\Z)""", re.DOTALL)
_ARITHMETIC = re.compile(r"\(\((?:[^()\n]|\([^()\n]{0,99}+\)){0,500}+\)\)")
_PLACEHOLDER = re.compile(r"<[^\s<>&(#][^<>\n]{0,80}+(?<![\s&])(?<!\s\d)>")
"""As in `-m <your model>`. Read as two redirections, it would swallow the next flag."""
_BATCH_VARIABLE = re.compile(
    r"%%~?[a-z]{0,9}[A-Za-z]|%[A-Za-z_][\w.-]*+(?::[^%\n]{1,99}+)?%|%~?[a-z]{0,9}[0-9*]"
    r"|![A-Za-z_][\w%.-]*+(?::[^!\n]{1,99}+)?!",
    re.ASCII,
)
_TAKES_THE_LINE = re.compile(r"@?(?:set|echo|title)(?![^\s.:(])\(?", re.IGNORECASE)
_LINE = r"""(?:"[^"\n]*+"?|\^.|[^"^\n&|<>%s]++)*+"""
_REST_OF_LINE = (re.compile(_LINE % "", re.DOTALL), re.compile(_LINE % ")", re.DOTALL))
_CARET = re.compile(r'("[^"\n]*+")|\^\n?(.?)')
_ESCAPE_IN_QUOTES = {
    **dict.fromkeys(("posix", "arguments"), re.compile(r'\\["\\$`\n]')),
    # Windows' programs take \" as a quote, unless it is the end of a folder's name.
    "batch": re.compile(r'\\"(?=[^\s)=]| ++[^\s"/-])'),
    "powershell": re.compile(r'`.|\\"(?=[^\s),;])', re.DOTALL),
}
_BRACKETS = re.compile(r"""\\.|'[^'\n]{0,999}+'|[(){}]""", re.DOTALL)
_C_STRING = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.DOTALL)
_C_ESCAPE = re.compile(
    rb"""\\(?:([abefnrtv\\'"])|x([0-9a-fA-F]{1,2})|([0-7]{1,3})|u([0-9a-fA-F]{4}))"""
)
_C_LETTERS = dict(zip(b"abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True))
_WINDOWS_PATH = re.compile(r"(?:[A-Za-z]:|\.\.?)\\\w")


class Piece(NamedTuple):
    text: str
    quoted: bool = False
    expands: bool = False
    """The text is a variable or a substitution, as it was written."""


class Lexeme(NamedTuple):
    span: Span
    pieces: tuple[Piece, ...] = ()
    operator: str = ""
    """PowerShell's `$name =` is one too."""

    @property
    def word(self) -> Word:
        """As it is written, without its quotes."""
        return Word("".join(piece.text for piece in self.pieces), self.span)

    @property
    def text(self) -> str:
        return self.word.text

    @property
    def bare(self) -> str:
        """The operator, or the text if it could be a keyword."""
        return self.operator or ("" if any(p.quoted for p in self.pieces) else self.text)


def syntax_of(text: Text) -> ShellSyntax:
    name = text.name.lower()
    if name.endswith((".bat", ".cmd")) or re.search(r"(?im)^@echo off", text.content):
        return "batch"
    is_powershell = re.search(r"(?m)^\$[\w:]++ *+= *+\S", text.content) and not name.endswith("sh")
    return "powershell" if name.endswith(".ps1") or is_powershell else "posix"


def read_tokens(text: Text, syntax: ShellSyntax) -> list[Lexeme]:
    found = _Lexer(text, syntax).tokens()
    return [Lexeme(text.span_at(start, end), *rest) for start, end, rest in found]


def tokens_within(file: Text, word: Word, syntax: ShellSyntax) -> list[Lexeme]:
    """The tokens of a script that is one word or value of `file`."""
    try:
        found = list(_Lexer(Text(file.name, word.marked), syntax).tokens())
    except ConfigError as error:
        origin = Origin.at(word.span)
        raise ConfigError(*(p._replace(origin=origin) for p in error.problems)) from None
    finder = Finder(file, word.span)
    return [Lexeme(finder.find(word.marked[start:end]), *rest) for start, end, rest in found]


def read_pieces(written: str) -> list[Piece]:
    """The pieces of the text after the `:-` of `${NAME:-text}`, where a space ends nothing."""
    lexer, pieces = _Lexer(Text("", written), "posix"), list[Piece]()
    try:
        while lexer.at < len(written):
            pieces += list(lexer.word()) or [Piece(lexer.skip(_PLAIN))]
    except ConfigError:
        return [Piece(written + DOUBT)]
    return pieces


class _Lexer:
    def __init__(self, text: Text, syntax: ShellSyntax) -> None:
        self.text = text
        self.content = text.content
        self.syntax = syntax
        self.at = 0
        self.steps = 0

    def skip(self, pattern: re.Pattern[str]) -> str:
        """Move past what `pattern` matches here, if anything, and give it."""
        if not (found := pattern.match(self.content, self.at)):
            return ""
        self.at = found.end()
        return found[0]

    def step(self) -> None:
        self.steps += 1
        if self.steps > MAX_PIECES:
            message = f"this is past the limit of {MAX_PIECES} quotes, escapes and brackets"
            raise error_at(
                self.text.span_at(self.at), message, "keep only the command", "too_large"
            )

    def unclosed(self, start: int, mark: str) -> ConfigError:
        span = self.text.span_at(start, start + len(mark))
        return error_at(span, f"this {mark} is never closed", "close it, or escape it")

    def tokens(self) -> Iterator[tuple[int, int, tuple[tuple[Piece, ...], str]]]:
        here_documents: list[str] = []
        previous, depth = "", 0
        for _ in range(MAX_VALUES + 1):
            self.skip(_GAPS[self.syntax])
            if (start := self.at) >= len(self.content):
                return
            if self.syntax == "posix" and (arithmetic := self.skip(_ARITHMETIC)):
                yield start, self.at, ((Piece(arithmetic),), "")
                continue
            if self.syntax == "batch" and previous != "-" and (name := self.skip(_TAKES_THE_LINE)):
                yield start, self.at, ((Piece(name.rstrip("(")),), "")
                start, rest = self.at, self.skip(_REST_OF_LINE[depth > 0])
                yield self.at - len(rest.lstrip()), self.at, (_batch_pieces(rest.lstrip()), "")
                continue
            if self.syntax == "arguments" and (comment := self.skip(_COMMENT)):
                yield start, self.at, ((Piece(comment),), "")
                continue
            is_a_word = _PLACEHOLDER.match(self.content, start)
            operator = "" if is_a_word else self.skip(_OPERATORS[self.syntax])
            if self.syntax == "powershell":
                operator = operator or self.skip(_TARGET)
            if operator.startswith("\n"):
                operator = "\n"
                while here_documents:
                    self.skip_here_document(here_documents.pop(0))
            pieces = () if operator else tuple(self.word())
            if previous in ("<<", "<<-") and pieces:
                here_documents.append("".join(piece.text for piece in pieces))
            depth = max(depth + (operator == "(") - (operator == ")"), 0)
            previous = operator or self.content[start]
            yield start, self.at, (pieces, operator)
        raise too_many(self.text.span_at(self.at))

    def skip_here_document(self, last_line: str) -> None:
        while self.at < len(self.content):
            self.step()
            end = self.content.find("\n", self.at) + 1 or len(self.content)
            line, self.at = self.content[self.at : end], end
            if line.strip() == last_line:
                return

    def word(self) -> Iterator[Piece]:
        enders = _ENDERS[self.syntax]
        if self.syntax == "powershell" and (splat := self.skip(_SPLAT)):
            yield Piece(f"${splat[1:]}", expands=True)
        elif self.syntax == "powershell" and (found := _HERE_STRING.match(self.content, self.at)):
            self.at = found.end()
            yield Piece(found[2] + DOUBT * (found[1] == '"' and "$" in found[2]), quoted=True)
        is_path = bool(_WINDOWS_PATH.match(self.content, self.at))
        escapes = self.syntax in ("posix", "arguments") and not is_path
        while (char := self.content[self.at : self.at + 1]) and not char.isspace():
            self.step()
            if char == "<" and enders and (placeholder := self.skip(_PLACEHOLDER)):
                yield Piece(placeholder + DOUBT, quoted=True)
            elif char in enders:
                return
            elif char == '"':
                yield from self.double_quoted()
            elif char == "'" and self.syntax != "batch":
                text = self.enclosed("'")[1:-1]
                is_doubled = self.syntax == "powershell" and self.content.startswith("'", self.at)
                yield Piece(text + "'" * is_doubled, quoted=True)
            elif char == {"batch": "^", "powershell": "`"}.get(self.syntax):
                if self.skip(_JOINS):
                    return
                yield self.escaped()
            elif char == "\\" and escapes:
                yield self.escaped()
            elif self.syntax == "posix" and self.content.startswith("$'", self.at):
                yield self.c_string()
            else:
                yield self.expansion(quoted=False) or Piece(self.skip(_PLAIN))

    def double_quoted(self) -> Iterator[Piece]:
        start = self.at
        self.at += 1
        yield Piece("", quoted=True)
        while (char := self.content[self.at : self.at + 1]) != '"':
            self.step()
            if self.syntax == "batch" and char in ("", "\n"):
                return
            if not char:
                raise self.unclosed(start, '"')
            if _ESCAPE_IN_QUOTES[self.syntax].match(self.content, self.at):
                yield self.escaped()
            else:
                yield self.expansion(quoted=True) or Piece(self.skip(_PLAIN_IN_QUOTES), True)
        self.at += 1

    def escaped(self) -> Piece:
        char = self.content[self.at + 1 : self.at + 2]
        if self.content[self.at] == "`":
            self.at += 1 + len(char)
            return Piece({"n": "\n", "t": "\t", "r": "\r"}.get(char, char), quoted=True)
        self.at += 1 + len(char)
        return Piece("" if char == "\n" else char, quoted=True)

    def enclosed(self, mark: str) -> str:
        start = self.at
        if not (end := self.content.find(mark, start + 1) + 1):
            raise self.unclosed(start, mark)
        self.at = end
        return self.content[start:end]

    def c_string(self) -> Piece:
        if not (written := self.skip(_C_STRING)):
            raise self.unclosed(self.at, "$'")
        return Piece(unescaped(written[2:-1]), quoted=True)

    def expansion(self, *, quoted: bool) -> Piece | None:
        if self.syntax == "arguments":
            return None
        if self.syntax == "batch":
            written = self.skip(_BATCH_VARIABLE)
        elif self.content.startswith(("$(", "${"), self.at):
            written = self.bracketed()
        elif self.syntax == "posix" and self.content.startswith("`", self.at):
            written = self.enclosed("`")
        elif self.syntax == "powershell":
            written = self.skip(_POWERSHELL_VARIABLE)
            written += self.skip(_MEMBER) if written and not quoted else ""
        else:
            written = self.skip(_VARIABLE)
        return Piece(written, quoted, expands=True) if written else None

    def bracketed(self) -> str:
        start, depth = self.at, 0
        opener = self.content[start + 1]
        changes = {opener: 1, ")" if opener == "(" else "}": -1}
        for found in _BRACKETS.finditer(self.content, start + 1):
            self.step()
            depth += changes.get(found[0], 0)
            if depth == 0:
                self.at = found.end()
                return self.content[start : self.at]
        raise self.unclosed(start, "$" + opener)


def _batch_pieces(line: str) -> tuple[Piece, ...]:
    """The rest of a `set`, whose quotes are part of the value."""
    line = _CARET.sub(lambda found: found[1] or found[2], line)
    texts = re.split(f"({_BATCH_VARIABLE.pattern})", line, maxsplit=MAX_PIECES)
    return tuple(Piece(text, expands=at % 2 == 1) for at, text in enumerate(texts))


def unescaped(text: str) -> str:
    """`text` with C's escapes, as `$'…'` and systemd read them."""
    return _C_ESCAPE.sub(_unescape, text.encode(errors="replace")).decode(errors="replace")


def _unescape(found: re.Match[bytes]) -> bytes:
    letter, hexadecimal, octal, point = found.groups()
    if point:
        return chr(int(point, 16)).encode(errors="replace")
    if letter:
        return bytes([_C_LETTERS.get(letter[0], letter[0])])
    return bytes([int(hexadecimal, 16) if hexadecimal else int(octal, 8) % 256])
