"""A server with a toy model does what no real one here does: it rounds noisily, or it fails."""

import json
import math
import random
import re
from dataclasses import dataclass
from email.message import Message
from itertools import product

from tests.audit.dropped_keys import without
from tests.audit.local_server import answering

VOCABULARY = [f"{start}e{end}" for start, end in product("bdfgklm", ("t", "sa", "no", "re"))]
NATURAL_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class ReceivedRequest:
    path: str
    body: dict | None
    headers: Message


class ToyServer:
    """This is a chat API that honours every key that is not `dropped`."""

    def __init__(
        self,
        dropped=(),
        *,
        noise=0,
        defaults=None,
        props=None,
        thinks=False,
        models=("toy",),
        intercept=None,
        seed=0,
    ):
        """Set up a server that adds `noise` to each logit.

        It uses `defaults` for what a request leaves out, and claims to use `props`.
        `intercept(body)` sees each chat first, and may return a reply in place of the model's.
        """
        self.dropped = dropped
        self.noise = noise
        self.defaults = {"temperature": 0.8} | (defaults or {})
        self.props = props
        self.thinks = thinks
        self.models = models
        self.intercept = intercept
        self.random = random.Random(seed)
        self.requests = []

    def running(self):
        """Return a context manager that runs the server and yields its URL."""
        return answering(self.answer)

    @property
    def chats(self):
        """Return the bodies of the requests that had one."""
        return [request.body for request in self.requests if request.body is not None]

    @property
    def authorizations(self):
        """Return the `Authorization` headers that came, with None for a request without one."""
        return {request.headers["Authorization"] for request in self.requests}

    def answer(self, path, body, headers):
        self.requests.append(ReceivedRequest(path=path, body=body, headers=headers))
        if path == "/v1/models":
            return 200, {"data": [{"id": name} for name in self.models]}
        if path.startswith("/props") and self.props:
            return 200, {"default_generation_settings": {"params": self.props}}
        if path != "/v1/chat/completions":
            return 404, {"error": "no such route"}
        if self.intercept is not None:
            reply = self.intercept(body)
            if reply is not None:
                return reply
        return 200, self._chat(self.defaults | without(self.dropped, body))

    def _chat(self, body):
        cap = body.get("n_predict") or body.get("max_completion_tokens") or body.get("max_tokens")
        words = self._generate(body, cap or NATURAL_LENGTH)
        if self.thinks and body.get("reasoning_effort") != "none":
            message = {"reasoning_content": " ".join(words)}
        else:
            message = {"content": _content(words, body)}
        return {"choices": [{"message": message}], "usage": {"completion_tokens": len(words)}}

    def _generate(self, body, count):
        sampler = random.Random(body.get("seed", self.random.random()))
        words = []
        while len(words) < count:
            words.append(_sample(self._logits(words, body), body, sampler))
        return words

    def _logits(self, words, body):
        """Return the next word's logits, which but for the noise depend only on the past."""
        model = random.Random(" ".join(words))
        logits = {}
        for word in VOCABULARY:
            logits[word] = model.gauss(0, 1.5) + self.random.gauss(0, self.noise)
        for word in set(words):
            logits[word] -= body.get("presence_penalty", 0)
            logits[word] -= body.get("frequency_penalty", 0) * words.count(word)
            if logits[word] > 0:
                logits[word] /= body.get("repeat_penalty", 1)
            else:
                logits[word] *= body.get("repeat_penalty", 1)
        for token, bias in body.get("logit_bias", {}).items():
            logits[VOCABULARY[int(token) % len(VOCABULARY)]] += bias
        return logits


def _sample(logits, body, sampler):
    candidates = sorted(logits, key=logits.get, reverse=True)[: body.get("top_k")]
    if body.get("typical_p", 1) < 0.01 and len(candidates) > 1:
        candidates = [candidates[1]]  # The most typical token need not be the likeliest.
    temperature = body["temperature"]
    if temperature == 0 or body.get("top_p", 1) < 0.01 or body.get("min_p") == 1:
        return candidates[0]
    highest = logits[candidates[0]]
    weights = [math.exp((logits[word] - highest) / temperature) for word in candidates]
    return sampler.choices(candidates, weights)[0]


def _content(words, body):
    """Return what a schema or a grammar demands, or else the words up to a stop string."""
    if "response_format" in body:
        keys = body["response_format"]["json_schema"]["schema"]["required"]
        return json.dumps(dict.fromkeys(keys, True))
    if "grammar" in body:
        return re.search('"(.*)"', body["grammar"])[1]
    text = " ".join(words)
    for stop in body.get("stop", ()):
        text = text.partition(stop)[0]
    return text
