"""The middleware in a host that has fields and keys of its own."""

import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from llmprofiles import ConfigError, Resolver
from llmprofiles.asgi import SamplingMiddleware
from llmprofiles.tools.registry import APPS
from tests.library.test_host_fields import HouseConfig

CHAT = "/v1/chat/completions"


def client(**arguments):
    app = FastAPI()

    @app.post(CHAT)
    @app.post("/v1/responses")
    async def echo(request: Request):
        return await request.json()

    return TestClient(SamplingMiddleware(app, **arguments))


@pytest.mark.parametrize("kind", APPS)
def test_its_fields_and_passed_keys_arrive(kind):
    keys = {"min_tokens": 3, "top_q": 0.5, "options": {"a": 1}}
    host = client(
        kind=kind,
        config=HouseConfig,
        env_prefix="HOUSE_",
        env={"HOUSE_VOICE": "loud"},
        limits={"top_a": {"max": 0.5}},
        pass_keys=list(keys),
        offer={"marked": {"watermark": True}},
    )
    body = host.post(CHAT, json=keys | {"top_a": 0.9, "profile": "marked"}).json()
    own = {"top_a": 0.5, "voice": "loud", "watermark": True, "temperature": 0.3}
    assert body.items() >= (keys | own).items()
    assert not {notice["field"] for notice in body["notices"]} & keys.keys()
    assert host.get("/props").json()["default_generation_settings"]["params"]["voice"] == "loud"


def test_a_setting_cannot_be_passed_around_its_limits():
    with pytest.raises(ConfigError, match='pass_keys names the setting "max_tokens"'):
        client(pass_keys=["max_tokens"])


def test_a_refused_route_says_how_to_allow_it():
    message = client().post("/infill", json={}).json()["error"]["message"]
    assert 'paths={"/infill": "pass"}' in message
    assert client(paths={"/v1/responses": "pass"}).post("/v1/responses", json={}).json() == {}


def test_offers_are_found_where_the_resolver_looked(write, folder):
    write("house/calm.yaml", "temperature: 0.1")
    resolver = Resolver.load(env={"HOUSE_PATH": str(folder / "house")}, env_prefix="HOUSE_")
    host = client(resolver=resolver, offer=["calm"])
    assert host.post("/resolve", json={"profile": "calm"}).json()["sampling"]["temperature"] == 0.1
