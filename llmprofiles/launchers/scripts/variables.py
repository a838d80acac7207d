"""What a script's variables hold, and the words that they expand to."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from llmprofiles.base.origin import Span
from llmprofiles.launchers.scripts.lexer import Lexeme, Piece, ShellSyntax, read_pieces
from llmprofiles.launchers.scripts.powershell import key_of
from llmprofiles.parsing.words import DOUBT, OWN_ARGUMENTS, Allowance, Word, joined

GAP = Word(" ", Span("", 0))
"""Stands between the items of a list."""
_REFERENCES = {
    "posix": re.compile(
        r"\$(\w++|[@*])|\$\{(\w++|[@*])(?:\[[@*]\])?(?:(:?[-=+?])(.*))?\}", re.ASCII | re.DOTALL
    ),
    "batch": re.compile(r"[%!]([\w.-]++)[%!]|%~?([1-9*])"),
    "powershell": re.compile(r"\$([\w:]++)(?:\.ToString)?|\$(?:\{|\(\$)([\w:]++)[})]"),
}
_WHOLE_LIST = re.compile(r"\$\{?(?:\w++\[)?[@*]")
_FLAG = re.compile(r"(?<!\S)--?[A-Za-z]")
_CHUNK = re.compile(r'\s++|\\"|"|[^\s"\\]++|.')
_DEEPEST_FALLBACK = 8

Parts = tuple[Word, ...]


class Variable(NamedTuple):
    parts: Parts
    """Its text, in parts that each keep the place where they were written."""
    exported: bool = False

    @property
    def is_empty(self) -> bool:
        return not any(part.marked for part in self.parts if part is not GAP)

    @property
    def known(self) -> bool:
        return all(part.known for part in self.parts)

    def doubted(self) -> "Variable":
        return self._replace(parts=tuple(part.doubted() for part in self.parts))


Variables = dict[str, Variable]


def as_list(words: Iterable[Word]) -> Parts:
    return (GAP, *(part for word in words for part in (word, GAP)))


def items_of(parts: Parts) -> list[Word]:
    return list(_Splitter(False).words((part, False) for part in parts))


def either(name: str, one: Variable | None, other: Variable | None) -> Variable | None:
    """What is known of a variable where two paths meet. Flags that only one adds are in doubt."""
    if one is None or other is None:
        given = one or other
        assert given
        if not (first := next((part for part in given.parts if part is not GAP), None)):
            return given
        if _is_own_option(given.parts):
            return None
        outside = Word(f"${name.lstrip('$')}{DOUBT}", first.span)
        one, other = given, given._replace(parts=(outside,))
    if [p.marked for p in one.parts] == [p.marked for p in other.parts]:
        return one if one.exported == other.exported else one.doubted()._replace(exported=True)
    pairs = enumerate(zip(one.parts, other.parts, strict=False))
    shared = next((at for at, (a, b) in pairs if a != b), min(len(one.parts), len(other.parts)))
    rests = [one.parts[shared:], other.parts[shared:]]
    if _is_own_option(rests[0]) or _is_own_option(rests[1]):
        return other if _is_own_option(rests[0]) else one
    if any(_FLAG.search(part.marked) and not part.is_opaque for rest in rests for part in rest):
        is_a_list = GAP in one.parts or GAP in other.parts
        between = [GAP if is_a_list else Word(" ", rests[1][0].span)] if all(rests) else []
        rest = (*rests[0], *between, *rests[1])
    else:
        rest = max(rests, key=lambda parts: (any(p.is_opaque for p in parts), _length(parts)))
    doubted = tuple(part.doubted() for part in rest)
    return Variable(one.parts[:shared] + doubted, one.exported or other.exported)


def _length(parts: Parts) -> int:
    return sum(len(part.marked.strip()) for part in parts)


def _is_own_option(parts: Parts) -> bool:
    filled = [part for part in parts if part.marked.strip()]
    return bool(filled) and all(p.is_opaque and OWN_ARGUMENTS.fullmatch(p.text) for p in filled)


class Expander:
    def __init__(self, syntax: ShellSyntax, allowance: Allowance) -> None:
        self.syntax = syntax
        self.allowance = allowance
        self.variables: Variables = {}
        self.before_block: Variables | None = None

    def text(self, token: Lexeme) -> Parts:
        """The token as one value, whatever spaces its variables hold."""
        return tuple(part for piece in token.pieces for part in self.parts(piece, token.span))

    def words(self, token: Lexeme, as_one_line: bool = False) -> list[Word]:
        parts: list[tuple[Word, bool]] = []
        is_a_list = any("@" in piece.text for piece in token.pieces if piece.expands)
        for piece in token.pieces:
            splits = piece.expands and not piece.quoted and self.syntax != "powershell"
            if not (is_a_list and not piece.text):
                found = self.parts(piece, token.span)
                if piece.quoted and piece.expands and "@" not in piece.text:
                    found = _flattened(found)
                if piece.quoted and self.syntax == "batch":
                    found = tuple(_unquoted(p) if piece.expands else p for p in found)
                parts += [(part, splits or as_one_line) for part in found]
        splitter = _Splitter(self.syntax == "batch" or as_one_line)
        return [self.allowance.spend(word) for word in splitter.words(parts)]

    def parts(self, piece: Piece, span: Span, depth: int = 0) -> Parts:
        if not piece.expands:
            return (Word(piece.text, span),)
        if piece.text.startswith("`#"):  # A comment among continued lines.
            return ()
        unknown = (Word(piece.text + DOUBT, span),)
        found = _REFERENCES[self.syntax].fullmatch(piece.text)
        if not found or depth > _DEEPEST_FALLBACK:
            return unknown
        name = found[1] or found[2]
        variable = self.variable(name, piece.text)
        if variable and self.syntax == "posix" and not _WHOLE_LIST.match(piece.text):
            first = tuple(items_of(variable.parts)[:1]) if GAP in variable.parts else variable.parts
            variable = variable._replace(parts=first)
        operator = (found[3] if self.syntax == "posix" else None) or "?"
        is_set = variable is not None and not (":" in operator and variable.is_empty)
        if operator[-1] == "?" or (is_set and operator[-1] != "+"):
            return tuple(map(self.allowance.spend, variable.parts)) if variable else unknown
        self.allowance.spend(unknown[0])
        other = tuple(p for x in read_pieces(found[4]) for p in self.parts(x, span, depth + 1))
        if operator[-1] == "=":
            self.variables[name] = Variable(other, bool(variable and variable.exported))
        if operator[-1] != "+":
            return other
        if variable and (variable.known or GAP in variable.parts):
            return other if is_set else ()
        return Variable(other).doubted().parts

    def variable(self, name: str, written: str) -> Variable | None:
        if self.syntax == "powershell":
            return self.variables.get(key_of(name))
        if name in ("@", "*"):
            return self.variables.get("@")
        if name.isascii() and name.isdigit() and len(name) < 4:
            given = items_of(self.variables.get("@", Variable(())).parts)[: int(name)]
            if not given or any(OWN_ARGUMENTS.fullmatch(word.text) for word in given):
                return None
            return Variable(tuple(given[int(name) - 1 :]))
        if self.syntax == "posix":
            return self.variables.get(name)
        is_early = self.before_block is not None and written.startswith("%")
        return (self.before_block or {} if is_early else self.variables).get(name.upper())


def _flattened(parts: Parts) -> Parts:
    """A list as one text."""
    items = items_of(parts) if any(part is GAP for part in parts) else None
    if items is None:
        return parts
    return tuple(p for item in items for p in (Word(" ", item.span), item))[1:]


def _unquoted(part: Word) -> Word:
    return part._replace(marked=part.marked.strip('"'))


class _Splitter:
    def __init__(self, reads_quotes: bool) -> None:
        """On Windows, the quotes inside a variable's text count."""
        self.reads_quotes = reads_quotes

    def words(self, parts: Iterable[tuple[Word, bool]]) -> Iterator[Word]:
        """Each part comes with whether white space in it ends a word."""
        word: list[Word] = []
        for chunk in (*self.chunks(parts), GAP):
            if chunk is not GAP:
                word.append(chunk)
            elif word:
                yield joined(word, next((p for p in word if p.marked), word[0]).span)
                word = []

    def chunks(self, parts: Iterable[tuple[Word, bool]]) -> Iterator[Word]:
        in_quotes = False
        for part, splits in parts:
            if part is GAP or not splits or part.is_opaque:
                yield part
                continue
            for chunk in _CHUNK.findall(part.marked):
                if self.reads_quotes and chunk in ('"', '\\"'):
                    in_quotes ^= chunk == '"'
                    yield Word(chunk[1:], part.span)
                else:
                    yield GAP if chunk.isspace() and not in_quotes else Word(chunk, part.span)
