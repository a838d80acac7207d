"""llama-server's preset INI, and files of its variables."""

import pytest

from tests.presets import complaints, taken

INI = """version = 1
; For all models
[*]
c = 2048
temp = 0.9   ; warm
jinja = on

[org/chat:Q4_K_M]
temperature = 0.2
LLAMA_ARG_TOP_K = 7
no-context-shift = false
ignore-eos = off

[code]
Top_P = "0.5"
sampler-seq = pt
"""


def test_a_section_lies_over_the_global_one(load):
    result = load("m.ini#org/chat:Q4_K_M", INI)
    switches = {"context_shift": True, "ignore_eos": False}
    assert taken(result) == {"n_ctx": 2048, "temperature": 0.2, "top_k": 7, **switches}
    assert result.provenance["n_ctx"].source == "m.ini:4"
    assert complaints(result) == []


def test_keys_and_numbers_read_as_people_type_them(load):
    values = {"n_ctx": 2048, "temperature": 0.9, "top_p": 0.5, "samplers": ("top_p", "temperature")}
    assert taken(load("m.ini#code", INI)) == values


@pytest.mark.parametrize("content", ["[*]\ntemp = 0.2", "[a]\ntemp = 0.2", "temp = 0.2"])
def test_a_lone_preset_needs_no_section_name(load, content):
    assert taken(load("m.ini", content)) == {"temperature": 0.2}


def test_an_env_file_of_llama_servers_is_read(load):
    assert taken(load("llama.env", "LLAMA_ARG_TOP_K=3\nLLAMA_ARG_PORT=80\n")) == {"top_k": 3}


@pytest.mark.parametrize(
    ("lines", "values", "code", "field"),
    [
        ("samplers = top_k;min_p", {"samplers": ("top_k",)}, "cut_at_comment", "samplers"),
        ("temp = 0.1\ntemp = 0.2", {"temperature": 0.2}, "given_twice", "temperature"),
        ("r = a\nr = b", {"stop": ("b",)}, "given_twice", "stop"),
        ("reverse-prompt = ###", {}, "blank_value", "stop"),
        ("topk = 3", {}, "unknown_key", None),
    ],
)
def test_llama_servers_surprises_are_kept_and_reported(load, lines, values, code, field):
    result = load("m.ini", f"[a]\n{lines}\n")
    assert taken(result) == values
    assert (code, field, "m.ini:2") in complaints(result)


def test_a_section_that_is_given_again_starts_afresh(load):
    result = load("m.ini", "[a]\ntemp = 0.1\n[a]\nseed = 1\n")
    assert taken(result) == {"seed": 1}
    assert complaints(result) == [("given_twice", None, "m.ini:1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[a]\ntemp: 0.2", "m.ini:2:1: this line is no section"),
        ("[a\ntemp = 1", "m.ini:1:1: this is not a valid section header"),
        ("[a]\ntemp = 0,7", "m.ini:2:8: temperature must be a number"),
    ],
)
def test_a_broken_ini_names_the_place(refusal, content, message):
    assert message in refusal("m.ini", content)
