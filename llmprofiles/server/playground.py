"""The playground: its static files, and the two routes that only it needs."""

import json
import textwrap
from importlib import resources
from pathlib import PurePath
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from llmprofiles.base.errors import HTTPError, quote
from llmprofiles.server.calls import Call
from llmprofiles.server.form import form_schema
from llmprofiles.server.state import State
from llmprofiles.server.timeouts import UntilDisconnect
from llmprofiles.server.wire import json_response
from llmprofiles.settings.fields import FieldTable
from llmprofiles.sources.profile_writer import changed_values, profile_text

_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # The browser itself then refuses text as markup.
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def routes(state: State) -> list[BaseRoute]:
    files = _static_files(state.watcher.current.setup.base.fields)

    async def static(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in files:
            raise HTTPError(404, f"there is no file {quote(name)}")
        return Response(files[name], media_type=_TYPES[PurePath(name).suffix], headers=_HEADERS)

    async def preview(request: Request) -> Response:
        backend, call = await state.dry_run(request)
        top, steps = _count(call.body, "top", 10), _count(call.body, "steps", 0)
        with UntilDisconnect(request.receive):
            result = await backend.preview(call, top, steps)
        return json_response(
            result.to_dict(), tuple(dict.fromkeys((*call.notices, *result.notices)))
        )

    async def profile(request: Request) -> Response:
        text = _profile((await state.dry_run(request))[1])
        return Response(text, media_type="application/yaml", headers=_HEADERS)

    return [
        Route("/", static),
        Route("/static/{name}", static),
        Route("/preview", preview, methods=["POST"]),
        Route("/profile", profile, methods=["POST"]),
    ]


def _static_files(fields: FieldTable) -> dict[str, bytes]:
    """Read once, so that no request ever names a path."""
    folder = resources.files(__package__).joinpath("static")
    files = {f.name: f.read_bytes() for f in folder.iterdir() if PurePath(f.name).suffix in _TYPES}
    return files | {"form.json": json.dumps(form_schema(fields)).encode()}


def _count(body: dict[str, Any], key: str, default: int) -> int:
    value = default if body.get(key) is None else body[key]
    if type(value) is not int or value < 0:
        raise HTTPError(400, f"{key} must be a whole number of 0 or more, not {quote(value)}", key)
    return value


def _profile(call: Call) -> str:
    # Runtime fields are the operator's own, and may hold paths or a system prompt.
    fields = call.resolution.fields
    known = fields.sampling.keys() - call.plan.unknown
    values = {f: value for f, value in changed_values(call.resolution).items() if f in known}
    comment = "Made in the playground. Use it with --profile."
    if unknown := [field for field in fields.sampling if field not in known]:
        left_out = f"Left out, as the upstream does not tell their values: {', '.join(unknown)}."
        comment += "\n" + textwrap.fill(left_out, 90)
    return profile_text(fields, values, limits=call.resolution.limits, comment=comment)
