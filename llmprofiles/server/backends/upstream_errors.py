"""An upstream's error as our reply, with what tells a client whether and when to try again."""

import logging
from collections.abc import Mapping
from typing import Any

from llmprofiles.base.errors import HTTPError, printable, without_folders
from llmprofiles.server.backends.secrets import Secrets
from llmprofiles.tools.common.server import ServerKind, read_object

log = logging.getLogger("llmprofiles.server")

_WORTH_A_WAIT = (408, 409, 429, 503, 504)
_PROMPT_TOO_LONG = "the prompt is too long for the model's context: shorten it, or raise n_ctx"


def refusal_for(
    status: int, content: bytes, headers: Mapping[str, str], server: ServerKind, secrets: Secrets
) -> HTTPError:
    """Return our reply to an upstream's error. `headers` hold no secret any more."""
    if status == 401:  # Its own words may quote a part of the key.
        return HTTPError(502, "the upstream refused this gateway's key; check --upstream-key")
    unmasked = _explanation(content)
    error = secrets.mask(unmasked)
    message = f"the upstream answered {status}: {str(error.get('message', error))[:1000]}"
    if any(sign in str(unmasked) for sign in server.signs_of_a_full_context):
        return HTTPError(400, f"{_PROMPT_TOO_LONG}; {message}", code="context_length_exceeded")
    ours = status
    if status == 500 and any(sign in str(unmasked) for sign in server.signs_of_bad_input):
        ours = 400
    elif not 400 <= status < 500 and status != 503:
        log.warning("%s", printable(message))
        ours, message = 504 if status == 504 else 502, without_folders(message)
    if ours not in _WORTH_A_WAIT:
        headers = {name: text for name, text in headers.items() if "retry-after" not in name}
    elif ours in (429, 503):
        headers = {"retry-after": "1", **headers} if "retry-after-ms" not in headers else headers
    kind, code, param = (_word(error.get(key)) for key in ("type", "code", "param"))
    return HTTPError(
        ours,
        message,
        param,
        headers,
        kind=kind if ours != 400 or status == 400 else None,
        code=code,
    )


def broke_off() -> HTTPError:
    return HTTPError(502, "the upstream broke off its reply")


def _word(value: object) -> str | None:
    return value[:200] if isinstance(value, str) else None


def _explanation(content: bytes) -> dict[str, Any]:
    try:
        data = read_object(content)
    except HTTPError:
        return {"message": content.decode(errors="replace").strip() or "no reason given"}
    error = data.get("error") or data.get("detail") or data
    return error if isinstance(error, dict) else {"message": error}
