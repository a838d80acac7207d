"""The wording of each problem and notice of the operator's layers. Other tests go by `code`."""

import pytest

from llmprofiles import Resolver
from tests.sources.problems import problem_of

BLOCK = "when:\n- if: {%s}\n  then: {%s}"

PROFILE_PROBLEMS = [
    ("top_pp: 1", "unknown_field", 'p.yaml:1:1: unknown field "top_pp"; did you mean "top_p"?'),
    ("- top_k: 1", "not_a_map", "a profile is a list of fields and values"),
    ("version: 2", "unknown_version", 'reads profile version 1, not "2"; upgrade llmprofiles'),
    ("extends: p", "extends_cycle", "extends makes a cycle: p.yaml → p.yaml"),
    ("extends: creativ", "unknown_profile", 'is called "creativ"; did you mean "creative"?'),
    ("extends: http://a.invalid", "url_not_allowed", 'needed here, not the URL "http://a.invalid"'),
    (f"extends: [{'code,' * 65}]", "too_large", "extends has 65 entries, and the limit is 64"),
    ("upstream: a\nport: 1", "server_file_as_profile", "give it to llmprof serve --config"),
    ("name: a\njobs: b", "no_known_format", "no profile and no known format: it has name, jobs"),
    ("when: {if: a}", "invalid", "p.yaml:1:7: when must be a list of blocks"),
    ("when:\n- {if: {model: a}, top_k: 1}", "malformed_block", "a block has only if and then"),
    ("when:\n- if: {model: a}", "malformed_block", "a block needs a map under then"),
    (BLOCK % ("", ""), "empty_condition", "if tests nothing"),
    (BLOCK % ("modle: a", ""), "unknown_test", 'cannot test "modle"; did you mean "model"?'),
    (BLOCK % ("model: []", ""), "invalid", "a value, or a list of 1 to 64"),
    (BLOCK % ("reasoning: high", ""), "invalid", "one of auto, on, off"),
    (BLOCK % ("model: a", "model: b"), "forbidden_in_block", "cannot set model, which decides"),
    (BLOCK % ("reasoning: on", "n_ctx: 9"), "forbidden_in_block", "cannot set n_ctx, as a request"),
    (BLOCK % ("reasoning: on", "reasoning: on"), "forbidden_in_block", "so it cannot set it"),
    (
        BLOCK % ("reasoning: on", "limits: {reasoning: locked}"),
        "forbidden_in_block",
        "tests reasoning, so it cannot limit it",
    ),
    ("limits: {temprature: locked}", "unknown_field", 'field "temprature"; did you mean "temper'),
    ("limits: {top_k: 5}", "malformed_limit", 'must be "locked" or a map of rules'),
    ("limits: {top_k: {maximum: 5}}", "unknown_rule", "the rules are min, max"),
    ("limits: {temp: {max: 0,7}}", "unknown_rule", "use a decimal point, not a comma"),
    ("limits: {top_k: {}}", "limits_nothing", "the limit on top_k limits nothing; give min"),
    ("limits: {top_k: {max: 0}}", "limits_nothing", "0 means no bound"),
    ("limits: {top_k: {on_violation: warn}}", "invalid", "must be clamp or reject"),
    ("limits: {top_p: {max: 2}}", "invalid", "the limit on top_p must be from 0 to 1"),
    ("limits: {stop: {max: 2}}", "bound_on_unordered_field", "as the field is no number"),
    ("limits: {n_batch: locked}", "limit_on_runtime_field", "no request can set it; remove it"),
    (
        "limits: {num_ctx: {max: 2}}",
        "limit_on_n_ctx",
        "cannot have a limit; set n_ctx instead, which keeps a gateway from passing on a client's",
    ),
    (
        "limits: {top_k: {min: 9, max: 5}}",
        "limits_conflict",
        "no top_k can be at least 9 and at most 5 (p.yaml:1)",
    ),
    (
        "top_k: 9\nlimits: {top_k: {max: 5}}",
        "breaks_limit",
        "top_k 9 breaks a limit: top_k is at most 5 (p.yaml:2); change the value or the limit",
    ),
    (
        "dynatemp_range: 0.3\nlimits: {temp: {max: 1}}",
        "voids_limit",
        "dynatemp_range 0.3 would void a limit: temperature is at most 1.0 (p.yaml:2)",
    ),
]


@pytest.mark.parametrize(("text", "code", "words"), PROFILE_PROBLEMS)
def test_a_problem_of_a_profile(write, text, code, words):
    problem = problem_of(Resolver.load, write("p.yaml", text), env={})
    assert problem.code == code
    assert words in str(problem)


@pytest.mark.parametrize(
    ("env", "code", "words"),
    [
        ({"LLMPROF_SEED": "1", "llmprof_seed": "2"}, "given_twice", "also set by LLMPROF_SEED"),
        ({"LLMPROF_LIMIT": "top_k=5"}, "malformed_limit", '"top_k=5" is not FIELD.RULE=VALUE'),
        ({"LLMPROF_ENV_FILE": "open.env"}, "unreadable_line", "cannot read this line; write NAME="),
        ({"LLMPROF_ENV_FILE": "unset.env"}, "unset_variable", "${NO} is not set; set it, or use"),
    ],
)
def test_a_problem_of_a_variable(write, env, code, words):
    write("open.env", 'LLMPROF_STOP="a')
    write("unset.env", "LLMPROF_STOP=${NO}")
    problem = problem_of(Resolver.load, env=env)
    assert problem.code == code
    assert words in str(problem)


@pytest.mark.parametrize(
    ("text", "request_body", "code", "words"),
    [
        ("stop:", {}, "no_value", "stop (p.yaml:1) has no value, so it sets nothing"),
        (
            BLOCK % ("model: a", "limits: {top_k: locked}"),
            {},
            "no_model",
            "no model is named, so limits that go by the model do not apply (p.yaml:2)",
        ),
        (
            "extends: auto",
            {"model": "acme/house"},
            "no_values_for_model",
            'auto.yaml has no values for the model "house"',
        ),
        ("do_sample: true", {}, "format_detected", "p.yaml is read as"),
        (
            "limits: {top_k: {max: 50}}",
            {"top_k": 99},
            "breaks_limit",
            "top_k 99 breaks a limit: top_k is at most 50 (p.yaml:1), so 50 is used",
        ),
    ],
)
def test_a_notice(write, text, request_body, code, words):
    result = Resolver.load(write("p.yaml", text), env={}).resolve(request_body)
    (notice,) = [notice for notice in result.notices if notice.code == code]
    assert words in notice.message
