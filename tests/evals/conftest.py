import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.engine.conftest import engine_command, generate, runner  # noqa: F401
from tests.server.stub import PROPS

NUMBERS = [{"prompt": str(number), "expect": {"equals": str(number)}} for number in range(6)]
"""The parrot passes each of these cases."""


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


def llmprof_without(*modules):
    """Return the command line of an `llmprof` that cannot import these modules."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    return [sys.executable, "-c", f"{hide}\nimport llmprofiles.__main__"]


@pytest.fixture
def cases(write):
    """Write a file of cases, and return the flags that name it."""

    def cases(*lines):
        write("cases.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
        return "--cases", "cases.jsonl"

    return cases


class _ParrotHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        if self.path == "/props":
            self.send_json(200, PROPS)
        else:
            self.send_json(200, {"data": [{"id": "stub"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.path = self.path
        self.server.authorization = self.headers["Authorization"]
        answer = self.server.answer(body["messages"][-1]["content"], body)
        if isinstance(answer, int):
            self.send_json(answer, {"error": {"message": "not now"}})
        else:
            self.send_json(200, {"choices": [{"message": {"content": answer}}]})

    def send_json(self, status, data):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())


@pytest.fixture
def parrot():
    """Run a server that repeats the prompt. Another `answer` may return other text, or a status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _ParrotHandler) as server:
        server.bodies = []
        server.answer = lambda prompt, body: prompt
        server.flags = ("--upstream", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
