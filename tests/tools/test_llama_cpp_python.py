"""The exported module must drive the real `Llama`."""

import inspect
import runpy

from llama_cpp import Llama

MESSAGES = [{"role": "user", "content": "Hi"}]


def exported(export, **values):
    export("llama-cpp-python", "-o", "settings.py", "--force", **values)
    module = runpy.run_path("settings.py")
    return module["LOAD"], module["SAMPLING"]


def test_every_argument_is_in_the_real_signatures(export, model):
    numbers = {"typical_p": 0.9, "presence_penalty": 1, "frequency_penalty": 1, "n_probs": 2}
    mirostat = {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.2}
    machine = {"model": str(model), "n_threads": 1, "n_batch": 64}
    texts = {"stop": ["'\"\n"], "logit_bias": [[1, 2]], "json_schema": {}}
    load, sampling = exported(export, **numbers, **mirostat, **machine, **texts)
    # `Llama` swallows unknown arguments, so calling it would prove nothing.
    assert load.keys() <= inspect.signature(Llama).parameters.keys()
    assert sampling.keys() <= inspect.signature(Llama.create_chat_completion).parameters.keys()
    assert (len(load), len(sampling)) == (5, 18)
    assert sampling["stop"] == texts["stop"]


def test_what_is_left_out_has_our_default_there(export, resolved):
    _, sampling = exported(export)
    ours = resolved()["sampling"] | {"mirostat_mode": 0, "max_tokens": -1}
    for method in (Llama.create_chat_completion, Llama.create_completion):
        parameters = inspect.signature(method).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        for key in (defaults.keys() & ours.keys()) - {"logit_bias"}:
            assert sampling.get(key, defaults[key]) == ours[key], key


def test_the_real_llama_obeys_the_grammar_and_the_ban(export, model):
    grammar = 'root ::= "\'\\"" ("a" | "b")\n'
    values = {"model": str(model), "n_threads": 1, "n_ctx": 128, "temperature": 0}
    load, sampling = exported(export, **values, grammar=grammar)
    llama = Llama(**load, n_threads_batch=1, verbose=False)

    def answer(sampling):
        reply = llama.create_chat_completion(MESSAGES, **sampling)
        return reply["choices"][0]["message"]["content"]

    first = answer(sampling)
    assert first in ("'\"a", "'\"b")
    (token,) = llama.tokenize(first[-1].encode(), add_bos=False)
    _, banning = exported(export, **values, grammar=grammar, logit_bias=[[token, False]])
    assert {first, answer(banning)} == {"'\"a", "'\"b"}
