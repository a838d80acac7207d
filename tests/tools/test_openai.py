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
from tests.tools import strategies
from tests.tools.conftest import fields_with, spell_request

CLOSED = {
    "type": "object",
    "properties": {"a": {"type": "integer"}},
    "required": ["a"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def chat_parameters():
    return TypeAdapter(CompletionCreateParamsNonStreaming)


@settings(max_examples=60)
@given(values=strategies.settings())
def test_any_config_gives_a_body_that_the_real_client_takes(chat_parameters, values):
    chat = spell_request("openai", values).body | {"model": "m", "messages": []}
    inspect.signature(Completions.create).bind(None, **chat)
    chat_parameters.validate_python(chat, strict=True)
    # The planner keeps thinking from a text route.
    plain = {field: value for field, value in values.items() if field not in thinking.FIELDS}
    text = spell_request("openai", plain, form="text").body
    inspect.signature(TextCompletions.create).bind(None, model="m", prompt="", **text)


@pytest.mark.parametrize("kind", ["openai", "vllm"])
@settings(max_examples=60)
@given(values=strategies.settings())
def test_a_value_that_acts_is_sent_or_reported(kind, values):
    ours = Resolver.load(env={}, cli=values).resolve()
    request = spell_request(kind, values)
    sent = dict(request.body)
    sent.update(sent.pop("structured_outputs", {}))
    theirs = Resolver.load(env={}).resolve(sent)
    if request.lost & {"mirostat", "min_keep"}:  # Without these, other stages settle the pick.
        return

    fields = (values.keys() & SAMPLING.keys()) - request.lost - {"samplers"}
    if ours.chain[-1] == "greedy":
        assert theirs.chain[-1] == "greedy" or "typical_p" in request.lost
        fields -= {"temperature", "top_k", "top_p", "min_p"}
    if ours.value("reasoning") == "auto" and "reasoning_effort" in sent:
        fields.discard("reasoning")  # Read back as a request, an effort turns thinking on.
    for field in fields:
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
    assert [notice.field for notice in result.notices] == ["top_k", "min_p"]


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
    assert "samplers" in fields_with(result, "tool_cannot")


def test_values_out_of_the_range_are_brought_in_and_reported():
    values = {"temperature": 3, "presence_penalty": -5, "stop": list("abcde"), "n_predict": 0}
    request = spell_request("openai", values, values)
    assert request.body == {
        "temperature": 2,
        "presence_penalty": -2,
        "stop": list("abcd"),
        "max_completion_tokens": 1,
    }
    assert request.lost == values.keys()


@pytest.mark.parametrize(("kind", "values"), [("openai", {"top_k": 1}), ("vllm", {"top_p": 0})])
def test_a_greedy_pick_that_cannot_be_spelt_becomes_temperature_0(kind, values):
    request = spell_request(kind, values, values)
    assert request.body == {"temperature": 0}
    assert not request.lost


def test_a_stage_that_does_not_run_is_sent_as_off():
    request = spell_request("vllm", {"samplers": ["top_k"], "presence_penalty": 1}, ["samplers"])
    assert request.body == {"presence_penalty": 0, "temperature": 1, "min_p": 0, "top_p": 1}
    assert not request.lost


def request_with_schema(schema):
    return spell_request("openai", {"json_schema": schema}, ["json_schema"])


def test_a_closed_schema_is_sent_as_strict():
    request = request_with_schema(CLOSED)
    strict = {"name": "output", "schema": CLOSED, "strict": True}
    assert request.body["response_format"] == {"type": "json_schema", "json_schema": strict}
    assert not request.lost


def test_a_schema_for_any_object_is_sent_as_json_mode():
    request = request_with_schema({"type": "object"})
    assert request.body["response_format"] == {"type": "json_object"}
    assert not request.lost


def test_a_schema_that_openai_does_not_enforce_is_reported():
    request = request_with_schema(CLOSED | {"properties": {"a": {"type": "object"}}})
    assert request.lost == {"json_schema"}


def test_a_text_completion_is_not_left_at_its_16_tokens():
    assert spell_request("vllm", {}, ["n_predict"], "text").body == {"max_tokens": None}
