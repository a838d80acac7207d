"""What reaches a server that stands behind sudo, ssh, a container or another shell."""

import pytest

from tests.launchers.notices import notices_with
from tests.presets import taken


@pytest.mark.parametrize(
    "script",
    [
        "LLAMA_ARG_TOP_K=3\nllama-server",
        "export LLAMA_ARG_TOP_K=3\nexport -n LLAMA_ARG_TOP_K\nllama-server",
        "export LLAMA_ARG_TOP_K=3\nsudo llama-server -m a",
        "LLAMA_ARG_TOP_K=3 sudo llama-server -m a",
        "LLAMA_ARG_TOP_K=3\nsh -c 'llama-server -m a'",
        "LLAMA_ARG_TOP_K=3 docker run ghcr.io/ggml-org/llama.cpp:server",
        "export LLAMA_ARG_TOP_K=3\ndocker run me sh -c 'llama-server -m a'",
        "export LLAMA_ARG_TOP_K=3\ndocker exec me llama-server -m a",
        "export LLAMA_ARG_TOP_K=3\nssh box 'llama-server -m a'",
        "export LLAMA_ARG_TOP_K=3\nsu - me -c 'llama-server -m a'",
        "export LLAMA_ARG_TOP_K=3\nenv -i llama-server -m a",
        "export LLAMA_ARG_TOP_K=3\nenv -u LLAMA_ARG_TOP_K llama-server -m a",
        "export LLAMA_ARG_TOP_K=3\ndocker run ghcr.io/ggml-org/llama.cpp:server",
    ],
)
def test_a_variable_that_does_not_reach_the_server_is_told(load, script):
    result = load("a.sh", script)
    assert taken(result) == {}
    [notice] = notices_with("variable_not_passed", result)
    assert (notice.kind, notice.field, notice.origin.source) == ("no_effect", "top_k", "a.sh:1")


@pytest.mark.parametrize(
    ("options", "is_told"), [("$MORE", True), ("--rm $MORE -d", True), ("-p $MORE", False)]
)
def test_unknown_options_of_a_container_are_told(load, options, is_told):
    result = load("a.sh", f"docker run {options} ghcr.io/ggml-org/llama.cpp:server --top-k 3")
    assert taken(result) == {"top_k": 3}
    unread = [notice.message for notice in notices_with("file_not_read", result)]
    assert any("$MORE (a.sh:1)" in message for message in unread) == is_told
