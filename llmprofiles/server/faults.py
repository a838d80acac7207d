"""Failures as refusals, and a refusal's usual body, which has OpenAI's shape."""

import asyncio
from typing import Any

from starlette.requests import ClientDisconnect

from llmprofiles.base.errors import ConfigError, Error, HTTPError, Problem, without_folders

CLIENT_LEFT = 499  # nginx's number for it.

_MOST_PROBLEMS = 20
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    502: "upstream_error",
    503: "unavailable_error",
    504: "upstream_error",
}


def error_body(refusal: HTTPError) -> dict[str, Any]:
    status = refusal.status
    usual = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    error = {"message": str(refusal), "type": refusal.kind or usual, "param": refusal.param}
    return {"error": error | {"code": refusal.code or status}}


def busy(what: str) -> HTTPError:
    return HTTPError(503, f"{what}; try again shortly", headers={"Retry-After": "1"})


def refusal_of(error: Error) -> HTTPError:
    if isinstance(error, HTTPError):
        return error
    if isinstance(error, ConfigError):
        return HTTPError(400, public_text(error), _param(error.problems[0]))
    # The settings were valid, but led the engine to a dead end. Retrying would not help.
    return HTTPError(422, public_text(error))


def status_of(error: BaseException) -> int:
    if isinstance(error, Error):
        return refusal_of(error).status
    if isinstance(error, ClientDisconnect):
        return CLIENT_LEFT
    return 503 if isinstance(error, asyncio.CancelledError) else 500


def public_text(error: Error) -> str:
    """What went wrong, in words that name the operator's files but none of their folders."""
    if not isinstance(error, ConfigError):
        return without_folders(str(error))
    return "\n".join(map(_public_problem, error.problems[:_MOST_PROBLEMS]))


def _public_problem(problem: Problem) -> str:
    origin = problem.origin
    text = str(problem._replace(origin=None))
    if origin is None:
        return text
    if origin.layer == "request":
        return text if origin.source in text else f"{origin.source}: {text}"
    if folder := origin.source.removesuffix(origin.short):
        text = text.replace(folder, "")  # The pattern alone would stop at a space in its name.
    return f"{origin.short}: {without_folders(text)}"


def _param(problem: Problem) -> str | None:
    """The key as the client spelt it."""
    origin = problem.origin
    return origin.source if origin and origin.layer == "request" else problem.field
