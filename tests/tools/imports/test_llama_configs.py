"""llama-server's preset INI, and llama-swap's config."""

import pytest

from tests.presets import said, taken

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

SWAP = """macros:
  server: /opt/llama-server --port ${PORT}
  calm: |
    ${server}
    --temp 0.${tenths}
  tenths: 2
models:
  chat:
    description: For support
    env: ["CUDA_VISIBLE_DEVICES=0", "LLAMA_ARG_CTX_SIZE=512"]
    cmd: |
      ${calm}
      # --top-k 1
      --samplers top_k;temperature
      --top-k 7
  folded:
    macros: {tenths: 5}
    cmd: >
      ${calm} --min-p 0.3
      --top-p ${unset}
    filters:
      setParams: {min_p: 0.1}
      stripParams: temperature
  other:
    cmd: whisper-server --seed 1
"""


def test_a_section_lies_over_the_global_one(load):
    result = load("m.ini#org/chat:Q4_K_M", INI)
    switches = {"context_shift": True, "ignore_eos": False}
    assert taken(result) == {"n_ctx": 2048, "temperature": 0.2, "top_k": 7, **switches}
    assert result.provenance["n_ctx"].source == "m.ini:4"
    assert said(result) == ""


def test_keys_and_numbers_read_as_people_type_them(load):
    values = {"n_ctx": 2048, "temperature": 0.9, "top_p": 0.5, "samplers": ("top_p", "temperature")}
    assert taken(load("m.ini#code", INI)) == values


@pytest.mark.parametrize("content", ["[*]\ntemp = 0.2", "[a]\ntemp = 0.2", "temp = 0.2"])
def test_a_lone_preset_needs_no_section_name(load, content):
    assert taken(load("m.ini", content)) == {"temperature": 0.2}


def test_an_env_file_of_llama_servers_is_read(load):
    assert taken(load("llama.env", "LLAMA_ARG_TOP_K=3\nLLAMA_ARG_PORT=80\n")) == {"top_k": 3}


@pytest.mark.parametrize(
    ("lines", "values", "message"),
    [
        ("samplers = top_k;min_p", {"samplers": ("top_k",)}, "since ; or # ends a value"),
        ("temp = 0.1\ntemp = 0.2", {"temperature": 0.2}, "is given twice"),
        ("r = a\nr = b", {"stop": ("b",)}, "is given twice"),
        ("temp = 0.1\n[a]\nseed = 1", {"seed": 1}, "starts afresh at m.ini:3"),
        ("reverse-prompt = ###", {}, "is blank"),
        ("topk = 3", {}, 'did you mean "top-k"?'),
    ],
)
def test_llama_servers_surprises_are_kept_and_told(load, lines, values, message):
    result = load("m.ini", f"[a]\n{lines}\n")
    assert taken(result) == values
    assert message in said(result)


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


def test_a_swap_command_takes_macros_and_variables_with_their_lines(load):
    result = load("swap.yaml#chat", SWAP)
    stages = ("top_k", "temperature")
    assert taken(result) == {"temperature": 0.2, "top_k": 7, "samplers": stages, "n_ctx": 512}
    sources = [result.provenance[field].source for field in ("temperature", "top_k")]
    assert sources == ["swap.yaml:5", "swap.yaml:15"]
    assert said(result) == ""


def test_a_swap_models_own_macros_and_filters_win(load):
    result = load("swap.yaml#folded", SWAP)
    assert taken(result) == {"temperature": 0.5, "min_p": 0.1}
    assert "--top-p (swap.yaml:20) is left out" in said(result)
    assert "stripParams (swap.yaml:23) is left out" in said(result)


@pytest.mark.parametrize(
    ("reference", "content", "message"),
    [
        ("s.yaml#other", SWAP, "does not run llama-server"),
        ("s.yaml", "macros: {a: '${a}'}\nmodels: {m: {cmd: '${a}'}}", "uses itself"),
        ("s.yaml", "models: {m: {cmd: [llama-server]}}", "must be text"),
        ("s.yaml", "models:\n m:\n  cmd: llama-server -r 'a", "s.yaml:3:3: this ' is never closed"),
    ],
)
def test_a_broken_swap_model_names_the_cause(refusal, reference, content, message):
    assert message in refusal(reference, content)


FILTERS = """macros: {few: 7}
models:
  chat:
    cmd: llama serve --port ${PORT} --temp 0.9 --seed 1
    filters:
      setParams: {"temperature?": 0.5, top_k: "${few}", "seed?": 2, min_p: "${env.MIN_P}"}
      setParamsByID:
        ${MODEL_ID}: {top_p: 0.6}
        ${MODEL_ID}:code: {temperature: 0.1, "top_k?": 3, "seed?": 4}
"""


@pytest.mark.parametrize(
    ("name", "values"),
    [("chat", {"temperature": 0.5, "top_p": 0.6}), ("chat:code", {"temperature": 0.1})],
)
def test_swap_filters_apply_in_order_and_a_question_mark_only_fills_in(load, name, values):
    result = load(f"s.yaml#{name}", FILTERS)
    assert taken(result) == {"top_k": 7, "seed": 2, **values}
    assert "min_p (s.yaml:6) is left out" in said(result)
