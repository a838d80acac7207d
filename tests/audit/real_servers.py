"""The real servers to audit, what they are known to do, and a proxy that drops keys."""

import json
import random
from collections import Counter
from contextlib import contextmanager

from llmprofiles.audit.apis import APIS
from llmprofiles.audit.findings import PROBED
from llmprofiles.upstream.client import BlockingClient
from tests.audit.local_server import answering
from tests.conftest import llama_server, ollama_server

MODELFILE = """FROM {model}
TEMPLATE "<|im_start|>user
{{{{ .Prompt }}}}<|im_end|>
<|im_start|>assistant
"
PARAMETER temperature 0
PARAMETER num_ctx 256
PARAMETER num_thread 1
"""
_PENALTIES = "presence_penalty frequency_penalty repeat_penalty"
MEASURED = f"temperature top_p top_k min_p seed stop {_PENALTIES} logit_bias json_schema".split()
IGNORES = {
    ("llama.cpp", "chat"): "",
    ("llama.cpp", "responses"): "json_schema",
    ("llama.cpp", "messages"): f"min_p seed {_PENALTIES} logit_bias json_schema",
    ("ollama", "ollama"): "logit_bias",
    ("ollama", "chat"): "top_k min_p repeat_penalty logit_bias",
    ("ollama", "responses"): f"top_k min_p seed stop {_PENALTIES} logit_bias",
    ("ollama", "messages"): f"min_p seed {_PENALTIES} logit_bias json_schema",
}
"""Of `MEASURED`, on llama-server b9222 and Ollama 0.24. They honour the others."""
KEY_OF = {field: field for field in PROBED if field not in ("reasoning", "n_predict")}
KEY_OF |= {"json_schema": "response_format"} | {key: key for key in APIS["chat"].cap_keys}


def real_llama(model, *flags):
    return llama_server("-m", model, "-c", 256, "-np", 1, *flags)


@contextmanager
def real_ollama(model, folder):
    """Its one model has a temperature of 0 in its Modelfile."""
    (folder / "Modelfile").write_text(MODELFILE.format(model=model))
    with ollama_server(folder) as (url, run):
        run("create", "bot", "-f", folder / "Modelfile")
        yield url


def verdicts(findings):
    """Of one route of the JSON, with the cap under each of its spellings."""
    named = findings | findings["n_predict"]["spellings"]
    return {name: finding["verdict"] for name, finding in named.items()}


def off_the_row(kind, route, findings):
    """The verdicts that are not as `IGNORES` has them."""
    ignored, found = IGNORES[kind, route].split(), verdicts(findings)
    return {
        f: found[f] for f in MEASURED if found[f] != ("ignored" if f in ignored else "honoured")
    }


def random_names(seed):
    chance = random.Random(seed)
    return {name for name in KEY_OF if chance.random() < 0.35}


def without(names, body):
    return body and {k: v for k, v in body.items() if k not in map(KEY_OF.get, names)}


def dropping(names, upstream, replies):
    """To save time, proxies share `replies`: the nth copy of a request gets the nth real reply."""
    copies = Counter()

    def answer(path, body, headers):
        body = without(names, body)
        copies[request := (path, json.dumps(body, sort_keys=True))] += 1
        if (key := (request, copies[request])) not in replies:
            replies[key] = BlockingClient(upstream).send(path, body)
        return replies[key].status, replies[key].text.encode()

    return answering(answer)


def mistakes(dropped, findings):
    found = verdicts(findings)
    wrong = {name: "honoured" if name in dropped else "ignored" for name in KEY_OF}
    return {name: found[name] for name in KEY_OF if found[name] in (wrong[name], "refused")}


def unreported(findings):
    return [f for f, x in findings.items() if x["verdict"] == "ignored" and "reported" not in x]
