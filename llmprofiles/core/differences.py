"""Where resolutions differ, and whether that can change a text.

Values are compared as JSON, which tells a ban (false) from a bias of 0, and one order of a
schema's keys from another.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from llmprofiles.base.origin import BUILT_IN
from llmprofiles.core.conditions import Condition, may_hold_together
from llmprofiles.core.layer import Layer
from llmprofiles.core.limits import Limit, combine
from llmprofiles.core.resolution import Resolution
from llmprofiles.settings.fields import OTHER_IN_SLOT
from llmprofiles.settings.frozen import thaw

_KEEP_THE_TEXT = ("n_probs", "post_sampling_probs", "cache_prompt", "n_threads", "n_batch", "model")


def differing_fields(resolutions: Sequence[Resolution]) -> list[str]:
    return [
        field
        for field in resolutions[0].fields.specs
        if len({json.dumps(resolution.value(field)) for resolution in resolutions}) > 1
    ]


def acting_values(
    resolution: Resolution, changes: Mapping[str, Any] = {}, idle: Collection[str | None] = ()
) -> str:
    """All that can change the text of one model, in a form that is only for comparing.

    `changes` run in place of the resolution's values, and `idle` are fields that the model lacks.
    """
    fields = resolution.fields
    values = {"chain": list(resolution.chain), "template": thaw(resolution.template_arguments)}
    for field, spec in fields.specs.items():
        value = changes.get(field, resolution.value(field))
        value = fields.defaults[field] if field in idle else value
        is_off = field in fields.sampling and spec.is_off(value)
        is_drawn = field == "seed" and value < 0
        if not (is_off or is_drawn or resolution.effect(field).reason or field in _KEEP_THE_TEXT):
            values[field] = thaw(value)
    return json.dumps(values)


When = frozenset[Condition]
"""The tests under which something applies, without the places where they were written."""


@dataclass(frozen=True, kw_only=True)
class BlockDifference:
    """One thing that two lists of layers do differently under the same tests."""

    when: When
    field: str
    part: Literal["value", "limit", "order"]
    """With `order`, both have the same values, but another one wins where two blocks meet."""
    a: Any
    b: Any


def limit_rules(limits: Sequence[Limit]) -> dict[str, Any] | None:
    """Spell one field's limits as a profile does, with `rejects` if only some of them reject."""
    if not limits:
        return None
    rules = combine(limits).rules()
    strict = [limit for limit in limits if limit.reject]
    if strict and combine(strict).rules() != rules:
        rules["rejects"] = combine(strict).rules()
    return rules


def differing_values(
    a: Sequence[Layer], b: Sequence[Layer], defaults: Mapping[str, Any]
) -> Iterator[BlockDifference]:
    """Compare what two lists of layers set, outside of blocks and under every block's tests."""
    for field, default in defaults.items():
        in_a = _values_by_tests(a, field, default)
        in_b = _values_by_tests(b, field, default)
        changed = [when for when in in_a | in_b if _json(in_a, when) != _json(in_b, when)]
        for when in changed:
            yield BlockDifference(
                when=when,
                field=field,
                part="value",
                a=in_a.get(when, in_a[frozenset()]),
                b=in_b.get(when, in_b[frozenset()]),
            )
        if changed or list(in_a) == list(in_b):
            continue
        place_in_b = {when: place for place, when in enumerate(in_b)}
        for lower, higher in combinations(in_a, 2):
            if place_in_b[lower] < place_in_b[higher] or _json(in_a, lower) == _json(in_a, higher):
                continue
            if may_hold_together(lower | higher):
                yield BlockDifference(
                    when=lower | higher, field=field, part="order", a=in_a[higher], b=in_b[lower]
                )


def differing_limits(a: Sequence[Layer], b: Sequence[Layer]) -> Iterator[BlockDifference]:
    """Compare the limits that hold under the tests of each block that has one."""
    places = dict.fromkeys(
        (_tests(layer.when), limit.field) for layer in (*a, *b) for limit in layer.limits
    )
    for when, field in places:
        in_a = limit_rules(_limits_under(a, when, field))
        in_b = limit_rules(_limits_under(b, when, field))
        if json.dumps(in_a) != json.dumps(in_b):
            yield BlockDifference(when=when, field=field, part="limit", a=in_a, b=in_b)


def _tests(conditions: Iterable[Condition]) -> When:
    """Split conditions into single tests, so that nesting and the order of lists do not count."""
    tests = set()
    for condition in conditions:
        if condition.model:
            patterns = {pattern.lower() for pattern in condition.model}
            tests.add(Condition(BUILT_IN, model=tuple(sorted(patterns))))
        for pattern in condition.not_model:
            tests.add(Condition(BUILT_IN, not_model=(pattern.lower(),)))
        if condition.reasoning:
            tests.add(Condition(BUILT_IN, reasoning=tuple(sorted(condition.reasoning))))
    return frozenset(tests)


def _values_by_tests(layers: Sequence[Layer], field: str, default: Any) -> dict[When, Any]:
    """Give the values of one field that can win, the lowest first. The first has no tests."""
    values: dict[When, Any] = {frozenset(): default}
    other = OTHER_IN_SLOT.get(field, "")
    for layer in layers:
        if field in layer.settings:
            value = layer.settings[field].value
        elif other in layer.settings and layer.settings[other].value is not None:
            value = None
        else:
            continue
        when = _tests(layer.when)
        values = {earlier: kept for earlier, kept in values.items() if not when <= earlier}
        # To repeat the only value that the field has had so far changes nothing.
        if not values or any(_json(values, earlier) != json.dumps(value) for earlier in values):
            values[when] = value
    return values


def _json(values: Mapping[When, Any], when: When) -> str | None:
    if when not in values:
        return None
    return json.dumps(values[when])


def _limits_under(layers: Sequence[Layer], when: When, field: str) -> list[Limit]:
    return [
        limit
        for layer in layers
        for limit in layer.limits
        if limit.field == field and _tests(layer.when) <= when
    ]
