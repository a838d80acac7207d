"""Which key `import URL` and `diff URL` send to a server."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def server(llmprof):
    """Serve a `/props`. The server's `keys` are the Authorization headers that it has got."""
    props = llmprof("props", "--temp", 0.2).stdout.encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.keys.append(self.headers["Authorization"])
            self.send_response(self.server.status)
            self.send_header("Content-Length", str(len(props)))
            self.end_headers()
            self.wfile.write(props)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys = []
        server.status = 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("command", [("import",), ("diff", "precise")], ids=["import", "diff"])
def test_the_upstreams_key_goes_only_to_the_upstream(llmprof, server, command):
    for upstream in (f"{server.url}/v1", "http://other.invalid"):
        env = {"LLMPROF_UPSTREAM": upstream, "LLMPROF_UPSTREAM_KEY": "planted"}
        assert llmprof(*command, server.url, env=env).exit_code == 0
    assert server.keys == ["Bearer planted", None]


def test_key_env_finds_its_variable_in_the_env_file(llmprof, server, write):
    write("keys.env", "BOT_KEY=planted")
    env = {"LLMPROF_ENV_FILE": "keys.env"}
    result = llmprof("import", server.url, "--key-env", "BOT_KEY", env=env)
    assert "temperature: 0.2" in result.stdout
    assert server.keys == ["Bearer planted"]


def test_diff_does_not_print_the_password_in_a_url(llmprof, server):
    result = llmprof("diff", "precise", server.url.replace("//", "//me:planted@"))
    assert server.url in result.stdout
    assert "planted" not in result.output


@pytest.mark.parametrize("command", [("import",), ("diff", "precise"), ("resolve", "--profile")])
def test_a_refused_password_is_put_down_to_the_url(llmprof, server, command):
    server.status = 401
    result = llmprof(*command, server.url.replace("//", "//me:planted@"))
    assert "check the user and the password in the URL" in result.stderr
    assert "planted" not in result.output


def test_import_says_how_to_give_a_key_that_a_server_wants(llmprof, server):
    server.status = 401
    result = llmprof("import", server.url)
    assert "set a variable to the key, and name it with --key-env" in result.stderr
