"""sh, cmd and PowerShell: each value is right, or the user is told that it is not known."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmprofiles.launchers.scripts.script import read_commands
from llmprofiles.parsing.text import Text
from tests.conftest import http_json, llama_server, require
from tests.presets import said, taken

START = {
    "sh": "K=9\n{}\nllama-server --top-k $K --seed 5\n",
    "bat": "@echo off\nset K=9\n{}\nllama-server.exe --top-k %K% --seed 5\n",
    "ps1": "$K = 9\n{}\n& .\\llama-server.exe --top-k $K --seed 5\n",
}


@pytest.mark.parametrize(
    ("shell", "lines", "top_k"),
    [
        ("sh", "f() { K=2; }", 9),
        ("sh", "f() { K=$1; }\nf 2", 2),
        ("sh", "f() { local K=2; }\nf", 9),
        ("sh", "(K=2)\nK=3 | cat\necho | K=4\nK=5 &", 9),
        ("sh", "if a; then K=2; else K=2; fi", 2),
        ("sh", "if a; then K=2; exit 1; fi", 9),
        ("sh", 'K=\nif [ -z "$K" ]; then K=2; fi', 2),
        ("sh", "K=${1:-2}", 2),
        ("sh", "A=(2 3)\nK=$A", 2),
        ("sh", "[[ -n $A || -z $B ]] && exit\n[[ a =~ ^(b|c)$ ]]", 9),
        ("sh", "source .venv/bin/activate", 9),
        ("bat", "goto run\nset K=2\n:run", 9),
        ("bat", "if exist a (\n set K=2\n exit /b\n)", 9),
        ("bat", "if not defined K set K=2", 9),
        ("bat", "if a==b echo c) else echo d", 9),
        ("bat", 'setlocal enabledelayedexpansion\nset "A=2"\nset "K=!A!"', 2),
        ("bat", "goto main\n:set\nset K=%1\ngoto :eof\n:main\ncall :set 2", 2),
        ("ps1", "if (-not (Test-Path a)) { $K = 2; throw 'no' }", 9),
        ("ps1", "function F { $K = 2 }\nF", 9),
        ("ps1", "function F { $script:K = 2 }\nF", 2),
        ("ps1", "[int]$k = 20", 20),
        ("ps1", "param([Parameter(Mandatory=$false)][ValidateRange(0, 9)][int]$K = 2)", 2),
        ("bat", "set TOP-K=2\nset K=%TOP-K%", 2),
    ],
)
def test_a_value_that_every_run_gives_is_taken(load, shell, lines, top_k):
    result = load(f"a.{shell}", START[shell].format(lines))
    assert taken(result) == {"top_k": top_k, "seed": 5}
    assert said(result) == ""


@pytest.mark.parametrize(
    ("shell", "lines"),
    [
        ("sh", "if a; then K=2; elif b; then K=3; fi"),
        ("sh", "f() { K=2; }\nif a; then f; fi"),
        ("sh", 'f() { K=2; }\n"$1"'),
        ("sh", "while a; do K=2; b && break; K=9; done"),
        ("sh", "case $1 in a) K=2;& *) true;; esac"),
        ("sh", "((K += 1))"),
        ("sh", "let K++"),
        ("sh", "read -r K"),
        ("sh", "f() { local -n out=$1; out=2; }\nf K"),
        ("sh", "K=(1 2)\nunset 'K[0]'"),
        ("sh", ". ./site.conf"),
        ("sh", 'eval "$(tune)"'),
        ("sh", "export $(cat .env)"),
        ("bat", 'if "%1"=="a" (set K=2) else (set K=3)'),
        ("bat", "if errorlevel 1 goto run\nset K=2\n:run"),
        ("bat", "set /p K=How many?"),
        ("bat", "set A=2\nset K=!A!"),
        ("bat", "setlocal\nset K=2\nendlocal"),
        ("bat", "call site.bat fast"),
        ("bat", "for %%n in (2 3) do set K=%%n"),
        ("ps1", "if ($a) { $K = 2 }\nelse { $K = 3 }"),
        ("ps1", "switch ($a) { 'b' { $K = 2 } }"),
        ("ps1", "$K = if ($a) { 2 } else { 3 }"),
        ("ps1", "$K = $K * 2"),
        ("ps1", "$K++"),
        ("ps1", "$K, $L = 2, 3"),
        ("ps1", "$L, $K = 2, 3"),
        ("ps1", "cat .env | % { Set-Variable $name $value }"),
        ("sh", 'declare "$name=$value"'),
        ("ps1", "Set-Variable -Name K -Value 2"),
        ("ps1", "foreach ($K in 2, 3) { }"),
        ("ps1", ". .\\site.ps1"),
    ],
)
def test_a_value_that_depends_on_the_run_is_left_out_and_told(load, shell, lines):
    result = load(f"a.{shell}", START[shell].format(lines))
    assert taken(result) == {"seed": 5}
    assert "--top-k" in said(result, "unsupported")


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("a.sh", 'A="-s 5"\nfor x in a b; do A="$A --top-k 3"; done\nllama-server $A'),
        (
            "a.bat",
            'setlocal EnableDelayedExpansion\nset A=-s 5\nif exist x set "A=!A! --top-k 3"\n'
            "llama-server !A!",
        ),
        ("a.ps1", "$a = '-s', 5\nif ($x) { $a += '--top-k', 3 }\nllama-server @a"),
        ("a.md", "```\nllama-server -m <your model> -s 5 --top-k <20 or 40>\n```"),
    ],
)
def test_a_flag_in_doubt_is_told_once_and_the_rest_is_kept(load, name, script):
    result = load(name, script)
    assert taken(result) == {"seed": 5}
    assert [notice.field for notice in result.notices if notice.kind != "info"] == ["top_k"]


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("a.txt", "LLAMA_ARG_TOP_K=3 CUDA_VISIBLE_DEVICES=0 llama-server -s 5"),
        ("a.sh", "set -a\nLLAMA_ARG_TOP_K=3\nllama-server -s 5"),
        ("a.sh", "f() { llama-server -s 5; }\nLLAMA_ARG_TOP_K=3 f"),
        ("a.sh", "LLAMA_ARG_TOP_K=3 sudo -E llama-server -s 5"),
        ("a.sh", "LLAMA_ARG_TOP_K=3 sudo --preserve-env=A,LLAMA_ARG_TOP_K llama-server -s 5"),
        ("a.sh", "sudo -u me LLAMA_ARG_TOP_K=3 llama-server -s 5"),
        ("a.sh", "LLAMA_ARG_TOP_K=3 docker run -e LLAMA_ARG_TOP_K me sh -c 'llama-server -s 5'"),
        ("a.sh", "docker --context a container run -eLLAMA_ARG_TOP_K=3 llama.cpp:server -s 5"),
        ("a.sh", "docker run --env=LLAMA_ARG_TOP_K=3 llama.cpp:server -s 5"),
        ("a.sh", 'cloud up --tag=llama-server --id="$ID"\nllama-server -s 5 --top-k 3'),
        ("a.sh", "LLAMA_ARG_TOP_K=3 bash -lc 'llama-server -s 5'"),
        ("a.sh", "tmux new -d -s chat 'llama-server -s 5 --top-k 3'"),
        ("a.sh", "llama serve -s 5 \\\n `# few` \\\n --top-k 3"),
        ("a.sh", "/opt/llama-server-vulkan -s 5 --top-k 3 <in >out 2>&1"),
        ("a.sh", "if a; then llama-server -s 5 --top-k 3; else llama-server --top-k 3 -s 5; fi"),
        ("a.bat", 'set LLAMA_ARG_TOP_K=3\nstart "chat" cmd /k "llama-server.exe -s 5"'),
        ("a.ps1", "$env:LLAMA_ARG_TOP_K = 3\n$a = @(\n '-s', '5'\n)\n& $exe @a --threads 2"),
        ("a.ps1", "Start-Process llama-server.exe -ArgumentList '-s 5', '--top-k 3' -Wait"),
        ("a.md", "Run:\n\n    $ llama-server -s 5 --top-k 3\n\nIt's quick."),
        ("a.md", "---\ntitle: a\n---\n> ```bat\n> set K=3\n> llama-server -s 5 --top-k %K%\n> ```"),
        ("a.md", "```\nIt's up\n```\n1. Go\n   ```sh\n   llama-server -s 5 --top-k 3\n   ```"),
        ("a.env", "export LLAMA_ARG_TOP_K='3' # few\nllama-server -s 5"),
    ],
)
def test_each_way_to_start_the_server_is_read(load, name, script):
    result = load(name, script)
    assert taken(result) == {"top_k": 3, "seed": 5}
    assert said(result) == ""


def test_the_flags_of_every_branch_are_told(load):
    script = 'if a; then A="--temp 1"; else A="--top-k 3"; fi\nllama-server $A'
    notices = load("a.sh", script).notices
    assert [notice.field for notice in notices if notice.kind != "info"] == ["temp", "top_k"]


def test_a_script_that_only_writes_a_launcher_says_so(refusal):
    assert "here-document" in refusal("a.sh", "cat >go.sh <<END\nllama-server --temp 1\nEND\n")


def test_starts_that_differ_stay_apart(refusal):
    script = "if a; then llama-server -a chat -s 1; else llama-server -a chat -s 2; fi"
    assert "2 presets: chat, chat-2" in refusal("a.sh", script)


@pytest.mark.parametrize(
    "script",
    [
        "LLAMA_ARG_TOP_K=3\nllama-server",
        "export LLAMA_ARG_TOP_K=3\nexport -n LLAMA_ARG_TOP_K\nllama-server",
        "export LLAMA_ARG_TOP_K=3\nsudo llama-server -m a",
        "LLAMA_ARG_TOP_K=3 sudo llama-server -m a",
        "LLAMA_ARG_TOP_K=3\nsh -c 'llama-server -m a'",
        "LLAMA_ARG_TOP_K=3 docker run ghcr.io/ggml-org/llama.cpp:server",
        "export LLAMA_ARG_TOP_K=3\ndocker run me sh -c 'llama-server -m a'",
        "export LLAMA_ARG_TOP_K=3\ndocker exec me llama-server -m a",
        "export LLAMA_ARG_TOP_K=3\nssh box 'llama-server -m a'",
        "export LLAMA_ARG_TOP_K=3\nsu - me -c 'llama-server -m a'",
        "export LLAMA_ARG_TOP_K=3\nenv -i llama-server -m a",
        "export LLAMA_ARG_TOP_K=3\nenv -u LLAMA_ARG_TOP_K llama-server -m a",
        "export LLAMA_ARG_TOP_K=3\ndocker run ghcr.io/ggml-org/llama.cpp:server",
    ],
)
def test_a_variable_that_does_not_reach_the_server_is_told(load, script):
    result = load("a.sh", script)
    assert taken(result) == {}
    assert "LLAMA_ARG_TOP_K (a.sh:1) has no effect" in said(result, "no_effect")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.sh", "source site.conf\nllama-server"),
        ("a.sh", "docker run --env-file site.conf ghcr.io/ggml-org/llama.cpp:server"),
        ("a.sh", "docker run --env-file=site.conf mine sh -c 'llama-server'"),
        ("a.service", "[Service]\nEnvironmentFile=-site.conf\nExecStart=llama-server"),
        ("a.yml", "services: {a: {command: llama-server, env_file: [{path: site.conf}]}}"),
    ],
)
def test_a_file_that_the_launcher_reads_is_named_and_never_opened(load, write, name, content):
    write("site.conf", "export LLAMA_ARG_TOP_K=3")
    result = load(name, content)
    assert taken(result) == {}
    assert "site.conf" in said(result, "unsupported")


@pytest.mark.parametrize(
    "setter", ['Set-Item "env:$k" $v', "[Environment]::SetEnvironmentVariable($k, $v)"]
)
def test_a_loop_that_loads_variables_in_powershell_is_told(load, setter):
    result = load("a.ps1", f"Get-Content .env | ForEach-Object {{ {setter} }}\nllama-server -s 5")
    assert "(a.ps1:1) is not read, and may change any setting" in said(result, "unsupported")


@pytest.mark.parametrize(("base", "is_told"), [("team/chat:8b", True), ("./chat.gguf", False)])
def test_a_modelfile_says_that_a_named_model_hands_down_parameters(load, base, is_told):
    assert ("hands down" in said(load("Modelfile", f"FROM {base}"), "info")) == is_told


@pytest.mark.parametrize(
    ("flags", "n_ctx"),
    [
        ("-c 4096 -np 4", 1024),
        ("-c 4096 --parallel 3", 1536),
        ("-c 4096 -np -1", 4096),
        ("-c 4096 -np 4 -kvu", 4096),
        ("-c 4096 -np $N", None),
    ],
)
def test_the_context_is_what_one_request_gets(load, flags, n_ctx):
    result = load("a.sh", f"llama-server {flags}")
    assert taken(result).get("n_ctx") == n_ctx
    assert ("n_ctx is left out" in said(result)) == (n_ctx is None)


def test_a_real_llama_server_gives_a_request_the_same_share(load, model):
    flags = ["-c", "2000", "-np", "3"]
    with llama_server("-m", model, *flags) as url:
        real = http_json(f"{url}/props")["default_generation_settings"]["n_ctx"]
    assert taken(load("a.sh", " ".join(["llama-server", *flags]))) == {"n_ctx": real}


TESTS = st.sampled_from(['[ "$X" ]', '[ "$Y" ]', '[ -z "$A" ]', '[ -z "$B" ]'])
STATEMENTS = st.sampled_from(
    [
        *("A=1", "A=2", "B=3", "A=", "A=$B", "B=$A$B", "A=${B:-4}", "B=${A:+5}", ": ${A:=6}"),
        *("unset A", "A+=7", "f", "g", "A=8 f", "exit", "break", "continue", "show"),
    ]
)


def compounds(inner):
    return st.one_of(
        st.builds("{}\n{}".format, inner, inner),
        st.builds("if {}; then {}\nfi".format, TESTS, inner),
        st.builds("if {}; then {}\nelse {}\nfi".format, TESTS, inner, inner),
        st.builds("{} && {{ {}\n}} || {{ {}\n}}".format, TESTS, inner, inner),
        st.builds("case $X in 1) {}\n;; *) {}\n;; esac".format, inner, inner),
        st.builds("for i in $X $Y $X; do {}\ndone".format, inner),
        st.builds("( {}\n)".format, inner),
    )


@settings(max_examples=40)
@given(st.lists(st.recursive(STATEMENTS, compounds, max_leaves=6), max_size=4))
def test_a_value_that_is_taken_is_the_one_that_bash_gives_on_every_path(statements):
    start = "A=0 B=0\nf() { B=$A; }\ng() { local A=9; B=$A; }\n"
    script = start + "\n".join([*statements, "show\n"])
    parts = script.split("show")
    script = "".join(f'{part}echo {n} "a$A" "b$B"' for n, part in enumerate(parts[:-1]))
    paths = 'for X in "" 1; do for Y in "" 1; do bash -c "$0"; done; done'
    command = [require("bash"), "-c", "export X Y; " + paths, script]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    read = [found.words[1:] for found in read_commands(Text("a.sh", script))]
    for texts in map(str.split, printed.splitlines()):
        assert any(
            all(x.text == text or not x.known for x, text in zip(words, texts, strict=True))
            for words in read
            if len(words) == 3
        ), script


@pytest.mark.parametrize("join", ["\n", " \\ \n"], ids=["no mark", "a space after it"])
@pytest.mark.parametrize("start", ["llama-server -c 64", "vllm serve a --max-model-len 64"])
def test_a_line_that_a_shell_would_not_join_is_told(load, start, join):
    result = load("a.sh", f"#!/bin/sh\n{start}{join}  --port 1\n")
    assert "a.sh:3 are taken, but a shell would not" in said(result, "adjusted")


@pytest.mark.parametrize(
    ("options", "is_told"), [("$MORE", True), ("--rm $MORE -d", True), ("-p $MORE", False)]
)
def test_unknown_options_of_a_container_are_told(load, options, is_told):
    result = load("a.sh", f"docker run {options} ghcr.io/ggml-org/llama.cpp:server --top-k 3")
    assert (taken(result), "$MORE (a.sh:1)" in said(result)) == ({"top_k": 3}, is_told)
