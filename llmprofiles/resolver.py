"""The library's front door."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, Generic, Literal, Self, cast

from llmprofiles.base.variables import PREFIX
from llmprofiles.core.cases import Cases
from llmprofiles.core.conditions import Condition, may_hold_together
from llmprofiles.core.fold import Outside
from llmprofiles.core.layer import Layer
from llmprofiles.core.props import Shape, build_props
from llmprofiles.core.resolution import CallArguments, Config, Resolution
from llmprofiles.core.stack import Stack, applied_once
from llmprofiles.models.reference import show_model
from llmprofiles.settings.config import RuntimeConfig, SamplingConfig, changed
from llmprofiles.settings.fields import OTHER_IN_SLOT, fields_of
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.flags import mapping_layer
from llmprofiles.sources.request import request_reader
from llmprofiles.sources.stack import Name, Profiles, load_stack


class Resolver(Generic[Config]):
    """The operator's layers, folded once. It never changes, so threads may share it."""

    def __init__(self, stack: Stack) -> None:
        """Programs use `Resolver.load`."""
        # A server joins profiles that were loaded apart, and these may share a base.
        stack = stack._replace(profiles=tuple(applied_once(stack.profiles)))
        self.stack = stack
        self._cases = Cases(stack, Outside(show_model, _export))
        self._has_blocks = bool(stack.blocks)
        self._fold = self._cases.pick()
        self._reader = request_reader(stack.fields)
        self._base = Resolution(cast(Config, self._fold.config), self._fold, Layer(), {})

    @classmethod
    def load(
        cls,
        profile: Profiles = None,
        *,
        env: Mapping[str, str] | None = None,
        env_file: Name | None = None,
        cli: Mapping[str, Any] | None = None,
        limits: Mapping[str, Any] | None = None,
        on_limit: Literal["clamp", "reject"] | None = None,
        model_defaults: bool = True,
        config: type[Config] = SamplingConfig,  # type: ignore[assignment]
        env_prefix: str = PREFIX,
    ) -> Self:
        """Read and validate every layer below the request. Raises `ConfigError`.

        `profile` is a name, a path or a dict, or several. `env` defaults to `os.environ`. `cli`
        maps fields to values, as flags would, and `limits` is written as in a profile. `config`
        is a subclass with a host's own fields.
        """
        flags = partial(mapping_layer, cli or {}, limits or {})
        environment = Environment(env, env_file, fields_of(config), env_prefix)
        return cls(load_stack(profile, environment, flags, on_limit, model_defaults=model_defaults))

    @property
    def runtime(self) -> RuntimeConfig:
        return self._fold.runtime

    def resolve(self, request: Mapping[str, Any] | None = None) -> Resolution[Config]:
        """Put a request's body on top, within the limits. Raises `ConfigError`; does no I/O."""
        if request is None:
            return self._base
        layer, fold = self._reader.layer(request), self._fold
        changes = {field: setting.value for field, setting in layer.settings.items()}
        if self._has_blocks:
            fold = self._cases.pick(request.get("model"), changes.get("reasoning"))
        base: Config = fold.config  # type: ignore[assignment]
        policy = fold.policy
        if layer.template_arguments:
            layer = policy.hold_template_arguments(layer)
        if changes.get("stop"):
            changes["stop"] = tuple(dict.fromkeys(base.stop + changes["stop"]))
        breaches = policy.hold_request(layer.settings, changes, base) if policy.limits else {}
        for field, other in OTHER_IN_SLOT.items():
            if changes.get(field) is not None:
                changes[other] = None
        return Resolution(changed(base, changes), fold, layer, breaches)

    def assuming(self, block: Collection[Condition]) -> Resolution[Config]:
        """What a request that sets nothing gets if just these conditions hold."""
        fold = self._cases.assuming(block)
        return Resolution(cast(Config, fold.config), fold, Layer(), {})

    def cases(self) -> list[Resolution[Config]]:
        """The plain result, and one for each block that can apply. Checks at the start use them."""
        return [self._base, *map(self.assuming, filter(may_hold_together, self.stack.blocks))]

    def props(self, shape: Shape = "current", *, folders: bool = True) -> dict[str, Any]:
        """The `/props` JSON: what a request that sets nothing gets."""
        return build_props(self._base, self.stack.model, shape, folders=folders)

    def schema(self, name: str = "profile") -> dict[str, Any]:
        """The JSON Schema of a `profile`, a `request`, or the JSON of `resolve` or `props`."""
        from llmprofiles import schemas

        return schemas.published(name, self.stack.fields)


def _export(resolution: Resolution, target: str) -> CallArguments:
    from llmprofiles.tools.registry import call_arguments

    return call_arguments(resolution, target)
