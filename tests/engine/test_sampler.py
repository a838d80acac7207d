"""What the sampler does besides each field's own effect, which test_fields.py covers."""

import pytest

from llmprofiles import ConfigError, Resolver
from tests.engine.conftest import LOOP, NO_TRUNCATION, STORY, resolve


@pytest.mark.parametrize("field", ["logit_bias", "penalty_prompt"])
def test_a_token_that_the_model_lacks_is_refused_where_it_was_set(runner, field):
    value = {"logit_bias": {"49152": 1}, "penalty_prompt": [49152]}[field]
    with pytest.raises(ConfigError, match="ids run from 0 to 49151") as caught:
        runner.generate(STORY, Resolver.load(env={}).resolve({field: value}))
    (problem,) = caught.value.problems
    assert (problem.field, problem.origin.layer) == (field, "request")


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
