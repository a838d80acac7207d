"""OpenAI's embeddings by way of Ollama's own route.

Ollama's OpenAI route takes no options, so it would load the model again at another context size.
"""

import base64
import struct
from collections.abc import Mapping
from typing import Any

from llmprofiles.base.errors import HTTPError, quote
from llmprofiles.core.content import Json
from llmprofiles.tools.ollama.tool import TOOL

ROUTE = "/api/embed"

_PASSED = ("model", "input", "dimensions", "truncate")
_ENCODINGS = (None, "", "float", "base64")


def native_request(body: Json, runtime: Mapping[str, Any]) -> Json:
    """Return the body for `/api/embed`, with the options that a generation would load by."""
    encoding = body.get("encoding_format")
    if encoding not in _ENCODINGS:
        message = f"encoding_format must be float or base64, not {quote(encoding)}"
        raise HTTPError(400, message, "encoding_format")
    if body.get("input") in (None, []):
        raise HTTPError(400, "input must be a text or a list of texts, but it is missing", "input")
    request = {key: body[key] for key in _PASSED if body.get(key) is not None}
    if request["input"] == "":  # Ollama would read it as a request only to load the model.
        request["input"] = [""]
    request.setdefault("truncate", runtime.get("context_shift", False))
    request["options"] = {
        TOOL.keys[field]: value for field, value in runtime.items() if field in TOOL.keys
    }
    return request


def openai_reply(body: Json, reply: Json) -> Json:
    """Return the reply of `/api/embed` as OpenAI would give it for `body`."""
    try:
        vectors = [_encoded(vector, body.get("encoding_format")) for vector in reply["embeddings"]]
    except (KeyError, TypeError, struct.error):
        raise HTTPError(502, "the upstream's reply holds no embeddings") from None
    tokens = reply.get("prompt_eval_count", 0)
    return {
        "object": "list",
        "model": reply.get("model"),
        "data": [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def _encoded(vector: list[float], encoding: str | None) -> list[float] | str:
    if encoding != "base64":
        return vector
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
