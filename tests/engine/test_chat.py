import pytest

from llmprofiles import ConfigError
from tests.engine.conftest import load, resolve

HI = {"role": "user", "content": "Hi"}


@pytest.fixture
def rendered(runner):
    def rendered(*messages, **fields):
        return runner.detokenize(runner.generate(messages, resolve(**fields)).prompt_tokens)

    return rendered


def test_the_models_template_opens_the_assistants_turn(rendered):
    assert rendered(HI).endswith("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n")


def test_the_system_prompt_is_for_chats_that_bring_none(rendered):
    assert rendered(HI, system_prompt="Be brief").startswith("<|im_start|>system\nBe brief<")
    own = rendered({"role": "developer", "content": "Be kind"}, HI, system_prompt="Be brief")
    assert own.startswith("<|im_start|>system\nBe kind<")
    assert "brief" not in own


@pytest.mark.parametrize("role", ["system", "developer"])
@pytest.mark.parametrize("blank", ["", " \n", [], [{"type": "text", "text": " "}]])
def test_a_blank_system_message_does_not_remove_the_operators(rendered, role, blank):
    with_blank = rendered({"role": role, "content": blank}, HI, system_prompt="Be brief")
    assert with_blank == rendered(HI, system_prompt="Be brief")


def test_a_last_assistant_message_is_continued(rendered):
    assert rendered(HI, {"role": "assistant", "content": "Well,"}) == rendered(HI) + "Well,"


def test_text_parts_are_joined(rendered):
    parts = [{"type": "text", "text": text} for text in "ab"]
    assert "user\na\nb<" in rendered({"role": "user", "content": parts})


def test_a_message_is_never_read_as_a_template(rendered):
    assert "{{ 7 * 7 }}" in rendered({"role": "user", "content": "{{ 7 * 7 }}"})


def test_a_template_may_be_jinja_or_one_of_llama_cpps_names(rendered):
    jinja = "{% generation %}{{ messages[0] | tojson }}{% endgeneration %}{{ eos_token }}"
    assert rendered(HI, chat_template=jinja) == '{"role": "user", "content": "Hi"}<|im_end|>'
    assert rendered(HI, chat_template="llama2") == "[INST] Hi [/INST]"


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ raise_exception.__globals__['json'] }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'other.jinja' %}{{ 1 }}", "no loader"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% for _ in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", "longer than any context"),
        ("{{ 1 }}\n{% if %}", "broken at its line 2"),
        ("chatmll", 'did you mean "chatml"'),
    ],
)
def test_a_template_runs_in_a_sandbox_and_its_faults_are_errors(rendered, template, complaint):
    with pytest.raises(ConfigError, match=complaint):
        rendered(HI, chat_template=template)


def test_a_broken_template_fails_when_the_model_loads(model):
    with pytest.raises(ConfigError) as caught:
        load(model, chat_template="{{ oops")
    assert caught.value.problems[0].field == "chat_template"


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ("Hi", "must be a JSON object"),
        ({"content": "Hi"}, "role must be .* missing"),
        ({"role": ["user"], "content": "Hi"}, "role must be"),
        ({"role": "user"}, "content must be"),
        ({"role": "user", "content": [{"type": "text"}]}, "text must be text"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "text only"),
        ({"role": "tool", "content": "42"}, "no tools"),
        ({"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}, "no tools"),
    ],
)
def test_a_message_that_cannot_be_read_is_named(rendered, message, complaint):
    with pytest.raises(ConfigError, match=rf"messages\[1\].*{complaint}") as caught:
        rendered(HI, message)
    assert caught.value.problems[0].field == "messages"
