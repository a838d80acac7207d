"""A request cannot undo a limit through another field, and ordinary requests still pass."""

import json
import pickle
import random
import re
import shlex

import pytest

from llmprofiles import ConfigError, Resolver
from tests.conftest import ROOT

FLOOR = "--temp 1 --limit temperature.min=1"
CEILING = "--limit temperature.max=1"
ZERO = "--profile deterministic --lock temperature"
PENALTY = "--repeat-penalty 1.2 --limit repeat_penalty.min=1.1"
DRY = "--dry-multiplier 0.8 --limit dry_multiplier.min=0.5"
XTC = "--xtc-probability 0.5 --lock xtc_probability"
THINKING = "--reasoning on --lock reasoning"
ADAPTIVE = ["top_k", "top_p", "min_p", "temperature", "adaptive_p"]
WITH_ADAPTIVE = f"--samplers {','.join(ADAPTIVE)}"

# The operator's flags, a request, and the fields that it loses.
BLOCKED = [
    (FLOOR, {"top_k": 1}, "top_k"),
    (FLOOR, {"top_k": 9}, "top_k"),
    (FLOOR, {"top_p": 0}, "top_p"),
    (FLOOR, {"top_p": 0.69}, "top_p"),
    (FLOOR, {"min_p": 0.99}, "min_p"),
    (FLOOR, {"typical_p": 0.01}, "typical_p"),
    (FLOOR, {"tfs_z": 0.1}, "tfs_z"),
    (FLOOR, {"top_n_sigma": 0.01}, "top_n_sigma"),
    (FLOOR, {"top_k": 1, "top_p": 0, "min_p": 1}, "top_k top_p min_p"),
    (FLOOR, {"xtc_probability": 1}, "xtc_probability"),
    (FLOOR, {"xtc_probability": 0.5, "xtc_threshold": 0}, "xtc_threshold"),
    (FLOOR, {"mirostat": 2, "mirostat_tau": 0}, "mirostat"),
    (FLOOR, {"mirostat": 2, "top_k": 1}, "mirostat top_k"),
    (FLOOR, {"samplers": ADAPTIVE, "adaptive_target": 1}, "samplers"),
    (FLOOR, {"samplers": ["min_p", "top_n_sigma"], "top_n_sigma": 1}, "samplers"),
    (FLOOR, {"dynatemp_range": 1, "dynatemp_exponent": 99}, "dynatemp_range"),
    (FLOOR, {"repeat_penalty": 0.01}, "repeat_penalty"),
    (FLOOR, {"presence_penalty": -99}, "presence_penalty"),
    (FLOOR, {"logit_bias": [[7, 100]]}, "logit_bias"),
    (FLOOR, {"logit_bias": [[7, 9], [7, 9]]}, "logit_bias"),
    (f"{FLOOR} {WITH_ADAPTIVE}", {"adaptive_target": 1}, "adaptive_target"),
    (f"{FLOOR} --mirostat 2", {"mirostat_tau": 0}, "mirostat_tau"),
    (f"{FLOOR} --mirostat 2 --top-k 1", {"mirostat": 0}, "mirostat"),
    (f"{FLOOR} --top-p 0 --min-keep 9", {"min_keep": 0}, "min_keep"),
    (f"{FLOOR} --top-k 1 --samplers min_p,temperature", {"samplers": ["top_k"]}, "samplers"),
    (f"{FLOOR} --limit top_k.min=2", {"top_k": 1}, "top_k"),
    ("--lock temperature", {"top_k": 1}, "top_k"),
    ("--lock temperature", {"samplers": ["temperature", "top_p"]}, "samplers"),
    ("--limit temperature.allowed=0.8,1", {"min_p": 1}, "min_p"),
    (ZERO, {"xtc_probability": 0.5}, "xtc_probability"),
    (ZERO, {"dynatemp_range": 1}, "dynatemp_range"),
    (ZERO, {"samplers": ["top_k"]}, "samplers"),
    (f"{ZERO} --xtc-probability 0.5 --xtc-threshold 1", {"xtc_threshold": 0.1}, "xtc_threshold"),
    (f"{ZERO} --xtc-probability 0.5 --top-k 1", {"top_k": 40}, "top_k"),
    (f"{ZERO} --xtc-probability 0.5 --mirostat 2", {"mirostat": 0}, "mirostat"),
    (f"{ZERO} --dynatemp-range 1 --mirostat 2", {"mirostat": 0}, "mirostat"),
    (f"{ZERO} --xtc-probability 0.5 --samplers temp,xtc", {"samplers": "xtc,temp"}, "samplers"),
    ("--limit temperature.max=0", {"xtc_probability": 0.5}, "xtc_probability"),
    ("--limit temperature.max=0.1", {"xtc_probability": 0.5}, "xtc_probability"),
    (CEILING, {"samplers": ADAPTIVE, "adaptive_target": 0}, "adaptive_target"),
    (CEILING, {"repeat_penalty": 100}, "repeat_penalty"),
    (CEILING, {"repeat_penalty": 2, "penalty_prompt": [1, 2, 3]}, "penalty_prompt"),
    (PENALTY, {"repeat_last_n": 1}, "repeat_last_n"),
    (PENALTY, {"penalty_prompt": "x"}, "penalty_prompt"),
    (PENALTY, {"penalize_nl": False}, "penalize_nl"),
    (PENALTY, {"frequency_penalty": -1}, "frequency_penalty"),
    (PENALTY, {"samplers": ["top_k", "penalties"], "top_k": 1}, "samplers"),
    (f"{PENALTY} --repeat-last-n -1", {"repeat_last_n": 64}, "repeat_last_n"),
    (f"{PENALTY} --samplers top_k,penalties,temp", {"top_k": 1}, "top_k"),
    (f"{PENALTY} --samplers temp,penalties", {"temperature": 0}, "temperature"),
    ("--presence-penalty 1 --lock presence_penalty", {"repeat_penalty": 0.5}, "repeat_penalty"),
    (DRY, {"dry_penalty_last_n": 1}, "dry_penalty_last_n"),
    (DRY, {"dry_allowed_length": 999}, "dry_allowed_length"),
    (DRY, {"dry_base": 1}, "dry_base"),
    (DRY, {"dry_sequence_breakers": [" ", "e"]}, "dry_sequence_breakers"),
    (DRY, {"presence_penalty": -2}, "presence_penalty"),
    ("--limit dry_multiplier.max=1", {"dry_multiplier": 1, "dry_base": 99}, "dry_base"),
    (XTC, {"xtc_threshold": 0.5}, "xtc_threshold"),
    (XTC, {"top_k": 1}, "top_k"),
    (XTC, {"min_keep": 99}, "min_keep"),
    ("--limit min_p.min=0.05", {"samplers": "temp,min_p", "temperature": 99}, "samplers"),
    ("--mirostat 2 --lock mirostat", {"mirostat_tau": 99}, "mirostat_tau"),
    ("--lock ignore_eos", {"logit_bias": [[2, False]]}, "logit_bias"),
    ("--lock ignore_eos", {"logit_bias": {"2": -100}}, "logit_bias"),
    ("--lock ignore_eos", {"logit_bias": [["<|im_end|>", False]]}, "logit_bias"),
    ("--lock ignore_eos", {"logit_bias": [["a", 100]]}, "logit_bias"),
    ("--lock logit_bias", {"ignore_eos": True}, "ignore_eos"),
    (THINKING, {"reasoning_budget": 1}, "reasoning_budget"),
    (THINKING, {"logit_bias": [["</think>", 100]]}, "logit_bias"),
    (THINKING, {"logit_bias": [["<think>", False]]}, "logit_bias"),
]

ORDINARY = [
    (CEILING, {"top_k": 1}),
    (CEILING, {"temperature": 0, "top_p": 0, "min_p": 1}),
    (CEILING, {"xtc_probability": 0.5}),
    (CEILING, {"mirostat": 2, "logit_bias": [[7, 100]]}),
    ("--limit temperature.allowed=0,0.8", {"top_k": 1}),
    (FLOOR, {"top_k": 20, "top_p": 0.9, "min_p": 0.1}),
    (FLOOR, {"top_k": 10, "top_p": 0.7, "min_p": 0.2}),
    (FLOOR, {"typical_p": 0.8, "tfs_z": 0.9, "top_n_sigma": 1}),
    (FLOOR, {"top_k": 0, "top_p": 1, "min_p": 0, "top_n_sigma": 0}),
    (FLOOR, {"repeat_penalty": 1.3, "presence_penalty": 1.5, "dry_multiplier": 0.8, "seed": 7}),
    (FLOOR, {"logit_bias": [[7, -100], [8, 5]], "json_schema": {"type": "object"}}),
    (FLOOR, {"xtc_threshold": 0, "mirostat_tau": 0, "adaptive_target": 1}),
    (FLOOR, {"samplers": ["xtc", "top_k", "min_p", "typ_p", "temperature"]}),
    (f"{FLOOR} --top-k 3", {"top_k": 5}),
    (ZERO, {"top_k": 1, "repeat_penalty": 1.1, "xtc_probability": 0, "xtc_threshold": 0.02}),
    (PENALTY, {"repeat_last_n": -1, "presence_penalty": 1, "temperature": 0, "top_k": 1}),
    (DRY, {"dry_base": 2, "dry_allowed_length": 1, "dry_sequence_breakers": ["\n"]}),
    ("--limit repeat_penalty.max=1.3", {"repeat_penalty": 1.2, "repeat_last_n": 1}),
    ("--lock top_k", {"temperature": 0}),
    ("--mirostat 2 --limit mirostat.max=2", {"mirostat": 0}),
    ("--lock ignore_eos", {"logit_bias": [[" delve", False], [7, 5]]}),
    ("--logit-bias '[[7, false]]' --lock ignore_eos", {"logit_bias": [[7, False], [8, 1]]}),
    (THINKING, {"reasoning_budget": 1024}),
]


def limited(result):
    return {notice["field"] for notice in result["notices"] if notice["kind"] == "limited"}


@pytest.mark.parametrize(("flags", "body", "lost"), BLOCKED, ids=str)
def test_a_way_round_a_limit_is_dropped_or_refused(llmprof, resolved, flags, body, lost):
    args = shlex.split(flags)
    kept = {field: value for field, value in body.items() if field not in lost.split()}
    result = resolved(*args, request=body)
    assert result["sampling"] == resolved(*args)["sampling"] | kept
    assert limited(result) == set(lost.split())
    refused = llmprof("resolve", *args, "--on-limit", "reject", "--request", json.dumps(body))
    assert refused.exit_code == 2
    assert all(field in refused.stderr for field in lost.split())


@pytest.mark.parametrize(("flags", "body"), ORDINARY, ids=str)
def test_an_ordinary_request_passes_even_under_reject(resolved, flags, body):
    result = resolved(*shlex.split(flags), "--on-limit", "reject", request=body)
    assert {field: result["sampling"][field] for field in body} == body
    assert limited(result) == set()


def test_codes_tell_a_broken_limit_from_a_voided_one():
    limits = {"temperature": {"min": 0.5}}
    body = {"temperature": 0, "top_k": 1}
    notices = Resolver.load(env={}, limits=limits).resolve(body).notices
    codes = {notice.field: notice.code for notice in notices}
    assert codes == {"temperature": "breaks_limit", "top_k": "voids_limit"}
    with pytest.raises(ConfigError) as caught:
        Resolver.load(env={}, limits=limits, on_limit="reject").resolve(body)
    codes = {problem.field: problem.code for problem in caught.value.problems}
    assert codes == {"temperature": "over_limit", "top_k": "over_limit"}


def test_a_resolver_that_has_served_requests_can_be_pickled():
    resolver = Resolver.load(env={}, limits={"temperature": "locked"})
    resolver.resolve({"top_k": 1})
    assert pickle.loads(pickle.dumps(resolver)).resolve({"top_k": 1}).config.top_k == 40


@pytest.mark.parametrize(
    ("rule", "effort"), [("max=low", "low"), ("max=high", "medium"), ("min=high", "high")]
)
def test_a_bound_on_the_effort_holds_when_nobody_sets_one(resolved, rule, effort):
    result = resolved("--limit", f"reasoning_effort.{rule}", request={})
    assert result["sampling"]["reasoning_effort"] == effort
    assert result["notices"] == []


STAGES = [
    "penalties",
    "dry",
    "top_n_sigma",
    "top_k",
    "tfs_z",
    "typ_p",
    "top_p",
    "min_p",
    "xtc",
    "temperature",
]
VALUES = {
    "temperature": [0, 0.01, 0.5, 1, 9],
    "dynatemp_range": [0, 0.1, 5],
    "top_k": [0, 1, 2, 20],
    "top_p": [0, 0.1, 0.9, 1],
    "min_p": [0, 0.1, 0.9, 1],
    "typical_p": [0, 0.9, 1],
    "tfs_z": [0, 0.95, 1],
    "top_n_sigma": [-1, 0.01, 2],
    "min_keep": [0, 5],
    "xtc_probability": [0, 0.3, 1],
    "xtc_threshold": [0, 0.1, 0.6],
    "mirostat": [0, 1, 2],
    "mirostat_tau": [0, 5],
    "adaptive_target": [-1, 0, 1],
    "repeat_penalty": [0.1, 1, 1.2],
    "presence_penalty": [-9, 0, 1],
    "repeat_last_n": [-1, 0, 1, 64],
    "dry_multiplier": [0, 1],
}


def random_requests(count):
    dice = random.Random(11)
    for _ in range(count):
        fields = dice.sample(list(VALUES), dice.randint(1, 8))
        body = {field: dice.choice(VALUES[field]) for field in fields}
        if dice.random() < 0.4:
            body["samplers"] = dice.sample([*STAGES, "adaptive_p"], dice.randint(1, 11))
        yield body


def is_greedy(result):
    return result.chain[-1] == "greedy" and "xtc" not in result.chain


def draws_freely(result):
    config = result.config
    is_mild = {
        "top_k": config.top_k >= 10,
        "top_p": config.top_p >= 0.7,
        "min_p": config.min_p <= 0.2,
        "typ_p": config.typical_p >= 0.8,
        "tfs_z": config.tfs_z >= 0.9,
        "top_n_sigma": config.top_n_sigma >= 1,
        "xtc": config.xtc_probability <= 0.5 and config.xtc_threshold >= 0.1,
        "penalties": config.repeat_penalty >= 1 and config.presence_penalty >= 0,
        "dry": True,
        "temperature": config.temperature - config.dynatemp_range >= 0.5,
    }
    *stages, pick = result.chain
    in_order = stages == sorted(stages, key=STAGES.index)
    return pick == "dist" and in_order and all(is_mild[stage] for stage in stages)


def penalises_first(result):
    config = result.config
    sees_enough = config.repeat_last_n in (-1, 64)
    return result.chain[0] == "penalties" and sees_enough and config.presence_penalty >= 0


@pytest.mark.parametrize(
    ("cli", "limits", "holds"),
    [
        ({"temperature": 0}, {"temperature": "locked"}, is_greedy),
        ({}, {"temperature": {"max": 0}}, is_greedy),
        ({}, {"temperature": {"min": 0.5}}, draws_freely),
        ({}, {"temperature": "locked", "top_k": {"max": 50}}, draws_freely),
        ({}, {"repeat_penalty": {"min": 1.1}}, penalises_first),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_no_mix_of_fields_gets_round_a_limit_and_each_loss_is_told(cli, limits, holds):
    lenient = Resolver.load(env={}, cli=cli, limits=limits)
    strict = Resolver.load(env={}, cli=cli, limits=limits, on_limit="reject")
    for body in random_requests(500):
        result = lenient.resolve(body)
        assert holds(result), body
        sampling = result.to_dict()["sampling"]
        lost = {field for field in body if sampling[field] != body[field]}
        told = {x.field for x in result.notices if x.code in ("breaks_limit", "voids_limit")}
        assert lost == told, body
        if lost:
            with pytest.raises(ConfigError):
                strict.resolve(body)
        # What ran is itself within the limits.
        assert strict.resolve({field: sampling[field] for field in body}).config == result.config


def test_the_manual_gives_the_mild_values_that_hold():
    manual = (ROOT / "docs" / "limits.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| at ([\d.]+) or (more|less)", manual, re.MULTILINE)
    cli = {"temperature": 1, "reasoning": "on", "xtc_probability": 0.1}
    limits = {"temperature": "locked", "reasoning": "locked"}
    resolver = Resolver.load(env={}, cli=cli, limits=limits)
    assert len(rows) == 10
    for field, text, side in rows:
        mild = json.loads(text)
        step = 1 if field in ("top_k", "reasoning_budget") else 0.01
        beyond = mild - step if side == "more" else mild + step
        assert resolver.resolve({field: mild}).value(field) == mild
        assert [x.code for x in resolver.resolve({field: beyond}).notices] == ["voids_limit"]
