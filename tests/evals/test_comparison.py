"""`compare` with a single prompt."""

import json
import math
from html.parser import HTMLParser

import pytest

from llmprofiles.engine.sampler import Sampler
from tests.engine.conftest import STORY
from tests.evals.conftest import NUMBERS


@pytest.fixture
def compare(engine_command):
    def compare(*args, prompt=STORY):
        return engine_command("compare", "-", "--raw", *args, input=prompt)

    return compare


def test_a_sweep_gives_the_texts_of_single_runs_from_one_evaluation(compare, generate):
    flags = ("--seeds", 2, "-n", 6, "--ignore-eos", "--format", "json")
    data = json.loads(compare("--sweep", "temp=0,1.5", *flags).stdout)
    cold, hot = data["variants"]
    assert cold["settings"] == {"temperature": 0}
    assert hot["name"] == "temperature=1.5"
    assert cold["diversity"] == 0 < hot["diversity"]
    assert [sample["seed"] for sample in hot["samples"]] == [1, 2]
    generate(STORY, n_predict=0, cache_prompt=False)
    for sample in hot["samples"]:
        fields = {"temperature": 1.5, "n_predict": 6, "ignore_eos": True, "n_probs": 1}
        alone = generate(STORY, seed=sample["seed"], **fields)
        assert sample["text"] == alone.text
        logprobs = [math.log(token.prob) for token in alone.details]
        assert sample["mean_logprob"] == pytest.approx(sum(logprobs) / 6, abs=1e-4)
    assert data["evaluated_tokens"] == len(alone.prompt_tokens)


def test_the_log_probability_is_the_models_own_whatever_is_set(compare):
    flags = ("--temp", 0, "--n-probs", 2, "--post-sampling-probs", "--seeds", 1, "-n", 1)
    result = compare("--sweep", "seed=1", *flags, "--format", "json")
    [variant] = json.loads(result.stdout)["variants"]
    assert variant["mean_logprob"] < 0
    assert "probabilities_not_shown" in result.codes


def test_a_swept_field_that_cannot_act_costs_no_run(compare, monkeypatch):
    picks = []
    real_pick = Sampler.pick

    def counted_pick(*args):
        picks.append(args)
        return real_pick(*args)

    monkeypatch.setattr(Sampler, "pick", counted_pick)
    result = compare("--sweep", "top_k=5,9", "--temp", 0, "--seeds", 1, "-n", 1)
    assert len(picks) == 1
    assert [notice.kind for notice in result.notices if notice.field == "top_k"] == [
        "no_effect"
    ] * 2
    assert "top_k=9 shares the results of top_k=5, as the difference in top_k" in result.stderr


def test_profiles_stand_side_by_side_with_only_the_settings_that_differ(compare):
    result = compare("--with", "creative", "--with", "precise", "--top-k", 9, "--seeds", 1, "-n", 2)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert rows[0] == ["creative", "precise"]
    assert len(next(row for row in rows if row[0] == "temperature")) == 3
    assert not any(row[0] == "top_k" for row in rows)


def test_configs_that_come_out_the_same_get_a_notice(compare):
    result = compare("--sweep", "temp=1,2", "--request", '{"temp": 3}', "-n", 0)
    assert "same_configs" in result.codes
    assert "the configs are all the same" in result.stderr


def test_cases_given_as_one_prompt_get_a_notice(engine_command, cases):
    cases(*NUMBERS[:2])
    result = engine_command("compare", "cases.jsonl", "--with", "code", "-n", 0, "--seeds", 1)
    assert "all of cases.jsonl is taken as one prompt" in result.stderr


def test_a_prompt_that_is_too_long_is_named_by_its_source(compare):
    [problem] = compare("--with", "code", prompt="owl " * 600).problems
    assert problem.code == "too_large"
    assert problem.origin.source == "<stdin>"


def test_texts_that_are_cut_at_the_default_length_get_a_notice(compare):
    flags = ("--ignore-eos", "--seeds", 1, "--format", "json")
    result = compare("--sweep", "n_predict=-1,1", *flags)
    unset, chosen = json.loads(result.stdout)["variants"]
    assert unset["length"] == 128
    assert "default_length" in [notice["code"] for notice in unset["notices"]]
    assert "default_length" not in [notice["code"] for notice in chosen["notices"]]
    assert "texts end at 128 tokens, which cut 1 short" in result.stderr


class PageReader(HTMLParser):
    """Collects the names of a page's tags and attributes, and its texts."""

    def __init__(self):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.texts = []

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_stands_alone_and_keeps_text_as_text(compare, write, folder):
    markup = "<script>alert(1)</script>"
    write("<img src=x>.yaml", json.dumps({"grammar": f'root ::= "{markup}"'}))
    compare("--with", "<img src=x>.yaml", "--seeds", 1, "--html", "report.html", prompt=markup)
    page = PageReader()
    page.feed((folder / "report.html").read_text())
    assert page.texts.count(markup) == 2, "the prompt and the output"
    assert "<img src=x>.yaml" in page.texts
    assert page.tags.isdisjoint({"script", "img", "link"})
    assert page.attributes.isdisjoint({"src", "href"})
