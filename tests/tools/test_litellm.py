"""LiteLLM's model list."""

from tests.presets import complaints, said, taken

CONFIG = """model_list:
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


def test_a_model_lies_over_the_routers_defaults(load):
    result = load("a.yaml#chat", CONFIG)
    values = {"temperature": 0.2, "n_predict": 90, "top_k": 7, "seed": 3, "reasoning": "off"}
    assert taken(result) == values
    assert complaints(result) == []
    assert "secret" not in said(result, "info")


def test_included_files_are_reported(load):
    result = load("a.yaml#chat", CONFIG + "include: [b]")
    assert complaints(result) == [("file_not_read", None, "a.yaml:15")]


def test_a_value_that_is_not_taken_is_reported(load):
    result = load("a.yaml#chat-2", CONFIG)
    assert taken(result) == {"temperature": 0.9, "seed": 3}
    assert complaints(result) == [
        ("known_at_run_time", "top_p", "a.yaml:12"),
        ("unknown_key", None, "a.yaml:12"),
    ]
