"""The probes' logic, on a toy model whose truth is known."""

from itertools import combinations

import pytest

from llmprofiles.audit.findings import CUTS, PENALTIES, PROBED
from llmprofiles.audit.first_token import chance
from llmprofiles.audit.run import MOST_PER_ROUTE, audit
from llmprofiles.upstream.client import BlockingClient
from tests.audit.real_servers import KEY_OF, mistakes, random_names, verdicts
from tests.audit.toy_server import Toy


def audited(toy, **options):
    with toy.running() as url:
        report = audit(BlockingClient(url), ["chat"], **options).to_dict()
    assert report["requests"] == len(toy.seen) <= MOST_PER_ROUTE
    return report


def chat(toy, **options):
    return audited(toy, **options)["routes"]["chat"]


def having(verdict, findings):
    return {name for name, found in verdicts(findings).items() if found == verdict}


def test_a_server_that_drops_nothing_honours_all():
    assert having("honoured", chat(Toy(thinks=True))) >= {*PROBED, *KEY_OF}


@pytest.mark.parametrize("name", KEY_OF)
def test_one_dropped_key_is_the_only_one_ignored(name):
    assert having("ignored", chat(Toy({name}))) == {name}


@pytest.mark.parametrize("noise", [0, 0.05])
def test_random_dropped_keys_get_no_false_verdict_however_it_rounds(noise):
    decided = 0
    for seed in range(20):
        dropped = random_names(seed)
        findings = chat(Toy(dropped, noise=noise, seed=seed))
        assert not mistakes(dropped, findings), seed
        decided += len(KEY_OF.keys() - having("inconclusive", findings))
    assert decided > 20 * len(KEY_OF) / 2


def test_where_greedy_replies_do_not_repeat_the_first_token_decides():
    def after_the_first_token(body):
        toy.noise = 0 if body.get("max_tokens") == 1 else 5

    toy = Toy({"min_p"}, fault=after_the_first_token)
    findings = chat(toy)
    assert having("ignored", findings) == {"min_p"}
    assert having("honoured", findings) >= {"temperature", "top_k", "top_p", "stop", "grammar"}
    assert having("inconclusive", findings) >= set(PENALTIES)
    assert "(p = 0.0" in findings["top_k"]["evidence"]


def test_the_stated_chance_is_that_of_every_way_to_pick():
    trials, controls = ["a"] * 3, list("aabbbcd")
    picks = list(combinations(trials + controls, 3))
    assert chance(trials, controls) == sum(len(set(pick)) == 1 for pick in picks) / len(picks)


def test_a_greedy_reply_that_drifts_voids_the_comparisons():
    def drift(body):
        if "presence_penalty" in body:
            toy.defaults["repeat_penalty"] = 0.1

    toy = Toy({"presence_penalty"}, fault=drift)
    assert chat(toy)["presence_penalty"]["verdict"] == "inconclusive"


def test_a_server_that_is_always_greedy_proves_nothing_about_the_cuts():
    findings = chat(Toy({"temperature", "top_k"}, defaults={"temperature": 0}))
    assert having("inconclusive", findings) >= {"temperature", "seed", *CUTS}


def test_a_seed_of_the_servers_own_does_not_pass_for_ours():
    findings = chat(Toy({"seed", "typical_p"}, defaults={"seed": 1}))
    assert having("ignored", findings) == {"seed", "typical_p"}
    assert having("honoured", findings) >= {"temperature", "top_k"}


def test_refused_keys_are_named_and_worked_around():
    def strict(body):
        refused = [key for key in ("max_tokens", "top_k") if key in body]
        if refused or body.get("temperature", 0) > 1:
            return 400, {"error": {"message": f"unsupported: {refused}"}}
        return None

    findings = chat(Toy(fault=strict))
    assert having("refused", findings) == {"max_tokens", "top_k"}
    assert findings["top_k"]["evidence"] == "it answers 400: unsupported: ['top_k']"
    assert findings["n_predict"]["verdict"] == findings["min_p"]["verdict"] == "honoured"


def test_a_model_that_cannot_stop_thinking_leaves_its_answer_untested():
    findings = chat(Toy(thinks=True, fault=lambda body: body.update(reasoning_effort="low")))
    assert having("ignored", findings) == {"reasoning"}
    assert having("inconclusive", findings) == {"stop", "json_schema", "grammar"}


def test_without_any_cap_it_stops_sending():
    toy = Toy({"max_tokens", "max_completion_tokens", "n_predict"})
    assert having("inconclusive", chat(toy)) == set(PROBED) - {"n_predict"}
    assert sum(body is not None for _, body, _ in toy.seen) == 3


@pytest.mark.parametrize("limit", [10, 20, 30, 40])
def test_it_stays_under_the_limit_and_guesses_nothing_for_it(limit):
    toy = Toy({"top_k", "stop"})
    assert not mistakes(toy.dropped, chat(toy, limit=limit))
    assert len(toy.seen) <= limit


@pytest.mark.parametrize(
    ("runs", "holds"),
    [
        ({"temperature": 0.5, "top_k": 5}, {"temperature": True, "top_k": True}),
        ({"temperature": 1.5, "top_k": 5}, {"temperature": False, "top_k": True}),
        ({"temperature": 0.5, "top_k": 20}, {"temperature": True, "top_k": False}),
    ],
)
def test_each_stated_default_is_tested_by_itself(runs, holds):
    claims = audited(Toy(defaults=runs, props={"temperature": 0.5, "top_k": 5}))["claims"]
    assert {claim["field"]: claim["holds"] for claim in claims} == holds


def test_without_a_seed_only_a_temperature_of_zero_can_be_tested():
    claims = audited(Toy({"seed"}, props={"temperature": 0, "top_k": 5}))["claims"]
    assert [claim["holds"] for claim in claims] == [False, None]
