"""The ASGI application: the guard, the routes, and one place where failures become replies."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from starlette import routing
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from llmprofiles.base.errors import Error, HTTPError, Notice, printable, quote
from llmprofiles.core.content import Json
from llmprofiles.server import api_routes, playground, reload, routes, wire
from llmprofiles.server.apis.registry import API_AT, api_at
from llmprofiles.server.backends.backend import Backend
from llmprofiles.server.calls import Reading
from llmprofiles.server.config import ANYONE
from llmprofiles.server.faults import CLIENT_LEFT, busy, refusal_of
from llmprofiles.server.guard import Guard
from llmprofiles.server.pipeline import Visit
from llmprofiles.server.router import Router
from llmprofiles.server.state import VISIT, State

log = logging.getLogger("llmprofiles.server")


def create_app(state: State, guard: Guard) -> ASGIApp:
    watcher, gauge = state.watcher, state.metrics.gauge
    gauge("in_flight", "Generations that run or wait.", lambda: state.backends.in_flight)
    gauge("config_version", "Goes up by one with each reload.", lambda: watcher.version)
    gauge("config_broken", "1 while the files do not load.", lambda: bool(watcher.error))
    state.metrics.upstreams = state.upstreams
    if request_log := state.request_log:
        gauge("request_log_lost", "Lines that were not written.", lambda: request_log.lost)
    table = [*routes.routes(state), *api_routes.routes(state), *playground.routes(state)]
    app = _App(state, guard, table)
    if not guard.origins:
        return app
    exposed = [wire.NOTICES_HEADER, *wire.PASSED_HEADERS]
    return CORSMiddleware(app, guard.origins, ["GET", "POST"], ["*"], expose_headers=exposed)


class _App:
    def __init__(self, state: State, guard: Guard, table: list[BaseRoute]) -> None:
        self._state = state
        self._guard = guard
        self._router = routing.Router(table, False, _no_route, lifespan=self._lifespan)
        self._paths = {getattr(route, "path", "") for route in table}
        self._direct = {r.path: r.app for r in table if isinstance(r, Route) and r.path in API_AT}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._router(scope, receive, send)
            return
        scope["app"] = self  # With an app in the scope, the router raises its 405.
        started, status = time.perf_counter(), 0

        async def note_status(message: Message) -> None:
            nonlocal status
            status = status or message["status"]
            await send(message)

        try:
            router = self._state.watcher.current
            if caller := self._guard.admit(scope, router):
                scope[VISIT] = Visit(router, caller)
            direct = self._direct.get(scope["path"]) if scope["method"] == "POST" else None
            await (direct or self._router)(scope, receive, note_status)
        except ClientDisconnect:
            status = CLIENT_LEFT
        except (Exception, asyncio.CancelledError) as error:
            refusal, api = _refusal(error, scope), api_at(scope["path"])
            if status:  # Only a stream can fail after it has begun.
                await wire.send_events(send, api.error_event(refusal), last=True)
            else:
                await wire.send_refusal(send, refusal, api.error(refusal))
            status = refusal.status
        path, seconds = scope["path"], time.perf_counter() - started
        route = path if path in self._paths else "other"  # A client's own path may hold its key.
        self._state.metrics.count_request(route, status, seconds)
        if log.isEnabledFor(logging.DEBUG) and route != "/health":
            log.debug("%s %s %d %.3fs", scope["method"], route, status, seconds)

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: object) -> AsyncIterator[None]:
        backends, router = self._state.backends, self._state.watcher.current
        backends.keep(router.destinations)
        tasks = [
            asyncio.create_task(self._greet(router)),
            asyncio.create_task(self._watch()),
            asyncio.create_task(self._watch_keys()),
        ]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await backends.close()

    async def _greet(self, router: Router[Backend]) -> None:
        """Tell the operator early what the first request would find."""
        bodies: list[Json] = [{"model": name} for name in router.setup.models or ()]
        if router.setup.models is None:
            bodies = [{"profile": name} for name in (None, *router.offered)]
        notices: list[Notice] = []
        for body in bodies:
            try:
                routes = await router.route(body, ANYONE, 400)
                if not any([await x.destination.would_load(x.offer, x.name) for x in routes]):
                    notices += (await self._state.pipeline.prepare(Reading(body)))[1].notices
            except Error as error:
                lead = f"{body['model']}: " if "model" in body else ""
                notices.append(
                    Notice("info", None, f"{lead}{error}; each request will try it again")
                )
        reload.log_notices(notices)

    async def _watch(self) -> None:
        watcher = self._state.watcher
        while watcher.is_live:
            try:
                await asyncio.to_thread(watcher.check)
                # Each try of a broken edit would load its model again.
                self._state.backends.keep(None if watcher.error else watcher.current.destinations)
            except Exception:
                log.exception("reload failed")
            await asyncio.sleep(reload.INTERVAL)

    async def _watch_keys(self) -> None:
        """Follow revocations apart from reloads, since one of those may take minutes."""
        while revocations := self._guard.revocations:
            try:
                await asyncio.to_thread(revocations.check)
            except Exception:
                log.exception("the keys cannot be read")
            await asyncio.sleep(reload.INTERVAL)


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    hint = (
        "text comes from /v1/chat/completions and /v1/completions, and /openapi.json has the rest"
    )
    raise HTTPError(404, f"this server has no route {quote(scope['path'])}; {hint}")


def _refusal(error: BaseException, scope: Scope) -> HTTPError:
    if isinstance(error, asyncio.CancelledError):  # The time for draining ran out.
        return busy("the server is stopping")
    if isinstance(error, Error):
        return refusal_of(error)
    if isinstance(error, HTTPException):
        return HTTPError(error.status_code, error.detail.lower(), headers=error.headers)
    log.error("%s failed", printable(scope["path"]), exc_info=error)
    return HTTPError(500, "the server failed; its log has the details")
