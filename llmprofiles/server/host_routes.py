"""For the middleware: which of an app's routes are ours."""

from collections.abc import Mapping
from typing import Literal

from starlette.types import Scope

from llmprofiles.core.content import Form
from llmprofiles.server.apis.api import TranslatedApi
from llmprofiles.server.apis.registry import APIS
from llmprofiles.server.host_apis import CARRIED
from llmprofiles.tools.registry import SERVERS

Handling = (
    Form
    | TranslatedApi
    | Literal["props", "resolve", "models", "unresolved", "suspect", "unlisted", "pass"]
)
"""An `unresolved` route is known to generate from bodies that we cannot read. A `suspect` one ends
like such a route, as an ordinary one may. Nothing is known of an `unlisted` one."""

_READ: dict[str, Handling] = {"/props": "props", "/v1/models": "models"}
_UNREAD = [path for server in SERVERS.values() for path in server.unread_routes]


def _endings() -> dict[str, Handling]:
    """Return the routes that count under any prefix. The first that fits a path wins."""
    endings: dict[str, Handling] = {
        "/chat/completions": "chat",
        "/completions": "text",
        "/completion": "native",
    }
    for carried in CARRIED:
        endings |= dict.fromkeys(carried.paths, carried)
    for api in APIS:
        for path in api.paths:
            endings.setdefault(path, api.form if api.relayable else "unresolved")
        endings |= dict.fromkeys(api.other_paths, "pass")
    for path in _UNREAD:
        if path.startswith("*"):
            endings.setdefault(path.removeprefix("*"), "unresolved")
    for path in _UNREAD:
        endings.setdefault(path.removeprefix("*"), "suspect")
    for server in SERVERS.values():
        endings |= dict.fromkeys(server.relayed_routes, "pass")
    return endings


_ENDINGS = _endings()


class HostRoutes:
    def __init__(self, own: Mapping[str, Handling]) -> None:
        self._own = {path.rstrip("/"): handling for path, handling in own.items()}

    def match(self, scope: Scope) -> Handling:
        """Go by a path's ending, since apps add prefixes and second names to their routes."""
        full: str = scope["path"].rstrip("/\n")  # A route's pattern also matches before a newline.
        path = full.removeprefix(scope.get("root_path", "").rstrip("/"))
        own = self._own.get(path) or self._own.get(full)
        if scope["method"] == "GET" and own != "pass":
            return _READ.get(path, "pass")
        if scope["method"] not in ("POST", "PUT", "PATCH"):
            return "pass"
        if own:
            return own
        if "/resolve" in (path, full):
            return "resolve"
        lowered = full.lower()
        for ending, handling in _ENDINGS.items():
            if not lowered.endswith(ending):
                continue
            if handling == "suspect" and ending in (path, full):
                return "unresolved"
            return handling
        return "unlisted"
