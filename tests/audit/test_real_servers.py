"""One real case of each part of benchmarks/audit.py, and a live server's `/props` as a profile."""

import json

import pytest

from llmprofiles.audit.apis import APIS
from llmprofiles.audit.forcing import Forcing
from llmprofiles.audit.route import Route
from llmprofiles.audit.server import Server
from llmprofiles.upstream.client import BlockingClient
from tests.audit import real_servers as real
from tests.audit.local_server import answering
from tests.server.servers import serve
from tests.server.test_thinking import TEMPLATE

KEY = "upstream-secret"


@pytest.fixture(scope="module")
def llama(model):
    with real.real_llama(model, "--temp", 0.9, "--top-k", 17) as url:
        yield url


@pytest.fixture(scope="module")
def ollama(model, tmp_path_factory):
    with real.real_ollama(model, tmp_path_factory.mktemp("ollama")) as url:
        yield url


@pytest.fixture
def audited(llmprof):
    def audited(url, api):
        result = llmprof("audit", url, "--api", api, "--format", "json")
        assert result.exit_code == 0, result.stderr
        report = json.loads(result.stdout)
        return report["routes"][api], {c["field"]: c["holds"] for c in report["claims"]}

    return audited


def test_it_finds_the_keys_that_a_proxy_keeps_from_llama_server(audited, llama):
    dropped = {"top_p", "frequency_penalty", "max_tokens", "grammar"}
    with real.dropping(dropped, llama, {}) as url:
        findings, claims = audited(url, "chat")
    found = real.verdicts(findings)
    assert {name: found[name] for name in real.KEY_OF} == {
        name: "ignored" if name in dropped else "honoured" for name in real.KEY_OF
    }
    assert claims == {"temperature": True, "top_k": True, "top_p": None, "min_p": True}


def test_ollamas_chat_route_drops_keys_and_replaces_the_modelfiles_temperature(audited, ollama):
    findings, claims = audited(ollama, "chat")
    assert not real.off_the_row("ollama", "chat", findings)
    assert real.verdicts(findings)["max_completion_tokens"] == "ignored"
    assert claims == {"temperature": False}


def test_the_gateway_mends_them_and_reports_what_it_cannot(audited, ollama):
    with serve("--upstream", ollama, "--upstream-kind", "ollama") as server:
        findings, claims = audited(server.url, "chat")
    assert not real.off_the_row("ollama", "ollama", findings)
    assert not real.unreported(findings)
    assert claims["temperature"] is True


def test_a_thinking_model_is_turned_off_so_that_its_answer_can_be_tested(model, write):
    with real.real_llama(model, "--chat-template-file", write("think.jinja", TEMPLATE)) as url:
        server = Server(BlockingClient(url), None, 10, lambda: None)
        route = Route(server, server.identify(None), APIS["chat"])
        route.plain.append(route.ask(greedy := {"temperature": 0}))
        findings = Forcing(route, greedy).run()
    assert findings["reasoning"].evidence == "it thinks, but not when turned off"
    assert findings["json_schema"].verdict == "honoured"


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/props"])
def test_a_url_as_a_profile_is_the_servers_props(resolved, llama, ending):
    found = resolved("--profile", llama + ending, "--temp", 0.1)
    assert (found["sampling"]["temperature"], found["sampling"]["top_k"]) == (0.1, 17)
    assert found["provenance"]["top_k"]["source"].startswith(f"{llama}/props")


def test_import_writes_a_servers_props_as_a_profile(llmprof, resolved, llama):
    with serve("--upstream", llama, "--min-p", 0.2, "--api-key", KEY) as server:
        assert "--key-env" in llmprof("resolve", "--profile", server.url).stderr
        result = llmprof("import", server.url, "--key-env", "K", "-o", "live.yaml", env={"K": KEY})
    assert result.exit_code == 0, result.stderr
    sampling = resolved("--profile", "live.yaml")["sampling"]
    assert (sampling["temperature"], sampling["top_k"], sampling["min_p"]) == (0.9, 17, 0.2)


def test_a_server_without_props_says_what_to_do(llmprof, ollama):
    result = llmprof("import", ollama)
    assert result.exit_code == 1
    assert "for Ollama, import a Modelfile" in result.stderr


def test_a_routers_dummy_is_not_taken_for_settings(llmprof, resolved):
    def router(path, *_):
        props = {"default_generation_settings": {"params": {"top_k": 3}}}
        return 200, props | ({} if path == "/props?model=a" else {"role": "router"})

    with answering(router) as url:
        assert "end the URL in ?model=NAME" in llmprof("import", url).stderr
        assert resolved("--profile", f"{url}/props?model=a")["sampling"]["top_k"] == 3


def test_a_file_cannot_make_us_contact_a_server(llmprof, write):
    seen = []
    with answering(lambda *request: seen.append(request) or (404, {})) as url:
        write("shared.yaml", f"extends: {url}\n")
        result = llmprof("resolve", "--profile", "shared.yaml")
    assert (result.exit_code, seen) == (2, [])
    assert "llmprof import URL -o FILE" in result.stderr
