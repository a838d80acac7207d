"""YAML and JSON as people write them. Each message of their readers is worded here, once."""

import pytest

from llmprofiles import ConfigError, Resolver


@pytest.fixture
def read(write):
    return lambda content: Resolver.load(write("p.yaml", content), env={}).resolve()


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("", "top_k", 40),
        ("# nothing yet\n---\n", "top_k", 40),
        ("---\ntop_k: 5\n...\n---\n", "top_k", 5),
        ("min_p: 1e-3", "min_p", 0.001),
        ("min_p: .5", "min_p", 0.5),
        ("min_p: '0.5'", "min_p", 0.5),
        ("top_k: 010", "top_k", 10),
        ("Top-P: 0.5", "top_p", 0.5),
        ("TOP_P: 0.5", "top_p", 0.5),
        ("ignore_eos: yes", "ignore_eos", True),
        (
            "stop: [no, on, 010, 1:30, null, false]",
            "stop",
            ("no", "on", "010", "1:30", "null", "false"),
        ),
        ("stop: no", "stop", ("no",)),
        ("stop: 'false'", "stop", ("false",)),
        ('stop: "\\ud83d\\ude00"', "stop", ("😀",)),
        ("top_p: &p 0.5\ntypical_p: *p", "typical_p", 0.5),
        ("<<: {top_k: 3, seed: 1}\ntop_k: 5", "top_k", 5),
        ("{top_k: 5}", "top_k", 5),
        ('{\n\t"top_k": 5,\n\t"stop": ["\\ud83d\\ude00"]\n}', "stop", ("😀",)),
        (
            "logit_bias: [[15, false], ['15', 1], [no, 2]]",
            "logit_bias",
            ((15, False), ("15", 1), ("no", 2)),
        ),
        (
            "json_schema: {enum: [no, 010, 1.5, true, null, '2'], minLength: 1}",
            "json_schema",
            {"enum": ["no", "010", 1.5, True, None, "2"], "minLength": 1},
        ),
    ],
)
def test_each_scalar_is_read_by_its_field_s_type(read, text, field, value):
    assert read(text).value(field) == value


def alias_bomb():
    """Return YAML in which each list holds the one before it nine times."""
    lines = ["a: &a [x, x]"]
    for old, new in zip("abcdefg", "bcdefgh", strict=True):
        aliases = ", ".join([f"*{old}"] * 9)
        lines.append(f"{new}: &{new} [{aliases}]")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "code", "wording"),
    [
        ("temperature: 0,7", "invalid", r"p.yaml:1:14.*decimal point.*0\.7"),
        ("top_k: 1\ntop_k: 2", "duplicate_key", 'p.yaml:2:1: duplicate key "top_k"'),
        ('{"top_k": 1,\n"top_k": 2}', "duplicate_key", "p.yaml:2:1"),
        ("limits:\n\ttop_k: locked", "tab_in_yaml", "p.yaml:2:1.*tab"),
        ("top_k:\t5", "tab_in_yaml", "p.yaml:1:7"),
        ("top_k: 5\ntop_p:0.5\nseed: 1", "invalid_yaml", "p.yaml:2:1.*with the space"),
        ("seed: 1\nstop: 'open", "invalid_yaml", "p.yaml:2:7"),
        ("stop:\n- ###", "invalid", "starts with #"),
        ("```yaml\ntop_k: 5\n```", "invalid_yaml", "p.yaml:1:1.*Markdown"),
        ("top_k:\xa05\nseed: 1", "invalid_yaml", "p.yaml:1:7.*no-break space"),
        ("when:\n- model:\xa0a\n  seed: 1", "invalid_yaml", "p.yaml:2:9.*no-break space"),
        ("stop: *x", "unknown_anchor", 'the anchor "x" is not defined'),
        ("stop: &x [*x]", "unknown_anchor", "p.yaml:1:11"),
        ("stop: !!python/name:os.system", "unsupported_tag", "the tag .* is not supported"),
        ('stop: "\\UFFFFFFFF"', "invalid_yaml", "escape"),
        ("stop: \x1b", "control_character", r"p.yaml:1:7.*\\u001b"),
        ("top_k: 1\n---\ntop_k: 2", "second_document", "p.yaml:3.*second document"),
        ("[a]: 1", "key_not_text", "key must be text"),
        ("<<: 1", "invalid_merge", "can only merge mappings"),
        pytest.param(alias_bomb(), "too_large", "limit of 15000 values", id="alias bomb"),
        pytest.param(
            f"a: &a {'x' * 9999}\nb: [{'*a,' * 999}]",
            "too_large",
            "aliases expand",
            id="long alias",
        ),
        pytest.param("stop: " + "[" * 5000, "too_large", "64 levels", id="deep YAML"),
        pytest.param('{"stop":' + "[" * 5000, "too_large", "64 levels", id="deep JSON"),
        pytest.param("top_k: " + "9" * 9999, "invalid", "whole number", id="long number"),
    ],
)
def test_a_file_that_cannot_be_read_as_meant_names_the_cause(read, content, code, wording):
    with pytest.raises(ConfigError, match=wording) as caught:
        read(content)
    assert caught.value.problems[0].code == code
    assert len(str(caught.value)) < 400
