import shlex
import subprocess
from itertools import takewhile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmprofiles.launchers.scripts.script import read_commands
from llmprofiles.parsing.text import Text
from llmprofiles.tools.llama_cpp.other_flags import is_other
from llmprofiles.tools.llama_cpp.read_flags import is_known_flag
from llmprofiles.tools.llama_cpp.tool import FLAG_OF
from tests.conftest import require
from tests.presets import said, taken

SAME_COMMAND = {
    "bare.txt": "llama-server -m a.gguf --temp 0.2 --top-k 7 -c 1024",
    "flags.txt": "--temp 0.2\n--top-k 7\n-c 1024\n",
    "spellings.txt": "$ ./server --temperature=.2 --top_k '7' -c=1024 --draft-p-min 0.4",
    "pasted.md": "```sh\nllama-server \\\n  --temp\u00a00.2 \\\n  --top-k 7 -c 1024\n```\n",
    "script.sh": """#!/bin/bash
# Don't run llama-server --temp 9 by hand.
set -euo pipefail
pgrep -f llama-server || true
cat <<NOTE
It's llama-server --temp 8
NOTE
echo "starting llama-server --temp 7"
llama-server --version
cd /opt && exec nice -n 5 ./build/bin/llama-server --port ${PORT} --temp 0.2 \\
  --top-k 7 -c 1024 "$@" > server.log 2>&1 &
""",
    "variables.sh": """BIN=/opt/llama-server
export TEMP="${TEMP:-0.2}"
: "${K:=7}"
SIZE="-c 1024"
"$BIN" --temp "$TEMP" --top-k $K $SIZE
""",
    "options.sh": """T=0.2
IMAGE=ghcr.io/ggml-org/llama.cpp:server
while [ $# -gt 0 ]; do case "$1" in
  -t|--temp) T="$2"; shift 2 ;;
  --seed) exit ;;
esac; done
docker pull $IMAGE; docker logs llama-server -f; tmux attach -t llama-server
screen -dmS llama-server ./llama-server --temp $T --top-k 7 -c 1024
tail "$LOG" -n 50
""",
    "array.sh": 'A=(\n --temp 0.2 # calm\n --top-k 7\n)\nA+=(-c 1024)\n"$SERVER" "${A[@]}"\n',
    "function.sh": "go() {\n if true; then llama-server --temp 0.2 --top-k 7 -c 1024; fi\n}\ngo\n",
    "docker.sh": """docker run -it --name llama-server -p 80:80 -m 8g -c 2 -e LLAMA_ARG_TOP_K=7 \\
  ghcr.io/ggml-org/llama.cpp:server-cuda -m /m.gguf --temp 0.2 -c 1024""",
    "image.sh": "sudo docker run -t -v /m:/m mine:latest -c 1024 --temp 0.2 --top-k 7",
    "env.sh": "export LLAMA_ARG_CTX_SIZE=1024 LLAMA_ARG_TOP_K=1\nllama-server --temp .2 --top-k 7",
    "windows.txt": r"C:\ai\llama-server.exe -m C:\models\ --temp 0.2 --top-k 7 -c 1024",
    "windows.bat": """@echo off
REM it's llama-server --temp 9
set T=0.2
set REST=--top-k 7 -c 1024
"C:\\Program Files\\llama-server.exe" -m models\\a.gguf ^
  --temp %t% %REST% %*
""",
    "windows.ps1": '$t = 0.2\n& ".\\llama-server.exe" `\n  --temp $t `\n  --top-k 7 -c 1024\n',
    "a.service": "[Service]\nExecStart=/bin/llama-server --temp 0.2 \\\n --top-k 7 -c 1024\nA=b\n",
}


@pytest.mark.parametrize("name", SAME_COMMAND)
def test_a_command_is_found_wherever_people_keep_it(load, name):
    result = load(name, SAME_COMMAND[name])
    assert taken(result) == {"temperature": 0.2, "top_k": 7, "n_ctx": 1024}
    assert said(result) == ""


def test_lists_letters_and_switches_read_as_llama_server_reads_them(load):
    flags = r"""-r '\n\n' -r --- -r '["x"]' -r '\xc3\xa9' -l 15043+1 -l 7-inf --ignore-eos
    --no-cache-prompt --sampler-seq dkt --dry-multiplier 1 --dry-sequence-breaker a
    --dry-sequence-breaker none --dry-sequence-breaker '\t' --seed -1"""
    assert taken(load("a.txt", flags)) == {
        "stop": ("\n\n", "---", '["x"]', "é"),
        "logit_bias": ((15043, 1), (7, False)),
        "ignore_eos": True,
        "cache_prompt": False,
        "samplers": ("dry", "top_k", "temperature"),
        "dry_multiplier": 1,
        "dry_sequence_breakers": ("\t",),
        "seed": -1,
    }


def test_a_grammar_keeps_its_quotes_and_lines(load):
    grammar = 'root ::= "it\'s" x # $HOME\nx ::= "\\n" | "`a`"\n'
    assert load("a.sh", f"llama-server --grammar {shlex.quote(grammar)}").config.grammar == grammar


def test_a_grammar_file_is_found_beside_the_script(load, write):
    write("bin/g.gbnf", 'root ::= "a"')
    assert load("bin/a.sh", "llama-server --grammar-file g.gbnf").config.grammar == 'root ::= "a"'


def test_a_value_points_at_the_line_that_holds_it(load):
    result = load("a.sh", "T=0.2\nllama-server \\\n --temp $T \\\n --top-k 3\n")
    assert [result.provenance[f].source for f in ("temperature", "top_k")] == ["a.sh:1", "a.sh:4"]


@pytest.mark.parametrize(
    "script",
    [
        "llama-server --temp $HOME",
        'llama-server --temp "$(touch ran; echo 1)"',
        "llama-server --temp `touch ran`",
        "if [ $1 ]; then T=0.1; else T=0.9; fi\nllama-server --temp $T",
        "T=0.1\n[ $1 ] && T=0.9\nllama-server --temp $T",
        "A=(--jinja)\nif [ $1 ]; then A+=(--temp 1); fi\nllama-server ${A[@]}",
        "T=0.1\ncase $1 in a) T=0.9;; esac\nllama-server --temp $T",
        "T=0.1\nfor T in 1 2; do llama-server --temp $T; done",
        "llama-server --jinja $EXTRA",
    ],
)
def test_what_only_a_run_could_tell_is_reported_and_never_run(load, folder, script):
    result = load("a.sh", script)
    assert taken(result) == {}
    assert "only known at run time" in said(result, "unsupported")
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "kind", "message"),
    [
        ("--tempp 0.2", "unknown_key", 'did you mean "--temp"?'),
        ("\u2013temp 0.2", "unknown_key", 'did you mean "--temp"?'),
        ("--temp 0 ,7", "unknown_key", "it is not a flag"),
        ("--temp 0.2 --temperature 0.3", "conflict", '"0.3" (a.sh:1) wins over "0.2"'),
        ("--samplers 'top_k;top_a'", "unsupported", '"top_a" in a.sh:1 is left out'),
        ("--reasoning-budget-message x", "unsupported", "--reasoning-budget-message (a.sh:1)"),
        ("-m a.gguf -ngl 99", "info", "not taken over: -m, -ngl"),
        ("--chat-template chatml", "info", "not taken over: --chat-template"),
        ("\\\n# --top-k 1\n --temp 0.2", "adjusted", "a shell would not pass them on"),
    ],
)
def test_nothing_is_passed_over_in_silence(load, flags, kind, message):
    assert message in said(load("a.sh", f"llama-server {flags}"), kind)


def test_the_value_of_another_flag_is_never_repeated(load):
    result = load("a.sh", "llama-server --api-key secret --api-keyy secret")
    assert "secret" not in said(result, "unknown_key", "info")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("llama-server --temp --top-k 3", "a.sh:1:14: --temp has no value"),
        ("llama-server --top-p 7", "a.sh:1:22: top_p must be from 0 to 1"),
        ("llama-server --temp 0,7", "not a comma: 0.7"),
        ("llama-server --samplers top_k;min_p --temp 1", "put the list in quotes"),
        ("llama-server\n-r 'a", "a.sh:2:4: this ' is never closed"),
        ("echo llama-server", "holds no llama-server command"),
    ],
)
def test_a_broken_command_names_the_place_and_the_cause(refusal, script, message):
    assert message in refusal("a.sh", script)


def test_several_commands_are_sections_named_by_alias_or_model(load, refusal):
    script = "llama-server -a chat -s 1 &\nllama-server -m /m/code.gguf -s 2 &\nllama-server -s 3"
    assert "3 presets: chat, code, 3" in refusal("a.sh", script)
    assert load("a.sh#code", script).config.seed == 2


TEXTS = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")), max_size=4)


@given(TEXTS)
def test_quoted_words_come_back_as_they_were(texts):
    [command] = read_commands(Text("a.sh", shlex.join(["x", *texts])))
    assert [word.text for word in command.words[1:]] == texts


def test_words_split_as_bash_splits_them():
    script = r"""A="x  y"; B=(1 '2 3'); E=; U=
    printf '%s\0' a\ b "c\"d\e\$" 'f\' $'g\n\x41\101\'' $A "$A" "${B[@]}" ${U:-u} "" $E h#i j\
k "${A}z" '$A' # comment"""
    printed = subprocess.run([require("bash"), "-c", script], capture_output=True, text=True)
    words = read_commands(Text("a.sh", script))[-1].words[2:]
    assert [word.text for word in words] == printed.stdout.split("\0")[:-1]


def test_the_tables_agree_with_a_real_llama_server():
    def flags(text):
        lines = (line.replace(",", " ").split() for line in text.splitlines() if line[:1] == "-")
        return {flag for line in lines for flag in takewhile(lambda word: word[0] == "-", line)}

    text = subprocess.check_output([require("llama-server"), "--help"], text=True)
    assert {f"--{key}" for key in FLAG_OF.values()} <= flags(text)
    sampling = flags(text.partition("sampling params")[2].partition("\n-----")[0])
    assert {flag for flag in sampling if not is_known_flag(flag)} == {"-bs", "--backend-sampling"}
    assert {flag for flag in flags(text) if not is_known_flag(flag) and not is_other(flag)} == {
        *("-----", "-e", "--escape")
    }
