"""What the sampler needs of a constraint, whether it came as GBNF or as a JSON Schema."""

from abc import ABC, abstractmethod

from llmprofiles.base.errors import ConfigError, EngineError, Notice, Problem, quote
from llmprofiles.engine.thinking import ThoughtPlan, ThoughtSplitter
from llmprofiles.engine.tokens import CandidateArray, Indices, Vocabulary


class Constraint(ABC):
    """Knows which tokens may come next in one generation."""

    field: str
    """The constraint came from this setting."""

    def __init__(self) -> None:
        self._accepted: list[int] = []

    @abstractmethod
    def allows(self, token: int) -> bool:
        """Tell whether `token` may come next."""

    @abstractmethod
    def allowed_among(self, ids: Indices) -> Indices:
        """Return those of `ids` that may come next."""

    @abstractmethod
    def mask(self, candidates: CandidateArray) -> int:
        """Rule out the candidates that may not come next, and count the others."""

    @abstractmethod
    def accept(self, token: int) -> None:
        """Move past `token`."""

    @abstractmethod
    def restart(self) -> None:
        """Forget the tokens so far."""

    @abstractmethod
    def close(self) -> None:
        """Free the state of the match."""

    def check_reply(self, reply: str) -> list[Notice]:
        """Return what is wrong with a finished reply, though each of its tokens was allowed."""
        return []

    def dead_end_error(self) -> EngineError:
        return EngineError(
            f"the {self.field} reached a dead end after {len(self._accepted)} tokens: "
            "it is unfinished, and no token of this model can continue it",
            code="dead_end",
        )


def pass_reply_start(
    constraint: Constraint, reply_start: str, vocabulary: Vocabulary, plan: ThoughtPlan | None
) -> str:
    """Move `constraint` past the part of `reply_start` that is answer, and return that part."""
    if not reply_start or (plan and plan.phase != "answer"):
        return ""
    readings = [reply_start]
    if plan:
        # White space before an answer may belong to a mark, or to the constraint.
        answer = _without_thought(reply_start, plan)
        if answer != reply_start:
            readings.insert(0, answer)
    for answer in readings:
        tokens = vocabulary.tokenize_exactly(answer)
        if tokens is not None and _accept_all(constraint, tokens):
            return answer
        constraint.restart()
    problem = Problem(
        message=f"the {constraint.field} does not allow a reply to start with {quote(reply_start)}",
        field="reply_start",
        hint=f"change the start, or the {constraint.field}",
    )
    raise ConfigError(problem)


def _without_thought(text: str, plan: ThoughtPlan) -> str:
    splitter = ThoughtSplitter(plan.format, "start")
    answer = splitter.feed(text.encode(errors="replace")).answer
    answer += splitter.finish(is_whole=True).answer
    return answer.decode(errors="replace")


def _accept_all(constraint: Constraint, tokens: list[int]) -> bool:
    for token in tokens:
        if not constraint.allows(token):
            return False
        constraint.accept(token)
    return True
