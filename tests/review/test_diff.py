"""`llmprof diff` sees blocks and limits, and takes from a server only what the server tells."""

import json

import pytest

from tests.conftest import llama_server

OFF = "if: {reasoning: off}"
BIG = "if: {model: big*}"


def when(*blocks):
    return "when:\n" + "".join(f"- {{{test}, then: {{{body}}}}}\n" for test, body in blocks)


@pytest.fixture
def diff(llmprof):
    def diff(*args):
        result = llmprof("diff", "--exit-code", "--format", "json", *args)
        found = json.loads(result.stdout)
        assert result.exit_code == (0 if found["same"] else 1)
        return found

    return diff


@pytest.mark.parametrize(
    ("a", "b", "field", "part"),
    [
        (when((OFF, "top_k: 1")), when((OFF, "top_k: 2")), "top_k", "value"),
        (when((BIG, "top_k: 1")), "", "top_k", "value"),
        (when((BIG, "top_k: 1")), when(("if: {model: bigger}", "top_k: 1")), "top_k", "value"),
        (when((BIG, "extends: code")), when((BIG, "extends: json")), "json_schema", "value"),
        (when((BIG, "limits: {seed: locked}")), when((BIG, "")), "seed", "limit"),
        (
            when((BIG, "top_k: 1"), (OFF, "top_k: 2")),
            when((OFF, "top_k: 2"), (BIG, "top_k: 1")),
            "top_k",
            "order",
        ),
        (
            "top_k: 5\n" + when(("if: {not_model: x}", "top_k: 1")),
            "top_k: 6\n" + when(("if: {not_model: x}", "top_k: 1")),
            "top_k",
            "value",
        ),
    ],
)
def test_a_change_for_any_model_or_mode_is_a_difference(diff, llmprof, write, a, b, field, part):
    write("a.yaml", a)
    write("b.yaml", b)
    found = diff("a.yaml", "b.yaml")
    assert not found["same"]
    assert (field, part) in [(entry["field"], entry["part"]) for entry in found["when"]]
    assert field in llmprof("diff", "a.yaml", "b.yaml").stdout


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (when((BIG, "top_k: 40")), ""),
        (
            when((BIG, "top_k: 1, seed: 2")),
            when((BIG, "seed: 2"), ("if: {model: BIG*}", "top_k: 1")),
        ),
        (
            when((BIG, "top_k: 1"), ("if: {model: small}", "top_k: 2")),
            when(("if: {model: small}", "top_k: 2"), (BIG, "top_k: 1")),
        ),
    ],
)
def test_blocks_that_do_the_same_are_the_same(diff, write, a, b):
    write("a.yaml", a)
    write("b.yaml", b)
    assert diff("a.yaml", "b.yaml")["same"]


def test_a_flattened_profile_is_the_same_as_its_source(diff, llmprof):
    llmprof("export", "-p", "auto", "--to", "profile", "-o", "flat.yaml")
    assert diff("auto", "flat.yaml")["same"]


def test_model_and_reasoning_narrow_the_comparison(diff, write):
    write("a.yaml", when(("if: {model: big*, reasoning: off}", "top_k: 1")))
    write("b.yaml", "")
    assert diff("a.yaml", "b.yaml", "--model", "small")["same"]
    assert diff("a.yaml", "b.yaml", "--reasoning", "on")["same"]
    assert diff("a.yaml", "b.yaml", "--model", "big")["when"] == [
        {"if": [{"reasoning": "off"}], "field": "top_k", "part": "value", "a": 1, "b": 40}
    ]


def test_a_limit_that_rejects_later_is_a_difference(diff, write):
    write("wide.yaml", "limits: {top_k: {max: 100, on_violation: reject}}")
    write("a.yaml", "extends: wide\nlimits: {top_k: {max: 50}}")
    write("b.yaml", "limits: {top_k: {max: 50, on_violation: reject}}")
    assert diff("a.yaml", "b.yaml")["limits"]["top_k"]["a"]["rejects"]["max"] == 100


def test_our_own_servers_limits_are_compared(diff, llmprof, write):
    write("a.yaml", "top_k: 5\nlimits: {top_k: {max: 50}, seed: locked}")
    write("props.json", llmprof("props", "-p", "a.yaml").stdout)
    assert diff("a.yaml", "props.json")["same"]
    write("a.yaml", "top_k: 5\nlimits: {top_k: {max: 60}, seed: locked}")
    assert list(diff("a.yaml", "props.json")["limits"]) == ["top_k"]


@pytest.mark.peer
def test_a_real_server_differs_only_in_what_it_shows_and_runs(diff, write, model):
    write("same.yaml", f"temperature: 0.3\nmodel: {model}\nstop: END\nn_predict: 5")
    write("other.yaml", "temperature: 0.3\nmodel: other.gguf\nn_ctx: 512\nsamplers: [temperature]")
    write("plain.yaml", "temperature: 0.3")
    flags = ("--temp", 0.3, "-c", 256, "--mirostat-ent", 3, "-r", "END", "-n", 5)
    with llama_server("-m", model, *flags) as url:
        same, other, plain = (diff(f"{name}.yaml", url) for name in ("same", "other", "plain"))
    assert (same["fields"], same["not_compared"]) == ({}, ["n_predict", "stop"])
    assert plain["same"]
    assert list(other["fields"]) == ["samplers", "model", "n_ctx"]
    assert other["fields"]["model"]["b"]["value"] == str(model)
