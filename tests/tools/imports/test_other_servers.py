"""vLLM's flags, TabbyAPI's overrides and LiteLLM's model list."""

import pytest

from llmprofiles import Resolver
from tests.presets import said, taken

OVERRIDES = """'{"temperature": 0.2, "repetition_penalty": 1.1}'"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.sh", f"vllm serve a/b --max-model-len 8K --override-generation-config {OVERRIDES}"),
        (
            "a.sh",
            "python -m vllm.entrypoints.openai.api_server --max_model_len=8192 -tp 2 \\\n"
            "--override-generation-config.temperature 0.2 --enable-prefix-caching \\\n"
            "--override-generation-config.repetition_penalty=1.1",
        ),
        (
            "a.sh",
            "docker run --gpus all vllm/vllm-openai:latest --model a/b --max-model-len 8192 "
            f"--override-generation-config {OVERRIDES}",
        ),
        ("a.yaml", f"max-model-len: 8192\noverride-generation-config: {OVERRIDES[1:-1]}"),
    ],
)
def test_vllms_overrides_lie_over_its_own_defaults(load, name, content):
    result = load(name, content)
    values = {"temperature": 0.2, "repeat_penalty": 1.1, "n_ctx": 8192, "top_k": 0, "top_p": 1}
    assert values.items() <= taken(result).items()
    assert "generation_config.json; that is not read" in said(result, "info")
    assert said(result) == ""


def test_a_vllm_flag_that_is_given_again_replaces_the_first(load):
    flag = "--override-generation-config"
    result = load(
        "a.sh",
        f"""vllm serve m {flag} '{{"top_k": 5}}' {flag} '{{"top_p": 0.5}}' """
        "--max-model-len 100 --max-model-len $N",
    )
    assert (result.config.top_k, result.config.top_p) == (0, 0.5)
    assert "n_ctx" not in taken(result)
    assert f"{flag} (a.sh:1) is left out: it is given again" in said(result, "conflict")


def test_vllms_max_new_tokens_is_a_cap(write):
    write("a.sh", "vllm serve m --override-generation-config.max_new_tokens 50")
    assert Resolver.load("a.sh", env={}).resolve({"max_tokens": 900}).config.n_predict == 50


def test_vllms_template_arguments_steer_thinking(load):
    flags = (
        """--generation-config vllm --default-chat-template-kwargs '{"enable_thinking":false}'"""
    )
    result = load("a.sh", f"vllm serve m --generation-config vllm {flags}")
    assert result.config.reasoning == "off"
    assert "generation_config.json" not in said(result, "info")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--temperature 0.2", "vLLM takes it in --override-generation-config"),
        ("--override-generation-config.typical_p 0.2", "vLLM takes only"),
        ('--override-generation-config "$JSON"', "only known at run time"),
        ("--overide-generation-config {}", 'did you mean "override-generation-config"?'),
        ("--config site.yaml", "import the file that it names"),
        ("--max-model-len auto", "vLLM picks the largest size"),
        ("--max-model 9", "write it out as --max-model-len"),
        ("--async-scheduling $EXTRA", "the flags that it may hold"),
        ("$EXTRA", "the flags that it may hold"),
    ],
)
def test_a_vllm_flag_that_is_not_taken_is_told(load, flags, message):
    assert message in said(load("a.sh", f"vllm serve m {flags}"))


TABBY = """temperature: {override: 0.2, force: true}
top_p: {override: 0.7, force: false}
max_tokens: {override: 90, force: }
banned_tokens: {override: [7]}
logit_bias: {override: }
"""


def test_tabbys_force_is_a_lock_and_the_rest_are_defaults(write):
    write("a.yml", TABBY)
    config = Resolver.load("a.yml", env={}).resolve({"temperature": 1.5, "top_p": 0.9}).config
    assert (config.temperature, config.top_p, config.top_k, config.n_predict) == (0.2, 0.9, 0, 90)
    assert config.logit_bias == ((7, False),)


def test_an_imported_tabby_file_keeps_its_lock(write, llmprof):
    write("a.yml", TABBY)
    llmprof("import", "a.yml", "-o", "p.yaml")
    assert Resolver.load("p.yaml", env={}).resolve({"temperature": 1.5}).config.temperature == 0.2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("top_a: {override: 0.2}", "top_a (a.yml:1) is left out"),
        ("stop: {override: [a], additive: true}", "a request's stop replaces a profile's"),
        ("stop: {override: [a, 7]}", "a token id in stop"),
        ("top_k: {override: 3, forced: true}", 'did you mean "force"?'),
    ],
)
def test_a_tabby_override_that_is_not_taken_is_told(load, line, message):
    assert message in said(load("a.yml", line))


LITELLM = """model_list:
  - model_name: chat
    litellm_params:
      model: openai/chat
      api_key: secret
      rpm: 6
      options:
      temperature: 0.2
      max_tokens: 90
      extra_body: {top_k: 7, chat_template_kwargs: {enable_thinking: false}}
  - model_name: chat
    litellm_params: {top_p: os.environ/TOP_P, temprature: 1}
router_settings:
  default_litellm_params: {temperature: 0.9, seed: 3}
"""


def test_a_litellm_model_lies_over_the_routers_defaults(load):
    result = load("a.yaml#chat", LITELLM)
    values = {"temperature": 0.2, "n_predict": 90, "top_k": 7, "seed": 3, "reasoning": "off"}
    assert taken(result) == values
    assert said(result) == ""
    assert "secret" not in said(result, "info")


def test_the_files_that_litellm_includes_are_told(load):
    assert "include (a.yaml:15) is not read" in said(load("a.yaml#chat", LITELLM + "include: [b]"))


def test_a_litellm_value_that_is_not_taken_is_told(load):
    result = load("a.yaml#chat-2", LITELLM)
    assert taken(result) == {"temperature": 0.9, "seed": 3}
    assert "top_p (a.yaml:12) is left out" in said(result)
    assert 'did you mean "temperature"?' in said(result)
