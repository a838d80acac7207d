"""What all commands share: errors, colour, escapes and pipes."""

import os
import pty
import subprocess

import pytest

from tests.conftest import LLMPROF


def on_a_terminal(*args, **env):
    ours, theirs = pty.openpty()
    env = {"PATH": os.environ["PATH"], "TERM": "xterm"} | env
    subprocess.run([LLMPROF, *args], stdout=theirs, stderr=theirs, env=env, check=False)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(65536).decode()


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


def test_a_misspelt_command_gets_a_suggestion(llmprof):
    result = llmprof("resolv")
    assert result.exit_code == 2
    assert 'did you mean "resolve"' in result.stderr


def test_a_closed_pipe_ends_quietly(folder):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([LLMPROF, "resolve"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_long_line_is_cut_around_its_fault(llmprof, write):
    write("bot.yaml", f"{{system_prompt: {'a' * 200}, top_k: many, description: {'b' * 200}}}")
    _, line, carets = llmprof("resolve", "--profile", "bot.yaml").stderr.splitlines()
    assert line.startswith("  1 | …a")
    assert line.endswith("b…")
    assert line[carets.index("^") : carets.rindex("^") + 1] == "many"
