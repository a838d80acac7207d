import socket
import subprocess
import sys

import pytest

from tests.conftest import free_port
from tests.server.servers import serve_process


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["--offer", "creativ"], 'did you mean "creative"'),
        (["--offer", "creative", "--offer", "./creative.yaml"], "two offered profiles"),
        (["--offer", "creative", "--limit", "temperature.max=1"], "creative.yaml"),
        (["--offer", "creative", "-p", "locked.yaml"], "which locked.yaml:2 locks"),
        (["--upstream", "ftp://u:hunter2@127.0.0.1"], "not a server's address"),
        (["--upstream-kind", "vllm"], "add --upstream URL"),
        (["--api-key", ""], "api_key is blank"),
        (["--api-key", "hunter2\nx"], "not plain ASCII"),
        (["--cors-origin", "app.example.com"], "not an origin"),
        (["--request", "{}"], "/resolve"),
        (["-m", "absent.gguf"], "absent.gguf"),
    ],
)
def test_bad_options_stop_the_start_with_one_clear_error(llmprof, write, args, says):
    write("creative.yaml", "top_k: 1\n")
    write("locked.yaml", "temperature: 0.3\nlimits: {temperature: locked}\n")
    done = llmprof("serve", "--port", 0, *args)
    assert (done.exit_code, done.stdout) == (2, "")
    assert says in done.stderr
    assert "hunter2" not in done.stderr


def test_a_taken_port_is_an_error_before_any_model_loads(llmprof):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = llmprof("serve", "--port", taken.getsockname()[1], "-m", "absent.gguf")
    assert done.exit_code == 1
    assert "choose another --host or --port" in done.stderr


def test_it_listens_on_loopback_and_says_where(stub):
    with serve_process("--upstream", stub.url) as server:
        assert f"listening on {server.url}" in server.log.read_text()


def test_without_the_extra_it_prints_the_install_line():
    code = "import sys; sys.modules['uvicorn'] = None; from llmprofiles.cli import main; main()"
    command = [sys.executable, "-c", code, "serve", "--port", str(free_port())]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "pip install 'aiohttp" in done.stderr
