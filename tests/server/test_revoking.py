"""Taking access away works at once, whatever else is broken, and a broken edit grants nothing."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.server.in_process import bearer, serve_file
from tests.server.servers import HELLO, eventually

ANN = """\
  ann:
    key_env: ANN_KEY
    admin: true
    models: [small, large]
    limits: {n_predict: {max: 8}}
"""
TEAM = f"""\
env_file: keys.env
api_key_env: OWN_KEY
profile: base.yaml
upstreams:
  desk: {{url: "URL"}}
models:
  small: {{}}
  large: {{}}
keys:
{ANN}\
  bob: {{key_env: BOB_KEY, models: [small], limits: {{n_predict: {{max: 4}}}}}}
"""
KEYS = "ANN_KEY=ann\nBOB_KEY=bob\nOWN_KEY=own\n"
BREAKAGES = {
    "a profile": ("base.yaml", "temperature: hot\n"),
    "an option": ("team.yaml", "port: many\n"),
    "the syntax": ("team.yaml", "offer: [unclosed\n"),
    "the env file": ("keys.env", "LLMPROF_TOP_K='unclosed\n"),
}


def replace(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def append(name, text):
    with open(name, "a") as file:
        file.write(text)


def ask(client, key, model="small", **body):
    body = {"model": model, "messages": HELLO} | body
    return client.post("/v1/chat/completions", json=body, headers=bearer(key)).status_code


def is_degraded(client):
    return client.get("/health").json()["config"]["error"] is not None


@pytest.fixture
def start(write, stub):
    """Start a server on `TEAM`, or on another text."""
    write("base.yaml", "top_k: 5\n")
    write("keys.env", KEYS)
    with ExitStack() as opened:

        def start(text=TEAM, name="team.yaml", env_file=None):
            config = write(name, text.replace("URL", stub.url))
            return opened.enter_context(serve_file(config, env_file))

        yield start


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_each_way_to_revoke_works_while_something_else_is_broken(start, breakage):
    client = start()
    append(*BREAKAGES[breakage])
    eventually(lambda: is_degraded(client))
    assert [ask(client, key) for key in ("ann", "bob", "own")] == [200, 200, 200]
    assert client.get("/metrics", headers=bearer("ann")).status_code == 200

    replace("team.yaml", "    admin: true\n    models: [small, large]", "    models: [small]")
    replace("keys.env", "OWN_KEY=own", "OWN_KEY=")
    eventually(lambda: ask(client, "own") == 401 and ask(client, "ann", "large") == 403)
    assert client.get("/metrics", headers=bearer("ann")).status_code == 403
    assert ask(client, "ann") == 200

    replace("team.yaml", "  bob:", "  # bob:")
    eventually(lambda: ask(client, "bob") == 401)
    assert ask(client, "ann") == 200
    assert is_degraded(client)


@pytest.mark.parametrize("name", ["keys.env", "team.yaml"])
@pytest.mark.parametrize("how", ["emptied", "deleted"])
def test_keys_go_with_their_file_and_come_back_with_it(start, name, how):
    client = start()
    text = Path(name).read_text()
    if how == "emptied":
        Path(name).write_text("")
    else:
        Path(name).unlink()
    eventually(lambda: ask(client, "ann") == 401)
    assert [ask(client, key) for key in ("bob", "own", "")] == [401, 401, 401]
    Path(name).write_text(text)
    eventually(lambda: ask(client, "ann") == 200)


@pytest.mark.parametrize("line", ["", "ANN_KEY=", "ANN_KEY='  '"])
def test_a_variable_without_a_value_revokes_its_key_and_fails_no_reload(start, stub, line):
    client = start()
    replace("keys.env", "ANN_KEY=ann", line)
    replace("base.yaml", "top_k: 5", "top_k: 6")
    eventually(lambda: ask(client, "bob") == 200 and stub.body["top_k"] == 6)
    eventually(lambda: ask(client, "ann") == 401)


@pytest.mark.parametrize("text", ["LLMPROF_API_KEY=\n", "# None is left.\n", ""])
def test_the_api_key_of_an_env_file_is_revoked_and_the_server_stays_closed(start, write, text):
    env_file = write("own.env", "LLMPROF_API_KEY=own\n")
    client = start("upstream: URL\n", env_file=env_file)
    assert ask(client, "own") == 200
    env_file.write_text(text)
    eventually(lambda: ask(client, "own") == 401)
    assert ask(client, "") == 401


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_edit_lets_nobody_in_and_lifts_nothing(start, stub, breakage):
    client = start()
    append(*BREAKAGES[breakage])
    replace("keys.env", "OWN_KEY=own", "EVE_KEY=eve\nOWN_KEY=changed")
    wider = "admin: true}\n  eve: {key_env: EVE_KEY}"
    replace("team.yaml", "models: [small], limits: {n_predict: {max: 4}}}", wider)
    replace("team.yaml", ANN, "")
    eventually(lambda: ask(client, "ann") == 401 and is_degraded(client))
    assert [ask(client, key) for key in ("eve", "changed", "own")] == [401, 401, 401]
    assert ask(client, "bob", "large") == 403
    assert client.get("/metrics", headers=bearer("bob")).status_code == 403
    assert ask(client, "bob", max_tokens=99) == 200
    assert stub.body["n_predict"] == 4


@pytest.mark.parametrize(
    "slip", ["models: [small", "models: {small: 1}", "models:", "models: *shared"]
)
def test_a_key_whose_own_entry_cannot_be_read_is_shut_out_alone(start, slip):
    client = start()
    replace("team.yaml", "models: [small, large]", slip)
    eventually(lambda: ask(client, "ann") == 401)
    assert [ask(client, key) for key in ("bob", "own")] == [200, 200]


def test_a_secret_that_moves_to_another_entry_loses_the_rights_of_its_first(start):
    client = start()
    append(*BREAKAGES["a profile"])
    replace("keys.env", "ANN_KEY=ann\nBOB_KEY=bob", "BOB_KEY=ann")
    eventually(lambda: ask(client, "ann", "large") == 401)


def test_a_broken_json_file_keeps_the_keys_that_are_whole(start):
    client = start(json.dumps(yaml.safe_load(TEAM), indent=2), "team.json")
    replace("team.json", '"ANN_KEY",', '"ANN_KEY" "')
    eventually(lambda: ask(client, "ann") == 401)
    assert [ask(client, key) for key in ("bob", "own")] == [200, 200]


def test_a_key_is_revoked_while_a_reload_hangs(start, write):
    client = start()
    os.mkfifo("slow.yaml")
    replace("team.yaml", "base.yaml", "slow.yaml")
    with open("slow.yaml", "w"):  # It opens once the reload reads, which then waits for its end.
        os.replace(write("quick.yaml", "top_k: 5\n"), "slow.yaml")
        replace("team.yaml", ANN, "")
        eventually(lambda: ask(client, "ann") == 401)
        assert ask(client, "bob") == 200
        assert client.get("/health").json()["config"] == {"version": 1, "error": None}


def test_a_key_is_revoked_though_the_variables_came_from_a_pipe(start, caplog):
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as pipe:
        pipe.write(KEYS)
        pipe.close()
        client = start(env_file=Path(f"/dev/fd/{reader}"))
        replace("team.yaml", ANN, "")
        eventually(lambda: ask(client, "ann") == 401)
        assert [ask(client, key) for key in ("bob", "own")] == [200, 200]
    assert "no setting is reloaded" in caplog.text


def test_a_new_key_works_as_soon_as_its_config_has_loaded(start):
    client = start()
    append("keys.env", "EVE_KEY=eve\n")
    append("team.yaml", "  eve: {key_env: EVE_KEY, top_k: 1}\n")
    eventually(lambda: client.get("/health").json()["config"]["version"] > 1)
    assert ask(client, "eve") == 200


@pytest.mark.parametrize("blank", ["", "  "])
@pytest.mark.parametrize(
    "source", ["flag", "variable", "env file", "key_env", "api_key_env", "variable beside a flag"]
)
def test_a_blank_key_refuses_the_start(llmprof, write, source, blank):
    write("blank.env", f"LLMPROF_API_KEY='{blank}'\n")
    write("one.yaml", "api_key_env: ANN_KEY\n")
    write("several.yaml", "keys: {ann: {key_env: ANN_KEY}}\n")
    flags, env, named = {
        "flag": (["--api-key", blank], {}, "--api-key"),
        "variable": ([], {"LLMPROF_API_KEY": blank}, "LLMPROF_API_KEY"),
        "env file": (["--env-file", "blank.env"], {}, "LLMPROF_API_KEY"),
        "key_env": (["--config", "several.yaml"], {"ANN_KEY": blank}, "ANN_KEY"),
        "api_key_env": (["--config", "one.yaml"], {"ANN_KEY": blank}, "ANN_KEY"),
        "variable beside a flag": (["--api-key=a"], {"LLMPROF_API_KEY": blank}, "LLMPROF_API_KEY"),
    }[source]
    result = llmprof("serve", "--check", "--upstream", "http://127.0.0.1:9", *flags, env=env)
    assert result.exit_code == 2
    assert named in result.stderr
