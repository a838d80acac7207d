"""What the pipeline and the routes need of the place where a request goes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Hashable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from llmprofiles.base.errors import HTTPError, Notice
from llmprofiles.core.content import Form, Json
from llmprofiles.core.events import End, Event, Start
from llmprofiles.core.stack import Stack
from llmprofiles.server.calls import Call, Outline, Plan

if TYPE_CHECKING:
    from llmprofiles.engine import Preview
    from llmprofiles.server.router import Offer

_PLANNERS_KEPT = 64

Events = AsyncGenerator[Event, None]


class Planner(Protocol):
    """Plans requests for one offer at one destination. Threads may share it."""

    @property
    def offer(self) -> Offer: ...

    def plan(self, settings: Json, outline: Outline) -> Plan:
        """`settings` is a body without its content. Equal arguments give equal plans."""


class Planners:
    """Keeps a planner for as long as its offer, and what it was made from, stay the same."""

    def __init__(self, make: Callable[[Offer, Any], Planner]) -> None:
        self._make = make

    def get(self, offer: Offer, basis: object = None, model: str = "") -> Planner:
        kept: tuple[object, Planner] | None = offer.planners.get(model)
        if kept is None or kept[0] is not basis:
            if len(offer.planners) >= _PLANNERS_KEPT:
                offer.planners.clear()
            kept = offer.planners[model] = basis, self._make(offer, basis)
        return kept[1]


class Located(NamedTuple):
    planner: Planner
    model: str | None
    """What the destination is told."""
    shown_model: str
    notices: tuple[Notice, ...] = ()
    running: str | None = None
    """What the destination itself calls the model that runs, where it tells."""


class Destination(ABC):
    name: str
    can_truncate = False
    """It cuts a prompt that does not fit, if it is asked to."""

    @property
    def is_up(self) -> bool:
        return True

    @property
    def listed(self) -> list[str]:
        """The models that it had when it was last asked."""
        return []

    async def relist(self) -> None:  # noqa: B027  # Only an upstream's can change.
        """Bring `listed` and `is_up` up to date."""

    async def models(self, base: Offer) -> list[str]:
        """Raises `HTTPError` if it has never told them."""
        return self.listed

    def adapt(self, stack: Stack) -> Stack:
        return stack

    @property
    def check_basis(self) -> Hashable:
        """All that `check` goes by, besides the offer."""
        return self

    @abstractmethod
    def check(self, offer: Offer) -> None:
        """Raise `ConfigError` if the offer cannot be honoured here."""

    @abstractmethod
    async def locate(self, form: Form, body: Json, offer: Offer) -> Located:
        """The planner for this request, and the model that will run it."""


class Backend(Destination):
    """A destination that generates: the embedded engine, or an upstream server."""

    forms: Iterable[Form]
    relayed_routes: tuple[str, ...] = ()
    in_flight = 0

    @abstractmethod
    def running(self) -> AbstractAsyncContextManager[None]: ...

    @abstractmethod
    def generate(self, call: Call) -> Events:
        """Closing the stream ends the generation."""

    @abstractmethod
    async def props(self, call: Call) -> Json:
        """What only it knows for `/props`: top-level keys, and `n_ctx`."""

    async def would_load(self, offer: Offer, model: str | None) -> bool:
        """Whether merely to plan a request for `offer` could load a model."""
        return False

    async def relay(self, route: str, body: Json, offer: Offer) -> bytes:
        """The reply on one of `relayed_routes`."""
        raise HTTPError(404, "this server has no such route")

    async def preview(self, call: Call, top: int, steps: int) -> Preview:
        raise HTTPError(400, "a preview needs the model's logits, which a gateway does not have")


async def no_tokens() -> Events:
    """The answer to a plan that `is_empty`."""
    yield Start()
    yield End("length")
