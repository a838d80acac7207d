"""`when` blocks: what they may hold, which apply, and how the commands tell of them."""

import json
import pickle
import tracemalloc

import pytest

from llmprofiles import Resolver
from tests.sources.problems import problem_of

BLOCKS = """temperature: 0.6
when:
  - if: {reasoning: off}
    then: {temperature: 0.7}
  - if: {model: ["*coder*", "devstral*"], not_model: "*-base"}
    then:
      extends: code
      limits: {n_predict: {max: 64}}
"""


@pytest.fixture
def blocks(write):
    return write("p.yaml", BLOCKS)


@pytest.mark.parametrize(
    ("body", "source"),
    [
        ({}, "p.yaml:1"),
        ({"think": False}, "p.yaml:4"),
        ({"model": "hf.co/acme/Big-Coder:7b", "think": False}, "code.yaml:2"),
        ({"model": "coder/plain"}, "p.yaml:1"),
        ({"model": "coder-base:latest"}, "p.yaml:1"),
        ({"model": ["coder"]}, "p.yaml:1"),
        ({"model": "coder", "temp": 1}, "temp"),
    ],
)
def test_later_blocks_win_and_the_request_is_above_them(blocks, body, source):
    resolver = pickle.loads(pickle.dumps(Resolver.load(blocks, env={})))
    assert resolver.resolve(body).provenance["temperature"].origin.short == source


def test_the_mode_is_compared_after_limits(blocks):
    resolver = Resolver.load(blocks, env={}, limits={"reasoning": "locked"})
    assert resolver.resolve({"think": False}).config.temperature == 0.6


def test_a_limit_and_a_value_that_meet_only_at_times_clamp(blocks):
    limits = {"temperature": {"max": 0.65}}
    resolver = Resolver.load([blocks, {"n_predict": 900}], env={}, limits=limits)
    for body, field, value in (
        ({"think": False, "model": "a"}, "temperature", 0.65),
        ({"model": "coder"}, "n_predict", 64),
    ):
        result = resolver.resolve(body)
        assert (result.value(field), [(n.kind, n.field) for n in result.notices]) == (
            value,
            [("limited", field)],
        )


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("when: {if: a}", "invalid", 1),
        ("when:\n- if: {model: a}\n  top_k: 1", "malformed_block", 3),
        ("when:\n- if: {model: a}", "malformed_block", 2),
        ("when:\n- if: {}\n  then: {}", "empty_condition", 2),
        ("when:\n- if: {modle: a}\n  then: {}", "unknown_test", 2),
        ("when:\n- if: {model: []}\n  then: {}", "invalid", 2),
        ("when:\n- if: {reasoning: high}\n  then: {}", "invalid", 2),
        ("when:\n- if: {model: a}\n  then: {model: b}", "forbidden_in_block", 3),
        ("when:\n- if: {reasoning: on}\n  then: {n_ctx: 9}", "forbidden_in_block", 3),
        ("when:\n- if: {reasoning: on}\n  then: {extends: qwen3}", "forbidden_in_block", 4),
        (
            "when:\n- if: {reasoning: on}\n  then: {limits: {reasoning: locked}}",
            "forbidden_in_block",
            3,
        ),
        ("when:\n- if: {model: a}\n  then: {extends: p.yaml}", "extends_cycle", 3),
        (
            "limits: {top_k: {max: 5}}\nwhen:\n- if: {model: a}\n  then: {top_k: 9}",
            "breaks_limit",
            4,
        ),
        (
            "when:\n- if: {model: a*}\n  then: {limits: {top_k: {max: 5}}}\n"
            "- if: {model: '*b'}\n  then: {limits: {top_k: {min: 9}}}",
            "limits_conflict",
            5,
        ),
        (
            "when:\n"
            "- {if: {model: '*0*'}, then: {limits: {top_k: {allowed: [1, 2]}}}}\n"
            "- {if: {model: '*1*'}, then: {limits: {top_k: {allowed: [2, 3]}}}}\n"
            "- {if: {model: '*2*'}, then: {limits: {top_k: {allowed: [1, 3]}}}}\n",
            "limits_conflict",
            4,
        ),
    ],
)
def test_a_broken_block_is_refused_at_load(write, text, code, line):
    problem = problem_of(Resolver.load, write("p.yaml", text), env={})
    assert (problem.code, problem.origin.span.line) == (code, line)


def test_limits_of_blocks_that_cannot_meet_may_differ():
    rules = {"a*": {"max": 5}, "b*": {"min": 90}}
    when = [{"if": {"model": p}, "then": {"limits": {"top_k": x}}} for p, x in rules.items()]
    resolver = Resolver.load({"when": when}, env={})
    assert [resolver.resolve({"model": name}).config.top_k for name in "abc"] == [5, 90, 40]


def test_memory_is_bounded_under_endless_names():
    resolver = Resolver.load("auto", env={})
    tracemalloc.start()
    peaks = []
    for batch in range(2):
        for number in range(1100):
            resolver.resolve({"model": f"{batch}-{number}".ljust(1000, "x")})
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[1] < peaks[0] * 1.2


def test_a_model_of_your_own_on_top_of_auto_is_not_unknown():
    house = {"extends": "auto", "when": [{"if": {"model": "house"}, "then": {"top_k": 3}}]}
    resolver = Resolver.load(house, env={})
    assert [len(resolver.resolve({"model": x}).notices) for x in ("house", "other")] == [0, 1]


def test_explain_shows_the_blocks_that_did_and_did_not_apply(llmprof, blocks):
    lines = llmprof("explain", "temp", "-p", "p.yaml", "--reasoning", "off").stdout.splitlines()
    rows = [" ".join(line.split()) for line in lines if " if " in line]
    assert rows[0] == 'applies 0.7 p.yaml:3 if reasoning is "off"'
    assert rows[1].startswith("does not apply 0.2 p.yaml:5 if model is")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("when:\n- if: {model: acme/*}\n  then: {}", "last path part"),
        ("when:\n- if: {model: a-*, not_model: a*}\n  then: {}", "rule each other out"),
        ("when:\n- if: {model: a*}\n  then:\n    when: [{if: {model: b*}, then: {}}]", "rule each"),
        ("limits: {reasoning: locked}\nwhen:\n- if: {reasoning: on}\n  then: {}", "is locked"),
        ("model: acme/b\nwhen:\n- if: {model: a}\n  then: {}", 'the model is "b"'),
        ("when:\n- if: {reasoning: on}\n  then: {xtc_threshold: 0.3}", "has no effect"),
    ],
)
def test_check_finds_what_can_never_act(llmprof, write, text, says):
    result = llmprof("check", "--strict", write("p.yaml", text))
    assert (result.exit_code, says in result.output) == (2, True)


def test_check_passes_sound_blocks(llmprof, blocks):
    assert llmprof("check", "--strict", "p.yaml", "auto").exit_code == 0


def test_export_and_diff_say_which_blocks_they_took(llmprof, blocks):
    result = llmprof("export", "-p", "p.yaml", "--reasoning", "off", "--to", "openai")
    assert json.loads(result.stdout)["temperature"] == 0.7
    assert "takes 1 of 2 when blocks: p.yaml:3" in result.stderr
    result = llmprof("diff", "p.yaml", "code", "-m", "coder", "--format", "json")
    assert json.loads(result.stdout)["blocks"] == {"a": ["p.yaml:5"], "b": []}


@pytest.mark.parametrize(
    "command",
    [
        ("export", "-p", "p.yaml", "--to", "profile", "-o", "mine.yaml"),
        ("import", "p.yaml", "-o", "mine.yaml"),
        ("save", "mine", "-p", "mine", "--force", "--seed", -1),
    ],
)
def test_a_written_profile_keeps_them(llmprof, blocks, write, resolved, command):
    write(".config/llmprofiles/profiles/mine.yaml", BLOCKS)
    assert llmprof(*command).exit_code == 0
    name = "mine" if command[0] == "save" else "mine.yaml"
    for body in ({}, {"think": False}, {"model": "coder"}):
        ours, theirs = (resolved("-p", x, request=body)["sampling"] for x in (name, "p.yaml"))
        assert ours == theirs


def test_a_request_without_a_model_is_told_of_the_limits_that_it_misses(blocks):
    (notice,) = Resolver.load(blocks, env={}).resolve({}).notices
    assert (notice.code, notice.origin.source) == ("no_model", "p.yaml:5")


def test_what_a_maker_left_unsaid_gives_way_to_a_limit():
    resolver = Resolver.load("llama-3", env={}, limits={"repeat_penalty": {"min": 1.05}})
    assert resolver.resolve().config.repeat_penalty == 1.05


def test_what_a_maker_advises_does_not_give_way_to_a_limit():
    problem = problem_of(Resolver.load, "llama-3", env={}, limits={"top_p": {"max": 0.5}})
    assert (problem.code, problem.field) == ("breaks_limit", "top_p")
