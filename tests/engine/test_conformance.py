"""After the chain, each step's distribution is the one that a real llama-server has.

One seed need not give the same tokens in two builds, so our runner is fed the server's tokens.
"""

import numpy as np
import pytest

from llmprofiles.engine.sampler import Sampler
from llmprofiles.settings.value_types import LISTABLE
from tests.conftest import http_json, llama_server
from tests.engine.conftest import LOOP, NO_TRUNCATION, STORY, load, resolve
from tests.engine.references import total_variation

STEPS = 4
PROMPTS = {
    "story": STORY,
    "loop": LOOP,
    "chat": "<|im_start|>user\nName a city, a city by the sea.<|im_end|>\n<|im_start|>assistant\n",
}
ONLY = NO_TRUNCATION | {"top_k": 300}
ADAPTIVE = {"samplers": ["min_p", "adaptive_p"], "n_predict": 1}
CONFIGS = {
    "defaults": {},
    "greedy": {"temperature": 0},
    "cold": ONLY | {"temperature": 0.3},
    "hot": ONLY | {"temperature": 1.8},
    "dynatemp": {"dynatemp_range": 0.5},
    "dynatemp exponent": ONLY | {"dynatemp_range": 1, "dynatemp_exponent": 0.6},
    "top_k": ONLY | {"top_k": 5},
    "top_p": NO_TRUNCATION | {"top_p": 0.6},
    "min_p": NO_TRUNCATION | {"min_p": 0.1, "temperature": 1.4},
    "typical": ONLY | {"typical_p": 0.5},
    "top_n_sigma": NO_TRUNCATION | {"top_n_sigma": 1, "temperature": 1.5},
    "xtc": {"xtc_probability": 1, "xtc_threshold": 0.05},
    "xtc min_keep": {"xtc_probability": 1, "xtc_threshold": 0.02, "min_keep": 6},
    "min_keep": {"top_p": 0.1, "min_p": 0.5, "typical_p": 0.3, "min_keep": 4},
    "repeat": {"repeat_penalty": 1.3},
    "repeat window": {"repeat_penalty": 1.5, "repeat_last_n": 3},
    "repeat whole context": {"repeat_penalty": 0.8, "repeat_last_n": -1},
    "presence": {"presence_penalty": 2.5},
    "frequency": {"frequency_penalty": 1.5},
    "greedy with penalties": {"temperature": 0, "presence_penalty": 6},
    "dry": {"dry_multiplier": 0.8},
    "dry tuned": {"dry_multiplier": 2, "dry_base": 1.1, "dry_allowed_length": 1},
    "dry window": {"dry_multiplier": 3, "dry_penalty_last_n": 9, "dry_sequence_breakers": ["fox"]},
    "bias": {"logit_bias": [[1838, 3], [" owl", -4], [" young man", 2], ["The", False]]},
    "ignore_eos": {"ignore_eos": True, "logit_bias": [[2, 30]]},
    "temperature first": {"samplers": ["temperature", "top_k", "min_p"], "temperature": 1.5},
    "penalties last": {"samplers": ["top_k", "temperature", "penalties"], "repeat_penalty": 1.2},
    "dry after top_p": {"samplers": ["top_k", "top_p", "dry", "min_p"], "dry_multiplier": 0.1},
    "everything": {
        "repeat_penalty": 1.1,
        "dry_multiplier": 0.3,
        "top_n_sigma": 3,
        "xtc_probability": 1,
        "dynatemp_range": 0.3,
        "min_keep": 2,
    },
    "grammar": {"grammar": "root ::= [^eE]*"},
    "grammar with penalties": {"grammar": "root ::= [0-9]+", "frequency_penalty": 0.5},
    # These learn from their own draws, so test_fields.py follows their later steps.
    "mirostat 1": {"mirostat": 1, "mirostat_tau": 3, "n_predict": 1},
    "mirostat 2": {"mirostat": 2, "mirostat_tau": 4, "temperature": 1.2, "n_predict": 1},
    "adaptive_p": ADAPTIVE | {"adaptive_target": 0.2},
}


@pytest.fixture(scope="module")
def server(model_f32):
    exact = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")
    with llama_server("-m", model_f32, "-c", 256, "-np", 1, "--context-shift", *exact) as url:
        yield url


@pytest.fixture(scope="module")
def exact_runner(model_f32):
    with load(model_f32, f32_cache=True, n_ctx=256) as runner:
        yield runner


def test_the_configs_cover_every_stage_that_llama_server_has():
    covered = {stage for fields in CONFIGS.values() for stage in resolve(**fields).chain}
    assert covered == {*LISTABLE, "logit_bias", "mirostat", "dist", "greedy"} - {"tfs_z"}


@pytest.mark.peer
@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("prompt", PROMPTS)
def test_each_step_has_llama_servers_distribution(prompt, config, check_steps):
    check_steps(PROMPTS[prompt], resolve(**({"n_predict": STEPS} | CONFIGS[config])))


@pytest.mark.peer
def test_a_context_shift_forgets_the_same_tokens_as_llama_servers(check_steps, exact_runner):
    prompt = exact_runner.tokenize(" ".join(f"{STORY} tale number {i}." for i in range(30)))[:252]
    fields = {"context_shift": True, "n_keep": 7, "n_discard": 100, "n_predict": 8}
    assert check_steps(prompt, resolve(**ONLY, **fields)).truncated


@pytest.fixture
def check_steps(server, exact_runner, monkeypatch, record_property):
    def check_steps(prompt, resolution):
        theirs = ask(server, prompt, resolution)
        steps = iter(theirs)
        distances = []
        real_pick = Sampler.pick

        def pick(sampler, logits):
            step = next(steps)
            expected = dense({c["id"]: c["prob"] for c in step["top_probs"]}, len(logits))
            ours = outcomes(sampler, logits, real_pick, monkeypatch)
            distances.append(min(total_variation(expected, probs) for probs in ours))
            return step["id"]

        monkeypatch.setattr(Sampler, "pick", pick)
        generation = exact_runner.generate(prompt, resolution).wait()
        record_property("distances", list(map(float, distances)))
        assert generation.tokens == [step["id"] for step in theirs]
        assert max(distances) < 0.005
        return generation

    return check_steps


def ask(server, prompt, resolution):
    body = {k: v for k, v in resolution.to_dict()["sampling"].items() if v is not None}
    body["samplers"] = [stage for stage in body["samplers"] if stage != "tfs_z"]
    if body["repeat_last_n"] == -1:  # Newer builds refuse it.
        body["repeat_last_n"] = 256
    body |= {"prompt": prompt, "n_probs": 2000, "post_sampling_probs": True}
    return http_json(f"{server}/completion", body)["completion_probabilities"]


def outcomes(sampler, logits, real_pick, monkeypatch):
    """Under a grammar, the server reports its first draw if that passed, and else its second."""
    if sampler.constraint is None:
        real_pick(sampler, logits)
        yield last_probabilities(sampler, len(logits))
        return
    for passes in (True, False):
        monkeypatch.setattr(sampler.constraint, "allows", lambda _, passes=passes: passes)
        real_pick(sampler, logits)
        yield last_probabilities(sampler, len(logits))


def last_probabilities(sampler, size):
    distribution = sampler.last_distribution()
    return dense(dict(zip(distribution.ids, distribution.probs, strict=True)), size)


def dense(probs, size):
    array = np.zeros(size)
    array[list(probs)] = list(probs.values())
    return array
