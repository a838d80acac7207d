import json
from contextlib import ExitStack

import pytest

from tests.server.playground.browser import HOSTILE, Playground, chromium
from tests.server.servers import serve_process
from tests.server.stub import stub_upstream

PROFILES = {
    "base.yaml": """\
temperature: 0.7
n_predict: 8
stop: [THE END]
limits:
  top_k: {max: 60}
  repeat_penalty: locked
  mirostat: {allowed: [0, 2]}
seed: 1
""",
    "open.yaml": "description: No truncation but min_p.\ntop_k: 60\ntop_p: 1\nmin_p: 0.08\n",
    "digits.yaml": "grammar: root ::= [0-9]{4}\n",
    "sealed.yaml": """\
extends: digits
limits: {grammar: locked, samplers: locked, temperature: locked, ignore_eos: locked}
""",
    "hostile.yaml": f"description: {json.dumps(HOSTILE)}\nstop: {json.dumps([HOSTILE + '!'])}\n",
}


# The package's scope: Playwright keeps an event loop running, which would trip later asyncio tests.
@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def server(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "profiles").mkdir()
    for name, text in PROFILES.items():
        (folder / "profiles" / name).write_text(text)
    offers = [f"--offer={name.removesuffix('.yaml')}" for name in list(PROFILES)[1:]]
    with serve_process("-m", model, "-c", 1024, "--profile", "base", *offers, cwd=folder) as server:
        yield server


@pytest.fixture(scope="package")
def _stubbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "pinned.yaml").write_text("model: two\n")
    flags = ("--upstream-kind", "vllm", "--offer", "pinned.yaml")
    with (
        stub_upstream() as stub,
        serve_process("--upstream", stub.url, *flags, cwd=folder) as server,
    ):
        yield stub, server


@pytest.fixture
def stub(_stubbed):
    """The upstream of `gateway`, for replies and lists of models that a test dictates."""
    stub = _stubbed[0]
    stub.pages = {"/v1/models": {"data": [{"id": "one"}, {"id": "two"}]}}
    stub.chat_events = [{"choices": [{"delta": {"content": "hi"}}]}, "[DONE]"]
    return stub


@pytest.fixture
def gateway(_stubbed, stub):
    return _stubbed[1]


@pytest.fixture
def visit(browser):
    """Open an address. Any script error, or any breach of the page's policy, fails the test."""
    opened = []
    with ExitStack() as contexts:

        def visit(url, **options):
            options = {"viewport": {"width": 1280, "height": 900}} | options
            context = contexts.enter_context(browser.new_context(**options))
            opened.append(Playground(context.new_page()))
            opened[-1].page.goto(url)
            return opened[-1]

        yield visit
    assert [fault for playground in opened for fault in playground.faults] == []


@pytest.fixture
def app(visit, server):
    return visit(server.url).ready()
