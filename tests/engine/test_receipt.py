import hashlib
import json

import jsonschema
import pytest

from llmprofiles import ConfigError, Resolver
from llmprofiles.engine import Receipt, Runner, replay
from tests.engine.conftest import STORY, context_length, raises_code
from tests.library.test_host_fields import HouseConfig

# As the first release wrote it, less the defaults. It must open in every later one.
VERSION_1 = {
    "version": 1,
    "resolution": {
        "sampling": {"n_predict": 2, "seed": -1, "grammar": 'root ::= " 45"', "stop": []},
        "runtime": {"model": "old.gguf", "n_ctx": 64, "n_threads": 1},
    },
    "seed": 7,
    "prompt": {"text": "1, 2, 3,", "raw": True, "tokens": [33, 28, 216, 34, 28, 216, 35, 28]},
    "model": {"name": "old.gguf", "sha256": "0" * 64},
    "engine": {"version": "llama-cpp-python 0.0.1", "features": "CPU"},
    "tokens": [216, 36],
    "text": " 4",
    "finish_reason": "length",
}


@pytest.fixture
def record(engine_command, folder):
    def record(*args):
        done = engine_command("run", "-", "-n", 8, "--receipt", "run.json", *args, input=STORY)
        return done.stdout, json.loads((folder / "run.json").read_text())

    return record


def test_a_receipt_repeats_a_run_whose_seed_was_drawn(record, llmprof, model):
    text, receipt = record(
        *("--profile", "no-e", "--temp", 1.5, "--logit-bias", "28-inf", "--dry-multiplier", 1),
        *("--dry-sequence-breaker", "none", "--stop", r"\\n", "--system-prompt", "Rhyme."),
    )
    jsonschema.validate(receipt, json.loads(llmprof("schema", "receipt").stdout))
    assert receipt["resolution"]["sampling"]["seed"] == -1 != receipt["seed"]
    assert receipt["model"]["sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
    again = llmprof("replay", "run.json", env={"LLMPROF_TEMPERATURE": "0"})
    assert (again.exit_code, again.stdout, again.stderr) == (0, text, "")


def test_a_replay_that_differs_says_where_and_why(record, llmprof, write, edited_model):
    _, receipt = record("--raw", "--ignore-eos")
    receipt["tokens"][2] = 49151
    write("run.json", json.dumps(receipt))
    other = edited_model(context_length(8192), context_length(8000))
    result = llmprof("replay", "run.json", "--model", other)
    assert result.exit_code == 1
    assert "differs at token 3: it was 49151" in result.stderr
    assert f"SHA-256 was {receipt['model']['sha256']}, and is now" in result.stderr


def test_a_receipt_of_the_first_version_opens_and_tells_what_has_changed(llmprof, write, model):
    result = llmprof("replay", write("old.json", json.dumps(VERSION_1)), "--model", model)
    assert (result.exit_code, result.stdout) == (0, " 4\n")
    assert "the tokens match, though the engine was llama-cpp-python 0.0.1" in result.stderr


@pytest.mark.parametrize(
    ("content", "code", "complaint"),
    [
        ('{"version": 1,', "not_a_receipt", "old.json:1:15: this is not a receipt"),
        ("[" * 100_000, "not_a_receipt", "not a receipt"),
        ("[]", "not_a_receipt", "not a receipt"),
        ({"version": 2}, "newer_version", "upgrade llmprofiles"),
        ({"tokens": ["a"]}, "damaged_receipt", "damaged at tokens.0"),
        ({"resolution": {"sampling": {"top_p": 7}, "runtime": {}}}, "invalid", "old.json: top_p"),
        ({}, "model_not_found", "give the model's place with --model"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_receipt_that_cannot_be_replayed_exits_2(llmprof, write, content, code, complaint):
    write("old.json", content if isinstance(content, str) else json.dumps(VERSION_1 | content))
    result = llmprof("replay", "old.json")
    assert (result.exit_code, result.codes) == (2, [code])
    assert complaint in result.stderr


def test_only_a_receipt_or_a_report_is_replaced(engine_command, write):
    prompt = write("p.txt", "Hello")
    for command in (("run", "--receipt"), ("compare", "--sweep", "seed=1", "--seeds", 1, "--html")):
        name, *flags = command
        refused = engine_command(name, "p.txt", "-n", 1, *flags, "p.txt")
        assert (refused.exit_code, prompt.read_text()) == (2, "Hello")
        for _ in range(2):
            assert engine_command(name, "p.txt", "-n", 1, *flags, name).exit_code == 0


def test_a_host_writes_and_replays_a_receipt_from_python(model, folder, llmprof):
    cli = {"model": model, "n_ctx": 128, "n_threads": 1, "n_predict": 6}
    resolver = Resolver.load(env={}, cli=cli, config=HouseConfig)
    messages = [{"role": "system", "content": "Rhyme."}, {"role": "user", "content": "Hi"}]
    with Runner(resolver.runtime) as runner:
        generation = runner.generate(messages, resolver.resolve({"top_a": 0.5}))
        with raises_code(ConfigError, "generation_unfinished"):
            runner.receipt(generation)
        runner.receipt(generation.wait()).save("r.json")
    assert [notice.field for notice in generation.notices] == ["top_a"]
    receipt = Receipt.load("r.json")
    assert receipt.prompt.text == "system: Rhyme.\n\nuser: Hi"
    again = replay(receipt)
    assert (again.matches, again.text, again.changes) == (True, generation.text, [])
    assert llmprof("replay", "r.json").exit_code == 0
    receipt.tokens[0] = 49151
    assert "differs at token 1" in replay(receipt).difference
