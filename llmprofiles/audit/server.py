"""The server under audit: counts what is sent to it, and asks what it says of itself."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from llmprofiles.audit.findings import Undecided
from llmprofiles.base.errors import ConfigError, HTTPError, Problem, quote
from llmprofiles.core.content import Json
from llmprofiles.settings.fields import fields_of
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.registry import SERVERS
from llmprofiles.upstream.client import BlockingClient, Reply, RequestFailed

OURS = "llmprofiles"
_KIND_OF_OWNER = {"llamacpp": "llama.cpp", "vllm": "vllm", OURS: OURS}
_MOST_NAMES = 8


class Identity(NamedTuple):
    kind: str | None
    model: str | None
    tool: Tool | None
    defaults: Mapping[str, Any]
    """What its `/props` or the model's Modelfile states."""


class Server:
    def __init__(
        self, client: BlockingClient, key: str | None, most: int, on_sent: Callable[[], None]
    ) -> None:
        self.client, self.key, self.on_sent = client, key, on_sent
        self.most, self.sent = most, 0
        self._looked_up: dict[str, Json] = {}

    def send(self, path: str, body: Json | None, headers: Mapping[str, str] = {}) -> Reply:
        if self.sent >= self.most:
            raise Undecided("no requests were left for it")
        self.sent += 1
        reply = self.client.send(path, body, headers)
        self.on_sent()
        return reply

    def identify(self, model: str | None) -> Identity:
        listed = self._listed("/v1/models", "data")
        kind = _KIND_OF_OWNER.get(str(listed[0].get("owned_by"))) if listed else None
        if kind is None and "version" in self._look_up("/api/version"):
            kind = "ollama"
        names = [str(entry["id"]) for entry in listed if "id" in entry]
        if kind == "ollama" and not names:
            names = [str(entry.get("name")) for entry in self._listed("/api/tags", "models")]
        model = model or _only_model(names, listed, self.client.url)
        reader = SERVERS["llama.cpp" if kind in (None, OURS) else kind]

        async def look_up(path: str, body: Json | None) -> Json:
            return self._look_up(path, body)

        try:
            told = asyncio.run(reader.read_settings(look_up, model or "", fields_of(), True))
        except HTTPError:
            return Identity(kind, model, None, {})
        stated = {
            field: value
            for field, (value, origin) in told.model.layer.settings.items()
            if origin.layer == "model" and not origin.implied
        }
        if kind is None and stated:
            kind = reader.name
        # Ollama's keys are those of its own API, and ours reads every spelling.
        tool = reader.tool if kind == reader.name != "ollama" else None
        return Identity(kind, model, tool, stated)

    def _listed(self, path: str, key: str) -> list[Json]:
        found = self._look_up(path).get(key)
        return [x for x in found if isinstance(x, dict)] if isinstance(found, list) else []

    def _look_up(self, path: str, body: Json | None = None) -> Json:
        """Empty where the route is missing or closed. A generation will show if more is wrong."""
        if (asked := path + json.dumps(body)) not in self._looked_up:
            try:
                reply = self.send(path, body)
                found = reply.body if reply.status == 200 else None
            except Undecided:
                found = None
            except RequestFailed as error:
                if error.status in (None, 401, 429):
                    raise
                found = None
            self._looked_up[asked] = found if isinstance(found, dict) else {}
        return self._looked_up[asked]


def _only_model(names: list[str], listed: list[Json], url: str) -> str | None:
    """Picking one of several could load a large model, or spend money on it."""
    profiles = {entry.get("id") for entry in listed if entry.get("profile") == entry.get("id")}
    names = [name for name in names if name not in profiles] or names
    if len(names) > 1:
        shown = ", ".join(map(quote, names[:_MOST_NAMES])) + ", …" * (len(names) > _MOST_NAMES)
        message = f"{url} has {len(names)} models: {shown}"
        raise ConfigError(Problem(message, hint="name one with --model"))
    return names[0] if names else None
