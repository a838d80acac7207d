"""An API that is not one of the forms gets its replies from events, on every back end."""

import asyncio

import pytest

from llmprofiles import Resolver
from llmprofiles.base.url import URL
from llmprofiles.core.events import Delta, End
from llmprofiles.server.backends.upstream import Upstream
from llmprofiles.server.calls import Reading
from llmprofiles.server.config import ServerConfig, UpstreamConfig
from llmprofiles.server.pipeline import Pipeline
from llmprofiles.server.reload import ConfigWatcher
from llmprofiles.server.router import Router
from tests.server.servers import HELLO


@pytest.mark.parametrize("stream", [False, True])
def test_a_real_llama_servers_reply_becomes_events(llama_url, stream):
    place = UpstreamConfig(name="one", url=URL.parse(llama_url), key="upstream-secret")
    config = ServerConfig(base=Resolver.load(env={}).stack, backends=(place,))
    upstream = Upstream(place, config.base.fields)
    router = Router(config, lambda *_: upstream)
    pipeline = Pipeline(ConfigWatcher(lambda: config, lambda *_: router, config))
    body = {"messages": HELLO, "grammar": "root ::= [0-9]{40}", "max_tokens": 3, "logprobs": True}
    body |= {"stream": stream, "stream_options": {"include_usage": True}}

    async def events():
        async with upstream.running():
            backend, call = await pipeline.prepare(Reading(body, "chat"))
            return [event async for event in backend.generate(call)]

    _, *deltas, end = asyncio.run(events())
    assert {type(delta) for delta in deltas} == {Delta}
    assert "".join(delta.text for delta in deltas).isdigit()
    assert sum(len(delta.logprobs) for delta in deltas) == 3
    assert (type(end), end.finish_reason, end.completion_tokens) == (End, "length", 3)
