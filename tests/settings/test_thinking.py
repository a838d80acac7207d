"""The thinking fields: their spellings, their limits, and other tools' files."""

import json

import pytest

from llmprofiles import ConfigError, Resolver
from tests.sources.problems import problem_of

KWARGS = "chat_template_kwargs"


def resolve(body, limits=None, on_limit=None, **cli):
    return Resolver.load(env={}, cli=cli, limits=limits, on_limit=on_limit).resolve(body)


def three(result):
    config = result.config
    return config.reasoning, config.reasoning_effort, config.reasoning_budget


def told(result):
    return [(notice.kind, notice.field) for notice in result.notices]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"reasoning": True}, ("on", None, -1)),
        ({"enable_thinking": False}, ("off", None, -1)),
        ({KWARGS: {"thinking": False}}, ("off", None, -1)),
        ({KWARGS: {"reasoning_effort": "low"}}, ("on", "low", -1)),
        ({"think": "High"}, ("on", "high", -1)),
        ({"reasoning": {"effort": "none"}}, ("off", None, -1)),
        ({"reasoning": {"max_tokens": 9, "exclude": False}}, ("auto", None, 9)),
        ({"thinking": {"type": "enabled", "budget_tokens": 9}}, ("on", None, 9)),
        (
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}},
            ("auto", "max", -1),
        ),
        ({"reasoning_effort": "default", KWARGS: {"thinking": "enabled"}}, ("auto", None, -1)),
        ({"thinking_token_budget": 0}, ("auto", None, 0)),
        ({"reasoning": "", "think": None, KWARGS: {}}, ("auto", None, -1)),
    ],
)
def test_each_spelling_is_read_in_silence(body, expected):
    result = resolve(body)
    assert (three(result), told(result)) == (expected, [])


def test_what_is_not_taken_is_told():
    assert told(resolve({"think": True, "reasoning_effort": "none"})) == [("conflict", "reasoning")]
    assert told(resolve({"think": False, "reasoning_effort": "low"})) == [
        ("no_effect", "reasoning_effort")
    ]
    assert told(resolve({"reasoning": {"summary": "auto"}})) == [("unsupported", "reasoning")]


@pytest.mark.parametrize(
    "body", [{"think": "hard"}, {KWARGS: 3}, {"thinking": {"budget_tokens": -5}}]
)
def test_a_bad_value_is_refused_at_its_place(body):
    with pytest.raises(ConfigError) as caught:
        resolve(body)
    assert caught.value.problems[0].origin.source.startswith(next(iter(body)))


@pytest.mark.parametrize(
    ("rule", "asked", "runs"),
    [({"min": "medium"}, "low", "medium"), ({"allowed": ["low", "max"]}, "xhigh", "max")],
)
def test_efforts_are_clamped_by_their_order(rule, asked, runs):
    assert resolve({"think": asked}, {"reasoning_effort": rule}).config.reasoning_effort == runs


@pytest.mark.parametrize("body", [{"reasoning_effort": "none"}, {"reasoning_budget": 0}])
@pytest.mark.parametrize("field", ["reasoning", "reasoning_effort"])
def test_a_lock_on_thinking_is_not_voided_by_another_field(body, field):
    result = resolve(body, {field: "locked"}, reasoning="on", reasoning_effort="high")
    assert (three(result), [kind for kind, _ in told(result)]) == (("on", "high", -1), ["limited"])


def test_a_templates_variables_pass_but_not_around_a_limit():
    harmless = {"style": "dry", "preserve_thinking": True}
    body = {KWARGS: harmless | {"thinking_mode": "deep", "add_generation_prompt": False}}
    assert resolve(body).template_arguments == body[KWARGS]
    result = resolve(body, {"reasoning": "locked"})
    assert (result.template_arguments, told(result)) == (harmless, [("limited", "reasoning")] * 2)
    problem = problem_of(resolve, body, {"reasoning": "locked"}, "reject")
    assert problem.code == "over_limit"
    assert problem.message.startswith(f"{KWARGS}.thinking_mode would void a limit")


def lmstudio(key, value):
    return json.dumps({"operation": {"fields": [{"key": key, "value": value}]}})


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("p.yaml", "reasoning_effort: none", ("off", None, -1)),
        ("a.sh", "llama-server -rea disabled --reasoning-effort default", ("off", None, -1)),
        ("a.sh", "export LLAMA_ARG_THINK_BUDGET=9\nllama-server --temp 1", ("auto", None, 9)),
        (
            "a.sh",
            """llama-server --chat-template-kwargs '{"reasoning_effort": "low"}' --temp 1""",
            ("auto", "low", -1),
        ),
        ("a.ini", '[a]\nchat-template-kwargs = {"enable_thinking": false}', ("off", None, -1)),
        (
            "swap.yaml",
            "models:\n  a:\n    cmd: llama-server --reasoning on\n    filters:\n      setParams:\n"
            "        chat_template_kwargs: {enable_thinking: false}\n",
            ("off", None, -1),
        ),
        ("a.json", lmstudio("llm.prediction.reasoning.enableThinking", False), ("off", None, -1)),
        (
            "a.json",
            lmstudio("llm.prediction.reasoning.budgetTokens", {"checked": True, "value": 9}),
            ("auto", None, 9),
        ),
        ("a.json", '{"openai_max_tokens": 9, "reasoning_effort": "min"}', ("auto", "minimal", -1)),
    ],
)
def test_other_tools_files_bring_their_thinking(write, name, text, expected):
    assert three(Resolver.load(write(name, text), env={}).resolve()) == expected


@pytest.mark.parametrize(
    ("target", "key", "value", "lost"),
    [
        ("openai", "reasoning_effort", "xhigh", ["reasoning_budget"]),
        ("vllm", "reasoning_effort", "xhigh", []),
        ("ollama", "think", "high", ["reasoning_budget", "reasoning_effort"]),
    ],
)
def test_a_call_gets_them_in_its_own_spelling(target, key, value, lost):
    export = resolve({"think": "xhigh", "thinking_budget": 9}).export(target)
    assert export.arguments[key] == value
    assert sorted(n.field for n in export.notices if n.field.startswith("reasoning")) == lost


def test_off_leaves_the_bounds_in_place_for_a_model_that_may_think_on():
    result = resolve({"think": False}, reasoning_effort="low", reasoning_budget=6)
    arguments = result.export("vllm").arguments
    assert (arguments["reasoning_effort"], arguments["extra_body"]["thinking_token_budget"]) == (
        "low",
        6,
    )
    assert result.export("ollama").arguments["think"] is False
