"""The generation config of transformers, read and written."""

import json

import pytest

from tests.presets import assert_values, complaints
from tests.tools.conftest import fields_with

CASES = {
    "defaults": (
        {"do_sample": True, "repetition_penalty": 1.2, "eos_token_id": 2, "num_beams": 1},
        {"temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0, "repeat_last_n": -1, "stop": ()},
    ),
    "null": ({"do_sample": True, "top_k": None, "top_p": None}, {"top_k": 0, "top_p": 1}),
    "no values": ({"bos_token_id": 1}, {"temperature": 0}),
    "no do_sample": ({"temperature": 0.6, "bos_token_id": 1}, {"temperature": 0.6}),
    "lengths": (
        {"do_sample": True, "max_length": 99, "max_new_tokens": 9, "stop_strings": "x"},
        {"n_predict": 9, "stop": ("x",)},
    ),
    "bans": (
        {"suppress_tokens": [1], "bad_words_ids": [[2]], "sequence_bias": [[[3], 1.5]]},
        {"logit_bias": ((1, False), (2, False), (3, 1.5))},
    ),
}


@pytest.mark.parametrize(("content", "expected"), CASES.values(), ids=CASES)
def test_a_config_keeps_its_meaning_without_a_complaint(load, content, expected):
    result = load("hf:preset", content)
    assert_values(result, expected)
    assert complaints(result) == []


def test_the_temperature_runs_first(load):
    result = load("hf:preset", {"top_k": 9, "top_p": 0.5, "min_p": 0.1, "temperature": 2})
    assert result.chain == ("temperature", "top_k", "top_p", "min_p", "dist")


def test_do_sample_false_is_greedy_whatever_else_is_set(load):
    result = load("hf:preset", {"do_sample": False, "temperature": 2, "typical_p": 0.5})
    assert result.chain == ("greedy",)
    assert fields_with(result, "overruled_by_switch") == ["temperature", "typical_p"]


@pytest.mark.parametrize(
    ("key", "value", "code"),
    [
        ("num_beams", 4, "no_such_sampler"),
        ("max_length", 99, "counts_the_prompt"),
        ("forced_eos_token_id", 2, "no_such_sampler"),
        ("bad_words_ids", [[1, 2]], "bias_on_sequence"),
    ],
)
def test_what_we_lack_is_reported_when_it_is_on(load, key, value, code):
    assert complaints(load("hf:preset", {key: value})) == [(code, key, "preset:2")]


def test_an_export_overrides_all_defaults_of_transformers(export):
    assert json.loads(export("hf").stdout) == {
        "do_sample": True,
        "temperature": 0.8,
        "top_k": 40,
        "top_p": 0.95,
        "min_p": 0.05,
    }


def test_a_greedy_export_holds_no_sampling_values(export):
    result = export("hf", "--strict", temperature=0, n_predict=9)
    assert json.loads(result.stdout) == {"do_sample": False, "max_new_tokens": 9}


def test_exported_biases_add_up_and_bans_are_suppressed(export):
    result = export("hf", logit_bias=[[5, 1], [5, 0.5], [6, 2], [6, False]])
    config = json.loads(result.stdout)
    assert config["sequence_bias"] == [[[5], 1.5]]
    assert config["suppress_tokens"] == [6]


def test_the_order_is_reported_only_where_it_changes_the_result(export):
    assert fields_with(export("hf"), "tool_cannot") == ["samplers"]
    assert not export("hf", top_p=1, min_p=0, n_predict=9).stderr
    assert not export("hf", samplers="temperature;top_k;top_p;min_p", n_predict=9).stderr
