"""All that a server was given, as one value. A reload reads a new one, and compares."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from llmprofiles.base.errors import Notice
from llmprofiles.base.origin import BUILT_IN, Origin
from llmprofiles.core.conditions import untagged
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.stack import Stack, applied_once
from llmprofiles.server.offers import Stacks
from llmprofiles.settings.config import DEFAULT_MODEL
from llmprofiles.sources.server_file import EMBEDDED
from llmprofiles.sources.server_options import OPTIONS, values_of


@dataclass(frozen=True)
class UpstreamPlace:
    """Equal places share a back end, also across a reload."""

    label: str
    url: str = field(repr=False)
    kind: str
    key: str | None = field(repr=False)
    timeout: float
    only_known_keys: bool
    max_queue: int | None
    model_defaults: bool
    is_watched: bool
    """It is asked now and then whether it is up, and what models it has."""
    counts_streams: bool
    origin: Origin = field(compare=False)
    pass_keys: frozenset[str] = frozenset()
    """These keys of a request are sent on under a limit, though it is not known to read them."""


@dataclass(frozen=True)
class EnginePlace:
    model: str | None = None
    """None for the base profile's, which is fixed at the start."""
    origin: Origin = field(default=BUILT_IN, compare=False)
    label = EMBEDDED


@dataclass(frozen=True)
class OwnPlace:
    """A destination that its caller has made, such as the app behind the middleware."""

    label: str


Place = UpstreamPlace | EnginePlace | OwnPlace


class ModelEntry(NamedTuple):
    """One name that clients use. Without a name, it stands for any model of its places."""

    name: str | None
    places: tuple[Place, ...]
    model: str | None = None
    """What its upstreams call it, if that is not `name`."""
    layers: tuple[Layer, ...] = ()


class Caller(NamedTuple):
    """Whoever holds one key."""

    name: str | None = None
    layers: tuple[Layer, ...] = ()
    models: tuple[str, ...] | None = None
    admin: bool = False
    """An admin sees the whole server. Any other caller sees only what is its own."""
    key_env: str | None = None
    """This variable holds the key, where the server's file names one."""

    def may_use(self, model: str) -> bool:
        return self.models is None or untagged(model) in map(untagged, self.models)


ANYONE = Caller(admin=True)
"""This is anyone on a server without keys."""


class Setup(NamedTuple):
    stacks: Stacks
    places: tuple[Place, ...] = (EnginePlace(),)
    models: Mapping[str, ModelEntry] | None = None
    callers: Mapping[bytes, Caller] | None = None
    """By the digest of each key. None if no key is needed."""
    options: Mapping[str, Any] = values_of({})
    model_defaults: bool = True
    notices: tuple[Notice, ...] = ()
    config: Path | None = None
    named_env_file: str | None = None
    """This is the `env_file` of the server's file, as it is written there."""

    @property
    def layers(self) -> Iterator[Layer]:
        """Yield every layer that some request may get."""
        yield from self.stacks.layers
        for entry in self.entries:
            yield from entry.layers
        for caller in (self.callers or {}).values():
            yield from caller.layers

    @property
    def files(self) -> set[Path]:
        files = {file for layer in self.layers for file in layer.files}
        if self.config:
            files.add(self.config)
        return files

    @property
    def private_notices(self) -> list[Notice]:
        """Return the notices whose words are for the operator alone."""
        return [notice for layer in self.layers for notice in layer.notices if _is_private(notice)]

    @property
    def entries(self) -> list[ModelEntry]:
        return [ModelEntry(None, self.places)] if self.models is None else [*self.models.values()]

    def stack(
        self, entry: ModelEntry, place: Place, caller: Caller = ANYONE, offer: str | None = None
    ) -> Stack:
        """The base's profiles, then the model's, the offered one and the key's."""
        base = self.stacks.base
        offered = self.stacks.offered[offer] if offer else ()
        profiles = applied_once([*base.profiles, *entry.layers, *offered, *caller.layers])
        stack = base._replace(
            profiles=tuple(map(_fit_for_clients, profiles)),
            env=tuple(map(_fit_for_clients, base.env)),
            cli=_fit_for_clients(base.cli),
        )
        if not isinstance(place, EnginePlace):
            return stack.without(["model"]) if entry.name else stack
        if place.model:
            named = Layer({"model": Setting(place.model, place.origin)})
            stack = stack.without(["model"])
            stack = stack._replace(profiles=(named, *stack.profiles))
        return stack._replace(assumed_model=DEFAULT_MODEL)

    def left_for_a_restart(self, first: "Setup") -> Iterator[Notice]:
        for name, option in OPTIONS.items():
            if option.is_fixed and self.options[name] != first.options[name]:
                yield Notice("no_effect", name, f"{name} has changed, but is fixed at the start")


def _is_private(notice: Notice) -> bool:
    """Tell whether it may quote the system prompt, as one about a value given twice does."""
    return (notice.field or "").startswith("system_prompt") and '"' in notice.message


def _fit_for_clients(layer: Layer) -> Layer:
    """Reword the layer's private notices, since its notices go out with every reply."""
    if not any(map(_is_private, layer.notices)):
        return layer
    notices = []
    for notice in layer.notices:
        if _is_private(notice):
            message = "a notice quotes system_prompt, so it is only in the server's log"
            notice = notice._replace(message=message, hint=None)
        notices.append(notice)
    return layer._replace(notices=tuple(notices))


def digest(key: bytes) -> bytes:
    """Keys are looked up by this, so that the time taken tells nothing of them."""
    return hashlib.sha256(key).digest()
