import pytest

from llmprofiles.protocols.api import HTTPError
from llmprofiles.server.check import dry_router
from llmprofiles.server.config_file import ServeArguments, load_config
from llmprofiles.server.guard import Guard
from tests.server.servers import serve
from tests.server.stub import stub_upstream

APP = "https://app.example.com"


@pytest.fixture(scope="module")
def upstream():
    with stub_upstream() as stub:
        yield stub


@pytest.fixture(scope="module")
def keyless(upstream):
    with serve("--upstream", upstream.url, "--allow-host", "llm.internal") as server:
        yield server


@pytest.fixture(scope="module")
def keyed(upstream):
    flags = ("--upstream", upstream.url, "--cors-origin", f"{APP}:443/")
    with serve(*flags, env={"LLMPROF_API_KEY": "open-sesame"}) as server:
        yield server


def test_every_route_but_health_and_the_page_needs_the_key(keyed):
    good = {"Authorization": "Bearer open-sesame"}
    described = keyed.http.get("/openapi.json", headers=good).json()["paths"]
    routes = [(method, path) for path, item in described.items() for method in item]
    routes += [("get", "/openapi.json"), ("post", "/v1/embeddings"), ("post", "/completions")]
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer open-sesam"}, {"X-Api-Key": b"\xff"}):
            reply = keyed.http.request(method, path, json={}, headers=headers)
            assert reply.status_code == (200 if path == "/health" else 401), path
        assert keyed.http.request(method, path, json={}, headers=good).status_code != 401
    assert keyed.http.get("/").status_code == keyed.http.get("/static/form.json").status_code == 200
    assert keyed.http.get("/props", headers={"X-Api-Key": "open-sesame"}).status_code == 200
    assert "sesame" not in keyed.log.read_text()


@pytest.mark.parametrize("origin", [APP, "null", "http://127.0.0.1:1"])
def test_a_page_from_another_origin_cannot_start_a_generation(keyless, upstream, origin):
    before = len(upstream.requests)
    headers = {"Origin": origin, "Content-Type": "text/plain"}  # This needs no preflight.
    reply = keyless.http.post("/completion", content="{}", headers=headers)
    assert (reply.status_code, len(upstream.requests)) == (403, before)
    assert "access-control-allow-origin" not in reply.headers


def test_the_servers_own_page_can(keyless):
    reply = keyless.http.post("/completion", json={}, headers={"Origin": keyless.url})
    assert reply.status_code == 200


def test_a_name_that_was_pointed_at_this_machine_is_refused(keyless):
    rebound = {"Host": "pages.example.com:8080", "Origin": "http://pages.example.com:8080"}
    assert keyless.http.post("/completion", json={}, headers=rebound).status_code == 403
    assert keyless.http.get("/props", headers={"Host": rebound["Host"]}).status_code == 403


def test_off_loopback_only_pages_are_held_to_the_known_names():
    guard, host = Guard(on_loopback=False), (b"host", b"llm:8080")  # Tests listen on loopback only.
    router = dry_router(load_config(ServeArguments()))
    guard.admit({"headers": [host]}, router)
    with pytest.raises(HTTPError, check=lambda error: error.code == "unknown_host"):
        guard.admit({"headers": [host, (b"origin", b"http://llm:8080")]}, router)


@pytest.mark.parametrize("host", ["localhost:1", "a.localhost", "[::1]:8080", "LLM.internal:80"])
def test_local_and_allowed_names_are_answered(keyless, host):
    assert keyless.http.get("/props", headers={"Host": host}).status_code == 200


def test_an_allowed_origin_passes_its_preflight_and_can_read_the_notices(keyed):
    asks = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    preflight = keyed.http.options("/resolve", headers={"Origin": APP, **asks})
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (200, APP)
    key = {"Authorization": "Bearer open-sesame"}
    reply = keyed.http.post("/resolve", json={}, headers={"Origin": APP, **key})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, APP)
    assert "LLMProf-Notices" in reply.headers["access-control-expose-headers"]
    other = keyed.http.post("/resolve", json={}, headers={"Origin": f"{APP}.net", **key})
    assert other.status_code == 403
