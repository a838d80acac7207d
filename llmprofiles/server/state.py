"""What all routes share."""

import time

from starlette.requests import Request
from starlette.types import Scope

from llmprofiles.core.content import Json
from llmprofiles.server.backends.backend import Backend
from llmprofiles.server.backends.opened import Backends
from llmprofiles.server.bodies import read_body
from llmprofiles.server.calls import Call, Reading
from llmprofiles.server.config import UpstreamConfig
from llmprofiles.server.metrics import Metrics
from llmprofiles.server.pipeline import Pipeline, Visit
from llmprofiles.server.reload import ConfigWatcher
from llmprofiles.server.request_log import RequestLog
from llmprofiles.server.router import Router
from llmprofiles.server.views import model_entries

VISIT = "llmprofiles.visit"
"""The key of a request's scope that holds its `Visit`, once the guard has let it in."""


def is_admin(scope: Scope) -> bool:
    """Tell whether the caller of a request that was let in may see the whole server."""
    visit: Visit[Backend] = scope[VISIT]
    return visit.caller.admin


class State:
    def __init__(
        self,
        watcher: ConfigWatcher[Router[Backend]],
        backends: Backends,
        metrics: Metrics,
        log: RequestLog | None,
    ) -> None:
        self.watcher, self.backends, self.metrics, self.request_log = (
            watcher,
            backends,
            metrics,
            log,
        )
        self.pipeline = Pipeline(watcher)
        self.max_body_bytes: int = watcher.current.setup.options.max_body_bytes
        self.started = int(time.time())

    def upstreams(self) -> dict[str, bool]:
        """Whether each is up."""
        found = self.watcher.current.destinations.items()
        return {place.name: x.is_up for place, x in found if isinstance(place, UpstreamConfig)}

    async def dry_run(self, request: Request) -> tuple[Backend, Call]:
        """Read the request's body and resolve it, without generating."""
        body = await read_body(request.scope, request.receive, self.max_body_bytes)
        return await self.prepare(request.scope, Reading(body))

    async def prepare(
        self, scope: Scope, reading: Reading, wrong_profile_status: int = 400
    ) -> tuple[Backend, Call]:
        """Where the request of this caller would go, and as what."""
        visit: Visit[Backend] = scope[VISIT]
        return await self.pipeline.prepare(
            reading, visit, wrong_profile_status=wrong_profile_status
        )

    async def models(self, scope: Scope) -> list[Json]:
        """What this caller may ask for, as `/v1/models` lists it."""
        router, caller = scope[VISIT]
        return model_entries(await router.models(caller), self.started)
