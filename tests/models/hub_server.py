"""A stand-in for the Hugging Face hub on loopback, which also serves plain files."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # Each maps file names to bytes.
        self.gated = set()
        self.pages = {}  # A path maps to bytes, to a status, or to a URL to redirect to.
        self.cut_short = set()
        self.requests = []
        self.resumed_at = 0
        self.may_finish = threading.Event()  # Clear it to stall downloads half way.
        self.may_finish.set()

    def downloads(self, suffix):
        return [path for verb, path, _ in self.requests if verb == "GET" and path.endswith(suffix)]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        path = unquote(urlsplit(self.path).path)
        hub.requests.append((self.command, path, self.headers["Authorization"]))
        route = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(tree|resolve)/\w+/?(.*)", path)
        if path in hub.pages or not route:
            self._page(hub.pages.get(path, 404), cut=path in hub.cut_short)
        else:
            self._repo(*route.groups())

    do_HEAD = do_GET

    def _page(self, page, cut):
        if isinstance(page, bytes):
            self._reply(200, page, cut=cut)
        elif isinstance(page, str):
            self._reply(302, headers={"Location": page})
        else:
            self._reply(page)

    def _repo(self, repo, action, name):
        files = self.server.repos.get(repo)
        if files is None:
            self._reply(401, headers={"X-Error-Code": "RepoNotFound"})
        elif action == "tree":
            tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": "0"} for n in files]
            self._reply(200, json.dumps(tree).encode())
        elif repo in self.server.gated:
            self._reply(401, headers={"X-Error-Code": "GatedRepo"})
        else:
            etag = hashlib.sha1(files[name]).hexdigest()
            headers = {"ETag": etag, "X-Repo-Commit": "c" * 40}
            byte_range = re.match(r"bytes=(\d+)-", self.headers["Range"] or "")
            if byte_range:
                self.server.resumed_at = int(byte_range[1])
                self._reply(206, files[name][self.server.resumed_at :], headers)
            else:
                self._reply(200, files[name], headers, cut=name in self.server.cut_short)

    def _reply(self, status, body=b"", headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2])
                if body.startswith(b"GGUF") or ".safetensors" in self.path:
                    self.server.may_finish.wait(60)
                self.wfile.write(b"" if cut else body[len(body) // 2 :])

    def log_message(self, *args):
        pass
