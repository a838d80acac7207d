"""A plan that is reused is the one that would have been made."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmprofiles import ConfigError, Resolver
from llmprofiles.base.errors import HTTPError
from llmprofiles.server.backends.planner import ServerPlanner
from llmprofiles.server.calls import Outline
from llmprofiles.server.offers import Offer
from llmprofiles.server.plans import Plans
from llmprofiles.tools.registry import SERVERS
from tests.fields import TABLE
from tests.tools.exports import strategies

SEEDS = st.sampled_from([0, 1, 7, 71, 2**32 - 2, 2**32 - 1, 2**32, -1, None, "7", 7.0])
EXTRAS = st.sampled_from(
    [{}, {}, {"n": 2}, {"temperature": 0}, {"json_schema": {"const": {"seed": 7}}, "grammar": ""}]
)


def outcome(make):
    try:
        plan = make()
    except (ConfigError, HTTPError) as error:
        return str(error)
    return plan.resolution.to_dict(), *plan[1:]


@pytest.mark.parametrize("kind", SERVERS)
@settings(max_examples=40)
@given(
    body=st.just({}) | strategies.settings(),
    extra=EXTRAS,
    seeds=st.lists(SEEDS, min_size=3, max_size=6),
    limits=st.sampled_from([{}, {}, {"seed": {"max": 7}}, {"n_predict": {"max": 9}}]),
)
def test_whatever_seeds_came_before(kind, body, extra, seeds, limits):
    server, stack = SERVERS[kind], Resolver.load(env={}, limits=limits).stack
    planner = ServerPlanner(Offer(None, stack, ()), server, server.assumed(TABLE, True))
    plans, outline = Plans(), Outline("chat", None, 1)
    for seed in seeds:
        asked = body | extra | {"seed": seed}
        reused = outcome(lambda: asyncio.run(plans.get(planner, asked, outline)))  # noqa: B023
        assert reused == outcome(lambda: planner.plan(asked, outline))  # noqa: B023
