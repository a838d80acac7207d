"""Many sequences in one batch, each as it would be alone."""

import itertools
import threading

import numpy as np
import pytest

from llmprofiles import ConfigError, EngineError
from llmprofiles.engine.context import KVCache
from llmprofiles.engine.tokens import softmax
from tests.engine.conftest import CHAT, LOOP, NO_TRUNCATION, STORY, load, raises_code, resolve
from tests.engine.thinking_templates import OPENS


def saying(text):
    return resolve(grammar=f'root ::= "{text}"', n_predict=40)


def test_each_sequence_has_the_distribution_that_it_has_alone(model_f32):
    """The lengths differ, so slots are refilled, copied from each other, moved down and shifted."""
    prompts = [STORY, LOOP, STORY, f"{STORY} small", "1, 2, 3,", LOOP + LOOP[-15:]]
    fields = NO_TRUNCATION | {"ignore_eos": True, "context_shift": True, "n_keep": 2}
    jobs = [
        (prompt, resolve(seed=seed, n_predict=length, **fields))
        for seed, (prompt, length) in enumerate(zip(prompts, (2, 5, 3, 2, 4, 9), strict=True))
    ]

    def begin(job, steps, forced=None):
        def observe(_, logits):
            steps.append(softmax(logits))
            if forced:  # A close draw may fall either way, so both follow the batch's tokens.
                logits[forced[len(steps) - 1]] = 1e4

        return runner.begin(*job, {"cache_prompt": not forced}, observe=observe)

    with load(model_f32, f32_cache=True, n_ctx=24, context_shift=True) as runner:
        seen = [[] for _ in jobs]
        together = list(runner.batch(map(begin, jobs, seen), 3, 1024))
        assert together[2].cached_tokens > 0
        assert together[-1].truncated
        for job, generation, steps in zip(jobs, together, seen, strict=True):
            alone = []
            begin(job, alone, generation.tokens).wait()
            distances = np.abs(np.array(steps) - np.array(alone)).sum(axis=1) / 2
            assert len(distances) == job[1].config.n_predict
            assert distances.max() < 0.005


def test_each_sequence_keeps_its_own_grammar_samplers_and_thought(runner):
    owls = {"logit_bias": {" owl": 100}, "n_predict": 12}
    jobs = [
        (STORY, saying("one two three four")),
        (CHAT, resolve(chat_template=OPENS, reasoning_budget=2, json_schema={"const": 7}, **owls)),
        (STORY, saying("five")),
        (STORY, resolve(n_predict=0)),
        (STORY, resolve(logit_bias={" fox": 100}, stop="fox fox fox")),
        (STORY, saying("six seven")),
    ]
    done = list(runner.generate_many(jobs, parallel=3))
    assert [generation.text.strip() for generation in done] == [
        "one two three four",
        "7",
        "five",
        "",
        "",
        "six seven",
    ]
    assert [generation.reasoning.strip() for generation in done] == ["", "owl owl", "", "", "", ""]
    assert [generation.stop_type for generation in done] == [
        "eos",
        "eos",
        "eos",
        "limit",
        "word",
        "eos",
    ]
    assert not runner._gbnf_process._numbers, "the matcher keeps nothing of a finished sequence"


def test_new_prompts_share_a_decode_and_equal_ones_are_decoded_once(runner, monkeypatch):
    decoded = []
    extend = KVCache.extend

    def counting(cache, more, cancelled):
        decoded.append([len(tokens) for tokens in more.values()])
        return extend(cache, more, cancelled)

    monkeypatch.setattr(KVCache, "extend", counting)
    prompts = [[11, 12, 13, 14], [21, 22, 23], [11, 12, 13, 14], [11, 12, 13, 15, 16]]
    list(runner.generate_many([(p, resolve(n_predict=1)) for p in prompts], parallel=4))
    assert decoded == [[3, 2], [0, 1]]


def test_one_at_a_time_decodes_what_a_single_run_does(runner):
    jobs = [(prompt, resolve(n_predict=2, n_probs=3)) for prompt in (STORY, STORY, f"{STORY} cat")]
    done = list(runner.generate_many(jobs, parallel=1))
    assert [generation.cached_tokens for generation in done] == [0, len(done[1].prompt_tokens), 0]
    for generation, job in zip(done, jobs, strict=True):
        assert generation.details == runner.begin(*job, {"cache_prompt": False}).wait().details


@pytest.mark.parametrize("parallel", [1, 3])
def test_a_failure_is_its_own_and_bad_input_comes_in_its_turn(runner, parallel):
    stuck = resolve(grammar='root ::= "é" [^\\x00-\\U0010ffff]', n_predict=9)
    jobs = [(STORY, stuck), (STORY, saying("fine")), ("", resolve())]
    batch = runner.generate_many(jobs, parallel=parallel)
    failed = next(batch)
    fine = next(batch)
    assert (failed.finish_reason, fine.text) == ("error", "fine")
    assert failed.error.code == "dead_end"
    with raises_code(ConfigError, "invalid") as caught:
        next(batch)
    assert caught.value.problems[0].field == "prompt"


def test_the_cache_grows_with_the_jobs_and_stays_within_its_bound(runner):
    short = (STORY, resolve(n_predict=1))
    endless = (STORY, resolve(grammar='root ::= "a"'))
    with runner.generate_many([short, endless], parallel=4, cache_mib=30) as batch:
        next(batch)
        assert (batch.slots, batch.slot_tokens) == (4, 256)
        layers = 30
        width = 192  # The test model has this for its keys, and as much for its values, in F16.
        assert batch.cache_bytes == pytest.approx(4 * 256 * layers * width * 2 * 2, rel=0.01)
        assert next(batch).text == "a"
        assert (batch.slots, batch.slot_tokens) == (2, 512)
        assert batch.cache_bytes <= 30 << 20
        assert batch.notices[-1].code == "fewer_slots"
        assert "4 do not fit in 30 MiB" in batch.notices[-1].message


def test_endless_jobs_are_read_as_needed_and_can_be_cancelled(runner):
    cancel = threading.Event()
    jobs = itertools.repeat((STORY, resolve(n_predict=1)))
    batch = runner.generate_many(jobs, parallel=2, cancel=cancel)
    with raises_code(ConfigError, "generation_batched"):
        runner.receipt(next(batch))
    cancel.set()
    assert list(batch) == []
    assert len(runner._context._caches) == 1


def test_closing_the_runner_ends_a_batch(model):
    with load(model) as runner:
        batch = runner.generate_many([(STORY, resolve(n_predict=n)) for n in (1, 3)], parallel=2)
        next(batch)
    with raises_code(EngineError, "runner_closed"):
        next(batch)
