"""HTTP to the upstream, with each of its failures turned into a reply of ours."""

import asyncio
import logging
import re
import time
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import parse_qsl
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from llmprofiles.base.errors import ConfigError, HTTPError, Problem, printable
from llmprofiles.base.origin import Origin
from llmprofiles.server import wire
from llmprofiles.server.backends.pool import FAILURES, Pool, Reply, basic_credentials
from llmprofiles.server.backends.secrets import Secrets
from llmprofiles.server.backends.upstream_errors import broke_off, refusal_for
from llmprofiles.tools.common.server import ServerKind, read_object

log = logging.getLogger("llmprofiles.server")

MAX_REPLY_BYTES = 256 << 20
_CONNECT_SECONDS = 10
_LOOKUP_SECONDS = 10
_QUIET_SECONDS = 60
_LONGEST_ERROR = 1 << 16
_UPSTREAM = Origin("cli", "--upstream")
_PASSED_HEADERS = tuple(name.encode() for name in wire.PASSED_HEADERS)
_MOST_HEADERS = 16
_PLAIN = re.compile(rb"[ -~]{1,128}")


def parse_url(text: str, origin: Origin = _UPSTREAM) -> URL:
    try:
        url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        is_usable = url.scheme in ("http", "https") and url.host and url.port and not url.query
    except ValueError:
        is_usable = False
    if not is_usable:  # The text is not quoted, as it may hold a password.
        hint = "give the server's address, such as http://127.0.0.1:8080"
        raise ConfigError(Problem("not an HTTP address", origin, hint=hint))
    return url


class Client:
    """It sends none of a client's headers on, so a client's key cannot reach the upstream."""

    def __init__(self, url: URL, key: str | None, timeout: float, server: ServerKind) -> None:
        self.address = str(url.with_user(None))
        self.timeout = timeout
        self.is_reachable = True
        self._last_logged = ("", 0.0)
        self._server = server
        self._proxy = _proxy_for(url)
        self._headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        basic = url.user and basic_credentials(url)
        if key or basic:
            self._headers["Authorization"] = f"Bearer {key}" if key else f"Basic {basic}"
        proxy_password = self._proxy.password if self._proxy else None
        self.secrets = Secrets([key, url.password, basic, proxy_password])
        path = server.root_of(url.path)
        root = url.with_user(None).with_path(path)

        @lru_cache(maxsize=64)
        def locate(route: str) -> URL:
            route, _, query = route.partition("?")
            return (root / server.route_under(path, route)[1:]).with_query(parse_qsl(query))

        self._locate = locate

    @cached_property
    def _pool(self) -> Pool:
        """Made at first use, since a reload makes clients outside the event loop."""
        seconds = min(self.timeout, _CONNECT_SECONDS)
        return Pool(self._locate("/"), self._headers, self._proxy, seconds)

    async def close(self) -> None:
        await self._pool.close()

    async def send(self, route: str, data: bytes | None, *, reuse: bool = True) -> Reply:
        """A reply with status 200. The caller reads it, times it and releases it."""
        reply = await self._pool.request(self._locate(route), data, reuse=reuse)
        self.is_reachable = True
        if reply.status != 200:
            raise await self._refusal(reply)
        return reply

    async def read(self, reply: Reply) -> bytes:
        content = await _read_at_most(reply, MAX_REPLY_BYTES + 1)
        if len(content) > MAX_REPLY_BYTES:
            raise HTTPError(502, f"the upstream's reply is larger than {MAX_REPLY_BYTES >> 20} MiB")
        return content

    async def look_up(
        self, route: str, body: Any = None, *, may_load: bool = False
    ) -> dict[str, Any]:
        """A JSON object that the upstream gives without generating."""
        seconds = self.timeout if may_load else min(self.timeout, _LOOKUP_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                reply = await self.send(route, None if body is None else wire.dumps(body))
                return read_object(await self.read(reply))
        except FAILURES as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> HTTPError:
        text = printable(self.secrets.mask(str(error) or type(error).__name__))
        now = time.monotonic()
        if text != self._last_logged[0] or now > self._last_logged[1] + _QUIET_SECONDS:
            self._last_logged = text, now
            log.warning("the upstream at %s failed: %s", self.address, text)
        if isinstance(error, TimeoutError):
            return HTTPError(504, "the upstream did not answer in time")
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
            self.is_reachable = False
            return HTTPError(502, "the upstream cannot be reached")
        return broke_off()

    def passed_headers(self, reply: Reply) -> list[tuple[bytes, bytes]]:
        return [
            (name.lower(), self.secrets.mask(value.decode()).encode())
            for name, value in reply.headers
            if name.lower().startswith(_PASSED_HEADERS) and _PLAIN.fullmatch(value)
        ][:_MOST_HEADERS]

    async def _refusal(self, reply: Reply) -> HTTPError:
        content = await _read_at_most(reply, _LONGEST_ERROR)
        headers = {name.decode(): value.decode() for name, value in self.passed_headers(reply)}
        return refusal_for(reply.status, content, headers, self._server, self.secrets)


async def _read_at_most(reply: Reply, size: int) -> bytes:
    """It releases the reply."""
    parts, stream = [], reply.content
    try:
        while size > 0 and not stream.at_eof():
            parts.append(await stream.readany())
            size -= len(parts[-1])
    finally:
        reply.connection.release()
    return b"".join(parts)


def _proxy_for(url: URL) -> URL | None:
    """From `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. aiohttp would read them for each request."""
    proxy, host = getproxies().get(url.scheme), url.host or ""
    is_local = re.fullmatch(r"(.+\.)?localhost|127(\.\d+){3}|::1?|0\.0\.0\.0", host)
    if not proxy or is_local or proxy_bypass(url.host_port_subcomponent or host):
        return None
    return parse_url(proxy, Origin("env", f"{url.scheme.upper()}_PROXY"))
