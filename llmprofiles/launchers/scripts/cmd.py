"""The steps of a batch file."""

import re

from llmprofiles.launchers.scripts.lexer import Lexeme, Piece
from llmprofiles.launchers.scripts.steps import (
    Assign,
    Block,
    Choice,
    Goto,
    Include,
    Label,
    Leave,
    Loop,
    Run,
    Scope,
    Step,
    Tokens,
    Unset,
    opaque,
    without_start,
)
from llmprofiles.parsing.words import DOUBT

_SET = re.compile(r'(?:/([ap]) *+)?("?)([^=\n]++)=', re.IGNORECASE)
_IS_EMPTY = re.compile(r"not defined (\w++)|[%!](\w++)[%!] ?== ?", re.IGNORECASE)
_COMPARISONS = ("==", "equ", "neq", "lss", "leq", "gtr", "geq")


def read_steps(tokens: list[Lexeme]) -> list[Step]:
    if not any(token.text.lower() == "enabledelayedexpansion" for token in tokens):
        tokens = [t._replace(pieces=tuple(map(_undelayed, t.pieces))) for t in tokens]
    parser, steps = _Parser(tokens), list[Step]()
    while parser.more:
        line = parser.line()
        steps += [Block(line)] if len(line) > 1 or any(map(_is_compound, line)) else line
        parser.keyword("\n", ")", "else")
    return steps


def _undelayed(piece: Piece) -> Piece:
    """`!NAME!` is then plain text, unless whoever runs the file has turned expansion on."""
    is_delayed = piece.expands and piece.text.startswith("!")
    return Piece(piece.text + DOUBT, piece.quoted) if is_delayed else piece


def _is_compound(step: Step) -> bool:
    return isinstance(step, Choice | Loop)


class _Parser(Tokens):
    def keyword(self, *words: str) -> bool:
        found = self.more and self.ahead.lower().lstrip("@") in words
        self.at += found
        return found

    def line(self) -> list[Step]:
        steps: list[Step] = []
        with self.nested():
            while self.more and self.ahead.lower() not in ("\n", ")", "else"):
                if self.skip("&&", "||"):
                    steps.append(Choice([self.statement(), []]))
                elif not self.skip("&", "|"):
                    steps += self.statement()
        return steps

    def statement(self) -> list[Step]:
        if self.skip("("):
            steps: list[Step] = []
            while self.more and not self.skip(")"):
                steps += self.line()
                self.keyword("\n", "else")
            return steps
        if self.keyword("if"):
            test = _IS_EMPTY.fullmatch(" ".join(token.text for token in self.test()))
            arms = [self.line(), self.line() if self.keyword("else") else []]
            return [Choice(arms, (test[1] or test[2]).upper() if test else None)]
        if self.keyword("for"):
            self.until(("do", "DO", "Do"))
            self.keyword("do")
            return [Loop(self.line())]
        tokens = self.words()
        while tokens and self.skip("("):  # Only where a command starts does it open a block.
            self.until((")", "\n"))
            self.skip(")")
            tokens += self.words()
        return _command(tokens) if tokens else []

    def test(self) -> list[Lexeme]:
        self.keyword("/i")
        start = self.at
        self.keyword("not")
        if self.keyword("exist", "defined", "errorlevel"):
            self.at += 1
        elif self.more:
            left = self.take().pieces
            if (
                self.keyword(*_COMPARISONS)
                or (left and left[-1].text.endswith("=="))
                or (self.more and self.tokens[self.at].text.startswith("=="))
            ):
                self.at += 1
        return self.tokens[start : self.at]


def _command(tokens: list[Lexeme]) -> list[Step]:
    first, rest = tokens[0].text.lower().lstrip("@"), tokens[1:]
    target = rest[0].text.lower() if rest else ""
    if first.startswith(":"):
        return [Label(first)]
    if first == "set" and rest:
        return _set(rest[0])
    if first == "goto" or first.startswith("goto:"):
        label = ":" + (first[5:] or target).lstrip(":")
        return [
            Leave(False) if label == ":eof" else Goto(None if re.search("[%!]", label) else label)
        ]
    if first == "exit":
        return [Leave(target != "/b")]
    if first in ("setlocal", "endlocal"):
        return [Scope(first == "setlocal")]
    has_flags = any(token.text.startswith("-") for token in rest)
    if first == "call" and target.endswith((".bat", ".cmd")) and not has_flags:
        return [Include(rest[0])]
    return [Run(rest if first == "call" and rest else tokens)]


def _set(token: Lexeme) -> list[Step]:
    if not (found := _SET.match(token.word.marked)):
        return [Include(token)] if "%" in token.text else []
    name, value = found[3].upper(), without_start(token, found.end())
    if name.startswith(("%", "!")):
        return [Include(token)]
    if found[2] and value.pieces and '"' in (last := value.pieces[-1]).text:
        last = last._replace(text=last.text.rpartition('"')[0])
        value = value._replace(pieces=(*value.pieces[:-1], last))
    if found[1] and not (found[1] in "aA" and value.text.strip().isdigit()):
        name = name.strip(" +-*/")
        value = opaque(f"%{name}%", token.span)
    return [Assign(name, token.span, [value], exports=True) if value.text else Unset(name)]
