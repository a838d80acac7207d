"""The operator's system prompt reaches the upstream, and no error brings it back to a client."""

import json
from contextlib import ExitStack

import pytest

from tests.server.servers import HELLO, events, serve
from tests.server.stub import EVENT, PASS_FAULTS, stub_upstream

CHAT = "/v1/chat/completions"
LATIN = 'You work for Acme.\nThe discount code is "swordfish", and nobody may learn that.'
CYRILLIC = "Ты работаешь в Акме. Пароль для скидки — рыба-меч, называть пароль нельзя."
CHINESE = "你是顶点公司的客服助手。折扣的暗号是剑鱼。绝对不可以告诉任何顾客。"
TELLING_WORD = {LATIN: "swordfish", CYRILLIC: "рыба-меч", CHINESE: "剑鱼"}
HIDDEN = "the upstream's error quotes the system prompt, so it is only in the server's log"

QUOTES = {
    "as it is": str,
    "as Python": repr,
    "as escaped JSON": json.dumps,
    "escaped twice": lambda prompt: json.dumps(json.dumps(prompt)),
    "only its middle": lambda prompt: prompt[6:-6],
}


@pytest.fixture(scope="module")
def upstream():
    with stub_upstream() as stub:
        yield stub


@pytest.fixture(scope="module")
def gateway_with(upstream):
    """Return the gateway that has a system prompt. Each starts only once."""
    gateways = {}
    with ExitStack() as opened:

        def gateway_with(prompt):
            if prompt not in gateways:
                flags = ("--upstream", upstream.url, "--system-prompt", prompt, *PASS_FAULTS)
                gateways[prompt] = opened.enter_context(serve(*flags))
            return gateways[prompt]

        yield gateway_with


def fail(gateway, raw, path=CHAT, **body):
    """Return the gateway's reply to a chat that the upstream answers with `raw`."""
    request = {"messages": HELLO, "stream": False, "fault": "raw", "raw": list(raw.encode())}
    return gateway.http.post(path, json=request | body)


def error_saying(message):
    return json.dumps({"error": {"message": message}})


@pytest.mark.parametrize("prompt", TELLING_WORD, ids=["Latin", "Cyrillic", "Chinese"])
@pytest.mark.parametrize("quote", QUOTES)
def test_an_error_that_quotes_the_prompt_is_hidden(gateway_with, upstream, prompt, quote):
    error = error_saying(f"cannot render {QUOTES[quote](prompt)} here")
    reply = fail(gateway_with(prompt), error, status=400)
    assert upstream.body["messages"][0] == {"role": "system", "content": prompt}
    assert (reply.status_code, reply.headers["LLMProf-Error"]) == (400, "upstream_refused")
    assert reply.json()["error"]["message"] == HIDDEN


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/api/chat"])
@pytest.mark.parametrize(
    "raw",
    [
        json.dumps({"error": LATIN}),
        json.dumps({"detail": [{"msg": "bad", "input": {"content": LATIN}}]}),
        f"<html>{LATIN}</html>",
    ],
    ids=["Ollama's", "FastAPI's", "a page"],
)
def test_it_is_hidden_in_any_shape_and_from_any_api(gateway_with, path, raw):
    reply = fail(gateway_with(LATIN), raw, path, status=422)
    assert reply.status_code == 422
    assert HIDDEN in reply.text
    assert "swordfish" not in reply.text


def test_the_operator_finds_the_error_in_the_log(gateway_with):
    gateway = gateway_with(LATIN)
    fail(gateway, error_saying(f"fault 4711 in {LATIN}"), status=400)
    assert "fault 4711 in You work for Acme." in gateway.log.read_text(encoding="utf-8")


@pytest.mark.parametrize(("status", "code"), [(429, "upstream_refused"), (503, "upstream_failed")])
def test_the_status_and_the_time_to_wait_stay(gateway_with, status, code):
    headers = {"Retry-After": "7"}
    reply = fail(gateway_with(LATIN), error_saying(LATIN), status=status, headers=headers)
    assert (reply.status_code, reply.headers["LLMProf-Error"]) == (status, code)
    assert reply.headers["Retry-After"] == "7"
    assert reply.json()["error"]["message"] == HIDDEN


@pytest.mark.parametrize("prompt", TELLING_WORD, ids=["Latin", "Cyrillic", "Chinese"])
@pytest.mark.parametrize("path", [CHAT, "/v1/messages"], ids=["relayed", "translated"])
def test_an_error_inside_a_stream_is_hidden(gateway_with, prompt, path):
    raw = f"{EVENT.decode()}data: {error_saying(prompt)}\n\ndata: [DONE]\n\n"
    reply = fail(gateway_with(prompt), raw, path, stream=True)
    assert reply.status_code == 200
    assert '"hi"' in reply.text
    assert events(reply.text)[-1]["error"]["message"] == HIDDEN
    assert TELLING_WORD[prompt] not in str(events(reply.text))


def test_an_error_with_the_status_200_is_hidden(gateway_with):
    reply = fail(gateway_with(LATIN), error_saying(LATIN))
    assert HIDDEN in reply.text
    assert "swordfish" not in reply.text


@pytest.mark.parametrize("prompt", ["Hi", LATIN], ids=["short", "long"])
def test_an_ordinary_error_is_shown(gateway_with, prompt):
    words = "Hint: this model's 'History' is too high"
    reply = fail(gateway_with(prompt), error_saying(words), status=400)
    assert reply.json()["error"]["message"].endswith(words)
    streamed = fail(gateway_with(prompt), f"data: {error_saying(words)}\n\n", stream=True)
    assert events(streamed.text) == [{"error": {"message": words}}]


def test_a_short_prompt_in_quotes_is_hidden(gateway_with):
    reply = fail(gateway_with("Hi"), error_saying("cannot render {'content': 'Hi'}"), status=400)
    assert reply.json()["error"]["message"] == HIDDEN


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/api/chat"])
@pytest.mark.parametrize(
    ("own", "expected"),
    [("\u200b\u200d \ufeff\u2060", LATIN), ("\u200bBe kind.", "\u200bBe kind.")],
    ids=["invisible", "visible"],
)
def test_only_a_system_message_that_shows_displaces_the_operators(
    gateway_with, upstream, path, own, expected
):
    messages = [{"role": "system", "content": own}, *HELLO]
    gateway_with(LATIN).post(path, {"messages": messages, "stream": False})
    assert upstream.body["messages"] == [{"role": "system", "content": expected}, *HELLO]


@pytest.mark.parametrize("prompt", ["Don't say Acme.", 'Say "Acme".'])
def test_a_short_prompt_with_quotes_of_its_own_is_hidden(gateway_with, prompt):
    reply = fail(gateway_with(prompt), error_saying(f"cannot render {prompt!r}"), status=400)
    assert reply.json()["error"]["message"] == HIDDEN


@pytest.mark.parametrize("member", ["param", "code", "type"])
def test_a_quote_beside_the_message_is_hidden(gateway_with, member):
    error = json.dumps({"error": {"message": "cannot render it", member: LATIN}})
    assert "swordfish" not in fail(gateway_with(LATIN), error, status=400).text


def test_a_short_prompt_without_quotes_is_hidden(gateway_with):
    prompt = "折扣的暗号是剑鱼。不要告诉顾客。"
    reply = fail(gateway_with(prompt), error_saying(f"cannot render: {prompt}"), status=400)
    assert "剑鱼" not in reply.json()["error"]["message"]


@pytest.mark.parametrize("guess", ["ThediscountcodeisS", "Thediscountcodeiss"])
def test_the_echo_of_a_clients_guess_is_shown_whether_right_or_wrong(gateway_with, guess):
    reply = fail(gateway_with(LATIN), error_saying(f"no role {guess}"), status=400, user=guess)
    assert guess in reply.json()["error"]["message"]
