import subprocess
import sys

import pytest

from llmprofiles import ConfigError, Resolver
from llmprofiles.base.url import URL
from llmprofiles.sources.environment import Environment
from tests.fields import FIELDS
from tests.sources.problems import problem_of


def resolve(env, **options):
    return Resolver.load(env=env, **options).resolve()


@pytest.mark.parametrize(
    ("name", "text", "field", "value"),
    [
        ("LLMPROF_SEED", "7", "seed", 7),
        ("llmprof_temp", ".5", "temperature", 0.5),
        ("LLMPROF_NUM_CTX", "512", "n_ctx", 512),
        ("LLMPROF_TOP_K", "", "top_k", 40),
        ("SEED", "7", "seed", -1),
        ("LLMPROF_IGNORE_EOS", "1", "ignore_eos", True),
        ("LLMPROF_STOP", "</s>", "stop", ("</s>",)),
        ("LLMPROF_STOP", "[INST]", "stop", ("[INST]",)),
        ("LLMPROF_STOP", r"é\n\\n", "stop", ("é\n\\n",)),
        ("LLMPROF_STOP", r'["a\\n", "b"]', "stop", ("a\\n", "b")),
        ("LLMPROF_LOGIT_BIAS", '{"5": false}', "logit_bias", ((5, False),)),
        ("LLMPROF_SAMPLERS", "min_p;temperature", "samplers", ("min_p", "temperature")),
        ("LLMPROF_GRAMMAR", r'root ::= "\n"', "grammar", r'root ::= "\n"'),
    ],
)
def test_a_variable_reads_as_it_was_typed(name, text, field, value):
    result = resolve({name: text})
    assert (result.value(field), result.notices) == (value, ())


def test_every_field_has_a_variable():
    with pytest.raises(ConfigError) as caught:
        resolve({f"LLMPROF_{field.upper()}": "\0" for field in FIELDS})
    told = {problem.field for problem in caught.value.problems}
    assert told == set(FIELDS)


def test_a_misspelt_variable_gets_a_notice_that_leaves_its_value_out():
    (notice,) = resolve({"LLMPROF_APIKEY": "hunter2", "LLMPROF_API_KEY": "k"}).notices
    assert (notice.kind, notice.code) == ("unknown_key", "unknown_variable")
    assert notice.message == (
        "LLMPROF_APIKEY is not a setting, and is ignored; did you mean LLMPROF_API_KEY?"
    )
    assert "hunter2" not in repr(notice)


@pytest.mark.parametrize("other", ["LLMPROF_TEMP", "llmprof_temperature"])
def test_two_spellings_with_different_values_are_an_error(other):
    problem = problem_of(resolve, {"LLMPROF_TEMPERATURE": "1", other: "2"})
    assert problem.origin.source == other


def test_the_profile_variable_is_only_a_fallback():
    env = {"LLMPROF_PROFILE": "creative"}
    assert resolve(env).config.temperature == 1.2
    assert resolve(env, profile="no-e").config.temperature == 0.8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_reads_as_a_shell_would_and_the_process_wins(write, encoding):
    lines = [
        "export LLMPROF_TOP_K=5  # few",
        "",
        "LLMPROF_TEMP = '0.3'",
        'LLMPROF_STOP="é${WORD}"',
        "LLMPROF_SYSTEM_PROMPT='${WORD}'",
        "LLMPROF_PROFILE=no-e",
    ]
    path = write("a.env", "\r\n".join(lines).encode(encoding))
    result = resolve({"LLMPROF_TOP_K": "9", "WORD": "!"}, env_file=path)
    config = result.config
    assert (config.top_k, config.temperature, config.stop) == (9, 0.3, ("é!",))
    assert (result.runtime.system_prompt, config.grammar) == ("${WORD}", "root ::= [^eE]*")
    assert result.provenance["temperature"].source == "a.env:3: LLMPROF_TEMP"
    assert result.provenance["top_k"].shadowed[0].value == 5


@pytest.mark.parametrize(
    "line",
    ["LLMPROF_TOP_P=5", "LLMPROF_TOP_P 0.5", 'LLMPROF_API_KEY="hunter2', "LLMPROF_STOP=${NO}"],
)
def test_a_bad_line_of_an_env_file_is_named_and_secrets_are_not(write, llmprof, line):
    write("a.env", f"PASSWORD=hunter2\n{line}\n")
    result = llmprof("resolve", "--env-file", "a.env")
    assert result.exit_code == 2
    assert "a.env:2" in result.stderr
    assert "hunter2" not in result.stderr


def test_a_missing_env_file_is_an_error(folder):
    with pytest.raises(ConfigError, match=r"nowhere\.env"):
        resolve({}, env_file="nowhere.env")


def test_a_blank_variable_is_found_in_the_process_and_in_the_file(write):
    path = write("a.env", "LLMPROF_API_KEY=\nLLMPROF_PORT=1\nLLMPROF_HOST=${EMPTY}")
    environment = Environment({"LLMPROF_UPSTREAM_KEY": " ", "EMPTY": ""}, path)
    assert environment.file == path
    assert environment.blank("api_key").span.line == 1
    assert environment.blank("host").span.line == 3
    assert environment.blank("upstream_key").source == "LLMPROF_UPSTREAM_KEY"
    assert environment.blank("port") is None
    assert environment.blank("cache") is None


@pytest.mark.parametrize("only_places", [False, True])
@pytest.mark.parametrize(
    ("address", "key"),
    [
        ("http://me@Gpu.invalid:8080/props", "secret"),
        ("https://gpu.invalid:8080", None),
        ("gpu.invalid:8081", None),
        ("other.invalid:8080", None),
    ],
)
def test_the_upstreams_key_is_only_for_the_upstream(address, key, only_places):
    env = {"LLMPROF_UPSTREAM": "gpu.invalid:8080/v1", "LLMPROF_UPSTREAM_KEY": "secret"}
    assert Environment(env, only_places=only_places).key_for(URL.parse(address)) == key


def test_pydantic_settings_is_loaded_only_for_a_variable_that_sets_a_field(folder):
    code = """import sys, llmprofiles
for env in ({"LLMPROF_PROFILE": "code"}, {"LLMPROF_TOP_K": "3"}):
    llmprofiles.Resolver.load(env=env)
    print("pydantic_settings" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"True"]


def test_pydantic_settings_reads_the_given_variables_and_not_those_of_the_process(monkeypatch):
    monkeypatch.setenv("LLMPROF_TOP_P", "0.1")
    config = resolve({"LLMPROF_TOP_K": "3"}).config
    assert (config.top_k, config.top_p) == (3, 0.95)
