"""Profiles in the encodings and with the line ends that editors save."""

import pytest

from llmprofiles import ConfigError, Resolver


@pytest.fixture
def read(write):
    return lambda content: Resolver.load(write("p.yaml", content), env={}).resolve()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end_reads_the_same(read, encoding, newline):
    result = read(f"top_k: 4{newline}stop: ['é']{newline}".encode(encoding))
    assert (result.config.top_k, result.config.stop) == (4, ("é",))
    assert result.provenance["stop"].source == "p.yaml:2"


@pytest.mark.parametrize(
    ("content", "code", "wording"),
    [
        ("seed: 1\nstop: é".encode("cp1252"), "bad_encoding", "p.yaml:2.*UTF-8"),
        ("ĊĊ: 1".encode("utf-16-le"), "binary_file", "byte order mark"),
        pytest.param("#" * 2**21, "too_large", "1 MiB", id="huge"),
    ],
)
def test_a_file_that_is_no_text_names_the_cause(read, content, code, wording):
    with pytest.raises(ConfigError, match=wording) as caught:
        read(content)
    assert caught.value.problems[0].code == code
    assert len(str(caught.value)) < 400
