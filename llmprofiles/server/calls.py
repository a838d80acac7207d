"""One request on its way through: its body, the offer that it picked, and what that comes to."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from llmprofiles.base.errors import Notice
from llmprofiles.core.content import Form, Json, switch
from llmprofiles.core.resolution import Resolution
from llmprofiles.server.wire import Report
from llmprofiles.settings.config import SamplingConfig

if TYPE_CHECKING:
    from llmprofiles.server.router import Offer


class Reading(NamedTuple):
    """A client's request as a body of one of the forms, with its `model` and `stream`."""

    body: Json
    form: Form | None = None
    """None leaves it to the body, as for a dry run."""
    notices: Sequence[Notice] = ()
    """What did not carry over from the client's API."""
    original: Json = {}
    """The body as it came, for a reply that repeats parts of it."""
    relayable: bool = False
    """The client speaks the API that goes with `form`, so an upstream's bytes will do."""
    only_loads: bool = False
    """It names a model, and asks for no text."""
    may_truncate: bool = False
    """The client would rather have its prompt cut than refused."""


class Outline(NamedTuple):
    """All that a plan needs to know of a request's content."""

    form: Form
    tools_key: str | None
    prompts: int


class Plan(NamedTuple):
    """What a request's settings come to, at one destination."""

    resolution: Resolution
    config: SamplingConfig
    """What runs: the resolution's config, but for what the destination takes in its place."""
    report: Report
    unknown: frozenset[str] = frozenset()
    """Fields that are left to an upstream whose values cannot be read."""
    unsupported: Collection[str] = ()
    idle: Mapping[str, str] = {}
    """Fields that do not act at the destination, each with the reason."""
    settings: bytes = b"{}"
    """The settings as the destination spells them, in JSON."""
    dropped: frozenset[str] = frozenset()
    """The keys of the body that must not be passed on."""
    is_empty: bool = False
    """It asks for no tokens, which other servers would take as 1, or as no limit."""

    def with_notices(self, notices: Iterable[Notice]) -> Plan:
        return self._replace(report=Report.of([*notices, *self.report.notices]))


class Tally:
    """What only the reply tells, for the log and the metrics."""

    tokens: tuple[int, int] | None = None
    """Of the prompt, and of the completion."""
    seed: int | None = None
    notices: Sequence[Notice] = ()


class Call(NamedTuple):
    form: Form
    body: Json
    offer: Offer
    plan: Plan
    model: str | None
    shown_model: str
    """What the reply calls the model."""
    reading: Reading
    name: str | None
    """The model as clients know it, where the router decided on it."""
    upstream: str
    tally: Tally

    @property
    def resolution(self) -> Resolution:
        return self.plan.resolution

    @property
    def streamed(self) -> bool:
        return switch(self.body, "stream")

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.plan.report.notices
