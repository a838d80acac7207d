"""This is an HTTP server in the test's process, for faults and for standing before a real one."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_SHUTDOWN_POLL_SECONDS = 0.01


@contextmanager
def answering(answer):
    """Run a server that calls `answer(path, body, headers)` for each request, and yield its URL.

    `answer` returns a status, then JSON or bytes, and then perhaps a dict of headers.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.loads(content or "null")
            reply = answer(self.path, body, self.headers)
            with suppress(ConnectionError):  # The client may have hung up.
                self.send_reply(*reply)

        do_POST = do_GET

        def send_reply(self, status, body, headers=None):
            if not isinstance(body, bytes):
                body = json.dumps(body).encode()
            all_headers = {"Content-Length": len(body)} | (headers or {})
            self.send_response(status)
            for name, value in all_headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(
            target=server.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True
        )
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
