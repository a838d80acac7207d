"""The models in llama-swap's config: their commands, macros and filters."""

import pytest

from tests.presets import said, taken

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
