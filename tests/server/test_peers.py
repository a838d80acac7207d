"""What only a gateway does, in front of the real llama-server and the real Ollama."""

import re

import pytest

from tests.conftest import llama_server
from tests.server.servers import CAP, HELLO, kinds, serve

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


@pytest.mark.peer
def test_llama_servers_own_flags_are_the_model_layer(llama):
    props = llama.get("/props")
    assert props["default_generation_settings"]["params"]["top_k"] == 17
    assert props["provenance"]["top_k"]["layer"] == "model"
    assert props["provenance"]["temperature"]["shadowed"][0]["value"] == 1.5
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"]) == (512, 2)
    assert {"grammar", "stop", "logit_bias"} <= set(props["unknown"])
    assert llama.post("/completion", {"prompt": "x"})["generation_settings"]["top_k"] == 17


@pytest.mark.peer
@pytest.mark.parametrize(
    "body", [{"n": 2}, {"n_cmpl": 2}, {"prompt": ["a", "b"]}, {"prompt": [[1, 2], [3]], "n": "2"}]
)
def test_several_replies_share_the_cap(llama, body):
    replies = llama.post("/completion", {"prompt": "Once", "ignore_eos": True} | body)
    assert len(replies) > 1
    assert sum(reply["tokens_predicted"] for reply in replies) == CAP


@pytest.mark.peer
def test_more_replies_than_the_cap_has_tokens_are_refused(llama):
    reply = llama.http.post("/v1/chat/completions", json={"messages": HELLO, "n": CAP + 1})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "n")


@pytest.mark.peer
@pytest.mark.parametrize(
    "body",
    [
        {"tools": TOOLS},
        {"tools": TOOLS, "tool_choice": "required"},
        {"tools": TOOLS, "tool_choice": "none"},
        {"grammar_lazy": True, "grammar_triggers": [{"type": 1, "value": "never"}]},
    ],
)
def test_tools_and_lazy_triggers_cannot_displace_a_locked_grammar(llama, body):
    assert re.fullmatch("[a-df-z ]+", llama.say(profile="no-e", **body))


@pytest.mark.peer
def test_tools_take_the_place_of_a_default_grammar_with_a_notice(llama):
    assert kinds(llama.chat(profile="digits", tools=TOOLS)["notices"]) == [("conflict", "grammar")]


@pytest.mark.peer
@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"content": "no role"}]},
        {"messages": [{"role": "user", "content": [IMAGE]}]},
        {"tools": [{"type": "other"}]},
        {"tools": TOOLS, "tool_choice": "some"},
    ],
)
def test_input_that_llama_server_calls_its_own_failure_is_a_400(llama, body):
    reply = llama.http.post("/v1/chat/completions", json={"messages": HELLO} | body)
    assert reply.status_code == 400, reply.text


@pytest.mark.peer
def test_streams_in_a_row_all_arrive(llama):
    body = {"messages": HELLO, "max_tokens": 1, "stream": True}
    for _ in range(12):
        assert llama.http.post("/v1/chat/completions", json=body).text.endswith("[DONE]\n\n")


@pytest.mark.peer
def test_routes_that_generate_nothing_pass(llama):
    assert llama.post("/tokenize", {"content": "Once"}) == {"tokens": [6403]}


@pytest.mark.peer
def test_what_llama_server_hides_still_holds_and_a_lock_keeps_it(model):
    flags = ("--grammar", "root ::= [0-9]{40}", "-n", 3, "-r", "upon", "-c", 256, "-np", 1)
    with llama_server("-m", model, *flags) as url:
        with serve("--upstream", url) as gateway:
            assert gateway.params()["grammar"] is gateway.params()["n_predict"] is None
            assert re.fullmatch("[0-9]{3}", gateway.say(grammar=""))
            asked = {"prompt": "Once", "logit_bias": {" upon": 100}, "grammar": False}
            assert gateway.post("/completion", asked)["stopping_word"] == "upon"
            assert "upon" in gateway.post("/completion", asked | {"stop": False})["content"]
        with serve("--upstream", url, "--lock", "grammar") as gateway:
            for body in ({"grammar": False}, {"json_schema": False}, {"tools": TOOLS}):
                assert gateway.say(**body).isdigit()


@pytest.mark.peer
def test_the_modelfile_and_ollamas_defaults_are_the_model_layer(ollama):
    props = ollama.get("/props")
    params = props["default_generation_settings"]["params"]
    assert (params["top_k"], params["stop"], params["top_p"]) == (20, ["STOPME"], 0.9)
    assert [props["provenance"][f]["source"] for f in ("top_k", "top_p")] == ["Modelfile", "Ollama"]
    assert props["default_generation_settings"]["n_ctx"] == 256
    assert "grammar" in props["unsupported"]


@pytest.mark.peer
def test_samplers_that_ollamas_openai_route_drops_act(ollama):
    ollama.say()  # From here on the prompt is cached, so the logits agree to the last bit.
    greedy = ollama.say(temperature=0)
    assert ollama.say(temperature=2, top_k=1) == ollama.say(temperature=2, min_p=1) == greedy


@pytest.mark.peer
def test_what_ollama_cannot_express_is_a_notice(ollama):
    reply = ollama.chat(grammar="root ::= [0-9]", dry_multiplier=1, format="json", max_tokens=1)
    expected = {("unsupported", field) for field in ("grammar", "dry_multiplier", "format")}
    assert set(kinds(reply["notices"])) == expected


@pytest.mark.peer
@pytest.mark.parametrize(
    ("body", "status"), [({"model": "absent"}, 404), ({"n": 2}, 400), ({"messages": []}, 400)]
)
def test_what_ollama_cannot_answer_is_the_clients_error(ollama, body, status):
    reply = ollama.http.post("/v1/chat/completions", json={"messages": HELLO} | body)
    assert reply.status_code == status
