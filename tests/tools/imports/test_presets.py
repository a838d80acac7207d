"""The formats that are JSON or YAML: transformers, textgen, SillyTavern, Kobold, LM Studio."""

import pytest

from tests.fields import DEFAULTS, validate
from tests.presets import TOOLS, said, taken


def studio(**values):
    keys = ["llm.prediction." + name.replace("_", ".") for name in values]
    fields = [{"key": k, "value": v} for k, v in zip(keys, values.values(), strict=True)]
    return {"name": "Mine", "operation": {"fields": fields}, "load": {"fields": []}}


TAVERN = {"temp": 0.7, "rep_pen": 1, "typical_p": 1}

CASES = {
    "hf defaults": (
        {"do_sample": True, "repetition_penalty": 1.2, "eos_token_id": 2, "num_beams": 1},
        {"temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0, "repeat_last_n": -1, "stop": ()},
    ),
    "hf null": ({"do_sample": True, "top_k": None, "top_p": None}, {"top_k": 0, "top_p": 1}),
    "hf silent": ({"bos_token_id": 1}, {"temperature": 0}),
    "hf values alone": ({"temperature": 0.6, "bos_token_id": 1}, {"temperature": 0.6}),
    "hf lengths": (
        {"do_sample": True, "max_length": 99, "max_new_tokens": 9, "stop_strings": "x"},
        {"n_predict": 9, "stop": ("x",)},
    ),
    "hf bans": (
        {"suppress_tokens": [1], "bad_words_ids": [[2]], "sequence_bias": [[[3], 1.5]]},
        {"logit_bias": ((1, False), (2, False), (3, 1.5))},
    ),
    "textgen defaults": (
        "repetition_penalty: 1.1\ntop_a: 0",
        {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repeat_last_n": 1024},
    ),
    "textgen window": (
        "repetition_penalty: 1.1\nrepetition_penalty_range: 0\ndry_multiplier: 0.8",
        {"repeat_last_n": -1, "dry_penalty_last_n": -1},
    ),
    "textgen breakers": (
        """dry_multiplier: 1\ndry_sequence_breakers: '"\\n", ","'""",
        {"dry_sequence_breakers": ("\n", ",")},
    ),
    "textgen dynamic": (
        "dynamic_temperature: true\ndynatemp_low: 0.1\ndynatemp_high: 1.3",
        {"temperature": 0.7, "dynatemp_range": 0.6},
    ),
    "textgen not dynamic": ("dynatemp_low: 0.1", {"temperature": 1, "dynatemp_range": 0}),
    "textgen old dynamic": ("dynatemp: 0.4", {"temperature": 1, "dynatemp_range": 0.4}),
    "sillytavern dynamic": (
        TAVERN | {"temp": 1, "dynatemp": True, "min_temp": 0.5, "max_temp": 2},
        {"temperature": 1.25, "dynatemp_range": 0.75},
    ),
    "sillytavern untouched boxes": (
        TAVERN | {"json_schema": {}, "grammar_string": "", "mirostat_tau": 3, "rep_pen_slope": 1},
        {"json_schema": None, "grammar": None, "min_p": 0},
    ),
    "sillytavern dry": (
        TAVERN | {"dry_multiplier": 1, "dry_penalty_last_n": 0, "dry_sequence_breakers": '["\\n"]'},
        {"dry_penalty_last_n": -1, "dry_sequence_breakers": ("\n",)},
    ),
    "sillytavern biases": (
        TAVERN
        | {"logit_bias": [{"id": "x", "text": t, "value": -2} for t in ("a", "{b}", "[4]")]}
        | {"banned_tokens": "[5, 6]\n"},
        {"logit_bias": ((" a", -2), ("b", -2), (4, -2), (5, False), (6, False))},
    ),
    "kobold names": (
        {"typical": 0.9, "rep_pen": 1.1, "genamt": 99, "max_length": 2048},
        {"typical_p": 0.9, "repeat_last_n": 320, "n_predict": 99, "n_ctx": 2048},
    ),
    "kobold end": ({"use_default_badwordsids": True}, {"ignore_eos": True}),
    "lmstudio old": (
        {"inference_params": {"temp": 0.3, "antiprompt": ["", "x"], "pre_prompt": "Hi"}},
        {"temperature": 0.3, "stop": ("x",), "system_prompt": "Hi", "repeat_penalty": 1.1},
    ),
    "lmstudio boxes": (
        studio(
            topPSampling={"checked": False, "value": 0.5},
            minPSampling={"checked": True, "value": 0.2},
            repeatPenalty={"checked": False, "value": 1.3},
            maxPredictedTokens={"checked": False, "value": 9},
            seed={"checked": False, "value": 9},
        ),
        {"top_p": 1, "min_p": 0.2, "repeat_penalty": 1, "n_predict": -1, "seed": -1},
    ),
    "lmstudio structures": (
        studio(
            structured={"type": "json", "jsonSchema": {"type": "array"}},
            llama_logitBias=[[3, "-inf"]],
            llama_mirostatSampling={"version": 0, "learningRate": 0.5, "targetEntropy": 5},
        ),
        {"json_schema": {"type": "array"}, "logit_bias": ((3, False),), "mirostat": 0},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_preset_keeps_its_meaning_without_a_complaint(load, case):
    content, expected = CASES[case]
    result = load(f"{case.split()[0]}:preset", content)
    assert {field: result.value(field) for field in expected} == expected
    assert said(result) == ""


ON = {"top_k": 9, "top_p": 0.5, "min_p": 0.1}
PRIORITY = "sampler_priority: |-\n min_p\n top_a\n top_k"


@pytest.mark.parametrize(
    ("format", "content", "chain"),
    [
        ("hf", ON | {"temperature": 2}, "temperature top_k top_p min_p dist"),
        ("hf", {"do_sample": False, "temperature": 2, "typical_p": 0.5}, "greedy"),
        ("textgen", "temperature: 2\nmin_p: 0.1", "temperature min_p dist"),
        ("textgen", "temperature: 2\nmin_p: 0.1\ntemperature_last: true", "min_p temperature dist"),
        ("textgen", "do_sample: false\nxtc_probability: 1\ntemperature_last: true", "greedy"),
        (
            "textgen",
            f"repetition_penalty: 2\ntop_k: 5\nmin_p: 0.1\n{PRIORITY}",
            "penalties min_p top_k dist",
        ),
        ("textgen", "adaptive_target: 0.5", "adaptive_p"),
        ("kobold", ON | {"sampler_order": [5, 2, 6, 0]}, "temperature top_p min_p top_k dist"),
        ("kobold", {"min_p": 0.1, "sampler_order": [6, 5]}, "min_p temperature dist"),
        (
            "sillytavern",
            TAVERN | ON | {"samplers": ["min_p", "temperature"], "sampler_order": [5, 0]},
            "min_p temperature dist",
        ),
        ("sillytavern", TAVERN | {"min_p": 0.1}, "temperature min_p dist"),
    ],
)
def test_samplers_run_in_the_sources_order(load, format, content, chain):
    assert load(f"{format}:preset", content).chain == tuple(chain.split())


@pytest.mark.parametrize(
    ("format", "content", "key"),
    [
        ("hf", {"num_beams": 4}, "num_beams"),
        ("hf", {"max_length": 99}, "max_length"),
        ("hf", {"forced_eos_token_id": 2}, "forced_eos_token_id"),
        ("hf", {"bad_words_ids": [[1, 2]]}, "bad_words_ids"),
        ("textgen", "smoothing_factor: 0.3", "smoothing_factor"),
        ("sillytavern", TAVERN | {"top_a": 0.2}, "top_a"),
        ("sillytavern", TAVERN | {"banned_tokens": '"a phrase"'}, "banned_tokens"),
        ("kobold", {"rep_pen_slope": 0.7}, "rep_pen_slope"),
    ],
)
def test_what_we_lack_is_reported_when_it_is_on(load, format, content, key):
    notices = load(f"{format}:preset", content).notices
    assert [notice.field for notice in notices if notice.kind == "unsupported"] == [key]


@pytest.mark.parametrize("format", ["hf", "textgen", "sillytavern", "kobold", "lmstudio"])
def test_a_key_that_nobody_knows_is_reported(load, format):
    assert "zebra (preset:2) is left out" in said(load(f"{format}:preset", {"zebra": 1}))


@pytest.mark.parametrize(
    ("format", "content", "message"),
    [
        ("hf", {"top_p": 7}, "preset:2:11: top_p must be from 0 to 1"),
        ("hf", {"do_sample": "maybe"}, "do_sample must be true or false"),
        ("hf", "[1]", "expected keys with values"),
        ("textgen", "top_a: 0\ntop_a: 1", 'duplicate key "top_a"'),
        ("textgen", "dynamic_temperature: true\ndynatemp_low: 2", "cannot run from 2 to 1"),
        ("kobold", {"sampler_order": [9]}, "the numbers 0 to 6, not 9"),
        ("lmstudio", {"operation": {"fields": [3]}}, "must be an object"),
    ],
)
def test_a_bad_value_is_an_error_at_its_place(refusal, format, content, message):
    assert message in refusal(f"{format}:preset", content)


@pytest.mark.parametrize(
    ("content", "other"),
    [
        ({"preset": TAVERN | {"top_k": 9}, "instruct": {}}, "instruct"),
        ({"temperature": 0.7, "top_k": 9, "openai_max_tokens": 5, "prompts": []}, "prompts"),
    ],
)
def test_sillytaverns_wider_files_give_their_samplers_and_report_the_rest(load, content, other):
    result = load("preset.json", content)
    assert (result.config.temperature, result.config.top_k, result.config.min_p) == (0.7, 9, 0)
    assert said(result).endswith(f"left out: {other}")


def test_a_number_that_is_null_takes_the_tools_default_with_a_notice(load):
    result = load("kobold:preset", {"temp": None})
    assert result.config.temperature == 0.75
    assert "temp (preset:2) has no value" in said(result, "unset")


def test_a_default_that_only_tunes_an_idle_stage_is_left_out(load):
    assert "repeat_last_n" not in taken(load("textgen:preset", "top_k: 3"))


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tools_tables_hold_our_fields_and_valid_values(tool):
    assert set(tool.names.values()) <= DEFAULTS.keys()
    for field, value in tool.defaults.items():
        assert validate(field, value) == value != DEFAULTS[field]
