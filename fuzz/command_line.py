"""Fuzzes the reader of command lines: sh, cmd, PowerShell and llama-swap's `cmd`.

pip install atheris && python fuzz/command_line.py -max_total_time=300 -timeout=5
"""

from presets import fuzz

SEEDS = [
    (
        "run.sh",
        "llama-server -c=512 --temp .5 \\\n --samplers 'top_k;temp' -l 5-inf -r $'\\n\\x41'",
    ),
    (
        "run.sh",
        'T=${T:-0.7}\nA=(--top_k 3)\nA+=(-n 4)\nexec "$B" --temp "$T" "${A[@]}" $@ >l 2>&1 &',
    ),
    ("run.sh", "if x; then P=1; else P=0; fi\ncat <<E\nit's\nE\n./server --top-p $P -s $(a `b`)"),
    (
        "run.sh",
        "docker run -t -e LLAMA_ARG_TOP_K=2 x/llama.cpp:server -a m\n--min-p 0; ./main -m b",
    ),
    (
        "run.sh",
        '--grammar \'root ::= "a"\' --dry-sequence-breaker none --no-escape -j "{\\"a\\":1}"',
    ),
    (
        "run.bat",
        '@echo off\nrem it\'s\nset T=0.5 1\nC:\\a\\llama-server.exe ^\n --temp %T% "a\\b" %*',
    ),
    ("run.sh", "T=1\ncase $1 in -t|-u) T=$2;; esac\nfor K in 1; do X=1 llama-server -s $T; done"),
    ("run.ps1", '<# c #>\n$t = 0.5\n& "C:\\llama-server.exe" `\n --temp $t --top-k $env:K -r "`""'),
    (
        "swap.yaml",
        "macros: {s: llama-server, t: 1}\nmodels:\n  a:\n    cmd: ${s} --temp 0.${t} ${P}",
    ),
]

if __name__ == "__main__":
    fuzz("llama-server", SEEDS)
