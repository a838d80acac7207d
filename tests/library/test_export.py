"""`Resolution.export` with each tool's real client."""

import json

import ollama
import openai
import pytest

from llmprofiles import ConfigError, Resolver
from tests.conftest import llama_server, ollama_server
from tests.server.conftest import MODELFILE
from tests.server.servers import HELLO
from tests.server.stub import stub_upstream

# The bias, on "7", keeps white space from using up the cap. Alone, it would give 777777.
SEVEN = {"json_schema": {"const": 7}, "logit_bias": {39: 100}, "temperature": 0}
HOT = {"temperature": 5, "top_k": 0, "top_p": 1, "min_p": 0}


def export(target, **body):
    cli = {"n_predict": 6, "n_ctx": 256}
    return Resolver.load(env={}, cli=cli).resolve(body).export(target)


def assert_settings_take_effect(say):
    """Check a function that generates text under the settings that it is given."""
    # Only min_p can make this hot chain repeat itself.
    assert say(**HOT | {"min_p": 1}, seed=1) == say(**HOT | {"min_p": 1}, seed=2)
    assert say(**HOT, seed=1) == say(**HOT, seed=1) != say(**HOT, seed=2)
    assert json.loads(say(**SEVEN)) == 7


def test_llama_cpp_python(model):
    from llama_cpp import Llama

    llama = Llama(str(model), n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)

    def say(**body):
        llama.reset()
        arguments = export("llama-cpp-python", **body).arguments
        return llama.create_chat_completion(HELLO, **arguments)["choices"][0]["message"]["content"]

    assert_settings_take_effect(say)
    assert say(grammar='root ::= "yes"', stop="s") == "ye"
    assert say(logit_bias={33: 100}) == "111111"
    llama.close()


@pytest.mark.peer
def test_the_openai_client_against_llama_server(model):
    with llama_server("-m", model, "-c", 256, "--top-k", 1, "--mirostat", 2) as url:
        create = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create

        def say(**body):
            arguments = export("llama-server", cache_prompt=False, **body).arguments
            return create(model="any", messages=HELLO, **arguments).choices[0].message.content

        assert_settings_take_effect(say)
        assert say(logit_bias=[["1", 100]]) == "111111"


@pytest.mark.peer
def test_the_ollama_client_against_ollama(model, folder):
    (folder / "Modelfile").write_text(MODELFILE.format(model=model))
    with ollama_server(folder) as (url, run):
        run("create", "bot", "-f", "Modelfile")
        chat = ollama.Client(url, trust_env=False).chat
        chat("bot", HELLO, **export("ollama").arguments)  # From now on, the prompt is cached.

        def say(**body):
            return chat("bot", HELLO, **export("ollama", **body).arguments).message.content

        assert_settings_take_effect(say)


@pytest.mark.parametrize(("target", "top_k"), [("openai", None), ("vllm", 7)])
def test_the_openai_client_sends_what_it_lacks_too(target, top_k):
    call = export(target, top_k=7, n_probs=2, **SEVEN | {"temperature": 1})
    with stub_upstream() as stub:
        client = openai.OpenAI(base_url=f"{stub.url}/v1", api_key="none")
        client.chat.completions.create(model="any", messages=HELLO, **call.arguments)
    assert (stub.body.get("top_k"), stub.body["top_logprobs"]) == (top_k, 2)
    assert ("top_k" in [notice.field for notice in call.notices]) == (top_k is None)


def test_transformers_gets_the_keys_of_a_generation_config():
    call = export("hf", temperature=0, seed=1, logit_bias=[[5, False]], dry_multiplier=1)
    assert call.arguments == {
        "do_sample": False,
        "repetition_penalty": 1.0,
        "max_new_tokens": 6,
        "suppress_tokens": [5],
    }
    assert [(notice.kind, notice.code, notice.field) for notice in call.notices] == [
        ("unsupported", "tool_cannot", "dry_multiplier"),
        ("info", "not_an_argument", "n_ctx"),
    ]


@pytest.mark.parametrize("target", ["llama-cpp-python", "llama-server", "ollama"])
def test_the_defaults_lose_nothing(target):
    assert Resolver.load(env={}, limits={"top_k": "locked"}).resolve().export(target).notices == ()


def test_an_unknown_target_lists_the_others():
    with pytest.raises(ConfigError, match="hf, llama-cpp-python, llama-server, ollama, openai"):
        export("env")
