"""The steps of an sh or bash script."""

import re

from llmprofiles.launchers.scripts.lexer import Lexeme
from llmprofiles.launchers.scripts.steps import (
    Assign,
    Break,
    Choice,
    Function,
    Include,
    Leave,
    Loop,
    Run,
    Step,
    Subshell,
    Tokens,
    Unset,
    opaque,
    unknown,
    without_start,
)

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\[[^=]*\])?(\+?)=", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*+", re.ASCII)
_IS_EMPTY = re.compile(r"(?:\[\[?|test) (?:-z|! -n) \$\{?(\w++)(?::?-|\+x)?\}?(?: \]\]?)?")
_DECLARERS = ("export", "local", "readonly", "declare", "typeset")
_ARM_ENDS = (";;", ";;&", ";&")
_COUNTED = re.compile(r"(?<!\w)([A-Za-z_]\w*+) *+(?:\+\+|--|[-+*/%]?=(?!=))|(?:\+\+|--)(\w++)")


def read_steps(tokens: list[Lexeme]) -> list[Step]:
    return _Parser(tokens).block()


class _Parser(Tokens):
    def block(self, *ends: str) -> list[Step]:
        steps: list[Step] = []
        chain: list[Step] | None = None
        with self.nested():
            while self.more and self.ahead not in ends:
                if not self.tokens[self.at].operator or self.ahead == "(":
                    statement = self.statement()
                    steps += [Subshell(statement)] if self.ahead in ("|", "&") else statement
                    chain = None
                elif self.skip("|"):
                    self.skip_lines()
                    steps.append(Subshell(self.statement()))
                elif (operator := self.take().operator) in ("&&", "||"):
                    self.skip_lines()
                    arm = self.statement()
                    if operator == "&&" and chain is not None:
                        chain += arm
                    else:
                        steps.append(Choice([arm, []], _empty(steps) if operator == "&&" else None))
                        chain = arm if operator == "&&" else None
        return steps

    def closed(self, *ends: str) -> list[Step]:
        steps = self.block(*ends)
        self.skip(*ends)
        return steps

    def statement(self) -> list[Step]:
        self.skip("!")
        if self.skip("if"):
            return self.choice()
        if self.skip("case"):
            return self.cases()
        if self.skip("for", "select"):
            name = self.words()[:1]
            self.until(("do",))
            self.skip("do")
            return [Loop([*_changed(name), *self.closed("done")])]
        if self.skip("while", "until"):
            return [*self.closed("do"), Loop(self.closed("done"))]
        if self.skip("{"):
            return self.closed("}")
        if self.skip("("):
            return [Subshell(self.closed(")"))]
        if self.ahead == "[[":
            test = self.until(("]]",))
            self.skip("]]")
            return [Run([token for token in test if not token.operator])]
        following = [token.operator for token in self.tokens[self.at + 1 : self.at + 3]]
        if (self.skip("function") and self.more) or (
            following == ["(", ")"] and not self.ahead.endswith("=")
        ):
            name = [self.take()]
            while self.skip("(") and self.skip(")"):
                pass
            self.skip_lines()
            with self.nested():
                return [Function(name[0].text, self.statement())]
        return self.simple()

    def choice(self) -> list[Step]:
        test = self.closed("then")
        arms = [self.block("elif", "else", "fi")]
        while self.skip("elif"):
            arms.append(self.closed("then") + self.block("elif", "else", "fi"))
        arms.append(self.block("fi") if self.skip("else") else [])
        self.skip("fi")
        return [*test, Choice(arms, _empty(test) if len(test) == 1 else None)]

    def cases(self) -> list[Step]:
        arms, patterns, falls_through = [], [], False
        self.until(("in",))
        while self.skip("in", *_ARM_ENDS):
            self.skip_lines()
            if self.ahead == "esac":
                break
            patterns += [token.bare for token in self.until((")",))]
            arms.append(self.block(*_ARM_ENDS, "esac"))
            falls_through |= self.ahead.endswith("&")
        self.skip("esac")
        if falls_through:
            return [Choice([arm, []]) for arm in arms]
        return [Choice(arms if "*" in patterns else [*arms, []])]

    def simple(self) -> list[Step]:
        tokens, lists = self.words(), {}
        while tokens and _ASSIGNMENT.fullmatch(tokens[-1].text) and self.skip("("):
            lists[len(tokens) - 1] = [item for item in self.until((")",)) if not item.operator]
            self.skip(")")
            tokens += self.words()
        first = tokens[0].text if tokens else ""
        if first not in _DECLARERS and not all(_ASSIGNMENT.match(t.text) for t in tokens):
            return _command(first, tokens)
        flags = "".join(token.text for token in tokens if token.text.startswith("-"))
        exports = "n" not in flags if first == "export" else "x" in flags or None
        is_local = first in ("local", "declare", "typeset") and "g" not in flags
        if is_local and "n" in flags:  # Another name for some variable, which is not followed.
            return [
                Include(opaque(f"what {token.text} points to", token.span)) for token in tokens[-1:]
            ]
        steps: list[Step] = []
        for at, token in list(enumerate(tokens))[first in _DECLARERS :]:
            if step := _assignment(token, lists.get(at)):
                steps.append(step._replace(exports=exports, is_local=is_local))
            elif (exports or "=" in token.text) and not token.text.startswith("-"):
                steps.append(Include(token))
        return steps


def _assignment(token: Lexeme, items: list[Lexeme] | None) -> Assign | None:
    if not (found := _ASSIGNMENT.match(token.word.marked)):
        return Assign(token.text, token.span, None) if _NAME.fullmatch(token.text) else None
    if found[2]:
        return unknown(found[1], token.span)
    value = [without_start(token, found.end())] if items is None else items
    return Assign(found[1], token.span, value, items is not None, bool(found[3]))


def _command(first: str, tokens: list[Lexeme]) -> list[Step]:
    rest = tokens[1:]
    names = [token for token in rest if _NAME.fullmatch(token.bare)]
    if first in ("source", ".") and rest:
        return [Include(rest[0])]
    if first in ("read", "mapfile", "readarray", "getopts"):
        return _changed(names)
    if first == "let" or first.startswith("(("):
        return _changed(rest or tokens)
    if first in ("break", "continue"):
        return [Break()]
    if first == "printf" and rest and rest[0].text == "-v":
        return _changed(rest[1:2])
    if first == "unset":
        items = [(token.text.partition("["), token.span) for token in rest]
        return [unknown(name, span) if at else Unset(name) for (name, at, _), span in items]
    if first == "set" and rest and rest[0].text == "--":
        return [Assign("@", tokens[0].span, rest[1:], is_list=True)]
    if first in ("exit", "return"):
        return [Leave(first == "exit")]
    return [Run(tokens), Leave(True)] if first == "exec" and rest else [Run(tokens)]


def _changed(tokens: list[Lexeme]) -> list[Step]:
    """Each token is a variable's name, or arithmetic that may change some."""
    return [
        unknown(name, token.span)
        for token in tokens
        for name in [a or b for a, b in _COUNTED.findall(token.text)] or [token.text]
    ]


def _empty(steps: list[Step]) -> str | None:
    """The NAME of a last step such as `[ -z "$NAME" ]`."""
    if not (steps and isinstance(test := steps[-1], Run)):
        return None
    found = _IS_EMPTY.fullmatch(" ".join(token.text for token in test.tokens))
    return found[1] if found else None
