"""Cases on the embedded engine."""

import json

from tests.engine.thinking_templates import OPENS
from tests.evals.conftest import rows_of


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
    settings = ("--raw", "-n", 6, "--seed", 3, "--temp", 1.5)
    flags = cases({"prompt": "The red fox"}, {"prompt": "The red owl"})
    row = rows_of(engine_command("run", *flags, *settings, "--parallel", 1).stdout)[1]
    result = engine_command("run", "--prompt", "The red owl", *settings, "--format", "json")
    alone = json.loads(result.stdout)
    for key in ("text", "tokens", "seed", "finish_reason"):
        assert row[key] == alone[key]


def test_a_prompt_that_is_too_long_is_named_before_anything_runs(engine_command, cases):
    result = engine_command("run", *cases({"prompt": "Hi"}, {"prompt": "owl " * 600}))
    assert result.exit_code == 2
    assert result.stdout == ""
    [problem] = result.problems
    assert problem.code == "too_large"
    assert problem.origin.source == "cases.jsonl:2"


def test_the_engine_ranks_configs_and_skips_what_its_template_cannot_use(engine_command, cases):
    flags = cases(*({"prompt": word, "expect": {"equals": "yes"}} for word in ("Hi", "Ho")))
    grammars = json.dumps(['root ::= "no"', 'root ::= "yes"'])
    sweeps = ("--sweep", f"grammar={grammars}", "--sweep", "reasoning_effort=low,high")
    result = engine_command("compare", *flags, *sweeps, "--seeds", 2, "--format", "json")
    data = json.loads(result.stdout)
    variants = data["variants"]
    assert [variant["passed"] for variant in variants] == [0, 0, 4, 4]
    assert [bool(variant["same_as"]) for variant in variants] == [False, True, False, True]
    assert [variant["mean_logprob"] for variant in variants] == [None] * 4
    assert len(data["model"]["sha256"]) == 64
