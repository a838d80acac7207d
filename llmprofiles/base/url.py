"""The address of an HTTP server. Every command that is given one reads it here."""

import base64
import ipaddress
import re
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from llmprofiles.base.errors import ConfigError, Problem
from llmprofiles.base.origin import Origin

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ROUTES = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/api/chat",
    "/api/generate",
    "/props",
    "/v1",
)

CREDENTIALS = "the user and the password in the URL"
"""A message tells the user to check this, when a server has refused them."""


def percent_encoded(path_or_query: str) -> str:
    """Encode the spaces and accents that a browser shows, and keep what is encoded already."""
    return quote(path_or_query, safe="%/:=&?~+!$,;'@()*[]")


@dataclass(frozen=True, kw_only=True)
class URL:
    """An HTTP address. As text, it leaves out its credentials and its query, which may sign it."""

    scheme: str
    host: str
    port: int
    path: str = ""
    """It is percent-encoded, and does not end in a slash."""
    query: str = field(default="", repr=False)
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str, origin: Origin | None = None) -> Self:
        """Read an address, with or without `http://`. Raises `ConfigError`."""
        text = text.strip()
        if "://" not in text:
            text = f"http://{text}"
        try:
            parts = urlsplit(text)
            if not parts.hostname or parts.port == 0 or re.search(r"[\0- \x7f]", parts.netloc):
                raise ValueError
            return cls(
                scheme=parts.scheme,
                host=parts.hostname.encode("idna").decode(),
                port=parts.port or _DEFAULT_PORTS[parts.scheme],
                path=percent_encoded(parts.path).rstrip("/"),
                query=percent_encoded(parts.query),
                user=_decoded(parts.username),
                password=_decoded(parts.password),
            )
        except (KeyError, ValueError):
            # The text is not quoted, as it may hold a password.
            problem = Problem(
                message="this is not a server's address",
                origin=origin,
                hint="write it like http://127.0.0.1:8080",
                code="bad_url",
            )
            raise ConfigError(problem) from None

    def __post_init__(self) -> None:
        if self.scheme not in _DEFAULT_PORTS:
            raise ValueError(f"{self.scheme} is not HTTP")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"

    @property
    def authority(self) -> str:
        """The host, and the port unless it is the scheme's own."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port == _DEFAULT_PORTS[self.scheme]:
            return host
        return f"{host}:{self.port}"

    @property
    def is_local(self) -> bool:
        """Tell whether the address leads to this machine without asking DNS."""
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host == "localhost" or self.host.endswith(".localhost")
        return address.is_loopback or address.is_unspecified

    @property
    def basic_credentials(self) -> str | None:
        """The user and the password, as the header for basic authentication holds them."""
        if not self.user:
            return None
        return base64.b64encode(f"{self.user}:{self.password or ''}".encode()).decode()

    @property
    def root(self) -> Self:
        """People give what their client has: a server's root, its `/v1`, or a whole route."""
        return self.without_ending(*_ROUTES)

    def is_same_server(self, other: "URL") -> bool:
        return (self.scheme, self.authority) == (other.scheme, other.authority)

    def without_ending(self, *endings: str) -> Self:
        """Return the address without the first of `endings` that its path has."""
        for ending in endings:
            if self.path.endswith(ending):
                return replace(self, path=self.path.removesuffix(ending))
        return self

    def join(self, route: str) -> str:
        """Return the full address of a route under this one. Both keep their queries."""
        target = f"{self}{route}"
        if not self.query:
            return target
        separator = "&" if "?" in route else "?"
        return f"{target}{separator}{self.query}"


def _decoded(credential: str | None) -> str | None:
    if credential is None:
        return None
    return unquote(credential)
