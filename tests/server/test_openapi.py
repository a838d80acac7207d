"""schemathesis sends each server what its own description allows, and what it forbids."""

import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from tests.server.servers import HELLO, serve

pytestmark = [pytest.mark.model, pytest.mark.peer]

SCHEMATHESIS = Path(sys.executable).with_name("schemathesis")


def fuzz(server, folder, examples):
    command = [SCHEMATHESIS, "run", f"{server.url}/openapi.json", "--seed", "1", "--no-color"]
    command += ["--phases", "examples,fuzzing", "--mode", "all", "--max-examples", str(examples)]
    command += ["--generation-database", "none", "--suppress-health-check", "all"]
    command += ["--checks", "not_a_server_error,response_schema_conformance"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    others = ("/v1/responses", "/v1/messages", "/v1/messages/count_tokens", "/api/chat")
    for route in ("/resolve", "/v1/completions", "/v1/chat/completions", "/api/generate", *others):
        assert server.metric(f'llmprof_requests_total{{route="{route}",status="200"}}') > 0
    assert 'status="500"' not in server.http.get("/metrics").text


def test_schemathesis_finds_no_500_in_the_embedded_server(model, tmp_path):
    with serve("-m", model, "-c", 128, "-n", 2, "--offer", "creative") as server:
        fuzz(server, tmp_path, 20)


def test_schemathesis_finds_no_500_in_a_gateway(stub, tmp_path):
    flags = ("--upstream-kind", "ollama", "-m", "any", "-n", 2)
    with serve("--upstream", stub.url, *flags) as server:
        fuzz(server, tmp_path, 12)


@pytest.mark.parametrize("backend", ["embedded", "llama"])
def test_real_replies_fit_the_description(request, backend):
    server = request.getfixturevalue(backend)
    components = server.get("/openapi.json")["components"]
    for name, reply in [
        ("Completion", server.chat(max_tokens=99)),
        ("NativeCompletion", server.post("/completion", {"prompt": "x"})),
        ("Resolution", server.post("/resolve", {"messages": HELLO, "profile": "no-e"})),
        ("Props", server.get("/props")),
        ("Props", server.get("/props", shape=2024)),
        ("Models", server.get("/v1/models")),
    ]:
        jsonschema.validate(
            reply, {"$ref": f"#/components/schemas/{name}", "components": components}
        )
