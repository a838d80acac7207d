"""`SamplingMiddleware` gives any ASGI app the layers, limits and notices of `llmprof serve`."""

import functools
import time
from collections.abc import Collection, Mapping
from typing import Any, Literal
from urllib.parse import parse_qsl

from llmprofiles.base.extras import missing_extra

try:
    from starlette.concurrency import run_in_threadpool
except ModuleNotFoundError as error:
    raise missing_extra("the middleware", "serve", error.name) from error
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from llmprofiles.base.errors import ConfigError, Error, HTTPError, Problem, check_choice, quote
from llmprofiles.base.variables import PREFIX
from llmprofiles.parsing.request import request_reader
from llmprofiles.resolver import Resolver
from llmprofiles.server import bodies, host_replies, reload, views, wire
from llmprofiles.server.apis.api import TranslatedApi
from llmprofiles.server.apis.registry import API_OF_FORM
from llmprofiles.server.backends.backend import no_tokens
from llmprofiles.server.backends.host_app import check_limits_by_model
from llmprofiles.server.backends.planner import outgoing
from llmprofiles.server.calls import Call, Reading
from llmprofiles.server.config import Offers, ServerConfig
from llmprofiles.server.faults import error_body, refusal_of
from llmprofiles.server.host_apis import HostWithApis, api_body
from llmprofiles.server.host_routes import Handling, HostRoutes
from llmprofiles.server.host_unlisted import UnlistedRoutes, how_to_list
from llmprofiles.server.pipeline import Pipeline
from llmprofiles.server.respond import respond
from llmprofiles.server.router import build_router
from llmprofiles.settings.config import SamplingConfig
from llmprofiles.settings.fields import FieldTable, fields_of
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.flags import mapping_layer
from llmprofiles.sources.stack import Name, Profiles, load_stack
from llmprofiles.tools.registry import SERVERS

__all__ = ["SamplingMiddleware"]


class SamplingMiddleware:
    """Resolves each generation request before `app` sees it, and answers `/props` and `/resolve`.

    The app gets the body with the resolved settings, spelt for its `kind`, in place of the
    client's. `request.state.sampling` is the `SamplingConfig`, and `request.state.resolution`
    says where each value came from. A body of the Responses, Messages or Ollama API reaches the
    app in that API's spelling.

    Give either a `resolver`, which never changes, or what `Resolver.load` takes. Then edits to
    the files are reloaded, and clients may pick among the profiles in `offer`.

    `paths` maps more of the app's routes to `"chat"` or `"text"`, by the body that they take,
    or to `"pass"` for one that only looks like a generation route. While a limit is set, a body
    with a prompt and a limited field is refused on any other route. `pass_keys` are keys of a
    request that reach the app as they came.
    """

    def __init__(
        self,
        app: ASGIApp,
        resolver: Resolver | None = None,
        *,
        profile: Profiles = None,
        offer: Offers = (),
        env: Mapping[str, str] | None = None,
        env_file: Name | None = None,
        cli: Mapping[str, Any] | None = None,
        limits: Mapping[str, Any] | None = None,
        on_limit: Literal["clamp", "reject"] | None = None,
        kind: str = "plain",
        paths: Mapping[str, Literal["chat", "text", "pass"]] | None = None,
        max_body_bytes: int = bodies.MAX_BODY_BYTES,
        config: type[SamplingConfig] = SamplingConfig,
        env_prefix: str = PREFIX,
        pass_keys: Collection[str] = (),
    ) -> None:
        check_choice("kind", kind, [name for name, found in SERVERS.items() if found.can_be_host])
        for api in (paths or {}).values():
            check_choice("each value of paths", api, ("chat", "text", "pass"))
        self.app = app
        self._host = HostWithApis(SERVERS[kind])
        self._routes = HostRoutes(paths or {})
        self._max_body_bytes = max_body_bytes
        self._checked = 0.0
        is_custom = config is not SamplingConfig or env_prefix != PREFIX
        if resolver and (profile or env or env_file or cli or limits or on_limit or is_custom):
            hint = "pass the profile and the rest in its place"
            raise ConfigError(Problem("a resolver already holds every layer", hint=hint))
        flags = functools.partial(mapping_layer, cli or {}, limits or {})

        def load() -> ServerConfig:
            environment = Environment(env, env_file, fields_of(config), env_prefix)
            base = resolver.stack if resolver else load_stack(profile, environment, flags, on_limit)
            return ServerConfig.for_app(base, offer, self._host.name)

        first = load()
        reload.log_notices(first.private_notices)
        build = functools.partial(build_router, lambda *_: self._host)
        self._watcher = reload.ConfigWatcher(load, build, first, reloads=resolver is None)
        self._unlisted = UnlistedRoutes(first)
        self._fields = first.base.fields
        self._pipeline = Pipeline(self._watcher, passed=_passable(pass_keys, self._fields))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.match(scope) if scope["type"] == "http" else "pass"
        if route == "pass" or (route == "models" and not self._watcher.current.offered):
            await self.app(scope, receive, send)
            return
        await self._reload()
        if route == "models":
            await self.app(scope, receive, host_replies.listing(send, self._watcher.current))
            return
        if route in ("unlisted", "suspect"):
            await self._pass_on(scope, receive, send, is_suspect=route == "suspect")
            return
        api = route if isinstance(route, TranslatedApi) else None
        try:
            if (call := await self._answer(route, scope, receive, send)) is None:
                return
            body = api_body(call) if api else outgoing(call, self._host.server)
        except Error as error:
            refusal = refusal_of(error)
            await wire.send_refusal(send, refusal, (api.error if api else error_body)(refusal))
        except ClientDisconnect:
            pass
        else:
            await self._forward(call, body, scope, receive, send)

    async def _pass_on(
        self, scope: Scope, receive: Receive, send: Send, *, is_suspect: bool
    ) -> None:
        config = self._watcher.config
        if config is not self._unlisted.config:
            self._unlisted = UnlistedRoutes(config)
        await self._unlisted.pass_on(self.app, scope, receive, send, is_suspect=is_suspect)

    async def _answer(
        self, route: Handling, scope: Scope, receive: Receive, send: Send
    ) -> Call | None:
        """Answer what needs no app. Otherwise return the call that the app is to get."""
        if route == "unresolved":
            message = f"{quote(scope['path'])} would generate outside this server's limits"
            hint = f"use /v1/chat/completions or /v1/completions; {how_to_list(scope['path'])}"
            raise HTTPError(404, f"{message}; {hint}")
        if route == "props":
            query = dict(parse_qsl(scope.get("query_string", b"").decode("latin-1")))
            picks = {key: query[key] for key in ("profile", "model") if key in query}
            host, call = await self._pipeline.prepare(Reading(picks), wrong_profile_status=404)
            shape = views.read_shape(query.get("shape"))
            # Nothing here tells who asks, so nobody is shown what is for admins.
            props = views.props_view(call, shape, host.name, {}, admin=False)
            await wire.send_json(send, wire.dumps(props))
            return None
        body = await bodies.read_body(scope, receive, self._max_body_bytes)
        if isinstance(route, TranslatedApi):
            api, reading = route, self._host.read(route, body, self._fields)
        else:
            form = route if route in ("chat", "text", "native") else None
            api, reading = None, Reading(body, form)
        _, call = await self._pipeline.prepare(reading)
        check_limits_by_model(call)
        if route == "resolve":
            view = views.resolve_view(call, admin=False)
            await wire.send_json(send, wire.dumps(view), call.plan.report.headers)
        elif call.plan.is_empty:
            await respond(api or API_OF_FORM[call.form], call, no_tokens(), send)
        else:
            return call
        return None

    async def _forward(
        self, call: Call, body: bytes, scope: Scope, receive: Receive, send: Send
    ) -> None:
        pending: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        state = {"sampling": call.plan.config, "resolution": call.resolution}
        scope = dict(scope, state=scope.get("state", {}) | state)
        scope["headers"] = host_replies.json_headers(scope["headers"], body)
        await self.app(scope, replay, host_replies.reporting(send, call.plan.report))

    async def _reload(self) -> None:
        # No thread or task of our own: neither would survive a server that forks its workers.
        if self._watcher.is_live and time.monotonic() > self._checked + reload.INTERVAL:
            self._checked = time.monotonic()
            await run_in_threadpool(self._watcher.check)


def _passable(keys: Collection[str], fields: FieldTable) -> Collection[str]:
    keys = [keys] if isinstance(keys, str) else keys
    if settings := [key for key in keys if request_reader(fields).reads(key.lower())]:
        message = f"pass_keys names the setting {quote(settings[0])}, which would void its limits"
        raise ConfigError(Problem(message, hint="leave it out; the app gets its resolved value"))
    return keys
