"""What holds for every format that is JSON or YAML."""

import pytest

from tests.fields import DEFAULTS, validate
from tests.presets import TOOLS, complaints, taken


@pytest.mark.parametrize("format", ["hf", "textgen", "sillytavern", "kobold", "lmstudio"])
def test_a_key_that_nobody_knows_is_reported(load, format):
    result = load(f"{format}:preset", {"zebra": 1})
    assert complaints(result) == [("unknown_key", None, "preset:2")]


def test_a_bad_value_is_an_error_at_its_place(problem_in):
    problem = problem_in("hf:preset", {"top_p": 7})
    assert (problem.code, problem.field) == ("invalid", "top_p")
    assert problem.origin.place == "preset:2:11"


def test_a_switch_must_be_true_or_false(problem_in):
    problem = problem_in("hf:preset", {"do_sample": "maybe"})
    assert (problem.code, problem.field) == ("invalid", "do_sample")


def test_a_document_must_be_a_mapping(problem_in):
    assert problem_in("hf:preset", "[1]").code == "wrong_format"


def test_a_key_may_not_be_given_twice(refusal):
    assert 'duplicate key "top_a"' in refusal("textgen:preset", "top_a: 0\ntop_a: 1")


def test_a_number_that_is_null_takes_the_tools_default_with_a_notice(load):
    result = load("kobold:preset", {"temp": None})
    assert result.config.temperature == 0.75
    assert complaints(result) == [("blank_value", "temperature", "preset:2")]


def test_a_default_that_only_tunes_an_idle_stage_is_left_out(load):
    assert "repeat_last_n" not in taken(load("textgen:preset", "top_k: 3"))


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.title)
def test_a_tools_tables_hold_our_fields_and_valid_values(tool):
    assert set(tool.names.values()) <= DEFAULTS.keys()
    for field, value in tool.defaults.items():
        assert validate(field, value) == value
        assert value != DEFAULTS[field]
