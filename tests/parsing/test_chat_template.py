import pytest

from llmprofiles.parsing.chat_template import (
    THOUGHT_FORMATS,
    has_thinking,
    thought_format_in,
    variables_in,
)


@pytest.mark.parametrize("name", THOUGHT_FORMATS)
def test_a_known_format_is_found_by_its_opening(name):
    template = "{{ messages }}" + THOUGHT_FORMATS[name].opening
    assert thought_format_in(template).name == name
    assert has_thinking(template)


def test_a_closing_is_enough_unless_it_ends_every_message():
    assert thought_format_in("{{ content.split('</think>')[-1] }}").name == "think"
    assert thought_format_in("{{ content }}<|end|>") is None


@pytest.mark.parametrize(
    "template",
    [
        "{% if enable_thinking %}Work it out.{% endif %}",
        "{% if thinking %}Here is my thought process:{% endif %}",
        "{% set reasoning_prompt = 'Here are my steps:' %}",
        "{{ message.reasoning_content }}",
        "{{ message['thinking'] }}",
        '{{ message.get("reasoning") }}',
        "{{ messages }}<|begin_of_thought|>",
        "{{ messages }}◁think▷",
        "{{ messages }}<|channel|>final",
        "{% if '/no_think' in content %}{% endif %}",
    ],
)
def test_a_template_may_think_in_a_format_that_is_not_known(template):
    assert has_thinking(template)
    assert thought_format_in(template) is None


@pytest.mark.parametrize(
    "template",
    [
        "chatml",
        "{{ messages }}",
        "Think step by step, and share your thoughts. {{ messages }}",
        "{{ '<|system|>You are good at reasoning.' + content }}",
    ],
)
def test_prose_about_thinking_does_not_make_a_template_think(template):
    assert not has_thinking(template)


def test_variables_are_neither_attributes_nor_text():
    template = "thinking {{ tone + message.thinking + 'reasoning_effort' }}"
    assert variables_in(template) == {"tone", "message"}
