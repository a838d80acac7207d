"""Checks a config as a start would, but contacts no upstream and loads no model."""

from dataclasses import dataclass

from llmprofiles.base.errors import ConfigError, HTTPError, Notice, Problem, quote
from llmprofiles.core.blocks import NO_MODEL
from llmprofiles.core.content import Form, Json
from llmprofiles.core.resolution import Resolution
from llmprofiles.core.stack import Stack
from llmprofiles.models.store import find_model
from llmprofiles.resolver import Resolver
from llmprofiles.server.backends.backend import Destination, Located
from llmprofiles.server.backends.upstream import Upstream
from llmprofiles.server.config import (
    ANYONE,
    EMBEDDED,
    ApiKey,
    BackendConfig,
    ModelConfig,
    ServerConfig,
    UpstreamConfig,
)
from llmprofiles.server.router import Offer, Router
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.tools.registry import SERVERS


@dataclass(frozen=True, kw_only=True)
class CheckedModel:
    """This is what one key gets from one model, on that model's first back end."""

    model: ModelConfig
    key: ApiKey
    resolution: Resolution | None
    """It is None if the key may not use the model."""


@dataclass(frozen=True, kw_only=True)
class ServerCheck:
    """This is all that `llmprof serve --check` has worked out."""

    models: list[CheckedModel]
    notices: list[Notice]


def check_config(config: ServerConfig) -> ServerCheck:
    """Resolve each model for each key. Raises `ConfigError` for what would stop the start."""
    router = dry_router(config)
    _check_model_files(config)
    keys = list((config.keys or {}).values()) or [ANYONE]
    notices = [*config.notices, *config.private_notices]
    checked = []
    for model in config.entries:
        for key in keys:
            if model.name and not key.may_use(model.name):
                checked.append(CheckedModel(model=model, key=key, resolution=None))
                continue
            offer = router.offer(model, model.backends[0], key)
            name = _name_that_runs(model)
            if model.name and name is None and offer.goes_by_model:
                notices.append(_blocks_not_shown(model.name))
            resolution = offer.resolver.resolve({"model": name})
            notices += [notice for notice in resolution.notices if notice.code != NO_MODEL]
            checked.append(CheckedModel(model=model, key=key, resolution=resolution))
    notices_by_message = {notice.message: notice for notice in notices}
    return ServerCheck(models=checked, notices=list(notices_by_message.values()))


def dry_router(config: ServerConfig) -> Router[Destination]:
    """Build the router, which checks every limit, on back ends that are never started."""
    return Router(config, _open_without_starting)


def _open_without_starting(
    config: ServerConfig, backend: BackendConfig, stack: Stack
) -> Destination:
    if isinstance(backend, UpstreamConfig):
        return Upstream(backend, stack.fields)
    return _UnloadedEngine()


class _UnloadedEngine(Destination):
    name = EMBEDDED

    def check(self, offer: Offer) -> None:
        """Do nothing: the engine holds every limit, and the rest needs the loaded model."""

    async def locate(self, form: Form, body: Json, offer: Offer) -> Located:
        raise HTTPError(503, "the model is not loaded")


def _check_model_files(config: ServerConfig) -> None:
    """Refuse a model for the engine that is missing, and that no download would bring."""
    for model in config.entries:
        for backend in model.backends:
            if isinstance(backend, UpstreamConfig):
                continue
            stack = config.stack_for(model, backend)
            resolution = Resolver(stack).resolve()
            reference = ModelRef.of(resolution.runtime.model)
            if not reference.is_remote and not find_model(reference, stack.cache):
                problem = Problem(
                    message=f"there is no model {reference.shown}",
                    origin=resolution.origin("model"),
                    field="model",
                    hint="check its path",
                    code="model_not_found",
                )
                raise ConfigError(problem)


def _name_that_runs(model: ModelConfig) -> str | None:
    """Return the name that `when` blocks go by, or None if only the upstream can tell it."""
    if model.model:
        return model.model
    backend = model.backends[0]
    if isinstance(backend, UpstreamConfig) and SERVERS[backend.kind].runs_its_own_model:
        return None
    return model.name


def _blocks_not_shown(name: str) -> Notice:
    message = (
        f"when blocks for {quote(name)} go by the file that its upstream runs, and are not shown; "
        "give it a model to choose the name"
    )
    return Notice(kind="info", field="model", message=message, code="blocks_not_shown")
