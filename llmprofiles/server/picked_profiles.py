"""Clients pick offered profiles, so an offer may not undo what a limit below or above it holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from llmprofiles.base.errors import Problem
from llmprofiles.core.conditions import may_hold_together
from llmprofiles.core.resolution import Resolution
from llmprofiles.core.voided_limits import SUSPECTS, voided

if TYPE_CHECKING:
    from llmprofiles.server.router import Offer


def undone_limits(plain: Offer, offer: Offer, is_upstream: bool) -> list[Problem]:
    """`plain` is `offer` without the profile that was picked."""
    pairs = [(plain.resolver.resolve(), offer.resolver.resolve())]
    blocks = filter(may_hold_together, offer.stack.blocks)
    pairs += [(plain.resolver.assuming(x), offer.resolver.assuming(x)) for x in blocks]
    return list(dict.fromkeys(p for pair in pairs for p in _undone(offer.name, is_upstream, *pair)))


def _undone(
    name: str | None, is_upstream: bool, before: Resolution, after: Resolution
) -> Iterator[Problem]:
    lead = f"the offered profile {name}"
    for limit in before.limits:
        field, origin = limit.field, limit.origin
        # A lock with no value holds the upstream's own, which is not known yet.
        is_theirs = is_upstream and before.origin(field).layer == "default"
        is_changed = before.value(field) != after.value(field) or (
            is_theirs and after.origin(field).layer != "default"
        )
        if limit.locked and origin.layer == "profile" and is_changed:
            message = f"{lead} changes {field}, which {origin.source} locks"
            hint = "drop the value, the lock or the offer"
            yield Problem(message, after.provenance[field].origin, field, hint)
    # A model's and a key's limits were not written with the offers in view.
    own = [limit for layer in before.stack.profiles if layer.clamps for limit in layer.limits]
    for field in SUSPECTS if own else ():
        for limit in voided(field, before.config, after.config, own):
            message = f"{lead} sets {field}, which would void a limit: {limit.stated}"
            yield Problem(message, after.provenance[field].origin, field)
