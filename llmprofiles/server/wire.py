"""JSON, events and notices, on their way out."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pydantic_core
from starlette.responses import Response
from starlette.types import Send

from llmprofiles.base.errors import HTTPError, Notice
from llmprofiles.core.content import Json

Headers = Sequence[tuple[bytes, bytes]]

NOTICES_HEADER = "LLMProf-Notices"
PASSED_HEADERS = (
    *("retry-after", "retry-after-ms", "x-should-retry", "x-request-id"),
    *(
        f"x-ratelimit-{figure}{unit}"
        for figure in ("limit", "remaining", "reset")
        for unit in ("", "-requests", "-tokens")
    ),
)
"""An upstream's headers that start like one of these reach the client."""

_HEADER_ROOM = 2048  # nginx refuses a reply whose headers pass 4 KiB in all.
_JSON = (b"content-type", b"application/json")
_UNBUFFERED = ((b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no"))


def dumps(data: Any) -> bytes:
    return pydantic_core.to_json(data, inf_nan_mode="null")


def merged(body: Json, more: bytes) -> bytes:
    """`body` as JSON, with the members of the JSON object `more`, which has none of its keys."""
    if more == b"{}":
        return dumps(body)
    return b"%b,%b" % (dumps(body)[:-1], more[1:]) if body else more


def event(data: Any) -> bytes:
    return b"data: " + dumps(data) + b"\n\n"


class Report(NamedTuple):
    """Notices, with the two forms in which a reply carries them."""

    notices: tuple[Notice, ...] = ()
    headers: Headers = ()
    json: bytes = b"[]"

    @classmethod
    def of(cls, notices: Iterable[Notice]) -> "Report":
        if not (found := tuple(notices)):
            return cls()
        entries = [notice.to_dict() for notice in found]
        header = (NOTICES_HEADER.lower().encode(), _header_value(entries))
        return cls(found, (header,), _ascii(entries).encode())

    def added_to(self, reply: bytes) -> bytes:
        """A JSON object's text with the notices in it. Parsing it whole would cost more."""
        reply = reply.strip()
        ends = reply[:1] + reply[-1:]
        if ends == b"[]":  # llama-server's, to several prompts.
            return reply
        if ends != b"{}":
            raise ValueError("not a JSON object")
        if b'"notices"' not in reply and b'"' in reply:
            return b'%b,"notices":%b}' % (reply[:-1], self.json)
        data = json.loads(reply)
        theirs = data["notices"] if isinstance(data.get("notices"), list) else []
        return _ascii(data | {"notices": json.loads(self.json) + theirs}).encode()


def _ascii(data: Any) -> str:
    # JSON leaves DEL as it is, and a header may not hold it.
    return json.dumps(data, separators=(",", ":")).replace("\x7f", "\\u007f")


def _header_value(entries: list[dict[str, Any]]) -> bytes:
    kept, room = [], _HEADER_ROOM - 128
    for entry in sorted(entries, key=lambda entry: entry["kind"] != "limited"):
        if len(text := _ascii(entry)) < room:
            kept.append(text)
            room -= len(text) + 1
    if more := len(entries) - len(kept):
        note = Notice("info", None, f"{more} more did not fit here; POST /resolve lists them all")
        kept.append(_ascii(note.to_dict()))
    return f"[{','.join(kept)}]".encode()


def json_response(data: Any, notices: Iterable[Notice] = ()) -> Response:
    response = Response(dumps(data), media_type="application/json")
    response.raw_headers += Report.of(notices).headers
    return response


async def send_json(send: Send, content: bytes, headers: Headers = (), status: int = 200) -> None:
    headers = [_JSON, (b"content-length", b"%d" % len(content)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})


async def send_refusal(send: Send, refusal: HTTPError, body: Json) -> None:
    headers = [(name.lower().encode(), text.encode()) for name, text in refusal.headers.items()]
    await send_json(send, _ascii(body).encode(), headers, refusal.status)


async def start_events(send: Send, media_type: bytes, headers: Headers) -> None:
    headers = [(b"content-type", media_type), *_UNBUFFERED, *headers]
    await send({"type": "http.response.start", "status": 200, "headers": headers})


async def send_events(send: Send, events: bytes, *, last: bool = False) -> None:
    await send({"type": "http.response.body", "body": events, "more_body": not last})
