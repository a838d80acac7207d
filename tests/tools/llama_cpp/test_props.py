"""llama-server's `/props`, from a real server, an old one and our own."""

import pytest

from llmprofiles import ConfigError, Resolver
from llmprofiles.base.origin import Origin
from llmprofiles.tools.llama_cpp.props import read_server_props
from tests.conftest import http_json, llama_server
from tests.fields import TABLE
from tests.presets import assert_values, complaints

UPSTREAM = Origin("model", "upstream")


@pytest.mark.peer
def test_a_real_servers_props_give_back_its_flags(model, load):
    flags = "--temp 0.35 --top-k 7 --min-p 0.02 --repeat-penalty 1.15 --sampler-seq ekmt -c 256"
    with llama_server("-m", model, "-n", 5, *flags.split()) as url:
        props = http_json(f"{url}/props")
    result = load("props.json", props)
    typed = load("flags.txt", flags)
    window = {"dry_penalty_last_n": result.config.dry_penalty_last_n}  # Releases differ on it.
    assert result.config == typed.config.model_copy(update=window)
    assert result.runtime.n_ctx == 256
    assert complaints(result) == []
    server = read_server_props(props, TABLE)
    assert server.layer.settings["temperature"] == (0.35, UPSTREAM)
    assert {"grammar", "stop", "n_predict"} <= set(server.hidden)


@pytest.mark.parametrize("shape", ["current", "2024"])
def test_our_own_props_give_back_the_config(load, shape):
    values = {
        "temperature": 0.123456789,
        "samplers": ["top_k", "temperature"],
        "logit_bias": [[5, False], ["a", 0.5]],
        "penalty_prompt": [1, 2],
        "dry_sequence_breakers": [],
        "json_schema": {},
        "n_predict": 9,
        "stop": ["\n"],
    }
    resolver = Resolver.load(env={}, cli=values)
    assert load("props.json", resolver.props(shape)).config == resolver.resolve().config


def test_the_penalties_of_a_2024_server_run_though_it_does_not_list_them(load):
    settings = {
        "n_ctx": 512,
        "repeat_penalty": 1.100000023841858,
        "penalize_nl": False,
        "penalty_prompt_tokens": [],
        "use_penalty_prompt_tokens": False,
        "logit_bias": [[2, None]],
        "samplers": ["top_k", "typical_p", "temperature"],
        "grammar": "",
    }
    result = load("p.json", {"system_prompt": "Hi", "default_generation_settings": settings})
    assert result.chain == ("logit_bias", "penalties", "top_k", "temperature", "dist")
    assert_values(result, {"repeat_penalty": 1.1, "logit_bias": ((2, False),)})
    assert_values(result, {"penalty_prompt": None, "system_prompt": "Hi"})


def test_a_value_of_a_running_server_that_we_would_refuse_is_a_notice():
    props = {"default_generation_settings": {"params": {"top_p": 7, "top_k": 3}}}
    layer = read_server_props(props, TABLE).layer
    assert dict(layer.settings) == {"top_k": (3, UPSTREAM)}
    assert [(notice.code, notice.field) for notice in layer.notices] == [
        ("bad_server_value", "top_p")
    ]


def test_another_reply_is_not_taken_for_props():
    with pytest.raises(ConfigError) as caught:
        read_server_props({"error": "not found"}, TABLE)
    assert caught.value.problems[0].code == "wrong_format"
