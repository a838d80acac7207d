"""Checks a GBNF grammar without the engine, in linear time and without recursion.

llama-server answers a broken grammar with free text, and llama.cpp hangs or runs out of memory
on some that it takes for valid. Both kinds are refused here, in two passes:

1. `_GrammarParser` reads the text into a graph of rules, by the same syntax as llama.cpp's parser.
   The graph keeps only what the checks need: all terminals are alike, and a repetition is one
   rule where llama.cpp would make a copy for each turn.
2. `_CostCheck` works out what llama.cpp would have to do with that graph.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from llmprofiles.base.errors import did_you_mean, quote

# These two are llama.cpp's own limits.
MAX_DEPTH = 256
MAX_REPEAT = 2000

# These three keep the check itself under a second.
MAX_LENGTH = 1_000_000
MAX_TOKENS = 100_000
MAX_RULES = 25_000

# Past each of these, llama.cpp takes seconds for one step.
MAX_SIZE = 10_000_000  # Elements stored, once repetitions are written out.
MAX_WORK = 200_000_000  # Elements visited in its search for left recursion, which has no memory.
MAX_BRANCHES = 20_000  # Ways to go on from one point. It compares each with all the others.
MAX_EMPTY_TURNS = 10  # Turns of a part that may be empty. It tries each way to share a token out.

_MAX_CACHED_LENGTH = 65_536


class GrammarError(ValueError):
    """A grammar is wrong at `line` and `column`, which count from 1."""

    def __init__(self, message: str, line: int, column: int, hint: str | None = None) -> None:
        super().__init__(message, line, column, hint)
        self.message = message
        self.line = line
        self.column = column
        self.hint = hint

    @classmethod
    def at(cls, text: str, offset: int, message: str, hint: str) -> "GrammarError":
        """Return the error for the character at `offset` in `text`."""
        line = text.count("\n", 0, offset) + 1
        column = offset - text.rfind("\n", 0, offset)
        return cls(message, line=line, column=column, hint=hint)

    def __str__(self) -> str:
        text = f"line {self.line}, column {self.column}: {self.message}"
        if self.hint:
            text += f"; {self.hint}"
        return text


def check_grammar(text: str) -> None:
    """Raise `GrammarError` unless llama.cpp can load `text` and run it."""
    if len(text) <= _MAX_CACHED_LENGTH:
        _check_cached(text)
    else:
        _check(text)


@functools.lru_cache(maxsize=64)  # A server's clients send the same few grammars again and again.
def _check_cached(text: str) -> None:
    _check(text)


def _check(text: str) -> None:
    if len(text) > MAX_LENGTH:
        message = f"the grammar is longer than the limit of {MAX_LENGTH:,} characters"
        raise GrammarError(message, line=1, column=1, hint="shorten it")
    # C would stop reading at a NUL, and UTF-8 has no surrogates.
    if forbidden := re.search("[\0\ud800-\udfff]", text):
        message = f"the character {quote(forbidden[0])} cannot be part of a grammar"
        hint = "remove it, and save the file as UTF-8"
        raise GrammarError.at(text, forbidden.start(), message, hint)

    parser = _GrammarParser(text)
    parser.parse()
    _check_names(text, parser.named_rules)
    _check_size(parser.rules, parser.size)
    _CostCheck(text, parser.rules).run()


# The graph of rules


@dataclass(frozen=True, kw_only=True, slots=True)
class _Repetition:
    """How often an item is repeated. A `most` of None is without end."""

    least: int
    most: int | None


@dataclass(eq=False, kw_only=True, slots=True)
class _GrammarRule:
    """A named rule, or a group or a repetition within the rule of that name."""

    name: str
    offset: int
    choices: "list[list[_GrammarRule]]" = field(default_factory=list)
    """Each choice is a sequence of items. A rule that is used but never defined has none."""
    size: int = 0
    """llama.cpp stores about this many elements for the rule."""
    repetition: _Repetition | None = None
    """If this is set, the rule's first choice is the one item that it repeats."""

    @property
    def has_empty_choice(self) -> bool:
        return not all(self.choices)


_TERMINAL = _GrammarRule(name="", offset=0)
"""This stands for every string, character class and token."""


# The first pass: syntax

_ESCAPE = r"""\\(?:[trn\\"\[\]-]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})"""
_OPEN_STRING = rf'"(?:[^"\\]++|{_ESCAPE})*+'
_OPEN_CLASS = rf"\[(?:[^\]\\]++|{_ESCAPE})*+"
_GAP = r"(?:[ \t\r\n]++|#[^\r\n]*+)*+"
# The name of the outermost group that matches, `lastgroup`, is the kind of the token.
_TOKEN = re.compile(
    r"[ \t]*+(?:#[^\r\n]*+)?+(?:"
    r"(?P<name>[a-zA-Z0-9-]++)"
    rf'|(?P<text>{_OPEN_STRING}"|{_OPEN_CLASS}\]|\.)'
    r"|(?P<operator>::=|[|()])"
    rf"|(?P<newline>[\r\n]{_GAP})"
    rf"|(?P<repeat>[*+?]|\{{{_GAP}(?P<min>[0-9]++){_GAP}"
    rf"(?:(?P<comma>,){_GAP}(?P<max>[0-9]++)?{_GAP})?\}})"
    r"|(?P<model_token>!?<(?:\[(?P<ids>[0-9,-]++)\]|(?!\[)[^>]*+)>)"
    r"|(?P<end>\Z)|(?P<stray>.))"
)
_SHORT_REPETITIONS = {
    "*": _Repetition(least=0, most=None),
    "+": _Repetition(least=1, most=None),
    "?": _Repetition(least=0, most=1),
}
_HINT_FOR_UNEXPECTED = {
    "'": "write text in double quotes",
    "“": "write text in straight double quotes",
    "_": "a rule's name has only letters, digits and hyphens",
    "{": "write a repetition as {3}, {3,} or {0,5}, on one line",
    "<": "write a token as <think>, <[123]> or <[1,5-9]>",
    "!": "! goes before a token, as in !<[123]>; to exclude characters, write [^abc]",
    ";": "end a rule with a line break, and start a comment with #",
    "/": "separate choices with |, and start a comment with #",
    "\\": "an escape works only inside double quotes or [brackets]",
    "::=": "start each rule on its own line; a line that ends in | or ::= runs on",
    ")": "remove it, or add the missing (",
}
_HINT_FOR_LINE_START = {
    "|": "end the line before with the |, or put the choices in parentheses",
    "<": "write a rule's name without angle brackets",
}


@dataclass(kw_only=True, slots=True)
class _OpenRule:
    """A rule or a group that is being read."""

    rule: _GrammarRule
    symbols_before: int
    last_item_size: int = 0
    """This is the size of the item that a `*` would repeat, or 0 if there is none."""
    last_item_rules: int = 1
    """llama.cpp makes this many rules for that item."""


class _GrammarParser:
    """Reads a grammar into `rules`, `named_rules` and `size`."""

    def __init__(self, text: str) -> None:
        self.rules: list[_GrammarRule] = []
        self.named_rules: dict[str, _GrammarRule] = {}
        self.size = 0
        self._text = text
        self._tokens = self._scan()
        self._symbol_count = 0  # As llama.cpp counts them, for its limit on repetitions.
        self._first_multiline_text: int | None = None

    def parse(self) -> None:
        for token in self._tokens:
            if token.lastgroup not in ("newline", "end"):
                rule = self._read_head(token)
                self._read_body(rule)

    def _scan(self) -> Iterator[re.Match[str]]:
        tokens = _TOKEN.finditer(self._text)
        yield from itertools.islice(tokens, MAX_TOKENS)
        if extra := next(tokens, None):
            message = f"the grammar has more than {MAX_TOKENS:,} names, texts and operators"
            raise GrammarError.at(self._text, _offset_of(extra), message, "shorten it")

    def _read_head(self, name: re.Match[str]) -> _GrammarRule:
        """Read `name ::=`, and return the rule that it defines."""
        offset = _offset_of(name)
        if name.lastgroup != "name":
            hint = _HINT_FOR_LINE_START.get(
                self._text[offset],
                'write name ::= "text", and wrap a rule of several lines in parentheses',
            )
            raise self._error(offset, "expected the name of a rule", hint)

        following = next(self._tokens)
        if following["operator"] != "::=":
            hint = 'write name ::= "text"'
            if following["stray"] == "_":
                hint = _HINT_FOR_UNEXPECTED["_"]
            message = f"expected ::= after {quote(name['name'])}"
            raise self._error(_offset_of(following), message, hint)

        # As in llama.cpp, a second definition replaces the first.
        rule = self._rule_named(name)
        rule.offset = offset
        rule.choices = [[]]
        rule.size = 1
        return rule

    def _read_body(self, rule: _GrammarRule) -> None:
        """Read the choices of `rule`, up to the line break that ends it."""
        stack = [_OpenRule(rule=rule, symbols_before=self._symbol_count)]
        line_runs_on = True  # It does after a ::= and after a |.
        for token in self._tokens:
            kind = token.lastgroup
            operator = token["operator"]
            current = stack[-1]
            in_group = len(stack) > 1
            if kind == "name":
                self._add_item(current, self._rule_named(token), size=1)
            elif kind in ("text", "model_token"):
                self._add_item(current, _TERMINAL, size=self._terminal_size(token))
            elif kind == "repeat":
                self._repeat_last_item(current, token, self._read_repetition(token, in_group))
            elif kind in ("newline", "end"):
                if not in_group and (kind == "end" or not line_runs_on):
                    return
                continue
            elif operator == "|":
                current.rule.choices.append([])
                self._add_item(current, _TERMINAL, size=0)
            elif operator == "(":
                stack.append(self._open_group(rule.name, token, depth=len(stack)))
            elif operator == ")" and in_group:
                stack.pop()
                self._close_group(current, parent=stack[-1])
            elif operator == "::=" and in_group:
                break
            else:
                raise self._unexpected(token)
            line_runs_on = operator == "|"
        raise self._error(stack[-1].rule.offset, "this ( is never closed", "add the missing )")

    def _rule_named(self, token: re.Match[str]) -> _GrammarRule:
        name = token["name"]
        if name not in self.named_rules:
            self.named_rules[name] = self._new_rule(name, token, symbols=1)
        return self.named_rules[name]

    def _new_rule(self, name: str, token: re.Match[str], symbols: int) -> _GrammarRule:
        offset = _offset_of(token)
        if len(self.rules) == MAX_RULES:
            message = f"the grammar has more than {MAX_RULES:,} rules, groups and repetitions"
            raise GrammarError.at(self._text, offset, message, "shorten it")
        rule = _GrammarRule(name=name, offset=offset)
        self.rules.append(rule)
        self._symbol_count += symbols
        self.size += symbols * (16 + len(name) // 8)  # Each has its own name and allocations.
        return rule

    def _open_group(self, name: str, token: re.Match[str], depth: int) -> _OpenRule:
        if depth > MAX_DEPTH:
            message = f"parentheses are nested more than {MAX_DEPTH} deep"
            hint = "move the inner part to a rule of its own"
            raise self._error(_offset_of(token), message, hint)
        symbols_before = self._symbol_count
        rule = self._new_rule(name, token, symbols=1)
        rule.choices.append([])
        return _OpenRule(rule=rule, symbols_before=symbols_before)

    def _close_group(self, group: _OpenRule, parent: _OpenRule) -> None:
        self._add_item(parent, group.rule, size=1)
        parent.last_item_rules = self._symbol_count - group.symbols_before

    def _add_item(self, current: _OpenRule, item: _GrammarRule, size: int) -> None:
        """Add an item to the last choice. One of size 0, such as `""`, is only counted."""
        if size > 0:
            current.rule.choices[-1].append(item)
        current.rule.size += size + 1
        self.size += size + 1
        current.last_item_size = size
        current.last_item_rules = 1

    def _terminal_size(self, token: re.Match[str]) -> int:
        if token.lastgroup == "model_token":
            ids = token["ids"] or ""
            if ids and not all(_is_id_range(part) for part in ids.split(",")):
                hint = _HINT_FOR_UNEXPECTED["<"]
                raise self._error(_offset_of(token), "these are not token ids", hint)
            return 1 + len(ids) // 2
        text = token["text"]
        if self._first_multiline_text is None and "\n" in text:
            self._first_multiline_text = _offset_of(token)
        if text in ('""', "[]", "[^]"):
            return 0
        return max(1, len(text) - 2)

    def _read_repetition(self, token: re.Match[str], in_group: bool) -> _Repetition:
        written = token["repeat"]
        if written in _SHORT_REPETITIONS:
            return _SHORT_REPETITIONS[written]

        least = _read_number(token["min"])
        most: int | None = least
        if token["max"]:
            most = _read_number(token["max"])
        elif token["comma"]:
            most = None

        offset = _offset_of(token)
        if not in_group and ("\n" in written or "\r" in written):
            message = "this repetition runs past the end of its line"
            raise self._error(offset, message, _HINT_FOR_UNEXPECTED["{"])
        # Some versions of llama.cpp refuse a larger maximum, and others drop it in silence.
        if max(least, most or 0) > MAX_REPEAT:
            message = f"{quote(written)} is above the limit of {MAX_REPEAT} repetitions"
            hint = "lower the count, or leave the maximum open, as in {1,}"
            raise self._error(offset, message, hint)
        if most is not None and most < least:
            message = f"{quote(written)} ends below its start"
            raise self._error(offset, message, f"write {{{most},{least}}}")
        return _Repetition(least=least, most=most)

    def _repeat_last_item(
        self, current: _OpenRule, token: re.Match[str], repetition: _Repetition
    ) -> None:
        """Put a rule that repeats the last item in that item's place."""
        item_size = current.last_item_size
        if item_size == 0:
            message = f"{quote(token['repeat'])} has nothing to repeat"
            hint = "put it after the text, rule or group that it repeats"
            raise self._error(_offset_of(token), message, hint)
        copies = repetition.most or repetition.least or 1
        rule_count = current.last_item_rules * copies
        if rule_count > MAX_REPEAT:
            message = f"this repetition multiplies out to {rule_count} rules, above {MAX_REPEAT}"
            hint = "lower the counts, or give the repeated part a rule of its own"
            raise self._error(_offset_of(token), message, hint)

        item = current.rule.choices[-1].pop()
        if repetition.most == 0:
            current.last_item_size = 0
            return

        # llama.cpp writes the required turns in place, and makes a rule for each optional one.
        optional_turns = 1
        if repetition.most is not None:
            optional_turns = repetition.most - repetition.least
        size_in_place = repetition.least * item_size
        if optional_turns > 0:
            size_in_place += 1

        rule = self._new_rule(current.rule.name, token, symbols=optional_turns)
        rule.repetition = repetition
        rule.size = item_size + 3
        rule.choices.append([item])
        if repetition.least == 0:
            rule.choices.append([])
        self.size += optional_turns * item_size
        self._add_item(current, rule, size=size_in_place)
        current.last_item_rules = rule_count

    def _unexpected(self, token: re.Match[str]) -> GrammarError:
        offset = _offset_of(token)
        written = token["operator"] or token["stray"]
        if written == '"':
            return self._unfinished_text(offset, _OPEN_STRING, closer='"')
        if written == "[":
            return self._unfinished_text(offset, _OPEN_CLASS, closer="]")
        hint = _HINT_FOR_UNEXPECTED.get(written, "to match it as text, put it in double quotes")
        return self._error(offset, f"unexpected {quote(written)}", hint)

    def _unfinished_text(self, offset: int, valid_start: str, closer: str) -> GrammarError:
        """Return the error for a string or a class that has a bad escape, or has no end."""
        match = re.compile(valid_start).match(self._text, offset)
        assert match
        if match.end() >= len(self._text) - 1:
            message = f"this {self._text[offset]} is never closed"
            return self._error(offset, message, f"add the missing {closer}")
        message = f"unknown escape: {quote(self._text[match.end() + 1])} after \\"
        hint = r"the escapes are \n \r \t \\ \" \[ \] \- \xHH \uHHHH and \UHHHHHHHH"
        return self._error(match.end(), message, hint)

    def _error(self, offset: int, message: str, hint: str) -> GrammarError:
        char = self._text[offset : offset + 1]
        if not char.isprintable() and char not in "\r\n":
            hint = f"the invisible character {quote(char)} stands here; type a plain space instead"
        # Text may hold line breaks, so a forgotten quote shows only later, as something else.
        if self._first_multiline_text is not None:
            opener = self._text[self._first_multiline_text]
            line = self._text.count("\n", 0, self._first_multiline_text) + 1
            hint = f"{hint}; or close the {opener} on line {line}"
        return GrammarError.at(self._text, offset, message, hint)


def _offset_of(token: re.Match[str]) -> int:
    """Return where a token starts, after the blanks before it."""
    return token.start(token.lastgroup or 0)


def _read_number(digits: str) -> int:
    """Return the number. One with thousands of digits is cut, and is still far too large."""
    return int(digits.lstrip("0")[:12] or 0)


def _is_id_range(text: str) -> bool:
    """Tell whether `text` is a token id, or a rising range of them such as `5-9`."""
    ends = text.split("-")
    if len(ends) > 2 or "" in ends:
        return False
    return _read_number(ends[0]) <= _read_number(ends[-1]) < 2**32


def _check_names(text: str, named_rules: dict[str, _GrammarRule]) -> None:
    defined = [name for name, rule in named_rules.items() if rule.choices]
    for name, rule in named_rules.items():
        if not rule.choices:
            hint = did_you_mean(name, defined[:1000]) or "define it, or put text in double quotes"
            raise GrammarError.at(text, rule.offset, f"the rule {quote(name)} is not defined", hint)
    if "root" not in named_rules:
        hint = 'generation starts at the rule named root, as in root ::= "yes" | "no"'
        raise GrammarError('the grammar has no rule "root"', line=1, column=1, hint=hint)


# The second pass: what the grammar costs llama.cpp


def _check_size(rules: list[_GrammarRule], parsed_size: int) -> None:
    size = parsed_size
    for rule in rules:
        # llama.cpp copies the rules in a list of four or more, to share what they start with.
        if len(rule.choices) >= 4:
            lone_items = [choice[0] for choice in rule.choices if len(choice) == 1]
            size += sum(item.size for item in lone_items if len(item.choices) == 1)
    if size > MAX_SIZE:
        message = f"the grammar expands to {size:,} elements, above {MAX_SIZE:,}"
        raise GrammarError(message, line=1, column=1, hint="lower the counts of its repetitions")


@dataclass(frozen=True, kw_only=True, slots=True)
class _RuleCost:
    """What llama.cpp goes through to find the characters that a rule can start with."""

    depth: int
    branches: int
    work: int
    empty_turns: int
    has_empty_choice: bool
    """A choice of the rule's own is empty, the only kind of emptiness that llama.cpp notices."""


_TERMINAL_COST = _RuleCost(depth=-1, branches=1, work=0, empty_turns=1, has_empty_choice=False)


class _CostCheck:
    """Follows each rule to those that it can start with, as llama.cpp does at every character."""

    def __init__(self, text: str, rules: list[_GrammarRule]) -> None:
        self._text = text
        self._rules = rules
        self._nullable = _nullable_rules(rules)
        self._costs = {_TERMINAL: _TERMINAL_COST}

    def run(self) -> None:
        total_work = 0
        for rule in self._rules:
            if rule in self._costs:
                continue
            self._visit(rule)
            total_work += self._costs[rule].work
            if total_work > MAX_WORK:
                raise self._too_many_branches(rule)
        for rule in self._rules:
            if self._most_branches(rule) > MAX_BRANCHES:
                raise self._too_many_branches(rule)

    def _visit(self, start: _GrammarRule) -> None:
        """Find the cost of `start` and of all that it can start with, depth first."""
        # Each rule on the path has the leading items that are yet to be looked at.
        path = {start: self._leading_items(start)}
        while path:
            rule = next(reversed(path))
            unvisited = (item for item in path[rule] if item not in self._costs)
            child = next(unvisited, None)
            if child is None:
                del path[rule]
                self._record_cost(rule)
            elif child in path:
                raise self._left_recursion(list(path), child)
            elif len(path) > 4 * MAX_DEPTH:
                raise self._too_deep(start)
            else:
                path[child] = self._leading_items(child)

    def _leading_items(self, rule: _GrammarRule) -> Iterator[_GrammarRule]:
        """Yield the items that can match a rule's first character."""
        for choice in rule.choices:
            for item in choice:
                yield item
                if item not in self._nullable:
                    break

    def _record_cost(self, rule: _GrammarRule) -> None:
        cost = self._cost_of_one_turn(rule)
        if rule.repetition is not None:
            cost = self._cost_of_repetition(rule, rule.repetition, once=cost)
        if cost.depth > MAX_DEPTH:
            raise self._too_deep(rule)
        if cost.branches > MAX_BRANCHES or cost.work > MAX_WORK:
            raise self._too_many_branches(rule)
        self._costs[rule] = cost

    def _cost_of_one_turn(self, rule: _GrammarRule) -> _RuleCost:
        depth = 0
        branches = 0
        work = rule.size
        empty_turns = 1
        for item in self._leading_items(rule):
            cost = self._costs[item]
            depth = max(depth, cost.depth + 1)
            branches += cost.branches
            work += cost.work
            if item in self._nullable:
                empty_turns = max(empty_turns, cost.empty_turns)
        return _RuleCost(
            depth=depth,
            branches=branches,
            work=work,
            empty_turns=empty_turns,
            has_empty_choice=rule.has_empty_choice,
        )

    def _cost_of_repetition(
        self, rule: _GrammarRule, repetition: _Repetition, once: _RuleCost
    ) -> _RuleCost:
        item = rule.choices[0][0]
        if item not in self._nullable:
            if repetition.least == 0:
                return once
            # The required turns are written in place, with no rule around them.
            return replace(once, depth=once.depth - 1)

        item_has_empty_choice = self._costs[item].has_empty_choice
        hint = "make the repeated part match at least one character"
        turns = repetition.most
        if turns is None:
            if item_has_empty_choice:
                fault = "repeats without end a part that may be empty (left recursion)"
                raise self._error(rule, fault, hint)
            turns = repetition.least + 1
        if once.empty_turns * turns > MAX_EMPTY_TURNS:
            fault = f"repeats a part that may be empty more than {MAX_EMPTY_TURNS} times"
            raise self._error(rule, f"{fault}, which stalls llama.cpp", hint)
        return _RuleCost(
            depth=once.depth - 1 + turns - repetition.least,
            branches=once.branches * turns,
            work=once.work * turns,
            empty_turns=once.empty_turns * turns,
            has_empty_choice=item_has_empty_choice or repetition.least == 0,
        )

    def _most_branches(self, rule: _GrammarRule) -> int:
        """Return the most ways to go on from any point inside the rule."""
        most = 0
        for choice in rule.choices:
            branches = 0
            for item in reversed(choice):
                if item not in self._nullable:
                    branches = 0  # What follows the item cannot be reached without passing it.
                branches += self._costs[item].branches
                most = max(most, branches)
        return most

    def _left_recursion(self, path: list[_GrammarRule], start: _GrammarRule) -> GrammarError:
        cycle = path[path.index(start) :]
        names = list(dict.fromkeys(rule.name for rule in cycle))
        fault = "can start with itself"
        if len(names) > 1:
            fault += f" by way of {quote(' → '.join(names[1:]))}"
        hint = 'use a repetition: in place of list ::= list "," item, write item ("," item)*'
        return self._error(start, f"{fault} (left recursion)", hint)

    def _too_deep(self, rule: _GrammarRule) -> GrammarError:
        fault = f"starts with a chain of more than {MAX_DEPTH} rules"
        return self._error(rule, fault, "merge some of them")

    def _too_many_branches(self, rule: _GrammarRule) -> GrammarError:
        fault = f"has too many ways to go on at once (the limit is {MAX_BRANCHES:,})"
        hint = 'join choices that start alike: in place of a "x" | a "y", write a ("x" | "y")'
        return self._error(rule, fault, hint)

    def _error(self, rule: _GrammarRule, fault: str, hint: str) -> GrammarError:
        message = f"the rule {quote(rule.name)} {fault}"
        return GrammarError.at(self._text, rule.offset, message, hint)


@dataclass(kw_only=True, slots=True)
class _PendingChoice:
    """A choice of `rule`, which matches the empty text once all its items are known to."""

    rule: _GrammarRule
    items_left: int


def _nullable_rules(rules: list[_GrammarRule]) -> set[_GrammarRule]:
    """Return the rules that match the empty text."""
    choices_using: defaultdict[_GrammarRule, list[_PendingChoice]] = defaultdict(list)
    for rule in rules:
        for choice in rule.choices:
            if _TERMINAL in choice:
                continue
            pending = _PendingChoice(rule=rule, items_left=len(choice))
            for item in choice:
                choices_using[item].append(pending)

    queue = [rule for rule in rules if rule.has_empty_choice]
    nullable = set(queue)
    while queue:
        for pending in choices_using[queue.pop()]:
            pending.items_left -= 1
            if pending.items_left == 0 and pending.rule not in nullable:
                nullable.add(pending.rule)
                queue.append(pending.rule)
    return nullable
