import json

import jsonschema
import pytest

from llmprofiles import ConfigError, EngineError
from llmprofiles.engine.constraints.gbnf import GbnfConstraint, GbnfProcess
from tests.engine.conftest import CHAT, STORY, raises_code, resolve

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 18, "maximum": 65},
        "tags": {"type": "array", "items": {"enum": ["a", 'q"\\']}, "minItems": 1, "maxItems": 2},
    },
    "required": ["name", "age", "tags"],
    "additionalProperties": False,
}


@pytest.fixture
def masked_sizes(monkeypatch):
    sizes = []
    real_mask = GbnfConstraint.mask

    def mask(grammar, candidates):
        sizes.append(len(candidates.remaining))
        return real_mask(grammar, candidates)

    monkeypatch.setattr(GbnfConstraint, "mask", mask)
    return sizes


def test_a_grammar_that_allows_every_draw_masks_nothing_and_changes_nothing(generate, masked_sizes):
    free = generate(STORY, n_predict=8)
    assert generate(STORY, n_predict=8, grammar="root ::= .*").tokens == free.tokens
    assert masked_sizes == []


def test_the_whole_vocabulary_is_masked_only_if_too_few_likely_tokens_fit(generate, masked_sizes):
    refused_first = {"grammar": "root ::= [^e]*", "logit_bias": {" the": 100}}
    assert "e" not in generate(STORY, n_predict=12, **refused_first).text
    assert 0 < max(masked_sizes) < 2000
    assert generate(STORY, n_predict=1, grammar='root ::= "~"').text == "~"
    assert masked_sizes[-1] == 49152


def test_output_under_a_schema_is_valid(generate):
    result = generate(CHAT, json_schema=PERSON)
    assert (result.finish_reason, result.notices) == ("stop", [])
    jsonschema.validate(json.loads(result.text), PERSON)


def test_json_that_is_cut_short_says_so(generate):
    assert generate(CHAT, json_schema=PERSON, n_predict=3).finish_reason == "length"
    result = generate(CHAT, json_schema=PERSON, stop="name")
    assert (result.finish_reason, result.notices[0].code) == ("length", "stop_cut_json")


@pytest.mark.parametrize("ban", [{"ignore_eos": True}, {"logit_bias": [[2, False]]}])
def test_a_grammar_with_the_end_of_text_banned_is_refused(runner, ban):
    with pytest.raises(ConfigError, match="could never finish") as caught:
        runner.generate(STORY, resolve(grammar='root ::= "a"', **ban))
    assert caught.value.problems[0].field in ban


def test_a_grammar_that_only_the_model_can_fault_is_refused_quietly(runner, capfd):
    with pytest.raises(ConfigError, match=r"--grammar: .*invalid token '<no-such-token>'"):
        runner.generate(STORY, resolve(grammar="root ::= <no-such-token>"))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"grammar": r'root ::= "a" [^\x00-\U0010FFFF]'}, "dead_end"),
        ({"grammar": 'root ::= "~"', "logit_bias": {"~": False}}, "no_token_left"),
    ],
)
def test_a_dead_end_is_an_error(generate, fields, code):
    with raises_code(EngineError, code):
        generate(STORY, **fields)


def test_a_grammar_that_blows_up_is_ended_and_the_next_one_works(generate):
    doubling = 'root ::= . root "x" | . root "y" | . root "z" | "~"'
    with raises_code(EngineError, "constraint_too_costly") as caught:
        generate(STORY, grammar=doubling)
    caught.match("so ambiguous")
    assert generate(STORY, grammar='root ::= "ok"').text == "ok"


def test_a_generation_outlives_other_grammars_and_the_loss_of_the_process(runner):
    generation = runner.generate(STORY, resolve(grammar='root ::= "1 2 3 4"'))
    next(generation)
    runner.generate(STORY, resolve(grammar='root ::= "other"'))
    next(generation)
    worker = runner._gbnf_process._process
    worker.kill()
    worker.wait()
    assert generation.wait().text == "1 2 3 4"


def test_a_worker_that_is_killed_from_outside_is_not_blamed_on_the_grammar(runner, monkeypatch):
    supervisor = runner._gbnf_process
    start = supervisor._start

    def start_and_kill():
        worker = start()
        worker.kill()
        return worker

    def kill_once():
        monkeypatch.setattr(supervisor, "_start", start)
        return start_and_kill()

    resolution = resolve(grammar="root ::= [0-9]{3}")
    supervisor.close()
    monkeypatch.setattr(supervisor, "_start", start_and_kill)
    with raises_code(EngineError, "worker_ended") as caught:
        runner.generate("x", resolution)
    caught.match("matches grammars ended twice, with status -9; check whether the system")
    monkeypatch.setattr(supervisor, "_start", kill_once)
    assert runner.generate("x", resolution).wait().text.isdigit()


def test_a_model_that_has_moved_is_not_blamed_on_the_grammar(tmp_path):
    with raises_code(EngineError, "worker_ended") as caught:
        GbnfConstraint(GbnfProcess(tmp_path / "gone.gguf"), 'root ::= "a"')
    caught.match("gone.gguf has not been moved")
