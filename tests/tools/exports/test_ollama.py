"""A real Ollama must accept our Modelfile and show the same parameters."""

import json

from tests.conftest import http_json, ollama_server
from tests.tools.exports.conftest import spelt

STOPS = ["</s>", "\nUser:", ' say "hi" ', '"', '""', "a\\nb", "#\tx\n", '"\n"', "é 雪"]
SYSTEM = 'You say "yes".\n\n  PARAMETER top_k 1\n# Not a comment, nor """ an end. "Done"'
NUMBERS = {
    "temperature": 0.65,
    "top_k": 17,
    "top_p": 0.85,
    "min_p": 1e-05,
    "typical_p": 0.97,
    "repeat_penalty": 1,
    "presence_penalty": -0.25,
    "frequency_penalty": 0.125,
    "seed": 4_000_000_000,
    "num_predict": 3,
    "num_ctx": 256,
}


def test_ollama_shows_the_exported_parameters(export, model, folder):
    values = NUMBERS | {"repeat_last_n": -1, "stop": STOPS, "system_prompt": SYSTEM, "n_threads": 1}
    export("ollama", "-o", "Modelfile", "--strict", model=str(model), **values)
    body, gaps = spelt("ollama", {"json_schema": {"const": 7}, "n_probs": 2, "n_predict": 4})
    with ollama_server(folder) as (url, ollama):
        ollama("create", "bot", "-f", "Modelfile")
        shown = http_json(f"{url}/api/show", {"model": "bot"})
        request = {"model": "bot", "prompt": "Count to ten.", "stream": False}
        reply = http_json(f"{url}/api/generate", request | body)
    pairs = [line.split(None, 1) for line in shown["parameters"].splitlines()]
    assert [json.loads(value) for key, value in pairs if key == "stop"] == STOPS
    numbers = {key: float(value) for key, value in pairs if key != "stop"}
    assert numbers == NUMBERS | {"repeat_last_n": 256, "num_thread": 1}
    assert shown["system"] == SYSTEM
    assert not gaps
    assert json.loads(reply["response"]) == 7
    assert len(reply["logprobs"][0]["top_logprobs"]) == 2
