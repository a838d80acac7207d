"""Paths in an env file start from its folder, for every variable and every command."""

import json

import pytest

from llmprofiles import Resolver

ENV_FILE = "my app/.env"
NAMES_IT = {"LLMPROF_ENV_FILE": ENV_FILE}


@pytest.fixture
def app(write):
    """Make a folder with profiles, and return a way to write its env file."""
    write("my app/mine/own.yaml", "temperature: 0.13")
    write("my app/Modelfile", "FROM x\nPARAMETER temperature 0.13")
    write("my app/models.ini", "[a]\ntemp = 0.13\n[b]\ntemp = 1")
    write("mine/own.yaml", "temperature: 1.9")
    return lambda text: write(ENV_FILE, text)


@pytest.mark.parametrize(
    "text",
    [
        "LLMPROF_PATH=none:mine\nLLMPROF_PROFILE=own",
        "LLMPROF_PROFILE=mine/own.yaml",
        "LLMPROF_PROFILE=Modelfile",
        "LLMPROF_PROFILE=ollama:Modelfile",
        "LLMPROF_PROFILE='models.ini#a'",
    ],
)
def test_profiles_are_found_from_the_env_file(app, resolved, text):
    app(text)
    assert resolved("--env-file", ENV_FILE)["sampling"]["temperature"] == 0.13
    assert resolved(env=NAMES_IT)["sampling"]["temperature"] == 0.13


def test_the_variables_of_the_process_start_from_the_working_folder(app, resolved):
    app("LLMPROF_PATH=mine\nLLMPROF_PROFILE=own")
    found = resolved("--env-file", ENV_FILE, env={"LLMPROF_PATH": "mine"})
    assert found["sampling"]["temperature"] == 1.9


def test_the_cache_is_found_from_the_env_file(app, folder):
    app("LLMPROF_CACHE=models")
    runtime = Resolver.load(env={}, env_file=ENV_FILE).runtime
    assert folder / runtime.cache.folder == folder / "my app/models"


def test_a_servers_paths_are_found_from_the_env_file(app, llmprof, write):
    write("my app/server.yaml", "upstream: http://127.0.0.1:9\nupstream_kind: openai")
    app("LLMPROF_CONFIG=server.yaml\nLLMPROF_OFFER=mine/own.yaml,code")
    result = llmprof("serve", "--check", "--env-file", ENV_FILE)
    assert result.exit_code == 0, result.stderr
    assert "own" in result.stdout


def test_every_command_takes_the_path_from_the_env_file(app, llmprof):
    app("LLMPROF_PATH=mine\nLLMPROF_TEMPERATURE=0.5")
    assert llmprof("check", "own", env=NAMES_IT).exit_code == 0
    assert "temperature: 0.13" in llmprof("profiles", "own", env=NAMES_IT).stdout
    found = json.loads(llmprof("diff", "own", "code", "--format", "json", env=NAMES_IT).stdout)
    assert found["fields"]["temperature"]["a"]["value"] == 0.13


def test_the_variable_that_names_the_file_is_read_as_the_others_are(app, folder, monkeypatch):
    app("LLMPROF_TOP_K=3")
    monkeypatch.setenv("HOME", str(folder))
    resolver = Resolver.load(env={"llmprof_env_file": f"~/{ENV_FILE}"})
    assert resolver.resolve().config.top_k == 3


def test_an_env_file_that_names_another_gets_a_notice(app):
    app("LLMPROF_ENV_FILE=other.env")
    notices = Resolver.load(env=NAMES_IT).resolve().notices
    assert [notice.code for notice in notices] == ["nested_env_file"]
