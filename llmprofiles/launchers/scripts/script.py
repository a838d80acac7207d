"""The commands of a script, with the variables that the script itself sets filled in.

Nothing is run, and the environment is not read.
"""

import re
from itertools import takewhile
from typing import NamedTuple

from llmprofiles.base.origin import Span
from llmprofiles.launchers.scripts import cmd, powershell, sh, steps
from llmprofiles.launchers.scripts.flow import VARIABLES_A_STEP, Flow
from llmprofiles.launchers.scripts.lexer import (
    Lexeme,
    ShellSyntax,
    read_tokens,
    syntax_of,
    tokens_within,
)
from llmprofiles.launchers.scripts.variables import (
    GAP,
    Expander,
    Variable,
    Variables,
    as_list,
    items_of,
)
from llmprofiles.launchers.scripts.wrappers import (
    ASSIGNMENT,
    Environment,
    env_files,
    environment_behind,
    inner_script,
)
from llmprofiles.parsing.text import Text
from llmprofiles.parsing.words import DOUBT, OWN_ARGUMENTS, Allowance, Word, joined

_PARSERS = {"posix": sh.read_steps, "batch": cmd.read_steps, "powershell": powershell.read_steps}
_SETS_UP_A_TOOLCHAIN = re.compile(
    r"(?:^|[/\\])(?:activate|setvars|conda|vcvars\w*|set_env)(?:\.\w+)?\Z", re.IGNORECASE
)


class Command(NamedTuple):
    words: list[Word]
    variables: Variables
    unread: tuple[Word, ...]
    """The files that may have set more variables."""
    shell: Environment
    """What the shell that runs it was started with."""

    def environment(self, at: int) -> Environment:
        """What the program gets whose arguments start at `at`."""
        return _within(self.shell, environment_behind(self.words[:at], self.variables))


def _within(outer: Environment, inner: Environment) -> Environment:
    withheld = {name: value for name, value in outer.withheld.items() if name not in inner.passed}
    return Environment(
        inner.passed, withheld | inner.withheld, outer.is_contained or inner.is_contained
    )


def read_commands(text: Text) -> list[Command]:
    script = Script(text)
    script.read(read_tokens(text, syntax := syntax_of(text)), syntax)
    return script.commands()


class Script(Flow):
    def __init__(
        self, file: Text, shell: Environment | None = None, allowance: Allowance | None = None
    ) -> None:
        super().__init__(Expander("posix", allowance or Allowance()), file.span(1))
        self.file = file
        self.shell = shell or Environment({}, {})
        self.now.variables = dict(self.shell.passed)
        self.unread: dict[Word, None] = {}
        self.found: list[tuple[Span, bool, Command]] = []
        self.exports_all = False

    def commands(self) -> list[Command]:
        """Each once. One that no path reaches counts too: people keep spare commands."""
        reached = {place for place, is_reached, _ in self.found if is_reached}
        kept: dict[object, Command] = {}
        for place, is_reached, command in self.found:
            if is_reached or place not in reached:
                kept[(place, *command.words) if is_reached else place] = command
        return list(kept.values())

    def read(self, tokens: list[Lexeme], syntax: ShellSyntax) -> None:
        outer, self.now.syntax = self.now.syntax, syntax
        self.follow(_PARSERS[syntax](tokens))
        self.now.syntax = outer

    def act(self, action: steps.Action) -> None:
        match action:
            case steps.Run():
                self.command(action)
            case steps.Assign():
                self.assign(action)
            case steps.Unset(name):
                self.now.variables.pop(name, None)
            case steps.Include(token):
                self.include(joined(self.now.text(token), token.span))

    def run(self, words: list[Word], place: Span) -> None:
        """Note one command, or those of the script that it hands to a shell."""
        self.spend(len(self.now.variables) // VARIABLES_A_STEP)
        if inner := inner_script(words):
            at, syntax = inner
            self.run_script(words[:at], words[at], words[at + 1 :], syntax)
        elif not self.rehearsing:
            command = Command(words, dict(self.now.variables), tuple(self.unread), self.shell)
            self.found.append((place, self.reached, command))

    def run_script(
        self, before: list[Word], script: Word, after: list[Word], syntax: ShellSyntax
    ) -> None:
        outer = self.now.variables, self.shell, self.reached
        self.spend((len(self.now.variables) + len(self.shell.withheld)) // VARIABLES_A_STEP)
        self.shell = _within(self.shell, environment_behind(before, self.now.variables))
        self.now.variables = dict(self.shell.passed)
        self.unread |= dict.fromkeys(env_files(before))
        if after:
            self.now.variables["@"] = Variable(as_list(after[1:]))
        self.read(tokens_within(self.file, self.now.allowance.spend(script), syntax), syntax)
        self.now.variables, self.shell, self.reached = outer

    def assign(self, step: steps.Assign) -> None:
        self.place, variables = step.span, self.now.variables
        earlier = variables.get(step.name)
        if step.is_local and len(self.calls) > 1:
            self.frame.hidden.setdefault(step.name, earlier)
        outside = (Word(f"${step.name.lstrip('$')}{DOUBT}", step.span),)
        was_a_list = earlier is not None and GAP in earlier.parts
        if step.items is None:
            parts = () if step.is_local else earlier.parts if earlier else outside
        elif step.is_list or (step.appends and was_a_list and self.now.syntax == "powershell"):
            parts = as_list(word for item in step.items for word in self.now.words(item))
        else:
            parts = self.now.text(step.items[0])
            parts = tuple(part for part in parts if part.marked) or parts
        if step.appends and earlier:
            parts = earlier.parts + parts
        exported = self.exports_all or bool(earlier and earlier.exported)
        variables[step.name] = Variable(parts, exported if step.exports is None else step.exports)

    def include(self, file: Word) -> None:
        if not _SETS_UP_A_TOOLCHAIN.search(file.text) and not self.rehearsing:
            variables = self.now.variables
            self.spend(sum(len(value.parts) for value in variables.values()) // 5)
            variables |= {name: v.doubted() for name, v in variables.items() if name != "@"}
            self.unread[file] = None

    def command(self, step: steps.Run) -> None:
        self.place = step.tokens[0].span
        words = self.now.words(step.tokens[0])
        words += [w for token in step.tokens[1:] for w in self.now.words(token, step.as_one_line)]
        if not words:
            return
        own = list(takewhile(lambda word: ASSIGNMENT.match(word.text), words[:-1]))
        first, rest = words[len(own)].text, words[len(own) + 1 :]
        name = first if self.now.syntax == "posix" else first.lower()
        if name in self.functions and name not in self.calls:
            self.call(self.functions[name], rest, environment_behind(own, {}).passed)
        elif name in ("eval", "invoke-expression", "iex") and rest:
            self.evaluate(rest)
        elif name == "shift":
            self.shift(rest)
        elif name == "set" and (flags := " ".join(word.text for word in rest)):
            if found := re.search(r"(?<!\S)([-+])(?:[b-z]*+a|o allexport)", flags):
                self.exports_all = found[1] == "-"
        else:
            if not words[0].known and not any(word.text.startswith("-") for word in rest):
                self.call_any()
            self.run(words, self.place)

    def evaluate(self, words: list[Word]) -> None:
        if words[0].is_opaque and words[0].text.startswith(("$(", "`")):
            self.include(words[0])
        else:
            script = Word(" ".join(word.marked for word in words), words[0].span)
            self.now.allowance.spend(script)
            self.read(tokens_within(self.file, script, self.now.syntax), self.now.syntax)

    def shift(self, count: list[Word]) -> None:
        given = items_of(self.now.variables.get("@", Variable(())).parts)
        for _ in range(int(count[0].text) if count and count[0].text in list("23456789") else 1):
            if given and not OWN_ARGUMENTS.fullmatch(given[0].text):
                del given[0]
                self.now.variables["@"] = Variable(as_list(given))
