"""The base profile and the offered ones, each folded once."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from llmprofiles.base.errors import ConfigError, Problem, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer
from llmprofiles.core.stack import Stack
from llmprofiles.resolver import Resolver
from llmprofiles.sources.profiles import profile_layers
from llmprofiles.sources.search import Search, split_address
from llmprofiles.sources.stack import Name, Profile, reference_to

_OFFER = Origin("cli", "--offer")

Offers = Sequence[Name] | Mapping[str, Profile]
"""Profiles that go by their own names, or by the names given."""


class Offer:
    """One config that a client can pick. The base has no name."""

    def __init__(self, name: str | None, stack: Stack, names: Collection[str | None]) -> None:
        """`names` are those of everything on offer."""
        self.name, self.stack, self.names = name, stack, names
        self.resolver = Resolver(stack)
        self.planners: dict[str, Any] = {}
        """Its destination's, by model. They are kept here so that they go when it does."""
        base = self.resolver.resolve()
        self.limits_seed = any(x.field == "seed" for layer in stack.layers for x in layer.limits)
        self.goes_by_model = any(block[-1].tests_model for block in stack.blocks)
        is_named = base.origin("model").layer != "default"
        self.model: str | None = base.shown("model") if is_named else None
        """The model that the operator named, if any."""
        self.shown_model: str | None = base.shown("model", folders=False) if is_named else None

    def on(self, stack: Stack) -> "Offer":
        return Offer(self.name, stack, self.names)

    def asked_model(self, body: Mapping[str, Any]) -> str | None:
        """The client's model, unless its name only picked a profile."""
        name = body.get("model")
        return name if isinstance(name, str) and name and name not in self.names else None


class Stacks(NamedTuple):
    """Everything that was read: the base's layers, and those of each offered profile."""

    base: Stack
    offered: Mapping[str, tuple[Layer, ...]] = {}

    @classmethod
    def load(cls, base: Stack, offers: Offers, folder: Path | None = None) -> "Stacks":
        """Paths among `offers` start from `folder`."""
        search = Search(base.search_path)
        offered: dict[str, tuple[Layer, ...]] = {}
        for name, profile in _named(offers):
            layers = profile_layers(
                [reference_to(profile, name, _OFFER)], search, base.fields, folder
            )
            if name in offered:
                message = f"two offered profiles are called {quote(name)}"
                raise ConfigError(Problem(message, _OFFER, hint="rename one of the files"))
            offered[name] = tuple(layers)
        return cls(base, offered)

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Return the operator's layers, of the base and of every offer."""
        own = (layer for layers in self.offered.values() for layer in layers)
        return (*self.base.profiles, *self.base.env, self.base.cli, *own)


def _named(offers: Offers) -> Iterable[tuple[str, Profile]]:
    if isinstance(offers, Mapping):
        return offers.items()
    if any(isinstance(offer, Mapping) for offer in offers):
        hint = 'map names to profiles, as in {"calm": {"temperature": 0.2}}'
        raise ConfigError(Problem("an offered dict needs a name", hint=hint))
    names = [offers] if isinstance(offers, str) else [os.fspath(x) for x in offers]
    return ((_name_of(reference), reference) for reference in dict.fromkeys(names))


def _name_of(reference: str) -> str:
    """What clients call it: a section, or the file's name without its format or suffix."""
    address = split_address(reference)
    name = PurePath(address.name).name
    return address.section or re.sub(r"\.(ya?ml|json|ini|kcpps|gguf)$", "", name, flags=re.I)
