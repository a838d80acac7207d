"""A request's body, read within limits on its size, its values and the memory that it holds."""

import tempfile

import pydantic_core
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from llmprofiles.base.errors import HTTPError, quote
from llmprofiles.core.content import Json
from llmprofiles.server.faults import busy

MAX_BODY_BYTES = 16 << 20
MAX_VALUES = 350_000
"""In a body of up to `MAX_BODY_BYTES`. A higher limit on bytes raises it in step."""

_IN_MEMORY_BYTES = 256 << 10
_SCANNED_AT_ONCE = 256 << 10
_MOST_BODIES_ON_DISK = 64
_NO_MARKS = bytes(byte for byte in range(256) if byte not in b'"[{,:')

_on_disk: dict[object, int] = {}
"""The size so far of each upload that waits in a file."""


async def read_body(scope: Scope, receive: Receive, limit: int) -> Json:
    """The request's JSON object, whatever its Content-Type says: `curl -d` sends a wrong one."""
    for name, value in scope["headers"]:
        if name == b"content-length" and value.isdigit() and int(value[:20]) > limit:
            raise _too_large(limit)
    raw, has_more = _part(await receive(), limit, limit)
    if has_more:
        raw = await _with_the_rest(raw, receive, limit)
    if len(raw) > MAX_VALUES:  # A value takes a byte at least.
        most = MAX_VALUES * max(limit, MAX_BODY_BYTES) // MAX_BODY_BYTES
        if await run_in_threadpool(_has_more_values, raw, most):
            message = f"the body holds more than the limit of {most:,} keys and values"
            raise HTTPError(413, f"{message}; send it in parts")
    try:
        body = pydantic_core.from_json(raw.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        raise HTTPError(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise HTTPError(400, f"the body must be a JSON object, not {quote(body)}")
    return body


def _part(message: Message, room: int, limit: int) -> tuple[bytes, bool]:
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    if len(part := message.get("body", b"")) > room:
        raise _too_large(limit)
    return part, message.get("more_body", False)


async def _with_the_rest(part: bytes, receive: Receive, limit: int) -> bytes:
    """An upload waits in a file, so that many which stall hold little memory."""
    has_more, upload = True, object()
    try:
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
            spool.write(part)
            while has_more:
                part, has_more = _part(await receive(), limit - spool.tell(), limit)
                spool.write(part)
                if spool.tell() > _IN_MEMORY_BYTES:
                    _on_disk[upload] = spool.tell()
                    if sum(_on_disk.values()) > _MOST_BODIES_ON_DISK * limit:
                        raise busy("too many large bodies are on their way")
            spool.seek(0)
            return spool.read()
    except OSError as error:
        raise busy(f"the body cannot be stored: {error.strerror}") from None
    finally:
        _on_disk.pop(upload, None)


def _has_more_values(raw: bytes, most: int) -> bool:
    """Counts the marks outside strings, since to parse first would take the time and memory."""
    count, in_string, carried = 0, False, b""
    for start in range(0, len(raw), _SCANNED_AT_ONCE):
        part = (carried + raw[start : start + _SCANNED_AT_ONCE]).replace(b"\\\\", b"")
        carried = b"\\" if part.endswith(b"\\") else b""
        pieces = part.replace(b'\\"', b"").translate(None, _NO_MARKS).split(b'"')
        count += sum(map(len, pieces[in_string::2]))
        in_string ^= len(pieces) % 2 == 0
        if count > most:
            return True
    return False


def _too_large(limit: int) -> HTTPError:
    return HTTPError(413, f"the body is larger than the limit of {limit:,} bytes")
