"""Who may talk to the server: the API key, and which web pages and host names are welcome."""

import ipaddress
from functools import lru_cache
from typing import Any, NamedTuple

from starlette.types import Scope

from llmprofiles.base.errors import HTTPError, quote
from llmprofiles.server.config import ApiKey
from llmprofiles.server.revocation import Revocations
from llmprofiles.server.router import Router

_OPEN_PATHS = frozenset({"/", "/health", "/favicon.ico"})


class Guard(NamedTuple):
    origins: tuple[str, ...] = ()
    """Other origins whose pages may use the server, or `*`."""
    hosts: tuple[str, ...] = ()
    """Names, besides localhost, by which the server is reached, or `*`."""
    on_loopback: bool = True
    revocations: Revocations | None = None
    """It is None on a server that does not follow its files."""

    def admit(self, scope: Scope, router: Router[Any]) -> ApiKey | None:
        """Whose key the request has. None if it has none, and goes where none is needed."""
        headers: dict[bytes, bytes] = dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1").lower()
        origin = headers[b"origin"].decode("latin-1").lower() if b"origin" in headers else None
        # A page can POST text/plain with no preflight, so withholding CORS headers is not enough.
        if origin is not None and origin not in self.origins and "*" not in self.origins:
            if origin not in (f"http://{host}", f"https://{host}"):
                message = f"pages from {quote(origin)} may not use this server"
                raise HTTPError(403, f"{message}; --cors-origin allows an origin")
            if not router.needs_key:
                self._check_host(host)
        if not router.needs_key and self.on_loopback:
            self._check_host(host)
        key = _key_in(headers)
        caller = router.caller(key)
        if caller and router.needs_key and self.revocations:
            caller = self.revocations.narrow(caller, key)
        if caller is None and not _is_open(scope):
            message = "this server needs its API key; send the header Authorization: Bearer KEY"
            raise HTTPError(401, message, headers={"WWW-Authenticate": "Bearer"})
        return caller

    def _check_host(self, host: str) -> None:
        """A page whose own name has been pointed at this machine looks same-origin."""
        name = _rebindable_name(host[:300])
        if name and name not in self.hosts and "*" not in self.hosts:
            message = f"this server does not answer to the name {quote(name)}"
            raise HTTPError(403, f"{message}; --allow-host adds a name")


@lru_cache(maxsize=64)
def _rebindable_name(host: str) -> str | None:
    """The name in a Host header, unless no DNS server has a say in where it leads."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return None if name == "localhost" or name.endswith(".localhost") else name
    return None


def _is_open(scope: Scope) -> bool:
    path: str = scope["path"]
    is_static = path.startswith("/static/") and ".." not in path
    return scope["method"] in ("GET", "HEAD") and (path in _OPEN_PATHS or is_static)


def _key_in(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
