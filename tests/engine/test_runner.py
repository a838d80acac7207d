import subprocess
import sys
import threading

import psutil

from llmprofiles import EngineError, RuntimeConfig
from llmprofiles.engine import Runner
from llmprofiles.engine.native import lib
from tests.engine.conftest import CHAT, STORY, codes, context_length, load, raises_code, resolve


def test_what_the_engine_changes_gets_a_notice(runner):
    fields = {"n_probs": 5000, "dry_multiplier": 1, "dry_sequence_breakers": ["é" * 30], "n_ctx": 9}
    resolution = resolve(n_predict=1, logit_bias={" two words": 1}, **fields)
    generation = runner.generate(STORY, resolution).wait()
    assert {notice.field: notice.code for notice in generation.notices} == {
        "n_probs": "too_many_probs",
        "dry_sequence_breakers": "breakers_cut",
        "n_ctx": "fixed_at_load",
        "logit_bias": "bias_spans_tokens",
    }
    assert len(generation.details[0].top) == 1000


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
        with raises_code(EngineError, "runner_closed"):
            use()
    runner.close()


def test_runtime_settings_that_cannot_act_get_a_notice(edited_model):
    short = edited_model(context_length(8192), context_length(40))
    fields = {"n_threads": 1, "n_ctx": 100, "context_shift": True, "n_gpu_layers": 9}
    with Runner(RuntimeConfig(model=str(short), **fields)) as runner:
        assert runner.n_ctx == 40
    expected = {"n_ctx": "context_past_training", "context_shift": "never_shifts"}
    if not lib.llama_supports_gpu_offload():
        expected["n_gpu_layers"] = "no_gpu"
    assert {notice.field: notice.code for notice in runner.notices} == expected
    with load(short, n_ctx=None) as runner:
        assert (runner.n_ctx, runner.notices) == (40, ())


def test_a_model_without_a_template_chats_in_chatml_and_says_so(edited_model):
    with load(edited_model(b"tokenizer.chat_template", b"tokenizer.chat_templat_")) as runner:
        generation = runner.generate(CHAT, resolve())
        assert runner.detokenize(generation.prompt_tokens).startswith("<|im_start|>user\n")
    assert codes(generation.notices) == ["no_chat_template"]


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
                print(error.code, flush=True)
"""


def test_a_runner_raises_after_a_fork_and_goes_on_in_the_parent(model):
    output = subprocess.check_output([sys.executable, "-c", FORKING, model], text=True, timeout=60)
    assert output.split() == ["forked", "forked", "True"]
