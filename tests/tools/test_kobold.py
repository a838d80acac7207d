"""KoboldCpp's presets."""

import pytest

from tests.presets import assert_values, complaints


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            {"typical": 0.9, "rep_pen": 1.1, "genamt": 99, "max_length": 2048},
            {"typical_p": 0.9, "repeat_last_n": 320, "n_predict": 99, "n_ctx": 2048},
        ),
        ({"use_default_badwordsids": True}, {"ignore_eos": True}),
    ],
)
def test_a_preset_keeps_its_meaning_without_a_complaint(load, content, expected):
    result = load("kobold:preset", content)
    assert_values(result, expected)
    assert complaints(result) == []


def test_samplers_run_in_the_order_of_their_numbers(load):
    content = {"top_k": 9, "top_p": 0.5, "min_p": 0.1, "sampler_order": [5, 2, 6, 0]}
    assert load("kobold:preset", content).chain == (
        "temperature",
        "top_p",
        "min_p",
        "top_k",
        "dist",
    )


def test_min_p_runs_though_it_has_no_number(load):
    result = load("kobold:preset", {"min_p": 0.1, "sampler_order": [6, 5]})
    assert result.chain == ("min_p", "temperature", "dist")


def test_a_number_that_names_no_sampler_is_an_error(problem_in):
    problem = problem_in("kobold:preset", {"sampler_order": [9]})
    assert (problem.code, problem.field) == ("invalid", "sampler_order")


def test_a_sampler_that_we_lack_is_reported_when_it_is_on(load):
    result = load("kobold:preset", {"rep_pen_slope": 0.7})
    assert complaints(result) == [("no_such_sampler", "rep_pen_slope", "preset:2")]
