import json

import numpy as np
import pytest

from llmprofiles import ConfigError
from llmprofiles.engine.native import lib
from llmprofiles.settings.chain import chain_text
from tests.engine.conftest import CHAT, STORY, resolve

DRAWS = 20_000
PER_SEED = 5
MIXED = {"temperature": 1.4, "repeat_penalty": 1.3, "xtc_probability": 0.4, "xtc_threshold": 0.05}


@pytest.mark.parametrize(
    ("fields", "draws"),
    [
        (MIXED | {"logit_bias": {" cat": 2}, "tfs_z": 0.999}, DRAWS),
        (MIXED | {"top_k": 6, "grammar": 'root ::= " " [a-k] .*'}, DRAWS // 5),
        ({"samplers": ["top_k", "adaptive_p"], "adaptive_target": 0.1}, DRAWS // 5),
    ],
    ids=["a long chain", "a grammar", "adaptive_p"],
)
def test_the_final_probabilities_are_the_frequencies_of_real_draws(runner, fields, draws):
    final = runner.preview(STORY, resolve(**fields), top=100).stages[-1]
    expected = {candidate.id: candidate.prob for candidate in final.top}
    assert len(expected) == final.kept > 4
    assert sum(expected.values()) == pytest.approx(1)
    resolution = resolve(n_predict=1, **fields)
    counts = dict.fromkeys(expected, 0)

    def draw_more(sampler, logits):  # Making a generation costs far more than a draw.
        for _ in range(PER_SEED - 1):
            counts[sampler.pick(logits)] += 1

    for seed in range(draws // PER_SEED):
        generation = runner.begin(STORY, resolution, {"seed": seed}, observe=draw_more)
        counts[next(generation).tokens[0].id] += 1
    for token, prob in expected.items():
        assert abs(counts[token] - draws * prob) < 4.5 * np.sqrt(draws * prob * (1 - prob)) + 1


@pytest.mark.parametrize("fields", [{}, {"temperature": 0}, {"mirostat": 1}, {"mirostat": 2}])
def test_the_last_stage_is_what_a_generation_reports(runner, generate, fields):
    final = runner.preview(STORY, resolve(**fields), top=5).stages[-1]
    (token,) = generate(STORY, n_predict=1, n_probs=5, post_sampling_probs=True, **fields).details
    assert {c.id: c.prob for c in final.top} == pytest.approx({c.id: c.prob for c in token.top})


def test_each_stage_tells_what_it_kept_and_cut(runner):
    preview = runner.preview(STORY, resolve(top_k=3, top_p=1, min_p=0, temperature=2), top=5)
    model, top_k, temperature, draw = preview.stages
    assert [stage.label for stage in preview.stages] == [
        "model",
        "top_k 3",
        "temperature 2",
        "draw",
    ]
    assert (model.kept, top_k.kept, draw.kept) == (49152, 3, 3)
    assert top_k.cut == pytest.approx(1 - sum(model.probs[:3]))
    assert top_k.probs[3:] == (0, 0)
    assert top_k.entropy == pytest.approx(-sum(p * np.log2(p) for p in top_k.probs[:3]))
    assert top_k.entropy < temperature.entropy < np.log2(3)
    assert (temperature.cut, temperature.changed, draw.changed) == (0, True, False)
    json.dumps(preview.to_dict(), allow_nan=False)


def test_stages_are_labelled_as_resolve_prints_the_chain(runner):
    more = {"dry_multiplier": 1, "typical_p": 0.9, "top_n_sigma": 4, "dynatemp_range": 0.5}
    resolution = resolve(ignore_eos=True, **MIXED, **more)
    labels = [stage.label for stage in runner.preview(STORY, resolution).stages[1:]]
    assert " → ".join(labels) == chain_text(resolution.config)


def test_a_token_that_the_chain_lifts_joins_the_candidates(runner):
    preview = runner.preview(STORY, resolve(logit_bias={" tax": 30}), top=2)
    assert preview.candidates[2].text == " tax"
    assert preview.stages[-1].probs[2] == 1


def test_another_config_for_the_same_prompt_decodes_nothing(runner, monkeypatch):
    runner.preview(CHAT, resolve(), steps=3)
    monkeypatch.delattr(lib, "llama_decode")
    cold, hot = (
        runner.preview(CHAT, resolve(temperature=value, cache_prompt=False, n_predict=0))
        for value in (0.2, 2)
    )
    assert cold.stages[0] == hot.stages[0]
    assert cold.stages[-1].entropy < hot.stages[-1].entropy


@pytest.mark.parametrize("fields", [MIXED, {"mirostat": 2, "grammar": "root ::= [^e]*"}])
def test_watching_a_generation_does_not_change_it(runner, generate, fields):
    preview = runner.preview(STORY, resolve(**fields), steps=8)
    assert preview.text == generate(STORY, n_predict=8, **fields).text


def test_steps_expose_a_stage_that_is_on_but_idle(runner):
    resolution = resolve(top_k=2, top_p=1, min_p=1e-9, ignore_eos=True)
    activity = {stage.name: stage for stage in runner.preview(STORY, resolution, steps=5).activity}
    assert (activity["top_k"].steps, activity["top_k"].cut_steps) == (5, 5)
    assert (activity["min_p"].cut_steps, activity["min_p"].changed_steps) == (0, 0)
    assert (activity["temperature"].cut_steps, activity["temperature"].changed_steps) == (0, 5)


def test_the_number_of_candidates_is_bounded(runner):
    with pytest.raises(ConfigError, match="from 1 to 100"):
        runner.preview(STORY, resolve(), top=0)


def test_the_command_draws_bars_and_names_what_cut_each_token(engine_command):
    arguments = ("-", "--raw", "--top-k", 2, "--top-p", 1, "--min-p", 1e-9, "--steps", 3)
    lines = engine_command("preview", *arguments, input=STORY).stdout.splitlines()
    assert sum("cut by top_k" in line for line in lines) == 8
    assert sum(line.count("%") == 2 and "█" in line for line in lines) == 2
    assert [line.split()[0] for line in lines if "idle" in line] == ["min_p"]
    data = json.loads(engine_command("preview", *arguments, "--format", "json", input=STORY).stdout)
    assert [stage["name"] for stage in data["stages"]] == ["model", *data["resolution"]["chain"]]
