"""The back ends that are open. A reload opens new ones, and the old close once they are idle."""

import asyncio
import contextlib
from collections.abc import Collection

from llmprofiles import engine
from llmprofiles.base.origin import BUILT_IN
from llmprofiles.core.layer import Setting
from llmprofiles.core.stack import Stack
from llmprofiles.resolver import Resolver
from llmprofiles.server.backends.backend import Backend
from llmprofiles.server.backends.embedded import Embedded
from llmprofiles.server.backends.upstream import Upstream
from llmprofiles.server.config import BackendConfig, ServerConfig, UpstreamConfig
from llmprofiles.server.metrics import Metrics
from llmprofiles.sources.model import read_model

_WAITING_FOR_AN_ENGINE = 16
_GRACE_SECONDS = 30
"""A request that came in under the old config may not have reached its back end yet."""


class Backends:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._open: dict[BackendConfig, tuple[Backend, contextlib.ExitStack]] = {}
        self._running: dict[Backend, tuple[asyncio.Task[None], asyncio.Event]] = {}

    @property
    def in_flight(self) -> int:
        return sum(backend.in_flight for backend in self._running)

    def open(self, setup: ServerConfig, place: BackendConfig, stack: Stack) -> Backend:
        """It may load a model, so call it off the event loop."""
        if place not in self._open:
            owned = contextlib.ExitStack()
            if isinstance(place, UpstreamConfig):
                self._open[place] = Upstream(place, stack.fields), owned
            else:
                self._open[place] = self._embedded(setup, stack, owned), owned
        return self._open[place][0]

    def keep(self, places: Collection[BackendConfig] | None) -> None:
        """Run the back ends of `places`, or all, and retire the others. Not while one opens."""
        for place, (backend, owned) in list(self._open.items()):
            if backend not in self._running:
                retired = asyncio.Event()
                task = asyncio.create_task(self._run(backend, owned, retired))
                self._running[backend] = task, retired
            if places is not None and place not in places:
                del self._open[place]
                self._running[backend][1].set()

    async def close(self) -> None:
        tasks = [task for task, _ in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(
        self, backend: Backend, owned: contextlib.ExitStack, retired: asyncio.Event
    ) -> None:
        try:
            with owned:
                async with backend.running():
                    await retired.wait()
                    await asyncio.sleep(_GRACE_SECONDS)
                    while backend.in_flight:
                        await asyncio.sleep(1)
        finally:
            del self._running[backend]

    def _embedded(self, setup: ServerConfig, stack: Stack, owned: contextlib.ExitStack) -> Embedded:
        resolution = Resolver(stack).resolve()
        engine.Runner  # noqa: B018  # Without the [run] extra, say so before anything else.
        from llmprofiles.models.fetch import fetch_model

        model = Setting(resolution.runtime.model, resolution.provenance["model"].origin)
        fetch_model(model.value, origin=model.origin, cache=stack.cache)
        defaults = setup.model_defaults and model.origin != BUILT_IN
        stack = stack._replace(model=read_model(model, stack, defaults=defaults))
        runner = owned.enter_context(engine.Runner(Resolver(stack).runtime))
        room = setup.options.max_queue
        return Embedded(
            runner, stack, self._metrics, _WAITING_FOR_AN_ENGINE if room is None else room
        )
