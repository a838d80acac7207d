"""The steps of a PowerShell script."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from llmprofiles.base.origin import Span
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
    Tokens,
    opaque,
    unknown,
    without_start,
)

_CLOSERS = {"(": ")", "@(": ")", "{": "}", "@{": "}"}
_TARGET = re.compile(r"(?:\[[^$]*+)?(\$[\w:]++)([^ =+*/-]*+) *+([-+*/]?)=")
_CAST = re.compile(r"\[[\w.]++(?:\[\])?\]")
_NUMBER = re.compile(r"-?(?:\d++(?:\.\d++)?|\.\d++)(?:e-?\d++)?")
_COUNTED = re.compile(r"(\$[\w:]++)(?:\+\+|--)|(?:\+\+|--)(\$[\w:]++)")
_CHANGER = re.compile(r"(?:set|new|remove|clear)-(?:variable|item)")
_METHOD = re.compile(r"(?:\[void\])?(\$[\w:]++)\.(\w++)", re.IGNORECASE)
_IS_EMPTY = re.compile(r"(?:-not |! ?)(\$[\w:]++)", re.IGNORECASE)
_CONTINUATIONS = ("elseif", "else", "catch", "finally", "{")


class _Group(NamedTuple):
    bare: str
    """Its opening bracket."""
    span: Span
    items: list["_Item"]


_Item = Lexeme | _Group


def key_of(variable: str) -> str:
    """`$env:NAME` is the environment's NAME, and `$NAME` is another variable."""
    scope, _, name = variable.upper().lstrip("$").rpartition(":")
    return name if scope == "ENV" else f"${name}"


def read_steps(tokens: list[Lexeme]) -> list[Step]:
    return _block(_grouped(Tokens(tokens), None))


def _grouped(tokens: Tokens, closer: str | None) -> list[_Item]:
    items: list[_Item] = []
    with tokens.nested():
        while tokens.more and not (closer and tokens.skip(closer)):
            token = tokens.take()
            if inner := _CLOSERS.get(token.operator):
                items.append(_Group(token.operator, token.span, _grouped(tokens, inner)))
            elif ">" in token.operator:
                tokens.at += tokens.more and not tokens.tokens[tokens.at].operator
            else:
                items.append(token)
    return items


def _block(items: list[_Item]) -> list[Step]:
    lines: list[list[_Item]] = [[]]
    for item in items:
        last = lines[-1][-1].bare if lines[-1] else ""
        if item.bare == "\n" and (last in (",", "+") or _TARGET.fullmatch(last)):
            continue
        if item.bare in ("\n", ";", "|", "&&", "||"):
            lines += [[]] if lines[-1] else []
        elif not lines[-1] and len(lines) > 1 and item.bare.lower() in _CONTINUATIONS:
            lines.pop()
            lines[-1].append(item)
        else:
            lines[-1].append(item)
    return [step for line in lines if line for step in _statement(line)]


def _statement(line: list[_Item]) -> list[Step]:
    first, rest = line[0].bare.lower(), line[1:]
    braces = [item.items for item in line if isinstance(item, _Group) and item.bare == "{"]
    brackets = [item.items for item in line if isinstance(item, _Group) and item.bare == "("]
    if found := _TARGET.fullmatch(line[0].bare):
        return _assignment(found, line[0].span, rest)
    if first == "param" and brackets:
        return [step for _, steps in _parameters(brackets[0]) for step in steps]
    if first == "function" and braces and rest:
        body = braces[-1]
        own = [b.items for a, b in pairwise(body) if _has([a], "param") and isinstance(b, _Group)]
        names = tuple(name for found in (brackets + own)[:1] for name, _ in _parameters(found))
        defaults = [step for found in brackets[:1] for _, s in _parameters(found) for step in s]
        return [Function(rest[0].bare.lower(), defaults + _block(body), names)]
    if first == "if":
        test = (
            _IS_EMPTY.fullmatch(" ".join(item.bare for item in brackets[0])) if brackets else None
        )
        otherwise: list[list[Step]] = [] if _has(line, "else") else [[]]
        return [Choice([*map(_block, braces), *otherwise], key_of(test[1]) if test else None)]
    if first == "switch" and braces:
        arms = [_block(i.items) for i in braces[-1] if isinstance(i, _Group) and i.bare == "{"]
        return [Choice(arms if _has(braces[-1], "default") else [*arms, []])]
    if first in ("foreach", "for", "while", "do") and braces:
        names = tuple(item.bare for found in brackets[:1] for item in found[:1] if first != "while")
        counters = [unknown(key_of(name.rstrip(" =")), line[0].span) for name in names]
        return [Loop([*counters, *_block(braces[0])])]
    if first in ("exit", "throw", "return"):
        return [Leave(first != "return")]
    if first in ("break", "continue"):
        return [Break()]
    if changed := _changed(line):
        return changed
    if first == "." and rest and isinstance(rest[0], Lexeme):
        return [Include(rest[0])]
    if (found := _METHOD.fullmatch(line[0].bare)) and brackets:
        adds = found[2].lower() in ("add", "addrange")
        step = Assign(key_of(found[1]), line[0].span, [*_values(brackets[0])], True, True)
        return [step] if adds else []
    if first == "try" and braces:
        return [*_block(braces[0]), *(Choice([_block(body), []]) for body in braces[1:])]
    if braces:
        return [Choice([_block(body), []]) for body in braces]
    if first == "start-process":
        return _start_process(rest)
    return [Run(tokens)] if (tokens := [*_values(line)]) else []


def _has(items: list[_Item], keyword: str) -> bool:
    return any(item.bare.lower() == keyword for item in items)


def _parameters(items: list[_Item]) -> Iterator[tuple[str, list[Step]]]:
    """Each parameter, with the step that gives it its default."""
    parts: list[list[_Item]] = [[]]
    for item in items:
        parts += [[]] if item.bare == "," else []
        parts[-1] += [item] if item.bare not in (",", "\n") else []
    for part in parts:
        for at, item in enumerate(part):
            if name := re.search(r"\$\w++", item.bare):
                found = _TARGET.fullmatch(item.bare)
                default = _assignment(found, item.span, part[at + 1 :]) if found else []
                yield key_of(name[0]), default
                break


def _assignment(target: re.Match[str], span: Span, items: list[_Item]) -> list[Step]:
    name = key_of(target[1])
    step = Assign(name, span, [opaque(target[1], span)], exports=not name.startswith("$"))
    step = step._replace(is_local=":" not in target[1] and not target[2])
    if target[2] or not items or target[3] not in ("", "+"):
        return [step]
    step = step._replace(appends=bool(target[3]))
    values = [*_values([item for item in items if item.bare != "+"])]
    is_list = any(item.bare in (",", "@(") for item in items)
    if not all(_is_value(item) for item in items):
        is_a_command = not _TARGET.fullmatch(items[0].bare)
        return [*(_statement(items) if is_a_command else ()), step]
    if is_list or len(values) == 1:
        return [step._replace(items=values, is_list=is_list)]
    if not any(piece.quoted for value in values for piece in value.pieces):
        return [step]  # A sum, or two lists joined.
    return [step._replace(items=[Lexeme(span, tuple(p for v in values for p in v.pieces))])]


def _doubted(token: Lexeme) -> Lexeme:
    return token._replace(pieces=(*token.pieces, *opaque("", token.span).pieces))


def _is_value(item: _Item) -> bool:
    if isinstance(item, _Group):
        return item.bare in ("(", "@(")
    bare = _CAST.sub("", item.bare, 1)
    is_a_variable = bare.startswith("$") and not item.operator
    return is_a_variable or bare in ("", ",", "+") or bool(_NUMBER.fullmatch(bare))


def _values(items: list[_Item]) -> Iterator[Lexeme]:
    """The words of a list or a command. What has to be computed is one unknown word."""
    previous = ""
    for item in items:
        if isinstance(item, _Group):
            if not (item.bare == "(" and _METHOD.fullmatch(previous)):
                yield from _items(item)
        elif not item.operator:
            cast = _CAST.match(item.text) if item.pieces and not item.pieces[0].quoted else None
            if not (cast and cast[0] == item.text):
                yield without_start(item, cast.end()) if cast else item
        previous = item.bare


def _items(group: _Group) -> Iterable[Lexeme]:
    items = [item for item in group.items if item.bare not in ("\n", ";")]
    is_list = group.bare == "@(" or (group.bare == "(" and _has(items, ","))
    if is_list and not _has(items, "+") and all(map(_is_value, items)):
        return _values(items)
    if is_list and _has(items, ",") and not _has(items, "-f"):
        return map(_doubted, _values(items))
    return [opaque("(…)", group.span)]


def _changed(line: list[_Item]) -> list[Step]:
    """The variable that `$n++`, Set-Variable or the like changes in a way that is not followed."""
    first, span = line[0].bare.lower(), line[0].span
    if counted := _COUNTED.fullmatch(first):
        return [unknown(key_of(counted[1] or counted[2]), span)]
    targets = [at for at, item in enumerate(line) if _TARGET.fullmatch(item.bare)]
    if targets and first.startswith("$") and line[targets[0] - 1].bare == ",":  # $a, $b = 1, 2
        written = re.findall(r"\$[\w:]++", " ".join(x.bare for x in line[: targets[0] + 1]))
        return [unknown(key_of(name), span) for name in written]
    is_a_call = first.endswith("::setenvironmentvariable")
    if not (is_a_call or _CHANGER.fullmatch(first)):
        return []
    given = line[1].items if line[1:] and isinstance(line[1], _Group) else line[1:]
    names = [token.text for token in _values(given) if not token.text.startswith("-")]
    name = names[0].replace(":\\", ":") if names else ""
    if "$" in name and (is_a_call or first.endswith("-variable") or name[:4].lower() == "env:"):
        return [Include(opaque(f"what {name} names", span))]  # As a loader of .env files does.
    key = key_of(f"env:{name}" if is_a_call else name)
    if first.endswith("-item") and key.startswith("$"):
        return []
    return [unknown(key, span)._replace(exports=not key.startswith("$"))]


def _start_process(items: list[_Item]) -> list[Step]:
    """The program and its `-ArgumentList`, without the parameters of Start-Process itself."""
    given: dict[str, list[_Item]] = {"": []}
    name = ""
    for item in items:
        if re.fullmatch("-[A-Za-z]+", item.bare):
            name = item.bare.lower()
        else:
            given.setdefault(name, []).append(item)
    program = [*_values(given.get("-filepath", []) + given[""])]
    arguments = [*_values(given.get("-argumentlist", []) + given.get("-args", []))]
    return [Run(program + arguments, as_one_line=True)] if program else []
