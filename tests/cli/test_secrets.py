"""No message repeats a password, a signed query or a key."""

import pytest

from llmprofiles.base.errors import masked

URL = "https://me:planted@example.com/a.gguf?sig=planted"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", f"modle: {URL}"),
        ("a.yaml", f"{{model: '{URL}', top_k: x}}"),
        ("a.yaml", f"top_k: {URL}"),
        ("a.yaml", f"stop: [[{URL!r}]]"),
        ("a.yaml", f"extends: {URL}"),
        ("a.yaml", f"grammar_file: {URL}"),
        ("a.yaml", f"model: {URL}\nmodel: {URL}"),
        ("a.yaml", "api_key: planted"),
        ("a.sh", "llama-server --hf-token planted --api-key planted --temp hot"),
        ("a.env", "LLMPROF_TOP_K=1 LLMPROF_API_KEY=planted"),
    ],
)
def test_an_error_and_its_excerpt_hold_no_secret(llmprof, write, name, text):
    write(name, text)
    layer = "--env-file" if name == "a.env" else "--profile"
    for command in (["resolve", layer, name], ["check", name], ["check", name, "--format", "json"]):
        result = llmprof(*command)
        assert result.exit_code == 2
        assert "planted" not in result.stdout + result.stderr, command


def test_a_repeated_option_is_reported_without_its_values(llmprof):
    keys = ("--api-key", "planted", "--api-key=planted-too")
    result = llmprof("serve", *keys, "--upstream", "a b", "--upstream", "ftp://b")
    repeats = [notice for notice in result.notices if notice.code == "repeated_option"]
    assert [notice.message.split()[0] for notice in repeats] == ["--api-key", "--upstream"]
    assert "planted" not in result.stderr


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://TOKEN@host/m.gguf", "https://*****@host/m.gguf"),
        ("http://host:8080?key=abc", "http://host:8080?*******"),
        ("['https://h/m.gguf?abc'],", "['https://h/m.gguf?***'],"),
        ("http://u:p'/s@host/x", "http://******@host/x"),
        ("--upstream-key abc --temp 1", "--upstream-key *** --temp 1"),
        ("LLMPROF_API_KEY abc", "LLMPROF_API_KEY ***"),
        ("LLMPROF_API_KEY is also set", None),
        ("https://host:8443/org/m@v2.gguf", None),
        ("http://[::1]:80/m@v2.gguf", None),
        ("C:/me@home/m.gguf", None),
    ],
)
def test_only_the_secret_gets_stars(text, shown):
    assert masked(text) == (shown or text)
