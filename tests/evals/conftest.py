import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.engine.conftest import engine_command  # noqa: F401
from tests.server.stub import PROPS


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def cases(write):
    def cases(*lines):
        write("cases.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
        return "--cases", "cases.jsonl"

    return cases


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.send(200, PROPS if self.path == "/props" else {"data": [{"id": "stub"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.key = self.headers["Authorization"]
        answer = self.server.answer(body["messages"][-1]["content"], body)
        if isinstance(answer, int):
            return self.send(answer, {"error": {"message": "not now"}})
        return self.send(200, {"choices": [{"message": {"content": answer}}]})

    def send(self, status, data):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())


@pytest.fixture
def parrot():
    """A server that repeats the prompt. Another `answer` may give other text, or a status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.bodies, server.answer = [], lambda prompt, body: prompt
        server.flags = ("--upstream", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
