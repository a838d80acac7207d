"""Values with their origins. A layer holds what someone set, and never a default."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from llmprofiles.base.errors import Notice
from llmprofiles.base.origin import LayerName, Origin
from llmprofiles.core.conditions import Condition
from llmprofiles.core.limits import Limit
from llmprofiles.settings.frozen import FrozenDict


class Setting(NamedTuple):
    value: Any
    origin: Origin

    @property
    def layer(self) -> LayerName:
        return self.origin.layer

    @property
    def source(self) -> str:
        return self.origin.source


class Layer(NamedTuple):
    """One validated input: a file, the environment, the flags or a request."""

    settings: Mapping[str, Setting] = FrozenDict()
    limits: tuple[Limit, ...] = ()
    notices: tuple[Notice, ...] = ()
    description: str | None = None
    files: tuple[Path, ...] = ()
    """What was read to make it, so that a server knows what to watch."""
    template_arguments: Mapping[str, Any] = FrozenDict()
    """A request's variables for the chat template, other than those that are fields."""
    when: tuple[Condition, ...] = ()
    """The conditions of the blocks that it stands in, the outermost first."""
    known_models: tuple[Condition, ...] = ()
    """A model that meets none of these gets a notice, if there are any."""
    clamps: bool = False
    """Its limits clamp the values of other layers, where they would else be in error."""
    yields: bool = False
    """Its values are clamped by any limit, as defaults are."""
    identity: str | None = None
    """Equal for the layers that one profile gives, however often it is reached."""
    inherited_at: Origin | None = None
    """The `extends` by which a named profile reaches it. None if it was named itself."""

    @property
    def inherited(self) -> bool:
        return self.inherited_at is not None
