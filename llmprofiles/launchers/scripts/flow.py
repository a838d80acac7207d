"""Follows a script along every path: its branches, loops, jumps and calls.

No condition is judged. Each arm is followed, and what the arms disagree on is unknown afterwards.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from llmprofiles.base.origin import Span
from llmprofiles.launchers.scripts import steps
from llmprofiles.launchers.scripts.steps import Action, Step
from llmprofiles.launchers.scripts.variables import Expander, Variable, Variables, as_list, either
from llmprofiles.parsing.text import error_at
from llmprofiles.parsing.words import Word
from llmprofiles.settings.value_types import MAX_DEPTH

MAX_STEPS = 100_000

VARIABLES_A_STEP = 50
"""Copying this many costs as much as a step."""


@dataclass
class _Call:
    """The script itself, or one call of a function."""

    returns: list[Variables] = field(default_factory=list)
    jumps: dict[str | None, list[Variables]] = field(default_factory=dict)
    hidden: dict[str, Variable | None] = field(default_factory=dict)
    """What its local variables hide."""
    before_scopes: list[Variables] = field(default_factory=list)


class Flow(ABC):
    def __init__(self, now: Expander, place: Span) -> None:
        self.now = now
        self.place = place
        self.functions: dict[str, steps.Function] = {}
        self.uncalled: dict[str, steps.Function] = {}
        self.calls: dict[str, _Call] = {"": _Call()}
        self.breaks: list[Variables] = []
        self.reached = True
        self.rehearsing = False
        self.cost = self.depth = 0

    @abstractmethod
    def act(self, action: Action) -> None:
        """Take a step that leaves the path as it is."""

    def follow(self, body: list[Step]) -> None:
        """A whole script, and then the functions that it never calls."""
        labels = {s.name: at for at, s in enumerate(body) if isinstance(s, steps.Label)}
        self.spend(len(labels) * len(body) // VARIABLES_A_STEP)
        self.functions |= {name: steps.Function(name, body[at:]) for name, at in labels.items()}
        if labels:
            self.rehearse(body)
        self.walk(body)
        while self.uncalled and not self.depth:
            before, self.reached = dict(self.now.variables), False
            self.call(self.uncalled[next(reversed(self.uncalled))], None)
            self.now.variables = before
        self.reached = True

    def spend(self, cost: int) -> None:
        self.cost += cost
        if self.cost > MAX_STEPS or self.depth > MAX_DEPTH:
            limits = f"{MAX_STEPS} steps and {MAX_DEPTH} levels"
            message = f"following this script goes past the limits of {limits}"
            raise error_at(
                self.place, message, "keep only the command and its variables", "too_large"
            )

    @property
    def frame(self) -> _Call:
        return next(reversed(self.calls.values()))

    def walk(self, body: list[Step]) -> None:
        self.depth += 1
        for step in body:
            has_returned = not self.reached and self.frame.returns and not self.frame.jumps
            if has_returned and self.now.syntax == "batch" and len(self.calls) > 1:
                break  # The rest of the file is not this subroutine's.
            self.spend(1)
            self.take(step)
        self.depth -= 1

    def take(self, step: Step) -> None:
        match step:
            case steps.Choice():
                self.choose(step)
            case steps.Loop(body):
                self.loop(body)
            case steps.Break():
                self.breaks += self.path()
            case steps.Scope(opens=True):
                self.frame.before_scopes += self.path()
            case steps.Scope():
                self.close_scopes()
            case steps.Subshell(body):
                before, reached = dict(self.now.variables), self.reached
                self.walk(body)
                self.now.variables, self.reached = before, reached
            case steps.Block(body):
                self.now.before_block = dict(self.now.variables)
                self.walk(body)
                self.now.before_block = None
            case steps.Function(name):
                self.functions[name] = self.uncalled[name] = step
            case steps.Leave(ends_script):
                self.frame.returns += [] if ends_script else self.path()
                self.reached = False
            case steps.Goto(label):
                self.frame.jumps.setdefault(label, []).extend(self.path())
                self.reached = False
            case steps.Label(name):
                jumps = self.frame.jumps
                self.meet([*self.path(), *jumps.pop(name, ()), *jumps.get(None, ())])
            case _:
                self.act(step)

    def path(self) -> list[Variables]:
        """The variables as they are now, if a run can get here."""
        self.spend(len(self.now.variables) // VARIABLES_A_STEP)
        return [dict(self.now.variables)] if self.reached else []

    def meet(self, paths: list[Variables]) -> None:
        self.reached = bool(paths)
        if paths:
            self.now.variables = dict(paths[0])
        for other in paths[1:]:
            ours = self.now.variables
            self.spend(1 + len(ours | other) // 10)
            for name in [name for name in ours | other if ours.get(name) is not other.get(name)]:
                merged = either(name, ours.pop(name, None), other.get(name))
                if merged:
                    self.spend(1 + sum(4 + len(part.marked) for part in merged.parts) // 100)
                    ours[name] = merged

    def rehearse(self, body: list[Step]) -> list[Variables]:
        """Follow `body` once and note no command, to learn what a second round starts with."""
        if self.rehearsing:
            return []
        before, reached = dict(self.now.variables), self.reached
        self.rehearsing = True
        self.walk(body)
        after = self.path()
        self.now.variables, self.reached, self.rehearsing = before, reached, False
        return after

    def loop(self, body: list[Step]) -> None:
        outer, self.breaks = self.breaks, []
        self.meet([*self.path(), *self.rehearse(body), *self.breaks])
        self.choose(steps.Choice([body, []]))
        self.meet([*self.path(), *self.breaks])
        self.breaks = outer

    def close_scopes(self) -> None:
        """Which scope ends may depend on the path, so what any of them changed is in doubt."""
        if self.reached:
            self.meet([*self.path(), *self.frame.before_scopes])

    def choose(self, choice: steps.Choice) -> None:
        before, reached, ends = self.now.variables, self.reached, []
        for arm in choice.arms:
            self.now.variables, self.reached = dict(before), reached
            self.walk(arm)
            self.reached = self.reached or not reached  # Spare commands have variables too.
            ends.append(self.path())
        self.meet([path for end in ends for path in end])
        # The long way to write ${NAME:-default}.
        tested = before.get(name := choice.if_empty or "")
        if name and len(ends) == 2 and all(ends) and (not tested or tested.known):
            [taken] = ends[0 if not tested or tested.is_empty else 1]
            if name in taken:
                self.now.variables[name] = taken[name]
        self.reached = self.reached and reached

    def call_any(self) -> None:
        """A command whose name is not known may be a function that nothing else has called."""
        waiting, self.uncalled = self.uncalled, {}
        before, reached, paths = self.now.variables, self.reached, self.path()
        rehearsing, self.rehearsing = self.rehearsing, True
        for function in waiting.values() if reached else ():
            self.now.variables, self.reached = dict(before), True
            self.call(function, None)
            paths += self.path()
        self.meet(paths)
        self.uncalled, self.rehearsing = waiting, rehearsing

    def call(
        self, function: steps.Function, arguments: list[Word] | None, own: Variables | None = None
    ) -> None:
        """`arguments` is None if they are not known. `own` holds for this call alone."""
        self.uncalled.pop(function.name, None)
        variables, reached, early = self.now.variables, self.reached, self.now.before_block
        names = ("@", *function.parameters, *(own or ()))
        frame = _Call(hidden={name: variables.get(name) for name in names})
        variables |= own or {}
        outer, self.calls = self.calls, self.calls | {function.name: frame}
        self.now.before_block = None
        variables.pop("@", None)
        if arguments is not None:
            variables["@"] = Variable(as_list(arguments))
        self.walk(function.body if not function.parameters else _given(function, arguments))
        self.meet([*self.path(), *frame.returns])
        self.close_scopes()
        for name, value in frame.hidden.items():
            self.now.variables.pop(name, None)
            self.now.variables |= {name: value} if value else {}
        self.calls, self.now.before_block = outer, early
        self.reached = self.reached and reached


def _given(function: steps.Function, arguments: list[Word] | None) -> list[Step]:
    """The body of a PowerShell function. Its defaults hold only in a call without arguments."""
    if not arguments:
        return function.body
    span, names = arguments[0].span, function.parameters
    unknown = [steps.unknown(name, span) for name in names]
    body = [s for s in function.body if not (isinstance(s, steps.Assign) and s.name in names)]
    return [*unknown, *body]
