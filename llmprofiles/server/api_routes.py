"""The routes of other APIs that generate nothing."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from llmprofiles.server import ollama_views
from llmprofiles.server.apis.anthropic import COUNT_TOKENS, MESSAGES
from llmprofiles.server.apis.ollama import SHOW, TAGS, VERSION
from llmprofiles.server.bodies import read_body
from llmprofiles.server.calls import Reading
from llmprofiles.server.state import State, is_admin
from llmprofiles.server.timeouts import UntilDisconnect
from llmprofiles.server.token_counts import count_tokens
from llmprofiles.server.wire import json_response


def routes(state: State) -> list[BaseRoute]:
    async def count(request: Request) -> Response:
        body = await read_body(request.scope, request.receive, state.max_body_bytes)
        backend, call = await state.prepare(request.scope, MESSAGES.read(body))
        with UntilDisconnect(request.receive):
            tokens, notices = await count_tokens(backend, call)
        notices = [*notices, *call.notices]
        reply = {"input_tokens": tokens, "notices": [notice.to_dict() for notice in notices]}
        return json_response(reply, notices)

    async def show(request: Request) -> Response:
        body = await read_body(request.scope, request.receive, state.max_body_bytes)
        picks = {"model": body.get("model") or body.get("name"), "profile": body.get("profile")}
        backend, call = await state.prepare(request.scope, Reading(picks))
        view = await ollama_views.show_view(backend, call, admin=is_admin(request.scope))
        return json_response(view, call.notices)

    async def tags(request: Request) -> Response:
        return json_response(ollama_views.tags_view(await state.models(request.scope)))

    async def version(request: Request) -> Response:
        return json_response({"version": ollama_views.RELEASE})

    return [
        Route(COUNT_TOKENS, count, methods=["POST"]),
        Route(SHOW, show, methods=["POST"]),
        Route(TAGS, tags),
        Route(VERSION, version),
    ]
