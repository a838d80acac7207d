"""What a gateway passes between a client and an upstream, though it has no field for it."""

import json

import pytest

from tests.server.servers import HELLO, events, serve
from tests.server.stub import EVENT, PASS_FAULTS

START_TAG = "reasoning_budget_start_tag"
TAGGED = {"prompt": "Once upon", START_TAG: "<think>"}
DIGITS = "root ::= [0-9]{40}"


def test_a_forced_text_is_left_out_while_llama_server_may_hide_a_grammar(stub):
    with serve("--upstream", stub.url) as gateway:
        (notice,) = gateway.post("/completion", TAGGED)["notices"]
    assert (notice["code"], notice["field"]) == ("ignored_key", START_TAG)
    assert START_TAG not in stub.body


def test_the_operator_may_pass_a_forced_text_but_not_beside_a_grammar(stub):
    with serve("--upstream", stub.url, "--pass-key", START_TAG) as gateway:
        assert gateway.post("/completion", TAGGED)["notices"] == []
        assert stub.body[START_TAG] == "<think>"
        (notice,) = gateway.post("/completion", TAGGED | {"grammar": DIGITS})["notices"]
    assert (notice["code"], notice["field"]) == ("ignored_key", START_TAG)
    assert START_TAG not in stub.body


def test_a_blank_data_line_in_a_stream_is_skipped(stub):
    event = EVENT.decode()
    raw = f"data:\n\n{event}data: \r\n\r\n{event}data: [DONE]\n\n"
    body = {"messages": HELLO, "stream": True, "fault": "raw", "raw": raw}
    with serve("--upstream", stub.url, *PASS_FAULTS) as gateway:
        relayed = gateway.http.post("/v1/chat/completions", json=body).text
        translated = gateway.http.post("/api/chat", json=body).text
    assert [event["choices"][0]["delta"]["content"] for event in events(relayed)] == ["hi", "hi"]
    assert relayed.endswith("data: [DONE]\n\n")
    lines = [json.loads(line) for line in translated.splitlines()]
    assert [line["message"]["content"] for line in lines] == ["hi", "hi", ""]
    assert lines[-1]["done"]


@pytest.mark.parametrize("stream", [False, True])
def test_keys_that_only_ollama_knows_pass_between_it_and_its_client(stub, stream):
    messages = [{"role": "user", "content": "Hello", "audio": ["UklGRg=="]}]
    message = {"role": "assistant", "content": "hi", "citations": [{"page": 3}]}
    stub.ollama_reply = {"message": message, "done": True, "load_duration": 12}
    body = {"model": "smol", "messages": messages, "stream": stream}
    with serve("--upstream", stub.url, "--upstream-kind", "ollama") as gateway:
        reply = gateway.post("/api/chat", body)  # The stream has one line, so it too is JSON.
    assert (stub.body["messages"], stub.body["stream"]) == (messages, stream)
    assert (reply["message"], reply["load_duration"]) == (message, 12)


@pytest.mark.peer
@pytest.mark.parametrize("stream", [False, True])
def test_llama_servers_logprobs_and_usage_arrive_in_another_api(llama, stream):
    body = {"messages": HELLO, "grammar": DIGITS, "logprobs": True, "top_logprobs": 2}
    direct = llama.chat(max_tokens=3, **body)
    reply = llama.http.post(
        "/api/chat", json=body | {"stream": stream, "options": {"num_predict": 3}}
    )
    assert reply.status_code == 200, reply.text
    lines = [json.loads(line) for line in reply.text.splitlines()]
    text = "".join(line["message"]["content"] for line in lines)
    entries = [entry for line in lines for entry in line.get("logprobs", ())]
    assert text.isdigit()
    assert "".join(entry["token"] for entry in entries) == text
    assert [len(entry["top_logprobs"]) for entry in entries] == [2, 2, 2]
    assert all(entry["logprob"] <= 0 for entry in entries)
    assert (lines[-1]["done_reason"], lines[-1]["eval_count"]) == ("length", 3)
    assert lines[-1]["prompt_eval_count"] == direct["usage"]["prompt_tokens"]
