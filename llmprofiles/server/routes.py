"""The routes of `llmprof serve`, but for the page's."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from llmprofiles.base.errors import HTTPError, quote
from llmprofiles.core.content import Json
from llmprofiles.server import views
from llmprofiles.server.apis.registry import API_AT
from llmprofiles.server.backends.backend import Backend
from llmprofiles.server.bodies import read_body
from llmprofiles.server.calls import Reading
from llmprofiles.server.config import ApiKey, UpstreamConfig
from llmprofiles.server.generate import Generate
from llmprofiles.server.metrics import CONTENT_TYPE
from llmprofiles.server.router import Router, unknown_model
from llmprofiles.server.state import VISIT, State, is_admin
from llmprofiles.server.timeouts import UntilDisconnect
from llmprofiles.server.wire import json_response
from llmprofiles.tools.registry import SERVERS

_RELAYED = dict.fromkeys(path for kind in SERVERS.values() for path in kind.relayed_routes)
_PROBE_SECONDS = 3


async def _upstream_states(
    router: Router[Backend], caller: ApiKey, *, probe: bool
) -> dict[str, str]:
    """Tell which of the caller's upstreams are up. A probe asks those that nothing watches."""
    states = {}
    for place in router.places_of(caller):
        if not isinstance(place, UpstreamConfig):
            continue
        backend = router.destinations[place]
        try:
            if probe and not place.is_watched:
                await asyncio.wait_for(backend.relist(), _PROBE_SECONDS)
        except TimeoutError:
            states[place.name] = "down"
        else:
            states[place.name] = "up" if backend.is_up else "down"
    return states


async def _health(state: State, caller: ApiKey | None, *, probe: bool) -> Json:
    """Anyone learns whether the server is degraded, and only an admin learns all of why."""
    router = state.watcher.current
    error = state.watcher.error
    request_log = state.request_log
    is_admin = caller is not None and caller.admin
    if error and not is_admin:
        error = "degraded"  # The text quotes the operator's files.
    kinds = {backend.name for backend in router.destinations.values()}
    view: Json = {
        "status": "ok",
        "backend": kinds.pop() if len(kinds) == 1 else "several",
        "config": {"version": router.version, "error": error},
    }
    if caller and (probe or router.setup.path):
        view["upstreams"] = await _upstream_states(router, caller, probe=probe)
    if request_log and is_admin:
        view["request_log"] = {"error": request_log.error, "lost": request_log.lost}
    is_any_down = "down" in view.get("upstreams", {}).values()
    if router.setup.path and not all(state.upstreams().values()):
        is_any_down = True
    if error or is_any_down or (request_log and request_log.error):
        view["status"] = "degraded"
    return view


def routes(state: State) -> list[BaseRoute]:
    async def props(request: Request) -> Response:
        query = request.query_params
        shape = views.read_shape(query.get("shape"))
        body = {key: query[key] for key in ("profile", "model") if key in query}
        found, call = await state.prepare(request.scope, Reading(body), 404)
        extra = await found.props(call)
        view = views.props_view(call, shape, found.name, extra, admin=is_admin(request.scope))
        # Where a file names the models, each has its own.
        has_one = request.scope[VISIT].router.setup.models is None
        return json_response(view | {"fixed_model": call.offer.shown_model if has_one else None})

    async def resolve(request: Request) -> Response:
        _, call = await state.dry_run(request)
        view = views.resolve_view(call, admin=is_admin(request.scope))
        return json_response(view, call.notices)

    async def models(request: Request) -> Response:
        listing = await state.models(request.scope)
        if (name := request.path_params.get("model")) is None:
            return json_response({"object": "list", "data": listing})
        for entry in listing:
            if entry["id"] == name:
                return json_response(entry)
        router, caller = request.scope[VISIT]
        if router.setup.models is not None:
            await router.route({"model": name}, caller, 404)  # It tells a 403 from a 404.
        raise unknown_model(name)

    async def health(request: Request) -> Response:
        visit = request.scope.get(VISIT)
        caller = visit.caller if visit else None
        probe = request.query_params.get("probe") == "true"
        return json_response(await _health(state, caller, probe=probe))

    async def relay(request: Request) -> Response:
        path, (router, caller) = request.scope["path"], request.scope[VISIT]
        body = await read_body(request.scope, request.receive, state.max_body_bytes)
        routes = await router.route({"model": body.get("model")}, caller, 400)
        if not (able := [x for x in routes if path in x.destination.relayed_routes]):
            raise HTTPError(404, f"this model's server has no route {quote(path)}")
        backend, offer, _, name, model, _ = able[0]
        if name:  # Some servers read `Model` too.
            body = {k: v for k, v in body.items() if k.casefold() != "model"} | {
                "model": model or name
            }
        with UntilDisconnect(request.receive):
            content = await backend.relay(path, body, offer)
        return Response(content, media_type="application/json")

    def description(request: Request) -> Response:
        from llmprofiles.server.openapi import describe

        backends = state.watcher.current.destinations.values()
        return json_response(describe(tuple(dict.fromkeys(f for x in backends for f in x.forms))))

    async def prometheus(request: Request) -> Response:
        if not is_admin(request.scope):
            message = "/metrics tells of every key, so it needs a key with admin: true, or api_key"
            raise HTTPError(403, message)
        return Response(state.metrics.render(), media_type=CONTENT_TYPE)

    return [
        *(Route(path, Generate(state, api), methods=["POST"]) for path, api in API_AT.items()),
        *(Route(path, relay, methods=["POST"]) for path in _RELAYED),
        Route("/props", props),
        Route("/resolve", resolve, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{model:path}", models),
        Route("/health", health),
        Route("/metrics", prometheus),
        Route("/openapi.json", description),
    ]
