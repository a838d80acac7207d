"""Checks a setup as a start would, but contacts no upstream and loads no model."""

from llmprofiles.base.errors import ConfigError, HTTPError, Problem
from llmprofiles.core.content import Form, Json
from llmprofiles.core.stack import Stack
from llmprofiles.models.store import find_model
from llmprofiles.resolver import Resolver
from llmprofiles.server.backends.backend import Destination, Located
from llmprofiles.server.backends.upstream import Upstream
from llmprofiles.server.offers import Offer
from llmprofiles.server.router import Router
from llmprofiles.server.setup import Place, Setup, UpstreamPlace
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.sources.server_file import EMBEDDED


class _Unloaded(Destination):
    name = EMBEDDED

    def check(self, offer: Offer) -> None:
        """The engine holds every limit. What only the model can tell waits for the real start."""

    async def locate(self, form: Form, body: Json, offer: Offer) -> Located:
        raise HTTPError(503, "the model is not loaded")


def dry_router(setup: Setup) -> Router[Destination]:
    """Raises `ConfigError`."""

    def open(setup: Setup, place: Place, stack: Stack) -> Destination:
        if isinstance(place, UpstreamPlace):
            return Upstream(place, stack.fields)
        return _Unloaded()

    return Router(setup, open)


def check_model_files(setup: Setup) -> None:
    """Those that no download would bring."""
    for entry in setup.entries:
        for place in entry.places:
            if not isinstance(place, UpstreamPlace):
                resolution = Resolver(stack := setup.stack(entry, place)).resolve()
                model = ModelRef.of(resolution.runtime.model)
                if not model.is_remote and not find_model(model, stack.cache):
                    message, hint = f"there is no model {model.shown}", "check its path"
                    raise ConfigError(Problem(message, resolution.origin("model"), "model", hint))
