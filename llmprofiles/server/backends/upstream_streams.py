"""An upstream's stream, read line by line: relayed in its own shape, or turned into events."""

from collections.abc import AsyncIterator

from llmprofiles.base.errors import HTTPError
from llmprofiles.core.content import Json
from llmprofiles.core.events import End, Relayed
from llmprofiles.server import wire
from llmprofiles.server.backends.backend import Events
from llmprofiles.server.backends.relay import Relay
from llmprofiles.server.backends.upstream_errors import broke_off
from llmprofiles.settings.thinking import CUT_SHORT
from llmprofiles.tools.common.server import ReplyReader, read_object

_LONGEST_LINE = 1 << 24
_DONE = b"[DONE]"


async def lines_of(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield each line that is not blank. Some servers leave out the last line's end."""
    rest = b""
    async for data in parts:
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.strip():
                yield line.strip()
        if len(rest) > _LONGEST_LINE:
            raise broke_off()
    if rest.strip().endswith((_DONE, b"}")):
        yield rest.strip()


async def relayed(lines: AsyncIterator[bytes], relay: Relay) -> Events:
    """Yield whole events only, so that an error can follow at any point."""
    has_ended = False
    async for line in lines:
        name, _, data = line.partition(b":")
        if name not in (b"data", b"error"):
            yield Relayed(line + (b"\n" if name else b"\n\n"))  # A comment is an event by itself.
        elif data.strip() == _DONE:
            has_ended = True
            yield Relayed(line + b"\n\n")
        else:
            event = _event(name, data)
            has_ended = has_ended or bool(event.get("error") or event.get("stop"))
            if relay.thought_watch.ends_in_thinking(event):
                event["notices"] = [CUT_SHORT.to_dict()]
            if edited := relay.edit(event):
                yield Relayed(wire.event(edited))
    if not has_ended:
        raise broke_off()


async def joined(lines: AsyncIterator[bytes], relay: Relay) -> Json:
    """Return the whole reply that a stream adds up to."""
    events: list[Json] = []
    async for line in lines:
        name, _, data = line.partition(b":")
        if data.strip() == _DONE:
            try:
                return relay.join(events)
            except (AttributeError, LookupError, TypeError):
                raise HTTPError(502, "the upstream's reply is not in OpenAI's shape") from None
        if name in (b"data", b"error"):
            event = _event(name, data)
            if event.get("error"):
                raise HTTPError(502, f"the upstream failed: {event['error']}")
            events.append(relay.edit(event) or {})
    raise broke_off()


async def translated(lines: AsyncIterator[bytes], reader: ReplyReader) -> Events:
    """Yield the deltas of a stream, and then its end."""
    async for line in lines:
        for event in reader.line(line):
            yield event
            if isinstance(event, End):
                return
    raise broke_off()


def _event(name: bytes, data: bytes) -> Json:
    """Older builds of llama-server give an error a field of its own."""
    event = read_object(data)
    return {"error": event} if name == b"error" else event
