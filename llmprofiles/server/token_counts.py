"""How many tokens the prompt of a chat has, from a back end that generates nothing for it."""

import threading
from typing import TYPE_CHECKING

import pydantic_core

from llmprofiles.base.errors import HTTPError, Notice
from llmprofiles.core.content import Json, tools_key
from llmprofiles.server.backends.backend import Backend
from llmprofiles.server.backends.embedded import Embedded
from llmprofiles.server.backends.planner import outgoing
from llmprofiles.server.backends.token_counter import BYTES_PER_TOKEN
from llmprofiles.server.backends.upstream import Upstream
from llmprofiles.server.calls import Call
from llmprofiles.server.wire import dumps
from llmprofiles.settings.thinking import TEMPLATE_KEY

if TYPE_CHECKING:
    from llmprofiles.engine import Runner

_PROMPT_KEYS = ("model", "messages", "tools", TEMPLATE_KEY)
_NO_IMAGES = Notice("info", "input_tokens", "the count leaves out the images")


async def count_tokens(backend: Backend, call: Call) -> tuple[int, list[Notice]]:
    if isinstance(backend, Embedded):
        return await _embedded(backend, call), []
    assert isinstance(backend, Upstream)
    server, messages = backend.server, call.body["messages"]
    has_images = any(isinstance(message["content"], list) for message in messages)
    notices = [_NO_IMAGES] if has_images else []
    call = call._replace(body=call.body | {"messages": list(map(_without_images, messages))})
    sent = pydantic_core.from_json(outgoing(call, server))
    prompt = {key: sent[key] for key in _PROMPT_KEYS if key in sent}
    if (tokens := await server.read_tokens(backend.client.look_up, prompt)) is None:
        message = f"the count is an estimate, as {server.tool.title} counts no chat's tokens"
        notices.append(Notice("info", "input_tokens", message))
        return len(dumps(prompt)) // BYTES_PER_TOKEN, notices
    return len(tokens), notices


async def _embedded(backend: Embedded, call: Call) -> int:
    if key := tools_key(call.body):
        raise HTTPError(400, f"{key}: the embedded engine cannot call tools; leave it out", key)

    def count(runner: "Runner", cancel: threading.Event) -> int:
        with runner.generate(call.body["messages"], call.resolution) as generation:
            return len(generation.prompt_tokens)

    with backend.worker.submit(count) as future:
        return await future


def _without_images(message: Json) -> Json:
    if isinstance(parts := message["content"], str):
        return message
    return message | {"content": "\n".join(part["text"] for part in parts if "text" in part)}
