"""The probes are tested here on a toy model, whose truth is known."""

from itertools import combinations

import pytest

from llmprofiles.audit.report import PENALTY_FIELDS, PROBED_FIELDS, TRUNCATION_FIELDS
from llmprofiles.audit.run import MAX_REQUESTS_PER_ROUTE, audit
from llmprofiles.audit.sampling_probes import chance_of_agreeing
from llmprofiles.upstream.client import BlockingClient
from tests.audit.dropped_keys import DROPPABLE, false_verdicts, names_with, random_names
from tests.audit.toy_server import ToyServer


def audit_json(toy, **options):
    with toy.running() as url:
        report = audit(BlockingClient(url), ["chat"], **options).to_dict()
    assert report["requests"] == len(toy.requests) <= MAX_REQUESTS_PER_ROUTE
    return report


def chat_results(toy, **options):
    return audit_json(toy, **options)["routes"]["chat"]


def test_a_server_that_drops_nothing_honours_all():
    results = chat_results(ToyServer(thinks=True))
    assert names_with("honoured", results) >= {*PROBED_FIELDS, *DROPPABLE}


@pytest.mark.parametrize("name", DROPPABLE)
def test_one_dropped_key_is_the_only_one_ignored(name):
    results = chat_results(ToyServer({name}))
    assert names_with("ignored", results) == {name}


@pytest.mark.parametrize("noise", [0, 0.05])
def test_random_dropped_keys_get_no_false_verdict_however_it_rounds(noise):
    trials = 20
    decided = 0
    for seed in range(trials):
        dropped = random_names(seed)
        results = chat_results(ToyServer(dropped, noise=noise, seed=seed))
        assert not false_verdicts(dropped, results), seed
        decided += len(set(DROPPABLE) - names_with("inconclusive", results))
    assert decided > trials * len(DROPPABLE) / 2


def test_where_greedy_replies_do_not_repeat_the_first_token_decides():
    def add_noise_to_longer_replies(body):
        toy.noise = 0 if body.get("max_tokens") == 1 else 5

    toy = ToyServer({"min_p"}, intercept=add_noise_to_longer_replies)
    results = chat_results(toy)
    assert names_with("ignored", results) == {"min_p"}
    assert names_with("honoured", results) >= {"temperature", "top_k", "top_p", "stop", "grammar"}
    assert names_with("inconclusive", results) >= set(PENALTY_FIELDS)
    assert "(p = 0.0" in results["top_k"]["evidence"]


def test_the_stated_chance_is_that_of_every_way_to_pick():
    trials = ["a"] * 3
    controls = list("aabbbcd")
    picks = list(combinations(trials + controls, len(trials)))
    agreeing = [pick for pick in picks if len(set(pick)) == 1]
    assert chance_of_agreeing(trials, controls) == len(agreeing) / len(picks)


def test_a_greedy_reply_that_drifts_voids_the_comparisons():
    def drift(body):
        if "presence_penalty" in body:
            toy.defaults["repeat_penalty"] = 0.1

    toy = ToyServer({"presence_penalty"}, intercept=drift)
    assert chat_results(toy)["presence_penalty"]["verdict"] == "inconclusive"


def test_a_server_that_is_always_greedy_proves_nothing_about_truncation():
    results = chat_results(ToyServer({"temperature", "top_k"}, defaults={"temperature": 0}))
    assert names_with("inconclusive", results) >= {"temperature", "seed", *TRUNCATION_FIELDS}


def test_a_seed_of_the_servers_own_does_not_pass_for_ours():
    results = chat_results(ToyServer({"seed", "typical_p"}, defaults={"seed": 1}))
    assert names_with("ignored", results) == {"seed", "typical_p"}
    assert names_with("honoured", results) >= {"temperature", "top_k"}


def test_refused_keys_are_named_and_worked_around():
    def refuse(body):
        refused = [key for key in ("max_tokens", "top_k") if key in body]
        if refused or body.get("temperature", 0) > 1:
            return 400, {"error": {"message": f"unsupported: {refused}"}}
        return None

    results = chat_results(ToyServer(intercept=refuse))
    assert names_with("refused", results) == {"max_tokens", "top_k"}
    assert results["top_k"]["evidence"] == "it answers 400: unsupported: ['top_k']"
    assert results["n_predict"]["verdict"] == "honoured"
    assert results["min_p"]["verdict"] == "honoured"


def test_a_model_that_cannot_stop_thinking_leaves_its_answer_untested():
    def keep_thinking(body):
        body["reasoning_effort"] = "low"

    results = chat_results(ToyServer(thinks=True, intercept=keep_thinking))
    assert names_with("ignored", results) == {"reasoning"}
    assert names_with("inconclusive", results) == {"stop", "json_schema", "grammar"}


def test_without_any_cap_it_stops_sending():
    toy = ToyServer({"max_tokens", "max_completion_tokens", "n_predict"})
    results = chat_results(toy)
    assert names_with("inconclusive", results) == set(PROBED_FIELDS) - {"n_predict"}
    assert len(toy.chats) == 3


@pytest.mark.parametrize("limit", [10, 20, 30, 40])
def test_it_stays_under_the_limit_and_guesses_nothing_for_it(limit):
    toy = ToyServer({"top_k", "stop"})
    results = chat_results(toy, max_requests=limit)
    assert not false_verdicts(toy.dropped, results)
    assert len(toy.requests) <= limit


@pytest.mark.parametrize(
    ("defaults", "holds"),
    [
        ({"temperature": 0.5, "top_k": 5}, {"temperature": True, "top_k": True}),
        ({"temperature": 1.5, "top_k": 5}, {"temperature": False, "top_k": True}),
        ({"temperature": 0.5, "top_k": 20}, {"temperature": True, "top_k": False}),
    ],
)
def test_each_stated_default_is_tested_by_itself(defaults, holds):
    toy = ToyServer(defaults=defaults, props={"temperature": 0.5, "top_k": 5})
    claims = audit_json(toy)["claims"]
    assert {claim["field"]: claim["holds"] for claim in claims} == holds


def test_without_a_seed_only_a_temperature_of_zero_can_be_tested():
    toy = ToyServer({"seed"}, props={"temperature": 0, "top_k": 5})
    claims = audit_json(toy)["claims"]
    assert [claim["holds"] for claim in claims] == [False, None]
