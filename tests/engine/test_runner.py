import subprocess
import sys
import threading

import psutil
import pytest

from llmprofiles import ConfigError, EngineError, Resolver, RuntimeConfig
from llmprofiles.engine import Runner
from llmprofiles.engine.native import lib
from tests.engine.conftest import CHAT, LOOP, NO_TRUNCATION, STORY, context_length, load, resolve

LONG = "The quick brown fox jumps over the lazy dog. " * 40


def test_chunks_add_up_to_the_text_and_the_tokens(runner):
    with runner.generate(STORY, resolve(n_predict=6, ignore_eos=True)) as generation:
        chunks = list(generation)
    assert "".join(chunk.text for chunk in chunks) == generation.text
    assert runner.detokenize([chunk.tokens[0].id for chunk in chunks]) == generation.text
    assert (generation.finish_reason, generation.timings["predicted_n"]) == ("length", 6)


def test_a_chat_ends_at_the_models_end_of_turn(generate):
    ending = {"grammar": 'root ::= "Hi." .*', "logit_bias": {"<|im_end|>": 100}}
    result = generate([{"role": "user", "content": "Say hi."}], n_predict=40, **ending)
    assert (result.finish_reason, result.stop_type) == ("stop", "eos")
    assert result.details[-1].is_end
    assert "<|" not in result.text


def test_text_ids_and_a_mix_of_both_are_the_same_prompt(runner):
    ids = runner.tokenize(STORY)
    for prompt in (STORY, ids, [*ids[:2], runner.detokenize(ids[2:])]):
        assert runner.generate(prompt, resolve()).prompt_tokens == tuple(ids)


@pytest.mark.parametrize(
    ("prompt", "complaint"),
    [
        ("", "empty"),
        ([], "empty"),
        ([{"role": "user", "content": " "}], "empty"),
        (LONG * 2, "801 tokens, which leaves no room in a context of 512"),
        ("word " * 1_000_000, "5,000,000 characters"),
        ([1, 49152], "no token 49152"),
        ([-1], "no token -1"),
        ([2**70], "no token"),
        ([1, 2.5], r"prompt\[1\] is 2.5"),
        ([True], r"prompt\[0\] is true"),
        (None, "the prompt is null"),
        ({"role": "user"}, "give text, token ids or messages"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_prompt_is_refused_before_the_first_chunk(runner, prompt, complaint):
    with pytest.raises(ConfigError, match=complaint):
        runner.generate(prompt, resolve())


def test_nul_and_lone_surrogates_in_a_prompt_do_no_harm(runner):
    tokens = runner.generate("a\0b\ud800c", resolve()).prompt_tokens
    assert runner.detokenize(tokens).endswith("b?c")


@pytest.mark.parametrize("field", ["logit_bias", "penalty_prompt"])
def test_a_token_that_the_model_lacks_is_refused_where_it_was_set(runner, field):
    value = {"logit_bias": {"49152": 1}, "penalty_prompt": [49152]}[field]
    with pytest.raises(ConfigError, match="ids run from 0 to 49151") as caught:
        runner.generate(STORY, Resolver.load(env={}).resolve({field: value}))
    (problem,) = caught.value.problems
    assert (problem.field, problem.origin.layer) == (field, "request")


def test_what_the_engine_changes_gets_a_notice(runner):
    fields = {"n_probs": 5000, "dry_multiplier": 1, "dry_sequence_breakers": ["é" * 30], "n_ctx": 9}
    resolution = resolve(n_predict=1, logit_bias={" two words": 1}, **fields)
    generation = runner.generate(STORY, resolution).wait()
    expected = {"n_probs", "dry_sequence_breakers", "n_ctx", "logit_bias"}
    assert {notice.field for notice in generation.notices} == expected
    assert len(generation.details[0].top) == 1000


def test_typical_p_cuts_the_same_tokens_when_an_unlikely_one_is_banned(runner):
    def kept(**fields):
        resolution = resolve(**(NO_TRUNCATION | {"typical_p": 0.5}), **fields)
        preview = runner.preview(STORY, resolution, top=100)
        assert preview.notices == ()
        return {candidate.id for candidate in preview.stages[-1].top}

    # The two biases leave the other tokens the same probabilities, and only the ban gives a zero.
    assert kept(logit_bias=[[7, False]]) == kept(logit_bias=[[7, -10]])


def test_no_sampler_state_reaches_the_next_request(generate):
    for fields in (
        {"mirostat": 2, "mirostat_eta": 1},
        {
            "repeat_penalty": 2,
            "dry_multiplier": 1,
            "xtc_probability": 0.5,
            "grammar": "root ::= .+",
        },
    ):
        runs = [
            generate(prompt, n_predict=5, n_probs=5, post_sampling_probs=True, **fields).details
            for prompt in (STORY, LOOP, STORY)
        ]
        assert runs[0] == runs[2] != runs[1]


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


def test_a_character_that_spans_tokens_comes_whole(runner):
    resolution = resolve(n_predict=12, grammar='root ::= "🦊猫"')
    texts = [chunk.text for chunk in runner.generate(STORY, resolution)]
    assert len(texts) > 3
    assert [text for text in texts if text] == ["🦊", "猫"]


def test_a_control_token_is_hidden_but_can_be_a_stop_string(generate):
    fields = {"logit_bias": {"<|im_start|>": 100}, "n_predict": 2}
    assert generate(STORY, **fields).text == ""
    result = generate(STORY, stop="<|im_start|>", **fields)
    assert (result.text, result.stop_word, len(result.tokens)) == ("", "<|im_start|>", 1)


def test_cancelling_ends_the_stream(runner):
    generation = runner.generate(STORY, resolve(n_predict=50, ignore_eos=True))
    next(generation)
    generation.cancel()
    assert list(generation) == []
    assert (generation.finish_reason, len(generation.tokens)) == ("cancelled", 1)


def test_cancelling_acts_inside_one_batch_of_the_prompt(runner, generate):
    expected = generate(STORY, n_predict=4, cache_prompt=False).tokens

    class AfterSomeWork(threading.Event):
        asked = 0

        def is_set(self):
            self.asked += 1
            return self.asked > 30

    generation = runner.generate(LONG, resolve(n_predict=1), cancel=AfterSomeWork()).wait()
    assert (generation.finish_reason, generation.tokens) == ("cancelled", [])
    assert runner._context.tokens == []
    assert generate(STORY, n_predict=4).tokens == expected


def test_a_new_generation_cancels_an_unfinished_one(runner, generate):
    old = runner.generate(STORY, resolve(n_predict=50, ignore_eos=True))
    next(old)
    assert generate(LOOP, n_predict=2, ignore_eos=True).finish_reason == "length"
    assert (list(old), old.finish_reason) == ([], "cancelled")


def test_closing_frees_the_model_even_while_another_thread_generates(model, tmp_path):
    copy = tmp_path / "closing.gguf"
    copy.write_bytes(model.read_bytes())

    def is_mapped():
        return any(region.path == str(copy) for region in psutil.Process().memory_maps())

    others = set(psutil.Process().children())
    with load(copy) as runner:
        generation = runner.generate(STORY, resolve(grammar="root ::= .{2000}"))
        unstarted = runner.generate(STORY, resolve())
        next(generation)
        thread = threading.Thread(target=generation.wait)
        thread.start()
        assert is_mapped()
    thread.join()
    assert generation.finish_reason == "cancelled"
    assert not is_mapped()
    assert set(psutil.Process().children()) <= others
    for use in (
        unstarted.wait,
        lambda: runner.tokenize("a"),
        lambda: runner.generate("a", resolve()),
    ):
        with pytest.raises(EngineError, match="closed"):
            use()
    runner.close()


def test_a_full_context_ends_the_text(model):
    with load(model, n_ctx=12, n_batch=3) as runner:
        result = runner.generate(STORY, resolve(ignore_eos=True)).wait()
    assert len(result.prompt_tokens) + len(result.tokens) == 12
    assert (result.finish_reason, result.truncated) == ("length", True)


def test_context_shift_goes_on_to_the_training_context_and_no_further(edited_model):
    short = edited_model(context_length(8192), context_length(40))
    resolution = resolve(ignore_eos=True, context_shift=True, n_keep=2)
    with load(short, n_ctx=16, context_shift=True) as runner:
        first, second = (runner.generate(STORY, resolution).wait() for _ in range(2))
    assert len(first.prompt_tokens) + len(first.tokens) == 40
    assert first.finish_reason == "length"
    assert second.cached_tokens == 2, "shifted tokens must not be reused"


def test_runtime_settings_that_cannot_act_get_a_notice(edited_model):
    short = edited_model(context_length(8192), context_length(40))
    fields = {"n_threads": 1, "n_ctx": 100, "context_shift": True, "n_gpu_layers": 9}
    with Runner(RuntimeConfig(model=str(short), **fields)) as runner:
        fields = {notice.field for notice in runner.notices}
        assert runner.n_ctx == 40
    on_cpu = set() if lib.llama_supports_gpu_offload() else {"n_gpu_layers"}
    assert fields == {"n_ctx", "context_shift"} | on_cpu
    with load(short, n_ctx=None) as runner:
        assert (runner.n_ctx, runner.notices) == (40, ())


def test_runtime_settings_reach_llama_cpp(model, monkeypatch):
    layers, real_load = [], lib.llama_model_load_from_file

    def spy(path, params):
        layers.append(params.n_gpu_layers)
        return real_load(path, params)

    monkeypatch.setattr(lib, "llama_model_load_from_file", spy)
    with load(model, n_gpu_layers=7, n_batch=64, n_threads=3) as runner:
        context = runner._context.cache.pointer
        assert (layers, lib.llama_n_batch(context), lib.llama_n_threads(context)) == ([7], 64, 3)


def test_a_model_that_llama_cpp_refuses_gives_its_reason(edited_model):
    with pytest.raises(EngineError, match=r"could not load .*token_embd\.weight"):
        load(edited_model(b"token_embd.weight", b"token_xxxx.weight"))


def test_a_model_without_a_template_chats_in_chatml_and_says_so(edited_model):
    with load(edited_model(b"tokenizer.chat_template", b"tokenizer.chat_templat_")) as runner:
        generation = runner.generate(CHAT, resolve())
        assert runner.detokenize(generation.prompt_tokens).startswith("<|im_start|>user\n")
    assert [notice.field for notice in generation.notices] == ["chat_template"]


def test_fetching_and_receipts_need_no_llama_cpp_and_the_runner_says_how_to_get_it():
    program = (
        "import sys; sys.modules['llama_cpp'] = None\n"
        "import llmprofiles.models.fetch, llmprofiles.engine.receipt; print('imported')\n"
        "from llmprofiles.engine import Runner"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert "llama-cpp-python==" in done.stderr.splitlines()[-1]


FORKING = """
import os, sys
from llmprofiles import EngineError, Resolver
from llmprofiles.engine import Runner

flags = {"model": sys.argv[1], "n_threads": 2, "n_predict": 2, "grammar": "root ::= [0-9]{9}"}
resolution = Resolver.load(env={}, cli=flags).resolve()
with Runner(resolution.runtime) as runner:
    runner.generate("x", resolution).wait()
    if os.fork():
        os.wait()
        print(runner.generate("x", resolution).wait().text.isdigit())
    else:
        for use in (lambda: runner.generate("x", resolution), lambda: Runner(resolution.runtime)):
            try:
                use()
            except EngineError as error:
                print("forked" in str(error), flush=True)
"""


def test_a_runner_raises_after_a_fork_and_goes_on_in_the_parent(model):
    output = subprocess.check_output([sys.executable, "-c", FORKING, model], text=True, timeout=60)
    assert output.split() == ["True"] * 3
