"""Servers that several files share: the embedded one, and gateways to the real peers."""

import pytest

from tests.conftest import llama_server, ollama_server
from tests.server.servers import CAP, serve
from tests.server.stub import stub_upstream

NO_E = "grammar: root ::= [a-df-z ]+\nlimits: {grammar: locked}\n"
MODELFILE = """FROM {model}
TEMPLATE "<|im_start|>user
{{{{ .Prompt }}}}<|im_end|>
<|im_start|>assistant
"
PARAMETER top_k 20
PARAMETER stop STOPME
PARAMETER num_ctx 256
PARAMETER num_thread 1
"""


@pytest.fixture(scope="session")
def operator(tmp_path_factory):
    """The same settings for every back end."""
    folder = tmp_path_factory.mktemp("operator")
    (folder / "digits.yaml").write_text("description: Only digits\ngrammar: root ::= [0-9]{40}\n")
    (folder / "no-e.yaml").write_text(NO_E)
    offers = ("--offer", folder / "digits.yaml", "--offer", folder / "no-e.yaml")
    return ("--temp", 0.2, "-n", CAP, "--offer", "creative", *offers)


@pytest.fixture(scope="package")
def embedded(model, operator):
    with serve("-m", model, "-c", 256, *operator) as server:
        yield server


@pytest.fixture(scope="package")
def llama_url(model):
    flags = ("--top-k", 17, "--temp", 1.5, "-c", 1024, "-np", 2, "--api-key", "upstream-secret")
    with llama_server("-m", model, *flags) as url:
        yield url


@pytest.fixture(scope="package")
def llama(llama_url, operator):
    key = {"LLMPROF_UPSTREAM_KEY": "upstream-secret"}
    with serve("--upstream", llama_url, *operator, env=key) as server:
        yield server


@pytest.fixture(scope="package")
def ollama(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    (folder / "Modelfile").write_text(MODELFILE.format(model=model))
    with ollama_server(folder) as (url, run):
        run("create", "bot", "-f", folder / "Modelfile")
        flags = ("--temp", 0.2, "-n", CAP, "--offer", "creative")
        with serve("--upstream", url, "--upstream-kind", "ollama", *flags) as server:
            yield server


@pytest.fixture
def stub():
    with stub_upstream() as upstream:
        yield upstream
