"""From a caller, a model and a profile to where a request goes, and the config that it gets."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from llmprofiles.base.errors import ConfigError, HTTPError, Notice, quote
from llmprofiles.base.origin import without_places
from llmprofiles.core.conditions import untagged
from llmprofiles.core.stack import Stack
from llmprofiles.resolver import Resolver
from llmprofiles.server.backends.backend import Destination
from llmprofiles.server.config import (
    ANYONE,
    ApiKey,
    BackendConfig,
    ModelConfig,
    ServerConfig,
    UpstreamConfig,
    key_digest,
)
from llmprofiles.server.faults import public_text
from llmprofiles.server.picked_profiles import undone_limits
from llmprofiles.server.reload import log_notices
from llmprofiles.settings.scalars import normal, words

log = logging.getLogger("llmprofiles.server")

D = TypeVar("D", bound=Destination)
Open = Callable[[ServerConfig, BackendConfig, Stack], D]
"""Gives the destination of a place. The stack says how an engine is to load its model."""

_LISTING_SECONDS = 2
_OFFERS_KEPT = 4096
_SHOW_THE_PROMPT = words("""
    _debug_render_only echo prompt_logprobs return_prompt_text return_token_ids verbose
""")
"""With one of these keys, some upstream answers with the whole prompt, as text or as tokens."""
_Pick = tuple[str | None, BackendConfig, str | None, str | None]
"""The names of a model, a caller and an offered profile, with a place."""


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


class Candidate(NamedTuple, Generic[D]):
    destination: D
    offer: Offer
    label: str
    """The name of the upstream."""
    name: str | None = None
    """What clients call the model, where the router decided on it."""
    model: str | None = None
    """What the upstream was said to call it."""
    notices: tuple[Notice, ...] = ()


class Router(Generic[D]):
    """What it answers never changes: a reload makes a new one."""

    def __init__(
        self, setup: ServerConfig, open: Open[D], earlier: "Router[D] | None" = None
    ) -> None:
        """Raises `ConfigError` if a destination cannot honour what some caller would get there."""
        self.setup = setup
        self.version: int = earlier.version + 1 if earlier else 1
        # To take the last key away must not open the server to all.
        self.needs_key: bool = setup.keys is not None or bool(earlier and earlier.needs_key)
        self.withheld = frozenset(map(normal, setup.options.drop_key))
        self.destinations: dict[BackendConfig, D] = {}
        self.passed: set[Hashable] = set()
        """What was checked, by its content, so that a reload checks only what an edit changed."""
        self._checked: set[_Pick] = set()
        self._offers: dict[_Pick, Offer] = {}
        for entry in setup.entries:
            for place in entry.backends:
                if place not in self.destinations:
                    self.destinations[place] = open(setup, place, setup.stack_for(entry, place))
        self._bare = ModelConfig(name=None, backends=tuple(self.destinations))
        self._check_all(earlier.passed if earlier else set())
        first = self._bare.backends[:1]
        self.offered = {
            name: self.offer(self._bare, place, ANYONE, name)
            for place in first
            for name in setup.offered
        }
        self._is_plain = setup.models is None and len(self.destinations) == 1

    def __iter__(self) -> Iterator[Offer]:
        """Each model's config, and each offered one."""
        for entry in self.setup.entries:
            yield self.offer(entry, entry.backends[0])
        yield from self.offered.values()

    def caller(self, key: bytes) -> ApiKey | None:
        return (self.setup.keys or {}).get(key_digest(key)) if self.needs_key else ANYONE

    def places_of(self, caller: ApiKey) -> list[BackendConfig]:
        """Return the places that `caller` may know of, which are those where its models run."""
        if caller.admin or self._is_plain:
            return list(self.destinations)
        if self.setup.models is not None:
            entries = [entry for name, entry in self.setup.models.items() if caller.may_use(name)]
            return list(dict.fromkeys(place for entry in entries for place in entry.backends))
        return [
            place
            for place, destination in self.destinations.items()
            if caller.models is None or any(map(caller.may_use, destination.listed))
        ]

    async def route(
        self, body: Mapping[str, Any], caller: ApiKey, status: int
    ) -> list[Candidate[D]]:
        """The places to try, in order. A wrong profile gets `status`."""
        candidates = await self._candidates(body, caller, status)
        if not caller.admin and "messages" in body:
            _keep_system_prompt_private(body, candidates[0].offer)
        return candidates

    async def _candidates(
        self, body: Mapping[str, Any], caller: ApiKey, status: int
    ) -> list[Candidate[D]]:
        asked, models = body.get("model"), self.setup.models
        asked = asked if isinstance(asked, str) and asked else None
        profile = self._profile(body.get("profile"), status)
        if models is None and asked in self.offered:
            asked, profile = None, profile or asked
        if self._is_plain and caller.models is None:
            ((place, destination),) = self.destinations.items()
            return [
                Candidate(destination, self.offer(self._bare, place, caller, profile), place.name)
            ]
        if models is None:  # The operator's own choice of a model holds here too.
            offer = self.offer(self._bare, self._bare.backends[0], caller, profile)
            asked = offer.shown_model or asked
        name, notices = (asked, ()) if asked else await self._default(caller)
        entry = (
            self._named(name, caller) if models is not None else await self._listed(name, caller)
        )
        routes = [
            Candidate(
                self.destinations[place],
                self.offer(entry, place, caller, profile),
                place.name,
                entry.name or name,
                entry.model,
                notices,
            )
            for place in entry.backends
        ]
        return (
            sorted(routes, key=lambda route: not route.destination.is_up) if routes[1:] else routes
        )

    async def models(self, caller: ApiKey) -> dict[str, Offer]:
        """What `caller` may name as a model now, with the config that each gets."""
        found: dict[str, Offer] = {}
        for entry in self.setup.entries:
            if entry.name is not None and caller.may_use(entry.name):
                found[entry.name] = self.offer(entry, entry.backends[0], caller)
        if self.setup.models is not None:
            return found
        if not self._is_plain:
            await self._relist()
        for place, destination in self.destinations.items():
            offer = self.offer(self._bare, place, caller)
            if self._is_plain or offer.shown_model:
                names = await destination.models(offer)
            else:
                names = destination.listed if destination.is_up else []
            found = dict.fromkeys(filter(caller.may_use, names), offer) | found
        for name in self.offered:
            found.pop(name, None)
            with contextlib.suppress(HTTPError):
                found[name] = self.offer(self._bare, self._bare.backends[0], caller, name)
        return found

    def offer(
        self,
        entry: ModelConfig,
        place: BackendConfig,
        caller: ApiKey = ANYONE,
        profile: str | None = None,
    ) -> Offer:
        caller = caller if caller.layers else ANYONE
        if (found := self._offers.get(pick := (entry.name, place, caller.name, profile))) is None:
            try:
                found = self._make(entry, place, caller, profile, pick not in self._checked)
            except ConfigError as error:
                message = f"the profile {quote(profile)} cannot be used here: {public_text(error)}"
                raise HTTPError(403, message, "profile") from None
            if len(self._offers) >= _OFFERS_KEPT:
                self._offers.clear()
            self._offers[pick] = found
        return found

    def _make(
        self,
        entry: ModelConfig,
        place: BackendConfig,
        caller: ApiKey,
        profile: str | None,
        checks: bool,
    ) -> Offer:
        destination = self.destinations[place]
        stack = destination.adapt(self.setup.stack_for(entry, place, caller, profile))
        names = () if entry.name else self.setup.offered.keys()
        offer = Offer(profile, stack, frozenset(names))
        if checks:
            if profile:
                plain = self.offer(entry, place, caller)
                if problems := undone_limits(plain, offer, isinstance(place, UpstreamConfig)):
                    raise ConfigError(*problems)
            destination.check(offer)
        return offer

    def _check_all(self, passed_before: set[Hashable]) -> None:
        setup = self.setup
        callers = [ANYONE, *(x for x in (setup.keys or {}).values() if x.layers)]
        owners: list[ModelConfig | ApiKey] = [*setup.entries, *callers]
        for owner in owners:  # Its own values are held to its own limits, as any profile's are.
            own = tuple(layer._replace(clamps=False) for layer in owner.layers)
            if any(layer.limits for layer in own):
                Resolver(Stack(setup.base.fields, profiles=own))
        of_callers = [(caller, without_places(caller.layers)) for caller in callers]
        for entry in setup.entries:
            for place in entry.backends:
                basis = self.destinations[place].check_basis
                of_model = without_places(setup.stack_for(entry, place))
                for caller, of_caller in of_callers:
                    if entry.name is None or caller.may_use(entry.name):
                        content = (basis, of_model, of_caller)
                        if content not in passed_before and content not in self.passed:
                            self._make(entry, place, caller, None, True)
                        self.passed.add(content)
                        self._checked.add((entry.name, place, caller.name, None))
        for profile in setup.offered:
            for place in self._bare.backends:
                self._make(self._bare, place, ANYONE, profile, True)
                self._checked.add((None, place, None, profile))

    def _profile(self, name: Any, status: int) -> str | None:
        if name is None or name == "":
            return None
        if isinstance(name, str) and name in self.offered:
            return name
        choices = f"pick one of {', '.join(self.offered)}" if self.offered else "none is on offer"
        raise HTTPError(status, f"no offered profile is called {quote(name)}; {choices}", "profile")

    async def _default(self, caller: ApiKey) -> tuple[str, tuple[Notice, ...]]:
        """The model for a request that names none."""
        names = [name for name in self.setup.models or () if caller.may_use(name)]
        if self.setup.models is None:
            names = sorted(x for x, offer in (await self.models(caller)).items() if not offer.name)
        if not names:
            raise HTTPError(404, "there is no model that you may use now", "model")
        message = f"no model is named, so {quote(names[0])} runs, the first of {len(names)}"
        return names[0], (Notice("info", "model", message),) if names[1:] else ()

    def _named(self, name: str, caller: ApiKey) -> ModelConfig:
        models, bare = self.setup.models or {}, untagged(name)
        entry = models.get(name) or models.get(bare) or models.get(f"{bare}:latest")
        if entry is None:
            raise unknown_model(name)
        if not caller.may_use(name):
            raise _forbidden(name)
        return entry

    async def _listed(self, name: str, caller: ApiKey) -> ModelConfig:
        """The upstreams that list it. Those that are down are not waited for."""
        if not caller.may_use(name):
            raise _forbidden(name)

        def owners() -> tuple[BackendConfig, ...]:
            found = self.destinations.items()
            return tuple(p for p, x in found if untagged(name) in map(untagged, x.listed))

        if not owners():
            await self._relist()
        if places := owners():
            return ModelConfig(name=None, backends=places)
        if all(destination.is_up for destination in self.destinations.values()):
            raise unknown_model(name)
        raise HTTPError(404, f"no upstream that is up has the model {quote(name)}", "model")

    async def _relist(self) -> None:
        asked = [x.relist() for x in self.destinations.values() if x.is_up]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*asked), _LISTING_SECONDS)


def build_router(open: Open[D], config: ServerConfig, earlier: Router[D] | None) -> Router[D]:
    """Make the router for a `ConfigWatcher`, and log what a reload has brought."""
    router = Router(config, open, earlier)
    if earlier:
        log_notices(notice for offer in router for notice in offer.resolver.resolve().notices)
        if router.needs_key and not config.keys:
            log.warning("notice: no key is left, so nobody gets in until a restart or a new key")
    return router


def _keep_system_prompt_private(body: Mapping[str, Any], offer: Offer) -> None:
    for key, value in body.items():
        # A prompt_logprobs of 0 still lists the prompt's tokens.
        if key.casefold() not in _SHOW_THE_PROMPT or value is None or value is False:
            continue
        if any("system_prompt" in layer.settings for layer in offer.stack.layers):
            message = f"{quote(key)} would show the operator's system_prompt"
            raise HTTPError(403, f"{message}; leave it out, or use a key with admin: true", key)


def unknown_model(name: str) -> HTTPError:
    return HTTPError(404, f"no model is called {quote(name)}; /v1/models lists them", "model")


def _forbidden(name: str) -> HTTPError:
    message = f"this key may not use the model {quote(name)}; /v1/models lists those that it may"
    return HTTPError(403, message, "model")
