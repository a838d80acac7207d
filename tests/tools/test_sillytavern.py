"""SillyTavern's presets."""

import pytest

from tests.presets import assert_values, complaints, said

PRESET = {"temp": 0.7, "rep_pen": 1, "typical_p": 1}
BIASES = [{"id": "x", "text": text, "value": -2} for text in ("a", "{b}", "[4]")]

CASES = {
    "dynamic": (
        {"temp": 1, "dynatemp": True, "min_temp": 0.5, "max_temp": 2},
        {"temperature": 1.25, "dynatemp_range": 0.75},
    ),
    "untouched boxes": (
        {"json_schema": {}, "grammar_string": "", "mirostat_tau": 3, "rep_pen_slope": 1},
        {"json_schema": None, "grammar": None, "min_p": 0},
    ),
    "dry": (
        {"dry_multiplier": 1, "dry_penalty_last_n": 0, "dry_sequence_breakers": '["\\n"]'},
        {"dry_penalty_last_n": -1, "dry_sequence_breakers": ("\n",)},
    ),
    "biases": (
        {"logit_bias": BIASES, "banned_tokens": "[5, 6]\n"},
        {"logit_bias": ((" a", -2), ("b", -2), (4, -2), (5, False), (6, False))},
    ),
}


@pytest.mark.parametrize(("keys", "expected"), CASES.values(), ids=CASES)
def test_a_preset_keeps_its_meaning_without_a_complaint(load, keys, expected):
    result = load("sillytavern:preset", PRESET | keys)
    assert_values(result, expected)
    assert complaints(result) == []


def test_llama_cpps_order_wins_over_the_others(load):
    values = {"top_k": 9, "top_p": 0.5, "min_p": 0.1}
    orders = {"samplers": ["min_p", "temperature"], "sampler_order": [5, 0]}
    result = load("sillytavern:preset", PRESET | values | orders)
    assert result.chain == ("min_p", "temperature", "dist")


def test_without_an_order_the_temperature_runs_first(load):
    result = load("sillytavern:preset", PRESET | {"min_p": 0.1})
    assert result.chain == ("temperature", "min_p", "dist")


@pytest.mark.parametrize(
    ("key", "value", "code"),
    [("top_a", 0.2, "no_such_sampler"), ("banned_tokens", '"a phrase"', "bias_on_sequence")],
)
def test_what_we_lack_is_reported_when_it_is_on(load, key, value, code):
    result = load("sillytavern:preset", PRESET | {key: value})
    assert complaints(result) == [(code, key, "preset:5")]


@pytest.mark.parametrize(
    ("content", "other_key"),
    [
        ({"preset": PRESET | {"top_k": 9}, "instruct": {}}, "instruct"),
        ({"temperature": 0.7, "top_k": 9, "openai_max_tokens": 5, "prompts": []}, "prompts"),
    ],
)
def test_the_wider_files_give_their_samplers_and_report_the_rest(load, content, other_key):
    result = load("preset.json", content)
    assert_values(result, {"temperature": 0.7, "top_k": 9, "min_p": 0})
    assert [code for code, _, _ in complaints(result)] == ["holds_prompts"]
    assert said(result).endswith(f": {other_key}")
