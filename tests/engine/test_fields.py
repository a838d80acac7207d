"""Every sampling field changes the real model's output in the way that it should."""

import json

import numpy as np
import pytest

from llmprofiles.engine.sampler import Sampler
from tests.engine import references as ref
from tests.engine.conftest import CHAT, LOOP, NO_TRUNCATION, STORY, load, resolve
from tests.engine.thinking_templates import OPENS
from tests.fields import SAMPLING

CASES = {}


def case(*fields):
    def register(function):
        CASES.update(dict.fromkeys(fields, function))
        return function

    return register


@pytest.mark.parametrize("field", SAMPLING)
def test_the_field_acts(field, runner, monkeypatch):
    assert field in CASES, f"add a case that shows what {field} does"
    lab = Lab(runner, monkeypatch)
    CASES[field](lab)
    assert field in lab.fields_set


class Lab:
    """Generates for real, and records each step's logits and final probabilities."""

    def __init__(self, runner, monkeypatch):
        self.runner = runner
        self.fields_set = set()
        self.steps = []
        real_pick = Sampler.pick

        def pick(sampler, logits):
            token = real_pick(sampler, logits)
            distribution = sampler.last_distribution()
            final = np.zeros(len(logits))
            final[distribution.ids] = distribution.probs
            self.steps.append((logits.astype(float), final, token))
            return token

        monkeypatch.setattr(Sampler, "pick", pick)

    def run(self, prompt=STORY, runner=None, **fields):
        self.fields_set |= fields.keys()
        self.steps.clear()
        resolution = resolve(**(NO_TRUNCATION | {"n_predict": 1} | fields))
        return (runner or self.runner).generate(prompt, resolution).wait()

    def expect(self, from_probs, prompt=STORY, **fields):
        """The first step gives what `from_probs` makes of the model's probabilities."""
        self.run(prompt, **fields)
        logits, final, _ = self.steps[0]
        assert ref.total_variation(final, from_probs(ref.softmax(logits))) < 1e-3
        assert ref.total_variation(final, ref.softmax(logits)) > 5e-3

    def shifts(self, prompt, **fields):
        """How far each token's logit moved, for those that did, by their text."""
        self.run(prompt, **fields)
        logits, final, _ = self.steps[0]
        alive = final > 0
        moved = np.where(alive, np.log(final, where=alive, out=np.zeros_like(final)) - logits, 0)
        moved = np.where(alive, moved - np.median(moved), -np.inf)
        return {self.text(t): round(moved[t], 2) for t in (np.abs(moved) > 0.005).nonzero()[0]}

    def follows(self, reference, before=lambda probs: probs, **fields):
        """A stateful reference, fed our tokens, agrees at every step."""
        self.run(n_predict=8, ignore_eos=False, **fields)
        assert len(self.steps) > 4
        for logits, final, token in self.steps:
            assert ref.total_variation(final, reference(before(ref.softmax(logits)))) < 5e-3
            reference.accept(token)

    def text(self, token):
        return self.runner.detokenize([int(token)])

    def token(self, text):
        (token,) = self.runner.tokenize(text)
        return token


@case("temperature")
def temperature(lab):
    lab.expect(lambda p: ref.tempered(p, 0.5), temperature=0.5)
    lab.expect(lambda p: ref.top_k(p, 1), temperature=0)


@case("dynatemp_range")
def dynatemp_range(lab):
    lab.expect(lambda p: ref.dynamic(p, 1, 0.8, 1), dynatemp_range=0.8)


@case("dynatemp_exponent")
def dynatemp_exponent(lab):
    lab.expect(lambda p: ref.dynamic(p, 1, 0.8, 2), dynatemp_range=0.8, dynatemp_exponent=2)


@case("top_k")
def top_k(lab):
    lab.expect(lambda p: ref.top_k(p, 7), top_k=7)


@case("top_p")
def top_p(lab):
    lab.expect(lambda p: ref.top_p(p, 0.6), top_p=0.6)


@case("min_p")
def min_p(lab):
    lab.expect(lambda p: ref.keep(p, p >= 0.1 * p.max()), min_p=0.1)


@case("typical_p")
def typical_p(lab):
    lab.expect(lambda p: ref.typical(p, 0.4), typical_p=0.4)


@case("tfs_z")
def tfs_z(lab):
    lab.expect(lambda p: ref.tail_free(p, 0.9), tfs_z=0.9)
    lab.expect(lambda p: ref.tail_free(ref.top_k(p, 30), 0.99), top_k=30, tfs_z=0.99)


@case("top_n_sigma")
def top_n_sigma(lab):
    lab.expect(lambda p: ref.keep(p, np.log(p / p.max()) >= -np.log(p).std()), top_n_sigma=1)


@case("xtc_threshold")
def xtc_threshold(lab):
    for threshold in (0.01, 0.03):
        lab.expect(lambda p, t=threshold: ref.xtc(p, t), xtc_probability=1, xtc_threshold=threshold)


@case("xtc_probability")
def xtc_probability(lab):
    acted = 0
    for seed in range(200):
        lab.run(top_k=20, xtc_probability=0.3, xtc_threshold=0.01, seed=seed)
        logits, final, _ = lab.steps[0]
        acted += final[logits.argmax()] == 0
    assert 40 <= acted <= 80


@case("min_keep")
def min_keep(lab):
    for stage in ({"top_p": 0.01}, {"min_p": 0.99}, {"tfs_z": 0.01}):
        lab.expect(lambda p: ref.top_k(p, 5), min_keep=5, **stage)
    lab.run(typical_p=0.001, min_keep=5)
    assert np.count_nonzero(lab.steps[0][1]) == 5


@case("repeat_penalty")
def repeat_penalty(lab):
    shifts = lab.shifts(LOOP, repeat_penalty=2)
    assert shifts.keys() == {"red", " red", " fox", ",", " blue", " owl"}
    for text, shift in shifts.items():
        logit = lab.steps[0][0][lab.token(text)]
        assert shift == pytest.approx(-logit / 2 if logit > 0 else logit, abs=0.01)


@case("repeat_last_n")
def repeat_last_n(lab):
    assert lab.shifts(LOOP, presence_penalty=1, repeat_last_n=2) == {",": -1, " blue": -1}
    assert lab.shifts(LOOP, presence_penalty=1, repeat_last_n=0) == {}
    for whole in (-1, 2**31 - 1):
        assert len(lab.shifts(LOOP, presence_penalty=1, repeat_last_n=whole)) == 6


@case("presence_penalty")
def presence_penalty(lab):
    assert set(lab.shifts(LOOP, presence_penalty=1.5).values()) == {-1.5}


@case("frequency_penalty")
def frequency_penalty(lab):
    shifts = lab.shifts(LOOP, frequency_penalty=0.5)
    assert (shifts["red"], shifts[" owl"], shifts[","]) == (-0.5, -1, -2.5)


@case("penalize_nl")
def penalize_nl(lab):
    fields = {"presence_penalty": 1, "repeat_last_n": 2}
    assert lab.shifts("one\ntwo", penalize_nl=True, **fields) == {"\n": -1, "two": -1}
    assert lab.shifts("one\ntwo", penalize_nl=False, **fields) == {"two": -1}


@case("penalty_prompt")
def penalty_prompt(lab):
    for stand_in in (" cat dog", [lab.token(" cat"), lab.token(" dog")]):
        shifts = lab.shifts(LOOP, presence_penalty=1, penalty_prompt=stand_in)
        assert shifts == {" cat": -1, " dog": -1}


# The last nine tokens of LOOP, " fox, blue owl, red fox, blue", came before " owl" once already.
@case("dry_multiplier", "dry_base")
def dry_strength(lab):
    assert lab.shifts(LOOP, dry_multiplier=2, dry_base=1) == {" owl": -2}
    assert lab.shifts(LOOP, dry_multiplier=0.5, dry_base=1.2) == {" owl": round(-0.5 * 1.2**7, 2)}


@case("dry_allowed_length")
def dry_allowed_length(lab):
    assert lab.shifts(LOOP, dry_multiplier=1, dry_allowed_length=9) == {" owl": -1}
    assert lab.shifts(LOOP, dry_multiplier=1, dry_allowed_length=10) == {}


@case("dry_penalty_last_n")
def dry_penalty_last_n(lab):
    assert lab.shifts(LOOP, dry_multiplier=1, dry_penalty_last_n=8) == {" owl": -1}
    assert lab.shifts(LOOP, dry_multiplier=1, dry_penalty_last_n=7) == {}
    assert lab.shifts(LOOP, dry_multiplier=1, dry_base=1, dry_penalty_last_n=-1) == {" owl": -1}


@case("dry_sequence_breakers")
def dry_sequence_breakers(lab):
    assert lab.shifts(LOOP, dry_multiplier=1, dry_sequence_breakers=["fox"]) == {" owl": -1}
    assert lab.shifts(LOOP, dry_multiplier=1, dry_sequence_breakers=[","]) == {}


@case("mirostat")
def mirostat(lab):
    for version in (1, 2):
        reference = ref.Mirostat(version, 5, 0.1)
        lab.follows(reference, lambda p: ref.tempered(p, 0.9), mirostat=version, temperature=0.9)


@case("mirostat_tau")
def mirostat_tau(lab):
    lab.follows(ref.Mirostat(2, 2.5, 0.1), mirostat=2, mirostat_tau=2.5)


@case("mirostat_eta")
def mirostat_eta(lab):
    lab.follows(ref.Mirostat(1, 3, 0.7), mirostat=1, mirostat_tau=3, mirostat_eta=0.7)


@case("adaptive_target")
def adaptive_target(lab):
    fields = {"samplers": ["adaptive_p", "top_k"], "top_k": 20, "adaptive_target": 0.3}
    lab.follows(ref.AdaptiveP(0.3, 0.9), lambda p: ref.top_k(p, 20), **fields)


@case("adaptive_decay")
def adaptive_decay(lab):
    fields = {"samplers": ["top_k", "adaptive_p"], "top_k": 20, "adaptive_target": 0.3}
    lab.follows(ref.AdaptiveP(0.3, 0.2), lambda p: ref.top_k(p, 20), adaptive_decay=0.2, **fields)


@case("samplers")
def samplers(lab):
    fields = {"temperature": 2, "top_p": 0.5}
    first = ["temperature", "top_p"]
    last = ["top_p", "temperature"]
    lab.expect(lambda p: ref.tempered(ref.top_p(p, 0.5), 2), samplers=last, **fields)
    lab.expect(lambda p: ref.top_p(ref.tempered(p, 2), 0.5), samplers=first, **fields)
    lab.expect(lambda p: ref.top_p(p, 0.5), samplers=["top_p"], **fields)
    texts = {lab.run(n_predict=5, samplers=order, **fields).text for order in (first, last)}
    assert len(texts) == 2


@case("seed")
def seed(lab):
    texts = [lab.run(n_predict=6, seed=seed).text for seed in (1, 2, 1)]
    assert texts[0] == texts[2] != texts[1]
    drawn = lab.run(n_predict=6, seed=-1)
    assert drawn.seed != lab.run(seed=-1).seed
    assert lab.run(n_predict=6, seed=drawn.seed).tokens == drawn.tokens


@case("n_predict")
def n_predict(lab):
    for count in (0, 1, 5):
        result = lab.run(n_predict=count, ignore_eos=True)
        assert (len(result.tokens), result.finish_reason) == (count, "length")


@case("stop")
def stop(lab):
    fields = {"grammar": 'root ::= " owl, red"', "n_predict": 10}
    assert lab.run(LOOP, **fields).text == " owl, red"
    result = lab.run(LOOP, stop=["l, re"], **fields)
    assert (result.text, result.finish_reason, result.stop_word) == (" ow", "stop", "l, re")


@case("ignore_eos")
def ignore_eos(lab):
    eager = {"logit_bias": {"<|im_end|>": 50}, "n_predict": 3}
    assert lab.run(**eager).stop_type == "eos"
    assert lab.run(**eager, ignore_eos=True).stop_type == "limit"


ONLY_OWLS = {"chat_template": OPENS, "logit_bias": {" owl": 100}}


@case("reasoning")
def reasoning(lab):
    assert lab.run(CHAT, reasoning="on", **ONLY_OWLS).reasoning == "owl"
    result = lab.run(CHAT, reasoning="off", **ONLY_OWLS)
    assert (result.reasoning, result.text) == ("", "owl")


@case("reasoning_effort")
def reasoning_effort(lab):
    result = lab.run(CHAT, reasoning_effort="low", chat_template="Effort: {{ reasoning_effort }}")
    assert lab.runner.detokenize(result.prompt_tokens) == "Effort: low"


@case("reasoning_budget")
def reasoning_budget(lab):
    result = lab.run(CHAT, reasoning_budget=2, n_predict=8, **ONLY_OWLS)
    assert (result.reasoning, result.text[:3]) == ("owl owl", "owl")


@case("logit_bias")
def logit_bias(lab):
    biases = [[lab.token(" cat"), 2], [" dog", -3], [" dog", 1], [" little girl", False]]
    shifts = lab.shifts(STORY, logit_bias=biases)
    assert shifts == {" cat": 2, " dog": -2, " little": -np.inf, " girl": -np.inf}


@case("grammar")
def grammar(lab):
    result = lab.run(n_predict=20, grammar='root ::= " zebra" | " quokka"')
    assert result.text in (" zebra", " quokka")
    assert result.finish_reason == "stop"


@case("json_schema")
def json_schema(lab):
    schema = {"type": "integer", "minimum": 170, "maximum": 175}
    assert 170 <= json.loads(lab.run(n_predict=9, json_schema=schema).text) <= 175


@case("n_probs")
def n_probs(lab):
    assert lab.run().details[0].top == ()
    (token,) = lab.run(n_probs=3, top_k=2, temperature=2).details
    probs = ref.softmax(lab.steps[0][0])
    assert [candidate.id for candidate in token.top] == list(np.argsort(-probs)[:3])
    assert [candidate.prob for candidate in token.top] == pytest.approx(np.sort(probs)[:-4:-1])
    assert token.prob == pytest.approx(probs[token.id])


@case("post_sampling_probs")
def post_sampling_probs(lab):
    (token,) = lab.run(n_probs=3, top_k=2, post_sampling_probs=True).details
    probs = ref.top_k(ref.softmax(lab.steps[0][0]), 2)
    assert [candidate.prob for candidate in token.top] == pytest.approx(np.sort(probs)[:-3:-1])
    assert token.prob == pytest.approx(probs[token.id])


def shifted(lab, **fields):
    """What the cache holds after one shift, the tokens before it, and the last logits."""
    only_owls = {"logit_bias": {" owl": 100}}
    with load(lab.runner.model_path, n_ctx=20, context_shift=True) as runner:
        result = lab.run(LOOP, runner, n_predict=5, context_shift=True, **fields, **only_owls)
        assert result.truncated
        whole = [*result.prompt_tokens, *result.tokens[:-1]]
        assert len(whole) == 20
        return list(runner._context.slot.tokens), whole, lab.steps[-1][0]


@case("n_keep")
def n_keep(lab):
    held, whole, logits = shifted(lab, n_keep=5)
    assert held == whole[:5] + whole[12:]
    held, whole, other_logits = shifted(lab, n_keep=-1)
    assert held == whole[:16] + whole[17:]
    assert not np.allclose(logits, other_logits, atol=0.1)


@case("n_discard")
def n_discard(lab):
    held, whole, logits = shifted(lab, n_discard=3)
    assert held == whole[3:]
    held, whole, other_logits = shifted(lab, n_discard=2**31 - 1)
    assert held == whole[18:]
    assert not np.allclose(logits, other_logits, atol=0.1)


@case("cache_prompt")
def cache_prompt(lab):
    first = lab.run(CHAT)
    assert lab.run(CHAT, cache_prompt=True).cached_tokens == len(first.prompt_tokens)
    assert lab.run(CHAT, cache_prompt=False).cached_tokens == 0
