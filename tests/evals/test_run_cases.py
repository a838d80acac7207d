import json
import signal
import subprocess
import sys
import threading

import pytest

from llmprofiles.evals import upstream
from tests.engine.thinking_templates import OPENS
from tests.evals.conftest import rows_of

NUMBERS = [{"prompt": str(n), "expect": {"equals": str(n)}} for n in range(6)]


def test_every_check_must_hold(llmprof, cases, parrot):
    schema = {"json_schema": {"$ref": "#/$defs/n", "$defs": {"n": {"type": "number"}}}}
    old = {"$schema": "http://json-schema.org/draft-04/schema#"}
    needs_b = {"json_schema": old | {"dependencies": {"c": {"type": "object"}, "a": ["b"]}}}
    verdicts = [
        ("In Paris.", {"contains": "Paris"}, True),
        ("In paris.", {"contains": "Paris"}, False),
        ("In Paris.", {"contains": ["Paris", "France"]}, False),
        (" 4", {"equals": "4"}, True),
        ("44", {"equals": "4"}, False),
        ("Bogot\xe1", {"contains": "ta\u0301", "equals": "Bogota\u0301"}, True),
        ("it is 4.", {"regex": r"\b4\b"}, True),
        ("it is 44.", {"contains": "4", "regex": r"\b4\b"}, False),
        ("4", schema, True),
        ('"4"', schema, False),
        ("NaN", schema, False),
        ("0.07", {"json_schema": {"multipleOf": 0.01}}, True),
        ("0.075", {"json_schema": {"multipleOf": 0.01}}, False),
        ('{"a": 1, "b": 1}', needs_b, True),
        ('{"a": 1}', needs_b, False),
        ("anything", None, None),
    ]
    flags = cases(*({"prompt": text, "expect": expect} for text, expect, _ in verdicts))
    result = llmprof("run", *flags, *parrot.flags)
    assert [row["passed"] for row in rows_of(result.stdout)] == [v[2] for v in verdicts]
    assert (result.exit_code, result.stderr) == (0, "7 of 15 passed\n")


@pytest.mark.parametrize("expect", [{"regex": '"(a+)+$'}, {"json_schema": {"pattern": "^(a+)+$"}}])
def test_a_regex_that_would_hang_fails_only_its_case(llmprof, cases, parrot, expect):
    flags = cases(
        {"prompt": f'"{"a" * 60}!"', "expect": expect}, {"prompt": "b", "expect": {"regex": "b"}}
    )
    result = llmprof("run", *flags, *parrot.flags)
    assert [row["passed"] for row in rows_of(result.stdout)] == [False, True]
    assert result.exit_code == 1
    assert f"error: cases.jsonl:1: the {next(iter(expect))} took more than" in result.stderr


def test_requests_run_at_once_and_results_keep_their_order(llmprof, cases, parrot):
    together = threading.Barrier(3, timeout=60)
    parrot.answer = lambda prompt, _: (together.wait(), prompt)[1]
    env = {"LLMPROF_UPSTREAM_KEY": "sesame"}
    result = llmprof("run", *cases(*NUMBERS), *parrot.flags, "--parallel", 3, env=env)
    rows = rows_of(result.stdout)
    assert [(row["id"], row["text"]) for row in rows] == [(n + 1, str(n)) for n in range(6)]
    assert {row["seed"] for row in rows} == {body["seed"] for body in parrot.bodies}
    assert parrot.key == "Bearer sesame"


def test_a_busy_server_is_asked_again_and_a_refused_case_fails_alone(
    llmprof, cases, parrot, monkeypatch
):
    monkeypatch.setattr(upstream, "PAUSES", (0, 0))
    answers = iter([429, 503, "0", 400, "2"])
    parrot.answer = lambda *_: next(answers)
    result = llmprof("run", *cases(*NUMBERS[:3]), *parrot.flags, "--parallel", 1)
    assert [row["finish_reason"] for row in rows_of(result.stdout)] == ["stop", "error", "stop"]
    assert result.exit_code == 1
    assert "answered 400: not now" in result.stderr


def test_a_500_stops_the_run_only_if_a_plain_request_gets_one_too(llmprof, cases, parrot):
    parrot.answer = lambda prompt, _: 500 if prompt == "1" else prompt
    rows = rows_of(llmprof("run", *cases(*NUMBERS[:3]), *parrot.flags).stdout)
    assert [row["finish_reason"] for row in rows] == ["stop", "error", "stop"]
    parrot.answer = lambda *_: 500
    result = llmprof("run", *cases(*NUMBERS[:3]), *parrot.flags)
    assert (result.exit_code, result.stdout) == (1, "")


def test_the_same_command_resumes_after_ctrl_c_without_the_engine(llmprof, cases, parrot, folder):
    reached, release = threading.Event(), threading.Event()
    parrot.answer = lambda n, _: (n == "3" and (reached.set(), release.wait(60)), n)[1]
    args = ("run", *cases(*NUMBERS), *parrot.flags, "--parallel", "1", "-o", "out.jsonl")
    absent = ("llama_cpp", "numpy", "gguf", "jinja2", "aiohttp", "uvicorn", "yarl")
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}))\nimport llmprofiles.__main__"
    )
    out = folder / "out.jsonl"
    with subprocess.Popen([sys.executable, "-c", program, *args]) as process:
        assert reached.wait(60)
        while out.read_text().count("\n") < 3:
            assert not release.wait(0.01)
        assert "another run is writing" in llmprof(*args).stderr
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    release.set()
    out.write_bytes(out.read_bytes()[:-20])  # As if the power had failed within a line.
    parrot.bodies.clear()
    result = llmprof(*args)
    assert [body["messages"][0]["content"] for body in parrot.bodies] == list("2345")
    assert [row["text"] for row in rows_of(out.read_text())] == list("012345")
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("", "6 of 6 passed")


@pytest.mark.parametrize("change", [("--temp", 0.1), ("--seed", 5), ("-o", "own.jsonl")])
def test_a_file_from_anything_else_is_left_alone(llmprof, cases, parrot, folder, change):
    args = ("run", *cases(*NUMBERS[:2]), *parrot.flags, "-o", "out.jsonl")
    llmprof(*args)
    (folder / "own.jsonl").write_text('{"text": "Mine."}\n')
    before = [path.read_bytes() for path in folder.glob("*.jsonl")]
    result = llmprof(*args, *change)
    assert result.exit_code == 2
    assert ".jsonl:1: this is not a result of the same" in result.stderr
    assert [path.read_bytes() for path in folder.glob("*.jsonl")] == before


def test_the_engine_judges_the_answer_and_not_the_thought(engine_command, cases):
    flags = cases(
        {"id": "seven", "prompt": "Hi", "expect": {"equals": "7"}},
        {"messages": [{"role": "user", "content": "Ho"}], "expect": {"contains": "owl"}},
    )
    owls = ("--chat-template", OPENS, "--logit-bias", '{" owl": 100}', "--reasoning-budget", 2)
    result = engine_command("run", *flags, *owls, "--json-schema", '{"const": 7}', "-n", 12)
    rows = rows_of(result.stdout)
    assert [(row["id"], row["passed"]) for row in rows] == [("seven", True), (2, False)]
    assert all("owl" in row["reasoning"] for row in rows)
    assert "for 2 at once" in result.stderr


def test_one_at_a_time_gives_the_text_of_a_single_run(engine_command, cases):
    flags, prompts = ("--raw", "-n", 6, "--seed", 3, "--temp", 1.5), ("The red fox", "The red owl")
    listed = cases(*({"prompt": prompt} for prompt in prompts))
    row = rows_of(engine_command("run", *listed, *flags, "--parallel", 1).stdout)[1]
    alone = engine_command("run", "--prompt", prompts[1], *flags, "--format", "json")
    keys = ("text", "tokens", "seed", "finish_reason")
    assert [row[key] for key in keys] == [json.loads(alone.stdout)[key] for key in keys]


def test_a_prompt_that_is_too_long_is_named_before_anything_runs(engine_command, cases):
    result = engine_command("run", *cases({"prompt": "Hi"}, {"prompt": "owl " * 600}))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "cases.jsonl:2: the prompt has" in result.stderr
