import pytest

from llmprofiles import Resolver
from llmprofiles.settings.chain import STAGES
from llmprofiles.settings.value_types import LISTABLE, STAGE_LETTERS, STAGE_SPELLINGS

DEFAULT = ["top_k", "top_p", "min_p", "temperature"]


def resolve(settings):
    return Resolver.load(env={}, cli=settings).resolve()


def test_the_names_that_samplers_takes_are_those_of_the_stages():
    assert set(LISTABLE) == STAGES.keys() - {"logit_bias", "mirostat"}
    assert {*STAGE_SPELLINGS.values(), *STAGE_LETTERS.values()} == set(LISTABLE)


@pytest.mark.parametrize(
    ("settings", "chain"),
    [
        ({}, [*DEFAULT, "dist"]),
        ({"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}, ["dist"]),
        ({"samplers": "temperature;min_p"}, ["temperature", "min_p", "dist"]),
        ({"temperature": 0}, ["greedy"]),
        ({"top_k": 1}, ["greedy"]),
        ({"temperature": 0, "dynatemp_range": 1}, [*DEFAULT, "dist"]),
        ({"temperature": 0, "samplers": "top_k"}, ["top_k", "dist"]),
        (
            {"temperature": 0, "repeat_penalty": 2, "dry_multiplier": 1},
            ["penalties", "dry", "greedy"],
        ),
        ({"temperature": 0, "xtc_probability": 0.5}, [*DEFAULT[:3], "xtc", "greedy"]),
        ({"temperature": 0, "typical_p": 0.5}, ["top_k", "typ_p", "greedy"]),
        ({"temperature": 0, "repeat_penalty": 2, "samplers": "temperature;penalties"}, ["greedy"]),
        ({"top_p": 0, "min_keep": 3}, [*DEFAULT, "dist"]),
        ({"mirostat": 2, "repeat_penalty": 2}, ["temperature", "mirostat"]),
        ({"mirostat": 1, "temperature": 0}, ["greedy"]),
        ({"samplers": "adaptive_p;min_p", "adaptive_target": 0.3}, ["min_p", "adaptive_p"]),
        ({"samplers": "adaptive_p;min_p"}, ["min_p", "dist"]),
        ({"ignore_eos": True, "temperature": 0}, ["logit_bias", "greedy"]),
    ],
)
def test_the_chain_holds_only_the_stages_that_can_change_the_pick(settings, chain):
    assert list(resolve(settings).chain) == chain


@pytest.mark.parametrize(
    ("settings", "idle", "why"),
    [
        ({"mirostat": 2, "top_k": 10}, "top_k", "mirostat"),
        ({"mirostat": 2, "samplers": "top_k"}, "samplers", "mirostat"),
        ({"mirostat": 2, "dynatemp_range": 0.5}, "dynatemp_range", "mirostat"),
        ({"samplers": "top_k", "min_p": 0.1}, "min_p", "missing from samplers"),
        ({"adaptive_target": 0.3}, "adaptive_target", "missing from samplers"),
        ({"dry_base": 2}, "dry_base", "dry_multiplier is 0"),
        ({"repeat_penalty": 2, "repeat_last_n": 0}, "repeat_penalty", "repeat_last_n is 0"),
        ({"penalize_nl": False}, "penalize_nl", "no penalty"),
        ({"temperature": 0, "seed": 1}, "seed", "temperature 0"),
        ({"temperature": 0, "top_p": 0.5}, "top_p", "temperature 0"),
        ({"top_k": 1, "temperature": 1.5}, "temperature", "top_k 1"),
        ({"min_p": 1, "temperature": 1.5}, "temperature", "min_p 1"),
        ({"dynatemp_exponent": 2}, "dynatemp_exponent", "dynatemp_range is 0"),
        ({"mirostat_tau": 3}, "mirostat_tau", "mirostat is off"),
        ({"min_keep": 3, "samplers": "top_k"}, "min_keep", "none of"),
        ({"post_sampling_probs": True}, "post_sampling_probs", "n_probs is 0"),
        ({"n_keep": 4}, "n_keep", "context_shift"),
    ],
)
def test_a_setting_that_cannot_act_gets_a_notice_that_says_why(settings, idle, why):
    (notice,) = resolve(settings).notices
    assert (notice.kind, notice.field) == ("no_effect", idle)
    assert why in notice.message
    assert notice.code.startswith(("because_of_", "missing_from_samplers", "no_stage_takes_"))


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 0, "top_k": 1},
        {"mirostat": 2, "top_k": 0, "top_p": 1},
        {"temperature": 0, "xtc_probability": 0.5, "seed": 1},
        {"temperature": 1, "dynatemp_range": 0.5, "dynatemp_exponent": 2},
        {"repeat_last_n": 0},
        {"n_keep": 4, "context_shift": True},
    ],
)
def test_settings_that_act_or_ask_for_nothing_are_quiet(settings):
    assert resolve(settings).notices == ()


def test_a_grammar_that_may_never_end_is_flagged():
    (notice,) = resolve({"grammar": 'root ::= "a"', "ignore_eos": True}).notices
    assert (notice.kind, notice.field) == ("conflict", "ignore_eos")
    assert notice.code == "grammar_cannot_end"
