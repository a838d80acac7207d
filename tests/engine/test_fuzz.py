"""No valid config and no grammar aborts or hangs the process: each generates or raises."""

import math
import re
from collections import Counter
from unittest import mock

import pytest
from hypothesis import event, example, given, settings
from hypothesis import strategies as st

from llmprofiles import ConfigError, EngineError, Resolver
from llmprofiles.engine import sampler
from llmprofiles.settings import value_types
from llmprofiles.settings.value_types import LISTABLE
from tests.engine.conftest import LOOP
from tests.fields import SAMPLING

RESOLVER = Resolver.load(env={})
EXTREMES = [0, 1e-320, 1e-46, 1e-38, 1e-9, 0.001, 0.3, 0.5, 0.99, 1 - 1e-9, 1, 2, 100, 1e9, 3.4e38]
INTEGERS = [-1, 0, 1, 2, 3, 129, 1025, 49151, 49152, 49153, 2**31 - 1]
TEXT = st.text('a ,\n"é🦊', max_size=45) | st.sampled_from([" owl", " fox", "<|im_end|>"])
TOKEN = st.sampled_from([0, 1, 2, 28, 198, 49151])
BIAS = st.sampled_from([False, *EXTREMES, *(-value for value in EXTREMES)])


def values(spec):
    def within(options):
        return st.sampled_from(
            [
                value
                for value in options
                if (spec.ge is None or value >= spec.ge)
                and (spec.gt is None or value > spec.gt)
                and (spec.le is None or value <= spec.le)
            ]
        )

    if spec.numeric:
        numbers = [*EXTREMES, *(-value for value in EXTREMES)]
        return within(numbers if spec.type is value_types.NUMBER else INTEGERS)
    if spec.type.name == "choice":
        return st.sampled_from(spec.type.schema["enum"])
    return {
        "switch": st.booleans(),
        "strings": st.lists(TEXT, max_size=3),
        "stages": st.permutations(LISTABLE) | st.lists(st.sampled_from(LISTABLE)),
        "prompt": TEXT | st.lists(TOKEN),
        "biases": st.lists(st.tuples(TOKEN | TEXT.filter(bool), BIAS), max_size=4),
        "grammar": st.sampled_from(["root ::= [^eE]*", 'root ::= " owl"', "root ::= [0-9]+"]),
        "schema": st.just({"type": "boolean"}),
    }[spec.type.name]


SETTING = st.one_of(st.tuples(st.just(name), values(spec)) for name, spec in SAMPLING.items())
SOME = st.lists(SETTING, min_size=4, max_size=20).map(dict)
EVERY_NUMBER = st.fixed_dictionaries(
    {name: values(spec) for name, spec in SAMPLING.items() if spec.numeric and name != "mirostat"}
)
REQUESTS = SOME | st.builds(dict.__or__, EVERY_NUMBER, SOME)


@pytest.fixture
def attempt(runner):
    """Gives a generation, or None for an error that was meant. A tenth or more must generate."""
    outcomes = Counter()

    def attempt(request, length):
        outcomes["tried"] += 1
        try:
            resolution = RESOLVER.resolve({"seed": 1} | request | {"n_predict": length})
            generation = runner.generate(LOOP, resolution).wait()
        except (ConfigError, EngineError) as error:
            message = str(error)
        else:
            outcomes["generated"] += 1
            return generation
        assert "ambiguous" not in message or "grammar" in request
        event(re.sub(r'".*"|\d+', "…", message)[:70])
        return None

    yield attempt
    assert outcomes["generated"] >= outcomes["tried"] / 10 > 0, outcomes


@settings(max_examples=300)
@given(REQUESTS)
@example({"repeat_penalty": 1e-46, "frequency_penalty": 3.4e38, "top_k": 0})
@example({"logit_bias": [[28, 3.4e38], [28, 3.4e38]], "presence_penalty": -3.4e38, "mirostat": 1})
@example(
    {"xtc_probability": 1, "xtc_threshold": 0, "top_p": 1, "min_p": 0, "grammar": "root ::= [0]"}
)
def test_any_valid_config_generates_or_raises(attempt, request_):
    generation = attempt(request_, 2)
    if generation is None:
        return
    config = generation.resolution.config
    banned = {token for token, bias in config.logit_bias if bias is False}
    assert generation.tokens
    assert not banned & set(generation.tokens)
    for token in generation.details:
        assert all(map(math.isfinite, (candidate.prob for candidate in token.top)))
        assert sum(candidate.prob for candidate in token.top) < 1.001
    if config.grammar == "root ::= [^eE]*":
        assert "e" not in generation.text


@settings(max_examples=100)
@given(st.sampled_from(EXTREMES[:5]), st.sampled_from([0, 1e-9]), st.integers(0, 1000))
def test_a_vanishing_temperature_takes_the_likeliest_token(attempt, temperature, spread, seed):
    request = {"temperature": temperature, "dynatemp_range": spread, "seed": seed}
    (token,) = attempt(request | {"samplers": ["temperature", "top_p"], "n_probs": 1}, 1).details
    assert token.id == token.top[0].id


@settings(max_examples=150)
@given(REQUESTS, st.sampled_from([1, 2, 40, 200]))
def test_the_shortlist_gives_exactly_what_the_whole_vocabulary_gives(attempt, request_, top_k):
    # Extreme values make ties, whose order is arbitrary.
    tame = {k: v for k, v in request_.items() if not re.search(r"e[-+]\d|0{8}", repr(v))}
    tame |= {"top_k": top_k, "n_probs": 50, "post_sampling_probs": True, "seed": 1}
    with_shortlist = attempt(tame, 1)
    with mock.patch.object(sampler, "_LONGEST_SHORTLIST", 0):
        without = attempt(tame, 1)
    assert getattr(with_shortlist, "details", None) == getattr(without, "details", None)


ATOMS = ['"a"', '" owl"', '""', '"🦊"', "[a-z]", "[^ ]", ".", "<[2]>", "!<[28]>", "<[99999]>"]
ATOMS += [r"[^\x00-\U0010FFFF]", r'"\x00"', r"[\uD800]", "root", "left", "left", "missing"]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("({} {})".format, inner, inner)
        | st.builds("({} | {})".format, inner, inner)
        | st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{0,3}"]))
    ),
    max_leaves=5,
)
GRAMMARS = st.builds("root ::= {}\nleft ::= {}".format, EXPRESSIONS, EXPRESSIONS)


@settings(max_examples=200)
@given(GRAMMARS, st.sampled_from([{}, {}, {"mirostat": 2}, {"top_k": 0}, {"ignore_eos": True}]))
@example('root ::= root "a" | "a"', {})
@example('root ::= left root "a" | "b"\nleft ::= other\nother ::= ""', {})
@example("root ::= missing", {})
@example(r'root ::= "a" [^\x00-\U0010FFFF]', {})
@example('root ::= "a"', {"ignore_eos": True})
@example('root ::= ""', {"logit_bias": [[0, -3.4e38], [2, -3.4e38]], "temperature": 0.001})
def test_any_grammar_generates_or_raises(attempt, grammar, request_):
    generation = attempt(request_ | {"grammar": grammar}, 3)
    if generation:
        assert generation.finish_reason in ("stop", "length")
        assert not request_.get("ignore_eos")
