"""The splitter on plain bytes, and the test model steered into each way of thinking."""

import json
from itertools import pairwise

import pytest

from llmprofiles.engine import Receipt, replay
from llmprofiles.engine.sampler import Sampler
from llmprofiles.engine.thinking import SplitBytes, ThoughtSplitter
from llmprofiles.parsing.chat_template import THOUGHT_FORMATS
from llmprofiles.settings.thinking import CUT_SHORT
from tests.engine.conftest import CHAT, codes, load, resolve
from tests.engine.thinking_templates import ALWAYS, CHANNELS, CHOOSES, MAY, OPENS, THOUGHT_CHANNEL

ANALYSIS = "<|channel|>analysis<|message|>"
TO_FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
END = "<|im_end|>"
OWLS = {"logit_bias": {" owl": 100}, "chat_template": OPENS}
SEVEN = {"json_schema": {"const": 7}}
OWL_FLAGS = ("--chat-template", OPENS, "--logit-bias", '{" owl": 100}', "--reasoning-budget", 2)
NEXT = "<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
REPLIES = [
    ("think", "start", "<think>\né < b\n\n</th\n</think>\n\nSo 🦊\n", "é < b\n\n</th", "So 🦊\n"),
    ("think", "start", "\n<think></think>\nSo", "", "So"),
    ("think", "thought", "Hm.</think>So", "Hm.", "So"),
    ("think", "thought", "a</think>\n<think>b</think>So", "a\nb", "So"),
    ("think", "thought", "Hm </thi", "Hm </thi", ""),
    ("think", "after_thought", "\n\nSo", "", "So"),
    ("think", "start", "<thead> <think>a</think>", "", "<thead> <think>a</think>"),
    ("think", "start", "<th", "", "<th"),
    ("minimax", "start", "</mm:think>So", "", "So"),
    ("gemma", "start", "<|channel>thought\nHm.\n<channel|>So", "Hm.", "So"),
    ("harmony", "start", f"{ANALYSIS}Hm.{NEXT}{FINAL}So <", "Hm.", "So <"),
    ("harmony", "start", "<|channel|>final <|constrain|>json<|message|>{}", "", "{}"),
    ("harmony", "start", f"{FINAL}A{NEXT}{ANALYSIS}Hm.{NEXT}{FINAL}B", "Hm.", "AB"),
    *(
        (name, "start", f"{marks.opening}Hm.{marks.to_answer}So", "Hm.", "So")
        for name, marks in THOUGHT_FORMATS.items()
    ),
]


@pytest.mark.parametrize(("name", "phase", "reply", "thought", "answer"), REPLIES)
def test_a_reply_splits_alike_wherever_its_chunks_end(name, phase, reply, thought, answer):
    data = reply.encode()
    places = range(len(data) + 1)
    single_cuts = [[place] for place in places]
    even_cuts = [places[::size] for size in range(1, 8)]
    for cuts in single_cuts + even_cuts:
        splitter = ThoughtSplitter(THOUGHT_FORMATS[name], phase)
        splits = [splitter.feed(data[start:end]) for start, end in pairwise([0, *cuts, None])]
        splits.append(splitter.finish(is_whole=True))
        assert b"".join(split.thought for split in splits).decode() == thought, cuts
        assert b"".join(split.answer for split in splits).decode() == answer, cuts


def test_half_a_mark_is_no_answer_when_the_reply_is_cut_short():
    splitter = ThoughtSplitter(THOUGHT_FORMATS["harmony"], "thought")
    assert splitter.feed(b"Hm.<|end|><|start|>assi") == SplitBytes(thought=b"Hm.")
    assert splitter.finish(is_whole=False) == SplitBytes()


@pytest.fixture
def scripted(runner, monkeypatch):
    """Generate with a model that wants to write `parts`, and then to end."""
    wanted = []
    real_pick = Sampler.pick

    def pick(sampler, logits):
        if not sampler.thinking.forced:
            logits = logits.copy()
            logits[wanted.pop(0) if wanted else sampler.factory.vocabulary.eos] = 1000
        return real_pick(sampler, logits)

    def scripted(template, *parts, runner=runner, **fields):
        wanted[:] = [token for part in parts for token in runner.tokenize(part)]
        resolution = resolve(**({"chat_template": template, "n_predict": 80} | fields))
        generation = runner.generate(CHAT, resolution)
        chunks = list(generation)
        assert "".join(chunk.reasoning for chunk in chunks) == generation.reasoning
        assert "".join(text for text, _ in chunks) == generation.text
        return generation

    monkeypatch.setattr(Sampler, "pick", pick)
    return scripted


def parts(generation):
    return generation.reasoning, generation.text


THOUGHTS = pytest.mark.parametrize(
    ("template", "opening", "closing"),
    [
        (OPENS, "", "\n</think>\n\n"),
        (CHOOSES, "<think>\n", "\n</think>\n\n"),
        (THOUGHT_CHANNEL, "<|channel>thought\n", "<channel|>"),
        (CHANNELS, ANALYSIS, TO_FINAL),
    ],
    ids=["opened", "chosen", "gemma", "gpt-oss"],
)


@THOUGHTS
def test_a_stop_string_belongs_to_the_answer(scripted, template, opening, closing):
    result = scripted(template, opening, "One. Two.", closing, "Yes. No.", stop=".")
    assert (*parts(result), result.stop_word, result.notices) == ("One. Two.", "Yes", ".", [])


@THOUGHTS
def test_a_schema_binds_the_answer_and_not_the_thought(scripted, template, opening, closing):
    result = scripted(template, opening, "Hm.", closing, "Eight", **SEVEN)
    assert (result.reasoning, json.loads(result.text), result.finish_reason) == ("Hm.", 7, "stop")


@THOUGHTS
def test_the_budget_closes_the_thought(scripted, template, opening, closing):
    result = scripted(template, opening.strip(), " a b c d", reasoning_budget=2)
    assert parts(result) == ("a b", " c d" if template == CHANNELS else "c d")


@THOUGHTS
def test_an_end_inside_the_thought_still_meets_the_schema(scripted, template, opening, closing):
    result = scripted(template, opening, "Hm.", END, **SEVEN)
    assert (result.reasoning, json.loads(result.text)) == ("Hm.", 7)


def test_an_end_inside_the_thought_is_a_notice_without_a_schema(scripted):
    result = scripted(OPENS, "Hm.")
    assert parts(result) == ("Hm.", "")
    assert codes(result.notices) == ["ended_in_thinking"]


@pytest.mark.parametrize("wanted", ["Eight", "<b>", "\n\n\n" + " \n" * 90])
def test_a_schema_binds_a_model_that_chooses_not_to_think(scripted, wanted):
    result = scripted(CHOOSES, *wanted, **SEVEN)
    assert (result.reasoning, json.loads(result.text)) == ("", 7)


def test_a_grammar_may_start_as_the_tag_does(scripted):
    grammar = {"grammar": 'root ::= "<thead>"'}
    assert parts(scripted(CHOOSES, "<", "th", "ead>", **grammar)) == ("", "<thead>")
    thinks = scripted(CHOOSES, "<", "th", "ink>", "Hm", "</think>", "<thead>", **grammar)
    assert parts(thinks) == ("Hm", "<thead>")


def test_a_token_that_ends_the_tag_cannot_carry_text_past_the_grammar(scripted, runner):
    assert len(runner.tokenize(">,")) == 1
    assert parts(scripted(OPENS, "Hm", "</think", ">,")) == ("Hm", ",")
    assert json.loads(scripted(OPENS, "Hm", "</think", ">,", **SEVEN).text) == 7


def test_the_budget_waits_for_a_whole_character(scripted, runner):
    assert len(runner.tokenize("🦊")) > 1
    assert parts(scripted(OPENS, "🦊", "So", reasoning_budget=1)) == ("🦊", "So")


def test_a_second_thought_gets_what_the_first_left(scripted):
    first = [ANALYSIS, " a", "<|end|>"]
    result = scripted(CHANNELS, *first, ANALYSIS, " b" * 20, reasoning_budget=12)
    assert 0 < result.reasoning.count("b") < 11
    result = scripted(OPENS, " a b", "<think>", " c", reasoning_budget=2)
    assert parts(result) == ("a b", "c")


def test_off_closes_a_thought_that_the_model_opens_by_itself(scripted):
    assert parts(scripted(MAY, "<think>", "So", reasoning="off")) == ("", "So")


def test_marks_may_be_control_tokens(scripted, edited_model):
    path = edited_model(b"<filename>", b"<|channel>")
    path.write_bytes(path.read_bytes().replace(b"<gh_stars>", b"<channel|>", 1))
    with load(path) as runner:
        assert len(runner.tokenize("<|channel><channel|>")) == 2
        reply = ["<|channel>thought", " a<repo_name> b", "<channel|>", "So"]
        assert parts(scripted(THOUGHT_CHANNEL, *reply, runner=runner)) == ("a b", "So")
        cut = scripted(THOUGHT_CHANNEL, *reply, runner=runner, reasoning_budget=1, **SEVEN)
        assert (cut.reasoning, json.loads(cut.text)) == ("a", 7)


def test_a_cap_before_the_answer_is_a_notice(generate, model):
    assert generate(CHAT, n_predict=3, **OWLS).notices == [CUT_SHORT]
    assert generate(CHAT, n_predict=3, reasoning_budget=2, **OWLS).notices == [CUT_SHORT]
    assert generate(CHAT, n_predict=9, reasoning_budget=2, **OWLS).notices == []
    with load(model, n_ctx=40) as runner:
        assert runner.generate(CHAT, resolve(**OWLS)).wait().notices == [CUT_SHORT]


def test_a_forced_token_is_certain_after_sampling(generate):
    fields = {"n_probs": 2, "post_sampling_probs": True, "temperature": 0}
    forced = generate(CHAT, n_predict=2, reasoning_budget=1, **fields, **OWLS).details[1]
    assert (forced.text, forced.prob, len(forced.top)) == ("</", 1, 1)


@pytest.mark.parametrize("template", [OPENS, ALWAYS], ids=range(2))
def test_a_receipt_replays_the_budget_and_the_schema(runner, generate, tmp_path, template):
    fields = OWLS | SEVEN | {"chat_template": template, "cache_prompt": False}
    generation = generate(CHAT, reasoning_budget=3, n_predict=30, **fields)
    runner.receipt(generation).save(tmp_path / "receipt.json")
    receipt = Receipt.load(tmp_path / "receipt.json")
    assert (receipt.reasoning, json.loads(receipt.text)) == ("owl owl owl", 7)
    assert replay(receipt).matches


def test_a_preview_shows_the_grammar_waiting_and_the_budget_closing(runner):
    resolution = resolve(reasoning_budget=2, **OWLS, **SEVEN)
    first = runner.preview(CHAT, resolution)
    assert (first.stages[-1].top[0].text, first.notices) == (" owl", ())
    followed = runner.preview(CHAT, resolution, steps=20)
    assert (followed.reasoning, followed.text) == parts(runner.generate(CHAT, resolution).wait())
    assert followed.activity[-1].name == "reasoning_budget"
    assert followed.activity[-1].cut_steps == len(runner.tokenize("</think>"))


def test_a_preview_shows_the_closing_in_place_of_an_end(runner):
    resolution = resolve(chat_template=OPENS, logit_bias={END: 100}, **SEVEN)
    (shown,) = runner.preview(CHAT, resolution).stages[-1].top
    assert shown.id == next(runner.generate(CHAT, resolution)).tokens[0].id
    assert shown.text == "</"


def test_run_keeps_the_thinking_off_stdout(engine_command):
    flags = ("--prompt", "Hi", *OWL_FLAGS, "--grammar", 'root ::= "So"')
    result = engine_command("run", *flags)
    assert (result.stdout, result.stderr) == ("So\n", "owl owl\n")
    data = json.loads(engine_command("run", *flags, "--format", "json").stdout)
    assert (data["reasoning"], data["text"]) == ("owl owl", "So")


def test_chat_keeps_the_thinking_and_says_each_time_that_it_was_cut(engine_command):
    tells = "{% if messages[4] %}{{ raise_exception(messages[1].reasoning) }}{% endif %}"
    flags = ("--chat-template", tells + OPENS, *OWL_FLAGS[2:], "-n", 2)
    result = engine_command("chat", *flags, input="a\nb\nc")
    assert result.stderr.count(CUT_SHORT.message) == 2
    assert "the chat template failed: owl owl" in result.stderr


def test_compare_measures_the_answers(engine_command, runner):
    flags = ("--prompt", "Hi", *OWL_FLAGS, "--stop", "owl owl", "--seeds", 1, "--format", "json")
    data = json.loads(engine_command("compare", *flags, "--sweep", "reasoning=on,off").stdout)
    samples = [variant["samples"][0]["tokens"] for variant in data["variants"]]
    assert samples == [runner.tokenize(" owl owl")] * 2
