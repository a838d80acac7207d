"""OpenAI's and vLLM's bodies. The real client says which keys and types OpenAI takes."""

import inspect
import json

import pytest
from hypothesis import given, settings
from openai.resources import Completions as TextCompletions
from openai.resources.chat import Completions
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from llmprofiles import Resolver
from llmprofiles.settings import thinking
from tests.fields import SAMPLING
from tests.tools.exports import strategies
from tests.tools.exports.conftest import spelt

CLOSED = {
    "type": "object",
    "properties": {"a": {"type": "integer"}},
    "required": ["a"],
    "additionalProperties": False,
}


def lost(body):
    return {gap.field for gap in body.gaps}


@pytest.fixture(scope="module")
def chat_parameters():
    return TypeAdapter(CompletionCreateParamsNonStreaming)


@settings(max_examples=60)
@given(values=strategies.settings())
def test_any_config_gives_a_body_that_the_real_client_takes(chat_parameters, values):
    chat = spelt("openai", values).values | {"model": "m", "messages": []}
    inspect.signature(Completions.create).bind(None, **chat)
    chat_parameters.validate_python(chat, strict=True)
    # The planner keeps thinking from a text route.
    plain = {field: value for field, value in values.items() if field not in thinking.FIELDS}
    text = spelt("openai", plain, form="text").values
    inspect.signature(TextCompletions.create).bind(None, model="m", prompt="", **text)


@pytest.mark.parametrize("kind", ["openai", "vllm"])
@settings(max_examples=60)
@given(values=strategies.settings())
def test_a_value_that_acts_is_sent_or_reported(kind, values):
    ours = Resolver.load(env={}, cli=values).resolve()
    body = spelt(kind, values)
    sent = body.values | body.values.get("structured_outputs", {})
    sent.pop("structured_outputs", None)
    theirs = Resolver.load(env={}).resolve(sent)
    if lost(body) & {"mirostat", "min_keep"}:  # Without these, other stages settle the pick.
        return
    settled = ("temperature", "top_k", "top_p", "min_p") if ours.chain[-1] == "greedy" else ()
    assert not settled or theirs.chain[-1] == "greedy" or "typical_p" in lost(body)
    for field in values.keys() & SAMPLING.keys() - lost(body) - {"samplers", *settled}:
        only_tunes = SAMPLING[field].off is None and SAMPLING[field].stage
        if ours.effect(field).acts and not only_tunes:
            # An empty schema in a response_format is read as any object.
            assert theirs.value(field) == ours.value(field) or ours.value(field) == {}, field


def test_the_export_is_a_chat_body_with_the_defaults_that_differ(export):
    result = export("openai", "--model", "gpt-4o", n_predict=50, n_probs=3, logit_bias=[[7, False]])
    assert json.loads(result.stdout) == {
        "model": "gpt-4o",
        "temperature": 0.8,
        "top_p": 0.95,
        "max_completion_tokens": 50,
        "logprobs": True,
        "top_logprobs": 3,
        "logit_bias": {"7": -100},
    }
    assert [line.split()[1] for line in result.stderr.splitlines()] == ["top_k", "min_p"]


def test_vllm_gets_its_own_keys(export):
    grammar = 'root ::= "a"'
    result = export("vllm", repeat_penalty=1.1, repeat_last_n=-1, grammar=grammar, temperature=1)
    assert json.loads(result.stdout) == {
        "temperature": 1,
        "top_k": 40,
        "top_p": 0.95,
        "min_p": 0.05,
        "repetition_penalty": 1.1,
        "structured_outputs": {"grammar": grammar},
    }
    assert "vLLM runs penalties → min_p → top_k → top_p, not" in result.stderr


def test_values_out_of_the_range_are_brought_in_and_reported():
    values = {"temperature": 3, "presence_penalty": -5, "stop": list("abcde"), "n_predict": 0}
    body = spelt("openai", values, values)
    expected = {"temperature": 2, "presence_penalty": -2, "stop": list("abcd")}
    assert body.values == expected | {"max_completion_tokens": 1}
    assert lost(body) == values.keys()


@pytest.mark.parametrize(("kind", "values"), [("openai", {"top_k": 1}), ("vllm", {"top_p": 0})])
def test_a_greedy_pick_that_cannot_be_spelt_becomes_temperature_0(kind, values):
    assert spelt(kind, values, values) == ({"temperature": 0}, ())


def test_a_stage_that_does_not_run_is_sent_as_off():
    body = spelt("vllm", {"samplers": ["top_k"], "presence_penalty": 1}, ["samplers"])
    assert body == ({"presence_penalty": 0, "temperature": 1, "min_p": 0, "top_p": 1}, ())


def test_only_a_schema_that_openai_enforces_goes_unreported():
    def sent(schema):
        body = spelt("openai", {"json_schema": schema}, ["json_schema"])
        return body.values["response_format"], lost(body)

    strict = {"name": "output", "schema": CLOSED, "strict": True}
    assert sent(CLOSED) == ({"type": "json_schema", "json_schema": strict}, set())
    assert sent({"type": "object"}) == ({"type": "json_object"}, set())
    assert sent(CLOSED | {"properties": {"a": {"type": "object"}}})[1] == {"json_schema"}


def test_a_text_completion_is_not_left_at_its_16_tokens():
    assert spelt("vllm", {}, ["n_predict"], "text").values == {"max_tokens": None}
