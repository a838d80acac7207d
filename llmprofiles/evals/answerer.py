"""What answers the cases: the embedded engine or a server, behind one interface."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from llmprofiles.base.errors import Notice
from llmprofiles.core.resolution import Resolution
from llmprofiles.evals.case_file import Case, CaseFile


class Config(NamedTuple):
    name: str
    resolution: Resolution
    changes: dict[str, Any]
    """What runs in place of the resolution's own values."""


class Job(NamedTuple):
    case: Case
    config: Config
    seed: int


class Answer(NamedTuple):
    text: str
    reasoning: str
    tokens: list[int] | None
    """A server tells only how many there were."""
    n_tokens: int
    seed: int | None
    finish_reason: str
    reasoning_tokens: int = 0
    error: str | None = None
    notices: Sequence[Notice] = ()


class Preflight(NamedTuple):
    """What a config will do with the cases, as far as that is known before they run."""

    notices: list[Notice]
    fingerprints: list[str]
    """Two configs give the same answers if any one of these is equal between them."""


class Answerer(Protocol):
    notices: list[Notice]
    """Its own. More may come while it answers."""

    @property
    def evaluated_tokens(self) -> int | None:
        """Prompt tokens decoded so far, if that is known."""

    def check(self, config: Config, cases: CaseFile) -> Preflight:
        """Raises `ConfigError` for a setting or a case that cannot run."""

    def answer(self, jobs: Iterator[Job]) -> Generator[Answer, None, None]:
        """An answer for each job, in order. It reads only a bounded way ahead."""

    def describe(self) -> dict[str, Any]:
        """Which model answers."""
