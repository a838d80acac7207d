"""Each part of benchmarks/audit.py has one real case here.

The tests of a live server's `/props` as a profile are here too, so that they share its servers.
"""

import json

import pytest

from llmprofiles.audit.apis import APIS
from llmprofiles.audit.output_probes import ForcingProbes
from llmprofiles.audit.server import AuditedRoute, AuditedServer, identify
from llmprofiles.upstream.client import BlockingClient
from tests.audit.dropped_keys import DROPPABLE, names_with, verdicts
from tests.audit.real_servers import (
    dropping_proxy,
    ignored_in_silence,
    real_llama,
    real_ollama,
    replaying_proxy,
    unexpected_verdicts,
)
from tests.server.servers import serve

pytestmark = pytest.mark.peer

KEY = "upstream-secret"
THINKING_TEMPLATE = """{% for turn in messages %}<|im_start|>{{ turn.role }}
{% if turn.reasoning_content %}<think>
{{ turn.reasoning_content }}
</think>

{% endif %}{{ turn.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
<think>
{% if enable_thinking is defined and enable_thinking is false %}
</think>

{% endif %}{% endif %}"""


@pytest.fixture(scope="module")
def llama(model):
    with real_llama(model, "--temp", 0.9, "--top-k", 17) as url:
        yield url


@pytest.fixture(scope="module")
def ollama(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with real_ollama(model, folder) as url, replaying_proxy(url) as proxy_url:
        yield proxy_url


@pytest.fixture
def audit_chat(llmprof):
    """Audit a server's chat route. Return its results, and whether each stated default holds."""

    def audit_chat(url):
        result = llmprof("audit", url, "--api", "chat", "--format", "json")
        assert result.exit_code == 0, result.stderr
        report = json.loads(result.stdout)
        holds = {claim["field"]: claim["holds"] for claim in report["claims"]}
        return report["routes"]["chat"], holds

    return audit_chat


def test_it_finds_the_keys_that_a_proxy_keeps_from_llama_server(audit_chat, llama):
    dropped = {"top_p", "frequency_penalty", "max_tokens", "grammar"}
    with dropping_proxy(dropped, llama, replies={}) as url:
        results, holds = audit_chat(url)
    assert names_with("ignored", results) == dropped
    assert names_with("honoured", results) >= set(DROPPABLE) - dropped
    assert holds == {"temperature": True, "top_k": True, "top_p": None, "min_p": True}


def test_ollamas_chat_route_drops_keys_and_replaces_the_modelfiles_temperature(audit_chat, ollama):
    results, holds = audit_chat(ollama)
    assert not unexpected_verdicts("ollama", "chat", results)
    assert verdicts(results)["max_completion_tokens"] == "ignored"
    assert holds == {"temperature": False}


def test_the_gateway_mends_them_and_reports_what_it_cannot(audit_chat, ollama):
    with serve("--upstream", ollama, "--upstream-kind", "ollama") as gateway:
        results, holds = audit_chat(gateway.url)
    assert not unexpected_verdicts("ollama", "ollama", results)
    assert not ignored_in_silence(results)
    assert holds["temperature"] is True


def test_a_thinking_model_is_turned_off_so_that_its_answer_can_be_tested(model, write):
    greedy = {"temperature": 0}
    template = write("think.jinja", THINKING_TEMPLATE)
    with real_llama(model, "--chat-template-file", template) as url:
        server = AuditedServer(BlockingClient(url), limit=10)
        identity = identify(server, None)
        api = APIS["chat"](model=identity.model, key=None, tool=identity.tool)
        route = AuditedRoute(server, api)
        route.plain_replies.append(route.generate(greedy))
        results = ForcingProbes(route, greedy).run()
    assert results["reasoning"].evidence == "it thinks, but not when turned off"
    assert results["json_schema"].verdict == "honoured"


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/props"])
def test_a_url_as_a_profile_is_the_servers_props(resolved, llama, ending):
    resolution = resolved("--profile", llama + ending, "--temp", 0.1)
    assert resolution["sampling"]["temperature"] == 0.1
    assert resolution["sampling"]["top_k"] == 17
    assert resolution["provenance"]["top_k"]["source"].startswith(f"{llama}/props")


def test_import_writes_a_servers_props_as_a_profile(llmprof, resolved, llama):
    with serve("--upstream", llama, "--min-p", 0.2, "--api-key", KEY) as gateway:
        assert "LLMPROF_UPSTREAM_KEY" in llmprof("resolve", "--profile", gateway.url).stderr
        result = llmprof("import", gateway.url, "--key-env", "K", "-o", "live.yaml", env={"K": KEY})
    assert result.exit_code == 0, result.stderr
    sampling = resolved("--profile", "live.yaml")["sampling"]
    assert sampling["temperature"] == 0.9
    assert sampling["top_k"] == 17
    assert sampling["min_p"] == 0.2


def test_a_server_without_props_says_what_to_do(llmprof, ollama):
    result = llmprof("import", ollama)
    assert result.exit_code == 1
    assert "for Ollama, import a Modelfile" in result.stderr
