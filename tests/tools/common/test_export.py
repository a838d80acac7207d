"""An export leaves to its target what nobody set."""

import json

import pytest

from llmprofiles import Resolver

SIZE_KEYS = {
    "llama-server": "--ctx-size",
    "llama-ini": "ctx-size",
    "ollama": "num_ctx",
    "llama-cpp-python": "n_ctx",
    "hf": "max_length",
    "profile": "n_ctx",
    "env": "N_CTX",
}


@pytest.mark.parametrize("target", SIZE_KEYS)
def test_the_context_size_is_written_only_if_it_was_set(export, target):
    assert SIZE_KEYS[target] not in export(target, temperature=0.5).stdout
    assert SIZE_KEYS[target] not in export(target, "--no-model-defaults").stdout
    lines = export(target, n_ctx=4096).stdout.splitlines()
    assert any(SIZE_KEYS[target] in line and "4096" in line for line in lines)


def test_a_window_of_the_whole_context_is_not_cut_to_our_default_size(export):
    values = {"repeat_penalty": 1.1, "repeat_last_n": -1}
    assert "--repeat-last-n 131072" in export("llama-server", **values).stdout
    assert "--repeat-last-n 8192" in export("llama-server", n_ctx=8192, **values).stdout


def test_llama_server_gets_no_default_that_would_replace_a_models_own(export):
    assert export("llama-server", top_k=40).stdout == "--top-k 40\n"
    assert "--temp 0.8" in export("llama-server", "--no-model-defaults").stdout


def test_a_modelfile_states_only_the_defaults_in_which_ollama_differs(export):
    lines = export("ollama", model="qwen3:8b").stdout.splitlines()
    assert [line.split()[1] for line in lines[1:]] == ["top_p", "min_p", "repeat_penalty"]


@pytest.mark.parametrize("target", ["hf", "vllm"])
def test_a_models_own_penalty_is_left_alone(export, target):
    assert "repetition_penalty" not in json.loads(export(target).stdout)


def test_llama_keeps_its_own_choice_of_device(export):
    assert "n_gpu_layers" not in export("llama-cpp-python").stdout


def test_a_call_to_transformers_gets_no_length_that_nobody_set(folder):
    call = Resolver.load(env={}).resolve().export("hf")
    assert "max_length" not in call.arguments
    assert "own_length" in [notice.code for notice in call.notices]


def test_variables_hold_the_limits(export):
    choices = [["a b", "it's \\n $HOME"], ["x"]]
    limits = {
        "temperature": {"min": 0.2, "max": 1},
        "stop": {"allowed": choices},
        "grammar": {"allowed": [False, 'root ::= "a"']},
        "seed": "locked",
    }
    export("env", "--strict", "--on-limit", "reject", "-o", "out.env", limits=limits, stop=["x"])
    ours = Resolver.load("source.json", env={}, on_limit="reject").props()["limits"]
    theirs = Resolver.load(env={}, env_file="out.env").props()["limits"]
    for field in limits:
        assert theirs[field] | {"sources": None} == ours[field] | {"sources": None}
