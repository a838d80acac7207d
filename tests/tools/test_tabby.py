"""TabbyAPI's sampler overrides."""

import pytest

from llmprofiles import Resolver
from tests.presets import assert_values, complaints

OVERRIDES = """temperature: {override: 0.2, force: true}
top_p: {override: 0.7, force: false}
max_tokens: {override: 90, force: }
banned_tokens: {override: [7]}
logit_bias: {override: }
"""


def test_force_is_a_lock_and_the_rest_are_defaults(write):
    write("a.yml", OVERRIDES)
    result = Resolver.load("a.yml", env={}).resolve({"temperature": 1.5, "top_p": 0.9})
    assert_values(result, {"temperature": 0.2, "top_p": 0.9, "top_k": 0, "n_predict": 90})
    assert result.config.logit_bias == ((7, False),)


def test_an_imported_file_keeps_its_lock(write, llmprof):
    write("a.yml", OVERRIDES)
    llmprof("import", "a.yml", "-o", "p.yaml")
    result = Resolver.load("p.yaml", env={}).resolve({"temperature": 1.5})
    assert result.config.temperature == 0.2


@pytest.mark.parametrize(
    ("line", "code", "field"),
    [
        ("top_a: {override: 0.2}", "no_such_sampler", "top_a"),
        ("stop: {override: [a], additive: true}", "additive_override", "additive"),
        ("stop: {override: [a, 7]}", "stop_by_token_id", "a token id in stop"),
        ("top_k: {override: 3, forced: true}", "unknown_key", None),
    ],
)
def test_an_override_that_is_not_taken_is_reported(load, line, code, field):
    assert complaints(load("a.yml", line)) == [(code, field, "a.yml:1")]
