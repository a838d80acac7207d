"""How `llmprof serve` starts, and what stops it from starting."""

import socket
import subprocess
import sys

import pytest

from tests.conftest import free_port
from tests.server.servers import serve_process


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--offer", "creative", "--offer", "./creative.yaml"], "duplicate_offer", "two offered"),
        (["--upstream", "ftp://u:hunter2@127.0.0.1"], "bad_url", "--upstream"),
        (["--upstream-kind", "vllm"], "no_upstream", "add --upstream URL"),
        (["--api-key", ""], "invalid", "api_key is blank"),
        (["--api-key", "hunter2\nx"], "invalid", "not plain ASCII"),
        (["--cors-origin", "app.example.com"], "invalid", "not an origin"),
        (["--request", "{}"], "request_for_server", "/resolve"),
    ],
)
def test_a_bad_option_stops_the_start_with_one_clear_error(llmprof, write, flags, code, words):
    write("creative.yaml", "top_k: 1\n")
    done = llmprof("serve", "--port", 0, *flags)
    assert (done.exit_code, done.stdout, done.codes) == (2, "", [code])
    assert words in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--offer", "creativ"], 'did you mean "creative"'),
        (["--offer", "creative", "--limit", "temperature.max=1"], "creative.yaml"),
        (["--offer", "creative", "-p", "locked.yaml"], "which locked.yaml:2 locks"),
        (["-m", "absent.gguf"], "absent.gguf"),
    ],
)
def test_a_bad_profile_or_model_stops_the_start(llmprof, write, flags, words):
    write("locked.yaml", "temperature: 0.3\nlimits: {temperature: locked}\n")
    done = llmprof("serve", "--port", 0, *flags)
    assert (done.exit_code, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_taken_port_is_an_error_before_any_model_loads(llmprof):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = llmprof("serve", "--port", taken.getsockname()[1], "-m", "absent.gguf")
    assert (done.exit_code, done.codes) == (1, ["cannot_listen"])
    assert "choose another --host or --port" in done.stderr


def test_it_listens_on_loopback_and_says_where(stub):
    with serve_process("--upstream", stub.url) as server:
        assert f"listening on {server.url}" in server.log.read_text()


def test_without_the_extra_it_prints_the_install_line():
    code = "import sys; sys.modules['uvicorn'] = None; from llmprofiles.cli import main; main()"
    command = [sys.executable, "-c", code, "serve", "--port", str(free_port())]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "pip install 'prometheus-client" in done.stderr
