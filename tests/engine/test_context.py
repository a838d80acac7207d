import pytest

from llmprofiles import EngineError
from llmprofiles.engine.native import lib
from tests.engine.conftest import STORY, context_length, load, raises_code, resolve


def test_a_shared_start_is_not_decoded_again(generate, runner):
    first = generate(STORY, n_predict=4, ignore_eos=True)
    longer = generate([*first.prompt_tokens, *first.tokens[:2], 28], n_predict=1)
    assert longer.cached_tokens == len(first.prompt_tokens) + 2
    assert longer.timings["prompt_n"] == 1
    shorter = generate(first.prompt_tokens[:4], n_predict=1, n_probs=1000)
    assert shorter.cached_tokens == 3
    fresh = generate(first.prompt_tokens[:4], n_predict=1, n_probs=3, cache_prompt=False)
    chances = {candidate.id: candidate.prob for candidate in shorter.details[0].top}
    for candidate in fresh.details[0].top:
        assert chances[candidate.id] == pytest.approx(candidate.prob, abs=0.05)


def test_context_shift_goes_on_to_the_training_context_and_no_further(edited_model):
    short = edited_model(context_length(8192), context_length(40))
    resolution = resolve(ignore_eos=True, context_shift=True, n_keep=2)
    with load(short, n_ctx=16, context_shift=True) as runner:
        first, second = (runner.generate(STORY, resolution).wait() for _ in range(2))
    assert len(first.prompt_tokens) + len(first.tokens) == 40
    assert first.finish_reason == "length"
    assert second.cached_tokens == 2, "shifted tokens must not be reused"


def test_runtime_settings_reach_llama_cpp(model, monkeypatch):
    layers = []
    real_load = lib.llama_model_load_from_file

    def spy(path, params):
        layers.append(params.n_gpu_layers)
        return real_load(path, params)

    monkeypatch.setattr(lib, "llama_model_load_from_file", spy)
    with load(model, n_gpu_layers=7, n_batch=64, n_threads=3) as runner:
        context = runner._context.cache.pointer
        assert (layers, lib.llama_n_batch(context), lib.llama_n_threads(context)) == ([7], 64, 3)


def test_a_model_that_llama_cpp_refuses_gives_its_reason(edited_model):
    with raises_code(EngineError, "cannot_load_model") as caught:
        load(edited_model(b"token_embd.weight", b"token_xxxx.weight"))
    caught.match(r"could not load .*token_embd\.weight")
