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


@pytest.mark.parametrize("blank", [None, "", {}, False])
@pytest.mark.parametrize(
    ("kind", "setting", "key"),
    [
        ("ollama", ("--json-schema", '{"type": "object"}', "--lock", "json_schema"), "format"),
        ("vllm", ("--grammar", DIGITS, "--lock", "grammar"), "structured_outputs"),
    ],
)
def test_a_servers_own_key_does_not_blank_a_locked_field(stub, kind, setting, key, blank):
    with serve("--upstream", stub.url, "--upstream-kind", kind, "-m", "m", *setting) as gateway:
        gateway.chat(**{key: blank})
    assert stub.body[key]


def test_the_operators_context_shift_wins_over_ollamas_key_with_a_notice(stub):
    flags = ("--upstream-kind", "ollama", "-m", "m", "--no-context-shift")
    with serve("--upstream", stub.url, *flags) as gateway:
        (notice,) = gateway.chat(shift=True)["notices"]
    assert (notice["code"], notice["field"]) == ("ignored_key", "shift")
    assert stub.body["shift"] is False


def test_a_key_in_an_error_with_status_200_is_masked(stub):
    env = {"LLMPROF_UPSTREAM_KEY": "sk-of-the-gateway"}
    with serve("--upstream", stub.url, env=env) as gateway:
        reply = gateway.chat(fault="raw", raw='{"object": "error", "message": "bad KEY"}')
    assert reply["message"] == "bad ***"


def test_ollamas_error_with_status_200_is_a_failure_without_folders(stub):
    stub.ollama_reply = {"error": "cannot open /srv/models/bot.gguf"}
    body = {"model": "m", "messages": HELLO, "stream": False}
    with serve("--upstream", stub.url, "--upstream-kind", "ollama") as gateway:
        reply = gateway.http.post("/api/chat", json=body)
    assert reply.status_code == 502
    assert reply.json()["error"].endswith("cannot open bot.gguf")


def test_tokens_are_counted_beside_content_that_is_not_understood(stub):
    message = {"content": [{"type": "text", "text": "hi"}]}
    usage = {"prompt_tokens": 7, "completion_tokens": 9}
    stub.chat_events = [{"choices": [{"index": 0, "message": message}], "usage": usage}]
    with serve("--upstream", stub.url) as gateway:
        assert gateway.chat()["choices"][0]["message"] == message
        assert 'kind="completion",model="stub.gguf"} 9.0' in gateway.http.get("/metrics").text


def test_a_wrong_stream_is_refused_before_the_upstream_is_asked(stub):
    with serve("--upstream", stub.url) as gateway:
        reply = gateway.http.post("/v1/chat/completions", json={"messages": HELLO, "stream": 1})
    assert (reply.status_code, stub.requests) == (400, [])


def test_ollamas_images_and_thinking_in_a_chat_completion_reach_ollama(stub):
    messages = [
        {"role": "assistant", "content": "Yes?", "thinking": "Hm."},
        {"role": "user", "content": "Look.", "images": ["AAAA"]},
    ]
    with serve("--upstream", stub.url, "--upstream-kind", "ollama", "-m", "m") as gateway:
        gateway.chat(messages=messages)
    assert stub.body["messages"] == messages


def test_timings_that_are_no_numbers_are_left_out(stub):
    choice = {"index": 0, "message": {"content": "hi"}}
    stub.chat_events = [{"choices": [choice], "timings": {"prompt_ms": float("nan")}}]
    with serve("--upstream", stub.url) as gateway:
        reply = gateway.post("/api/chat", {"messages": HELLO, "stream": False})
    assert reply["message"]["content"] == "hi"
    assert "prompt_eval_duration" not in reply
