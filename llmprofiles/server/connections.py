"""Clients' connections, with the limits that uvicorn lacks: on a head's size, and on silence."""

import asyncio
import contextlib
import logging
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from llmprofiles.base.errors import HTTPError
from llmprofiles.server.faults import error_body
from llmprofiles.server.wire import dumps

log = logging.getLogger("llmprofiles.server")

MAX_HEAD_BYTES = 64 << 10
_MOST_PIPELINED = 32
_MOST_FILES = 65_536
_OWN_FILES = 64
_QUIET_SECONDS = 60


class Connections:
    """All that are open. Each has `patience` seconds for a head, and for each pause after it."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.open: dict[Connection, None] = {}
        # Each may need a second file: its upstream's socket, or its upload.
        self._most = max((_raise_file_limit() - _OWN_FILES) // 2, 16)
        self._logged: dict[str, float] = {}

    def admit(self, connection: "Connection") -> None:
        self.open[connection] = None
        if len(self.open) > self._most:
            earlier = (each for each in self.open if each.awaits_a_head or each.in_body)
            oldest = next(earlier)  # The newcomer itself, if all the others are being answered.
            self.drop(oldest, f"more than {self._most:,} connections are open")

    def drop(self, connection: "Connection", why: str) -> None:
        self.open.pop(connection, None)
        connection.transport.abort()
        self.log_once(why)

    def log_once(self, why: str) -> None:
        """A flood must not become one in the log."""
        if time.monotonic() > self._logged.get(why, 0):
            self._logged[why] = time.monotonic() + _QUIET_SECONDS
            log.warning("closing connections: %s", why)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(min(1, self.patience / 4))
            for connection in list(self.open):
                try:
                    connection.visit(time.monotonic() - self.patience)
                except (OSError, RuntimeError):  # It closed as it was being answered.
                    self.drop(connection, "a client left while it was being refused")


class Connection(HttpToolsProtocol):
    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._connections = connections
        self._head_bytes = 0
        """Received since the last piece of a body. Chunked bodies have headers too."""
        self.in_body = self._is_refused = False
        self._heard = self._read = time.monotonic()
        self._unsent = 0

    @property
    def awaits_a_head(self) -> bool:
        return self._is_refused or self.cycle is None or self.cycle.response_complete

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._connections.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.open.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not self._is_refused and not self.transport.is_closing():
            room = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._head_bytes >= MAX_HEAD_BYTES:
                self._refuse(
                    431, f"the headers are larger than the limit of {MAX_HEAD_BYTES:,} bytes"
                )

    def on_headers_complete(self) -> None:
        self._head_bytes, self.in_body, self._heard = 0, True, time.monotonic()
        if len(self.pipeline) < _MOST_PIPELINED:
            super().on_headers_complete()
        elif not self.transport.is_closing():
            self._connections.drop(self, f"more than {_MOST_PIPELINED} requests wait on one")

    def on_body(self, body: bytes) -> None:
        self._head_bytes, self._heard = 0, time.monotonic()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self.in_body = 0, False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._heard = time.monotonic()
        super().on_response_complete()

    def visit(self, too_long_ago: float) -> None:
        connections, unsent = self._connections, self.transport.get_write_buffer_size()
        seconds = f"{connections.patience:g} s (--client-timeout)"
        if not unsent or unsent < self._unsent:
            self._read = time.monotonic()
        self._unsent = unsent
        if self._read < too_long_ago:
            connections.drop(self, f"a client read nothing of its reply for {seconds}")
        elif self._heard >= too_long_ago or unsent or self.flow.read_paused:
            return
        elif self._is_refused:
            self.transport.close()
        elif self.awaits_a_head:
            connections.drop(self, f"a client sent no request within {seconds}")
        elif self.in_body:
            self._refuse(408, f"a request's body stalled for {seconds}")

    def _refuse(self, status: int, message: str) -> None:
        """Answer, and read on for a while: to close at once would lose the answer."""
        self._connections.log_once(message)
        if self.cycle is not None and not self.cycle.response_complete:
            if self.cycle.response_started:
                self._connections.drop(self, message)
                return
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        body = dumps(error_body(HTTPError(status, message)))
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close" % len(
            body
        )
        self.transport.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], head, body))
        self.transport.write_eof()
        self._is_refused, self._heard = True, time.monotonic()


def _raise_file_limit() -> int:
    """How many files may be open. The usual limit of 1,024 is far below what is allowed."""
    with contextlib.suppress(ImportError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_FILES
