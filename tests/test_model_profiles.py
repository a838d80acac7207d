"""The profiles that hold the makers' published values."""

import pytest

from tests.conftest import ROOT

PUBLISHED = {
    "deepseek-r1": (0.6, 1, 0),
    "gpt-oss": (1, 1, 0),
    "qwen3-thinking": (0.6, 0.95, 20),
    "qwen3": (0.7, 0.8, 20),
    "mistral-small-3.2": (0.15, 1, 0),
    "smollm3": (0.6, 0.95, 0),
    "gemma-3": (1, 0.95, 64),
    "llama-3": (0.6, 0.9, 0),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_only_the_makers_samplers_act_and_nothing_raises_a_notice(resolved, name):
    result = resolved("--profile", name)
    sampling = result["sampling"]
    assert (sampling["temperature"], sampling["top_p"], sampling["top_k"]) == PUBLISHED[name]
    assert set(result["chain"]) <= {"temperature", "top_p", "top_k", "dist"}
    assert result["notices"] == []
    assert "\n# Source: " in (ROOT / "profiles" / f"{name}.yaml").read_text()
