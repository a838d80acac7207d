"""All of the operator's layers, as they were read."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from llmprofiles.base.variables import CachePlace
from llmprofiles.core.conditions import Condition
from llmprofiles.core.layer import Layer
from llmprofiles.settings.fields import FieldTable


class ModelInfo(NamedTuple):
    """What is known of the model without loading it. All empty when it is not at hand."""

    layer: Layer = Layer()
    context_length: int | None = None
    chat_template: str | None = None
    names: tuple[str, ...] = ()
    """A server has these names for it, so a block for any of them applies."""


class Stack(NamedTuple):
    fields: FieldTable
    model: ModelInfo = ModelInfo()
    profiles: tuple[Layer, ...] = ()
    env: tuple[Layer, ...] = ()
    cli: Layer = Layer()
    reject: bool = False
    """Whether every limit refuses a request that breaks it."""
    cache: CachePlace = CachePlace()
    search_path: tuple[str, ...] = ()
    """The folders in which names of profiles were looked for first."""
    assumed_model: str | None = None
    """The model that blocks go by, if neither the operator nor the request names one."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        """From the lowest to the highest."""
        return (self.model.layer, *self.profiles, *self.env, self.cli)

    @property
    def description(self) -> str | None:
        return next((x.description for x in reversed(self.profiles) if not x.when), None)

    @property
    def blocks(self) -> list[tuple[Condition, ...]]:
        """Each `when` block, as its own condition after those of the blocks around it."""
        return list(dict.fromkeys(layer.when for layer in self.profiles if layer.when))

    def only(self, holding: Collection[Condition] = ()) -> "Stack":
        """Without the blocks whose conditions are not all among `holding`."""
        applied = (x for x in self.profiles if all(each in holding for each in x.when))
        return self._replace(profiles=tuple(applied))

    def outranking(self, blocks: Collection[Condition]) -> "Stack":
        """Let the values of the other blocks for a model win over those of `blocks`."""

        def is_outranked(layer: Layer) -> bool:
            return any(condition in blocks for condition in layer.when)

        taken = {
            field
            for layer in self.profiles
            if any(condition.model for condition in layer.when) and not is_outranked(layer)
            for field in layer.settings
        }
        profiles = [_without(x, taken) if is_outranked(x) else x for x in self.profiles]
        return self._replace(profiles=tuple(profiles))

    def without(self, fields: Collection[str]) -> "Stack":
        """As if the operator had set none of `fields`."""
        return self._replace(
            profiles=tuple(_without(layer, fields) for layer in self.profiles),
            env=tuple(_without(layer, fields) for layer in self.env),
            cli=_without(self.cli, fields),
        )


def _without(layer: Layer, fields: Collection[str]) -> Layer:
    kept = {field: setting for field, setting in layer.settings.items() if field not in fields}
    return layer._replace(settings=kept)


def applied_once(layers: Iterable[Layer]) -> list[Layer]:
    """Give each profile one place among `layers`, which are ordered from the lowest up.

    An inherited profile stays where it is first reached, so that it lies below all that extend
    it. A profile that is named moves to the last place at which it is named.
    """
    placed: dict[int, Layer] = {}
    places_of: defaultdict[str, list[int]] = defaultdict(list)
    for place, layer in enumerate(layers):
        if layer.identity is None:
            placed[place] = layer
            continue
        copies = places_of[layer.identity]
        if layer.inherited:
            lower = next((placed[n] for n in copies if _applies_with(placed[n], layer)), None)
            if lower is not None:
                if _limits_differ(layer, lower):
                    placed[place] = _only_limits(layer)
                continue
        replaced = [n for n in copies if _applies_with(layer, placed[n])]
        for earlier in replaced:
            copies.remove(earlier)
            copy = placed.pop(earlier)
            if _limits_differ(copy, layer):
                placed[earlier] = _only_limits(copy)
        if layer.inherited and replaced:
            # A block reached it first, and what that block names must stay above it too.
            place = min(replaced)
        placed[place] = layer
        copies.append(place)
    return [placed[place] for place in sorted(placed)]


def _applies_with(layer: Layer, other: Layer) -> bool:
    """Tell whether `layer` applies whenever `other` does."""
    return set(layer.when) <= set(other.when)


def _limits_differ(dropped: Layer, kept: Layer) -> bool:
    """Tell whether the copy that stays would hold the same limits in another way."""
    return bool(dropped.limits) and dropped.clamps != kept.clamps


def _only_limits(layer: Layer) -> Layer:
    return layer._replace(settings={}, notices=(), identity=None)
