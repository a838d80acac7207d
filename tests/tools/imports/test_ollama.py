import pytest

from llmprofiles.tools.ollama.read_modelfile import upstream_layer
from llmprofiles.tools.ollama.tool import TOOL
from tests.conftest import http_json, ollama_server
from tests.fields import TABLE
from tests.presets import said, taken

MODELFILE = '''# A comment
from base
TEMPLATE """{{ .Prompt }}
PARAMETER temperature 9
"""
SYSTEM """Say "yes".
# Or no."""
parameter temperature 0.2
PARAMETER top_k    7
PARAMETER min_p 1e-5
PARAMETER num_ctx 1048576
PARAMETER stop <|end|>
PARAMETER stop "User: "
PARAMETER stop a\\n # b
PARAMETER stop """
"é"\tx"""
'''
STOPS = ("<|end|>", "User: ", "a\\n # b", '\n"é"\tx')
VALUES = {"temperature": 0.2, "top_k": 7, "min_p": 1e-5, "n_ctx": 1048576, "stop": STOPS}
DEFAULTS = {"top_p": 0.9}


def test_a_modelfile_gives_its_values_over_ollamas_defaults(load):
    result = load("Modelfile", MODELFILE)
    assert taken(result) == VALUES | DEFAULTS | {"system_prompt": 'Say "yes".\n# Or no.'}
    assert result.provenance["top_k"].source == "Modelfile:9"
    assert result.provenance["top_p"].source == "Modelfile (Ollama's default)"
    assert said(result) == ""


def test_a_real_ollama_reads_the_same_values(model, folder, write):
    write("Modelfile", MODELFILE.replace("from base", f"from {model}"))
    with ollama_server(folder) as (url, ollama):
        ollama("create", "bot", "-f", "Modelfile")
        shown = http_json(f"{url}/api/show", {"model": "bot"})
    layer = upstream_layer(shown["parameters"], TABLE, TOOL)
    assert {field: setting.value for field, setting in layer.settings.items()} == VALUES | DEFAULTS
    assert shown["system"] == 'Say "yes".\n# Or no.'


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("PARAMETER num_predict 0", "n_predict", -1),
        ("PARAMETER num_predict -2", "n_predict", -1),
        ('PARAMETER Top-P "0.5"', "top_p", 0.5),
        ("PARAMETER\ttemperature\t.5  # calm", "temperature", 0.5),
        ('PARAMETER stop "a" # why\nPARAMETER stop "b"', "stop", ("a", "b")),
        ("PARAMETER mirostat 2", "mirostat", 2),
    ],
)
def test_a_parameter_reads_as_it_was_meant(load, line, field, value):
    assert load("Modelfile", f"FROM x\n{line}").value(field) == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("TEMPERATURE 0", "(Modelfile:2) is left out: Ollama has no such instruction"),
        ("PARAMETR temperature 0", 'did you mean "PARAMETER"?'),
        ("PARAMETER temprature 0", 'did you mean "temperature"?'),
        ("PARAMETER temperature", "has no value"),
        ('SYSTEM """a""" # b\nPARAMETER temperature 0\nLICENSE """c"""', "runs on past"),
        ("MESSAGE user Hello", "holds no conversation"),
    ],
)
def test_a_line_that_sets_nothing_is_reported(load, line, message):
    result = load("Modelfile", f"FROM x\n{line}")
    assert result.config.temperature == 0.8
    assert message in said(result)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('FROM x\nSYSTEM """a\nPARAMETER seed 1', 'Modelfile:2:8: this """ is never closed'),
        ("FROM x\nPARAMETER top_k 0.5", "Modelfile:2:17: top_k must be a whole number"),
        ("FROM x\nPARAMETER", "Modelfile:2:1: PARAMETER stands alone"),
        ("temperature: 0.2", "holds no instruction of Ollama's"),
    ],
)
def test_a_broken_modelfile_names_the_place(refusal, content, message):
    assert message in refusal("ollama:Modelfile", content)


def test_a_value_of_a_running_ollama_that_we_would_refuse_is_a_notice():
    layer = upstream_layer("top_p   7\nseed   3\nnum_gpu   1", TABLE, TOOL)
    assert (layer.settings["seed"].value, layer.settings["top_p"].value) == (3, 0.9)
    assert [(notice.kind, notice.field) for notice in layer.notices] == [("unsupported", "top_p")]


def test_an_import_takes_todays_default_and_says_that_older_releases_differ(load):
    silent = load("Modelfile", "FROM x")
    assert silent.config.repeat_penalty == 1
    assert "releases before 0.32.10 use 1.1" in said(silent, "info")
    assert "0.32.10" not in said(load("Modelfile", "FROM x\nPARAMETER repeat_penalty 1"), "info")
