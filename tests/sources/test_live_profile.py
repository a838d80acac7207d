"""`--profile URL` takes the addresses that an upstream does, and its key goes only there."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from llmprofiles import EngineError, Resolver
from llmprofiles.sources.search import is_url
from tests.sources.problems import problem_of

PROPS = {"default_generation_settings": {"params": {"temperature": 0.25}}}


class PropsHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        body = json.dumps(PROPS).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def props_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), PropsHandler) as server:
        server.requests = []
        server.status = 200
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server(folder):
    with props_server() as server:
        yield server


def temperature_of(profile, env=None):
    return Resolver.load(profile, env=env or {}).resolve().config.temperature


@pytest.mark.parametrize(
    ("spelling", "path"),
    [
        ("http://{}", "/props"),
        ("{}", "/props"),
        ("{}/props", "/props"),
        ("{}/v1/", "/props"),
        ("http://{}/v1/chat/completions", "/props"),
        ("{}/v1?model=coder", "/props?model=coder"),
    ],
)
def test_an_address_may_lack_its_scheme_and_end_in_a_route(server, spelling, path):
    assert temperature_of(spelling.format(server.address)) == 0.25
    assert server.requests == [(path, None)]


def test_a_password_in_the_address_is_sent_and_never_shown(server):
    result = Resolver.load(f"me:hunter2@{server.address}", env={}).resolve()
    assert server.requests == [("/props", "Basic " + base64.b64encode(b"me:hunter2").decode())]
    assert "hunter2" not in str(result.to_dict())


def test_the_upstreams_key_goes_to_the_upstream_and_to_no_other_server(server):
    env = {"LLMPROF_UPSTREAM": f"http://{server.address}/v1", "LLMPROF_UPSTREAM_KEY": "secret"}
    with props_server() as other:
        temperature_of([server.address, other.address], env)
    temperature_of(server.address, {"LLMPROF_UPSTREAM_KEY": "secret"})
    assert server.requests == [("/props", "Bearer secret"), ("/props", None)]
    assert other.requests == [("/props", None)]


def test_a_server_that_wants_a_key_is_explained(server):
    server.status = 401
    with pytest.raises(EngineError) as caught:
        temperature_of(server.address)
    assert str(caught.value).endswith(
        "set LLMPROF_UPSTREAM_KEY, which is sent only to the server that LLMPROF_UPSTREAM names"
    )


@pytest.mark.parametrize("file", ["{}", "profiles/{}.yaml"])
def test_a_file_or_a_profile_of_that_name_wins(server, write, file):
    write(file.format(server.address), "temperature: 0.5")
    assert temperature_of(server.address) == 0.5
    assert server.requests == []


def test_a_format_and_a_file_of_that_spelling_win(write):
    assert is_url("ollama:11434")
    write("11434", "FROM x\nPARAMETER temperature 0.5")
    assert not is_url("ollama:11434")
    assert is_url("localhost:11434")


@pytest.mark.parametrize(
    "name", ["creativ", "localhost", "gone/a.yaml", "a/b:80", "hf:me@home.json", "qwen3:8b"]
)
def test_without_a_scheme_or_a_port_nothing_is_taken_for_a_server(folder, name):
    assert not is_url(name)


@pytest.mark.parametrize("spelling", ["http://{}", "me:hunter2@{}"])
def test_a_file_cannot_make_us_contact_a_server(server, write, spelling):
    write("p.yaml", f"extends: {spelling.format(server.address)}")
    problem = problem_of(temperature_of, "p.yaml")
    assert problem.code == "url_not_allowed"
    assert "hunter2" not in repr(problem)
    assert server.requests == []
