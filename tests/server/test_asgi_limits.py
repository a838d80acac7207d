"""Behind the middleware, no route and no nameless request gets round a limit."""

import asyncio
import hashlib
import json

import pytest
from fastapi import FastAPI, Request
from starlette.testclient import TestClient

from llmprofiles.asgi import SamplingMiddleware
from tests.server.servers import HELLO, eventually

CAP = {"n_predict": {"max": 8}}
CHAT = "/v1/chat/completions"
LONG = {"prompt": "Hi", "max_tokens": 1000}
BY_MODEL = {"when": [{"if": {"model": "smol*"}, "then": {"limits": CAP}}]}


class Host:
    """An app that keeps each whole body that reaches it."""

    def __init__(self, **arguments):
        self.bodies = []
        app = FastAPI()

        @app.api_route("/{path:path}", methods=["GET", "POST", "PUT"])
        async def record(request: Request):
            self.bodies.append(await request.body())
            return {"from": "app"}

        self.app = SamplingMiddleware(app, env={}, **arguments)
        self.client = TestClient(self.app)

    @property
    def body(self):
        return json.loads(self.bodies[-1])

    def post_in_parts(self, path, parts):
        """Return the reply's status. A test client would join the parts."""
        pending = [{"type": "http.request", "body": part, "more_body": True} for part in parts]
        pending.append({"type": "http.request"})
        statuses = []

        async def receive():
            return pending.pop(0)

        async def send(message):
            if message["type"] == "http.response.start":
                statuses.append(message["status"])

        scope = {"type": "http", "method": "POST", "path": path, "headers": [], "query_string": b""}
        asyncio.run(self.app(scope, receive, send))
        (status,) = statuses
        return status


@pytest.mark.parametrize("prefix", ["", "/ollama", "/a/b"])
def test_every_apis_route_is_resolved_under_any_prefix(prefix):
    host = Host(limits=CAP)
    for path in ("/api/chat", "/api/generate"):
        body = {"messages": HELLO, "prompt": "Hi", "options": {"num_predict": 1000}}
        host.client.post(prefix + path, json=body)
        assert host.body["options"]["num_predict"] == 8
    for path in ("/v1/messages", CHAT, "/v1/completions", "/completion"):
        host.client.post(prefix + path, json={"messages": HELLO, "max_tokens": 1000})
        assert host.body["max_tokens"] == 8
    host.client.post(f"{prefix}/v1/responses", json={"input": "Hi", "max_output_tokens": 1000})
    assert host.body["max_output_tokens"] == 8


@pytest.mark.parametrize(
    ("body", "key"),
    [
        (LONG, "max_tokens"),
        ({"messages": HELLO, "options": {"num_predict": 1000}}, "num_predict"),
        ({"inputs": "Hi", "parameters": {"max_new_tokens": 1000}}, "max_new_tokens"),
        ({"contents": [], "generationConfig": {"maxOutputTokens": 1000}}, "maxOutputTokens"),
        ([{"job": {"n_predict": "1000", "text": "Hi"}}], "n_predict"),
    ],
)
def test_a_prompt_with_a_limited_field_is_refused_on_any_other_route(body, key):
    host = Host(limits=CAP)
    for method, path in (("POST", "/generate"), ("POST", "/chat"), ("PUT", "/jobs/1")):
        reply = host.client.request(method, path, json=body)
        error = reply.json()["error"]
        assert (reply.status_code, reply.headers["llmprof-error"], error["param"]) == (
            400,
            "unlisted_route",
            key,
        )
        assert f'paths={{"{path}": "chat"}}' in error["message"]
        assert f'paths={{"{path}": "pass"}}' in error["message"]
    assert host.bodies == []


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(LONG).encode("utf-16"),
        json.dumps(LONG).encode("utf-8-sig"),
        b'{"pr\\u006fmpt": "Hi", "max\\u005Ftokens": 1000}',
        b" " * 300_000 + b'{"prompt": "Hi", "max_tokens"' + b"\n" * 300_000 + b": 1000}",
        json.dumps({"prompt": "x" * 300_000, "max_tokens": 1000}).encode(),
    ],
    ids=["UTF-16", "a byte order mark", "escapes", "padding", "past max_body_bytes"],
)
def test_no_way_to_write_the_json_hides_it(content):
    host = Host(limits=CAP, max_body_bytes=1000)
    reply = host.client.post("/generate", content=content, headers={"Content-Type": "image/png"})
    assert (reply.status_code, host.bodies) == (400, [])


def test_a_body_that_comes_byte_by_byte_is_judged_as_a_whole():
    host = Host(limits=CAP)
    content = json.dumps(LONG).encode()
    assert host.post_in_parts("/generate", [bytes([byte]) for byte in content]) == 400
    assert host.bodies == []
    assert host.post_in_parts("/generate", [b'{"pro', b'mpt": "Hi"}']) == 200
    assert host.body == {"prompt": "Hi"}


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{broken",
        b'{"max_tokens": 1000}',
        b'{"prompt": "Hi", "temperature": 2, "max_tokens": null}',
        b'{"messages": [], "tools": [{"properties": {"max_tokens": {"type": "integer"}}}]}',
        json.dumps({"text": json.dumps(LONG)}).encode(),
        b"--upload\r\n\r\n" + json.dumps(LONG).encode() + bytes(range(256)) * 4000,
        json.dumps({"rows": [{"id": n} for n in range(50_000)]}).encode(),
    ],
    ids=lambda content: hashlib.sha256(content).hexdigest()[:6],
)
def test_any_other_body_reaches_the_app_intact(content):
    host = Host(limits=CAP, max_body_bytes=1000)
    assert host.client.post("/files", content=content).json() == {"from": "app"}
    assert host.bodies == [content]


def test_a_stream_reaches_the_app_part_by_part():
    events = []

    async def app(scope, receive, send):
        for _ in range(2):
            events.append((await receive())["body"])

    async def receive():
        events.append("read")
        return {"type": "http.request", "body": b'{"n": 1}\n', "more_body": True}

    scope = {"type": "http", "method": "POST", "path": "/feed", "headers": []}
    asyncio.run(SamplingMiddleware(app, env={}, limits=CAP)(scope, receive, None))
    assert events == ["read", b'{"n": 1}\n'] * 2


def test_paths_lists_a_route_or_exempts_it():
    host = Host(limits=CAP, paths={"/generate": "text", "/chat": "pass", "/props": "pass"})
    host.client.post("/generate", json=LONG)
    assert host.body["max_tokens"] == 8
    host.client.post("/chat", json=LONG)
    assert host.body == LONG
    assert host.client.get("/props").json() == {"from": "app"}


def test_a_route_that_generates_nothing_passes():
    host = Host(limits=CAP)
    assert host.client.post("/anthropic/v1/messages/count_tokens", json=LONG).status_code == 200
    assert host.body == LONG


def test_under_a_prefix_an_unread_route_is_refused_if_it_holds_a_prompt():
    host = Host(limits=CAP)
    assert host.client.post("/llama/infill", json={"input_prefix": "def"}).status_code == 400
    assert host.client.post("/surveys/1/responses", json={"stars": 5}).status_code == 200


def test_the_operator_is_told_once_of_a_route_that_took_a_prompt(caplog):
    host = Host(limits=CAP)
    for _ in range(2):
        assert host.client.post("/ask", json={"prompt": "Hi"}).status_code == 200
    assert caplog.text.count('paths={"/ask": "pass"}') == 1


def test_other_routes_are_guarded_from_the_edit_that_sets_a_limit(write):
    write("bot.yaml", "top_k: 5\n")
    host = Host(profile="bot.yaml")
    assert host.client.post("/generate", json=LONG).status_code == 200
    write("bot.yaml", json.dumps(BY_MODEL))
    eventually(lambda: host.client.post("/generate", json=LONG).status_code == 400)


@pytest.mark.parametrize("model", [None, "", " ", 7, "precise"])
def test_a_request_that_names_no_model_is_refused_while_limits_go_by_the_model(model):
    host = Host(profile=BY_MODEL, offer=["precise"])
    body = {"model": model, "messages": HELLO, "max_tokens": 1000}
    for path in (CHAT, "/resolve"):
        reply = host.client.post(path, json=body)
        assert (reply.status_code, reply.headers["llmprof-error"]) == (400, "model_required")
    for path in ("/api/chat", "/v1/messages", "/v1/responses"):
        assert host.client.post(path, json=body).status_code == 400
    assert host.bodies == []
    assert host.client.get("/props").status_code == 200


def test_a_named_model_gets_its_own_limits():
    host = Host(profile=BY_MODEL)
    for model, length in (("smol", 8), ("large", 1000)):
        host.client.post(CHAT, json=LONG | {"model": model})
        assert host.body["max_tokens"] == length


def test_the_operators_model_stands_in_and_hides_no_other_models_limits():
    host = Host(profile=BY_MODEL, cli={"model": "smol"})
    host.client.post(CHAT, json=LONG)
    assert host.body["max_tokens"] == 8
    host = Host(profile=BY_MODEL, cli={"model": "large"})
    reply = host.client.post(CHAT, json=LONG | {"model": "smol"})
    assert (reply.status_code, reply.headers["llmprof-error"]) == (400, "model_mismatch")


def test_a_block_without_limits_needs_no_model():
    host = Host(profile={"when": [{"if": {"model": "smol"}, "then": {"top_k": 3}}]}, limits=CAP)
    assert host.client.post(CHAT, json=LONG).status_code == 200


def test_the_system_prompt_reaches_the_app_and_no_view():
    host = Host(profile={"system_prompt": "SECRET one"}, cli={"system_prompt": "SECRET two"})
    for reply in (host.client.get("/props?shape=2024"), host.client.post("/resolve", json={})):
        assert "SECRET" not in reply.text
        assert reply.json()["hidden"] == ["system_prompt"]
    host.client.post(CHAT, json={"messages": HELLO})
    assert host.body["messages"][0]["content"] == "SECRET two"
