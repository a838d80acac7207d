"""The upstream that a release's stored files name. Results are keyed by its address."""

from contextlib import contextmanager

from tests.server.stub import stub_upstream

PORT = 18620
URL = f"http://127.0.0.1:{PORT}"
PARAMS = {"temperature": 0.25, "top_k": 17, "n_predict": -1, "n_keep": 0, "dry_penalty_last_n": -1}


@contextmanager
def stored_upstream():
    with stub_upstream(PORT) as stub:
        stub.props = stub.props | {"default_generation_settings": {"params": PARAMS, "n_ctx": 512}}
        stub.pages["/api/version"] = {"version": "0.24.0"}
        stub.ollama_show = {"parameters": "top_k 20\nstop END"}
        yield stub
