"""A model keeps the limits of its block under each of its names."""

import json

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from llmprofiles.asgi import SamplingMiddleware
from tests.server.servers import HELLO, kinds, serve

CAP = {"n_predict": {"max": 8}}
LIMITS_BY_MODEL = {"when": [{"if": {"model": "smol"}, "then": {"limits": CAP}}]}
VALUES_BY_MODEL = {"when": [{"if": {"model": "smol"}, "then": {"top_k": 5}}]}
LONG_CHAT = {"messages": HELLO, "stream": False, "options": {"num_predict": 99}}


def gateway_to_ollama(stub, write, profile):
    path = write("profile.yaml", json.dumps(profile))
    return serve("--upstream", stub.url, "--upstream-kind", "ollama", "--profile", path)


def test_limits_by_model_need_an_upstream_that_lists_its_models(stub, write):
    with gateway_to_ollama(stub, write, LIMITS_BY_MODEL) as gateway:
        reply = gateway.http.post("/api/chat", json=LONG_CHAT | {"model": "copy"})
    assert (reply.status_code, reply.headers["LLMProf-Error"]) == (502, "unknown_model_names")
    assert stub.requests == []


@pytest.mark.parametrize("profile", [VALUES_BY_MODEL, {"limits": CAP}], ids=["values", "limits"])
def test_no_list_is_needed_without_limits_by_model(stub, write, profile):
    with gateway_to_ollama(stub, write, profile) as gateway:
        reply = gateway.http.post("/api/chat", json=LONG_CHAT | {"model": "copy"})
    assert (reply.status_code, stub.body["model"]) == (200, "copy")


def test_with_a_list_a_copy_has_the_limits_of_its_model(stub, write):
    digests = {"smol:latest": "a", "copy:latest": "a", "other:latest": "b"}
    models = [{"name": name, "digest": digest} for name, digest in digests.items()]
    stub.pages["/api/tags"] = {"models": models}
    with gateway_to_ollama(stub, write, LIMITS_BY_MODEL) as gateway:
        for model, length in {"smol:local": 8, "copy": 8, "other": 99}.items():
            gateway.post("/api/chat", LONG_CHAT | {"model": model})
            assert stub.body["options"]["num_predict"] == length


@pytest.fixture
def middleware():
    """Return a client of an app that echoes its body, behind limits for the model `smol`."""
    app = FastAPI()

    @app.post("/{path:path}")
    def echo(body: dict):
        return {"body": body}

    return TestClient(SamplingMiddleware(app, env={}, profile=LIMITS_BY_MODEL))


@pytest.mark.parametrize("model", ["smol", "smol:local", "SMOL:latest", "library/smol:local"])
def test_the_middleware_knows_ollamas_spellings_of_a_name(middleware, model):
    reply = middleware.post("/api/chat", json=LONG_CHAT | {"model": model}).json()
    assert (reply["body"]["model"], reply["body"]["options"]["num_predict"]) == (model, 8)
    assert kinds(reply["notices"]) == [("limited", "n_predict")]


def test_another_tag_is_another_model_to_the_middleware(middleware):
    reply = middleware.post("/api/chat", json=LONG_CHAT | {"model": "smol:7b"}).json()
    assert reply["body"]["options"]["num_predict"] == 99


@pytest.mark.parametrize("prompt_key", ["query", "instruction"])
def test_a_models_limit_also_guards_an_unlisted_route(middleware, prompt_key):
    refused = middleware.post("/ask", json={prompt_key: "Hi", "max_tokens": 99})
    assert (refused.status_code, refused.headers["LLMProf-Error"]) == (400, "unlisted_route")
    assert refused.json()["error"]["param"] == "max_tokens"
    unlimited = {prompt_key: "Hi", "top_k": 99}
    assert middleware.post("/ask", json=unlimited).json() == {"body": unlimited}
