"""Presets of text-generation-webui."""

import pytest

from tests.presets import assert_values, complaints

CASES = {
    "defaults": (
        "repetition_penalty: 1.1\ntop_a: 0",
        {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repeat_last_n": 1024},
    ),
    "window": (
        "repetition_penalty: 1.1\nrepetition_penalty_range: 0\ndry_multiplier: 0.8",
        {"repeat_last_n": -1, "dry_penalty_last_n": -1},
    ),
    "breakers": (
        """dry_multiplier: 1\ndry_sequence_breakers: '"\\n", ","'""",
        {"dry_sequence_breakers": ("\n", ",")},
    ),
    "dynamic": (
        "dynamic_temperature: true\ndynatemp_low: 0.1\ndynatemp_high: 1.3",
        {"temperature": 0.7, "dynatemp_range": 0.6},
    ),
    "not dynamic": ("dynatemp_low: 0.1", {"temperature": 1, "dynatemp_range": 0}),
    "old dynamic": ("dynatemp: 0.4", {"temperature": 1, "dynatemp_range": 0.4}),
}
PRIORITY = "sampler_priority: |-\n min_p\n top_a\n top_k"


@pytest.mark.parametrize(("content", "expected"), CASES.values(), ids=CASES)
def test_a_preset_keeps_its_meaning_without_a_complaint(load, content, expected):
    result = load("textgen:preset", content)
    assert_values(result, expected)
    assert complaints(result) == []


@pytest.mark.parametrize(
    ("content", "chain"),
    [
        ("temperature: 2\nmin_p: 0.1", "temperature min_p dist"),
        ("temperature: 2\nmin_p: 0.1\ntemperature_last: true", "min_p temperature dist"),
        ("do_sample: false\nxtc_probability: 1\ntemperature_last: true", "greedy"),
        (f"repetition_penalty: 2\ntop_k: 5\nmin_p: 0.1\n{PRIORITY}", "penalties min_p top_k dist"),
        ("adaptive_target: 0.5", "adaptive_p"),
    ],
)
def test_samplers_run_in_the_presets_order(load, content, chain):
    assert load("textgen:preset", content).chain == tuple(chain.split())


def test_a_sampler_that_we_lack_is_reported_when_it_is_on(load):
    result = load("textgen:preset", "smoothing_factor: 0.3")
    assert complaints(result) == [("no_such_sampler", "smoothing_factor", "preset:1")]


def test_a_dynamic_temperature_may_not_run_downwards(problem_in):
    problem = problem_in("textgen:preset", "dynamic_temperature: true\ndynatemp_low: 2")
    assert (problem.code, problem.field) == ("invalid", "dynatemp_range")
    assert problem.origin.source == "preset:2"
