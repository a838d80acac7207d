import json
import os
import pty
import subprocess

import pytest
import yaml

from tests.conftest import LLMPROF, ROOT


def on_a_terminal(*args, **env):
    ours, theirs = pty.openpty()
    env = {"PATH": os.environ["PATH"], "TERM": "xterm"} | env
    subprocess.run([LLMPROF, *args], stdout=theirs, stderr=theirs, env=env, check=False)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(65536).decode()


def test_the_table_shows_what_was_set_where_and_what_it_replaced(llmprof):
    assert llmprof("resolve", "--profile", "creative", "--temp", "0.9").stdout == (
        "temperature  0.9   --temp                   replaces 1.2 (creative.yaml:3)\n"
        "top_k        off   bundled/creative.yaml:5\n"
        "top_p        off   bundled/creative.yaml:6\n"
        "min_p        0.08  bundled/creative.yaml:4\n"
        "\n"
        "chain  min_p 0.08 → temperature 0.9 → draw\n"
    )


def test_all_shows_every_field(llmprof, resolved):
    lines = llmprof("resolve", "--all").stdout.splitlines()[:-2]
    assert [line.split()[0] for line in lines] == list(resolved()["provenance"])


def test_json_and_yaml_hold_the_same_and_notices_go_to_stderr(llmprof, resolved):
    args = ["-n", "64", "--stop", "no", "--min-p", "1e-7", "--request", '{"max_tokens": 500}']
    result = llmprof("resolve", "--format", "yaml", *args)
    shown = resolved(*args)
    assert yaml.safe_load(result.stdout) == shown
    assert result.stderr == f"notice: {shown['notices'][0]['message']}\n"
    assert shown["provenance"]["n_predict"] == {
        "layer": "request",
        "source": "max_tokens",
        "shadowed": [
            {"layer": "cli", "source": "-n", "value": 64},
            {"layer": "default", "source": "built-in", "value": -1},
        ],
        "limited": {"requested": 500, "source": "-n"},
    }


def test_an_error_quotes_its_line(llmprof, write):
    write("bot.yaml", "top_k: 5\ntemprature: 0.3\n")
    assert llmprof("resolve", "--profile", "bot.yaml").stderr == (
        'error: bot.yaml:2:1: unknown field "temprature"\n'
        "  2 | temprature: 0.3\n"
        '    | ^^^^^^^^^^ did you mean "temperature"?\n'
    )


def test_colour_is_for_terminals_only_and_no_color_turns_it_off(folder):
    assert "\x1b[" in on_a_terminal("resolve", "--temp", "1")
    assert "\x1b[" not in on_a_terminal("resolve", "--temp", "1", NO_COLOR="1")
    assert b"\x1b" not in subprocess.check_output([LLMPROF, "resolve", "--temp", "1"])


@pytest.mark.parametrize("args", [["resolve"], ["explain", "stop"], ["props"], ["profiles"]])
def test_a_profile_cannot_send_escapes_to_the_terminal(llmprof, write, args):
    write("profiles/\x1b[2J.yaml", 'description: "\\e[2J"\nstop: "\\e[2J\\x9b"\ndry_base: 2')
    result = llmprof(*args, env={"LLMPROF_PROFILE": "\x1b[2J"})
    assert result.exit_code == 0
    assert not {"\x1b", "\x9b"} & set(result.stdout + result.stderr)


def test_explain_shows_every_layer_the_limit_and_the_effect(llmprof):
    args = ["-p", "precise", "--top-k", "9", "--mirostat", "2", "--limit", "top_k.max=50"]
    lines = [
        " ".join(line.split()) for line in llmprof("explain", "Top-K", *args).stdout.split("\n")
    ]
    assert lines[3:6] == [
        "cli 9 --top-k in use",
        "profile 20 bundled/precise.yaml:3 shadowed",
        "default 40 built-in shadowed",
    ]
    assert "limit at most 50 (--limit); clamps requests" in lines
    assert "effect none: mirostat replaces every stage but temperature" in lines
    assert 'did you mean "top_k"' in llmprof("explain", "top_kk").stderr


def test_props_shows_what_resolves_in_both_shapes(llmprof, write, resolved):
    write("g.gbnf", 'root ::= "a"')
    args = ["-c", "1024", "--grammar-file", "g.gbnf", "-n", "9", "--penalty-prompt", "[1, 2]"]
    text = llmprof("props", *args).stdout
    props = json.loads(text)
    settings = props["default_generation_settings"]
    assert settings["params"] == resolved(*args)["sampling"] | {"max_tokens": 9}
    assert (settings["n_ctx"], settings["params"]["grammar"]) == (1024, 'root ::= "a"')
    assert props["limits"] == {"n_predict": {"max": 9, "on_violation": "clamp", "sources": ["-n"]}}
    assert '"temperature": 0.8,' in text
    old = json.loads(llmprof("props", "--shape", "2024", "-sys", "Hi", *args).stdout)
    flat = old["default_generation_settings"]
    assert flat.items() >= (settings["params"] | {"n_ctx": 1024}).items()
    assert (flat["penalty_prompt_tokens"], flat["use_penalty_prompt_tokens"]) == ([1, 2], True)
    assert (old["system_prompt"], flat["model"]) == ("Hi", props["model_path"])


def test_profiles_lists_each_name_once_and_survives_a_broken_one(llmprof, write):
    write("profiles/creative.yaml", "description: Mine")
    write("profiles/bad.yaml", "top_p: 5")
    listed = {p["name"]: p for p in json.loads(llmprof("profiles", "--format", "json").stdout)}
    assert listed["creative"]["description"] == "Mine"
    assert listed["precise"]["path"] == "bundled/precise.yaml"
    assert "bad.yaml:1" in listed["bad"]["error"]


def test_schema_prints_the_published_file(llmprof):
    assert llmprof("schema").stdout == (ROOT / "schemas/profile.schema.json").read_text()
    assert json.loads(llmprof("schema", "props").stdout)["title"] == "llmprofiles props"


def test_a_misspelt_command_gets_a_suggestion(llmprof):
    result = llmprof("resolv")
    assert (result.exit_code, 'did you mean "resolve"' in result.stderr) == (2, True)


def test_a_closed_pipe_ends_quietly(folder):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([LLMPROF, "resolve"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
