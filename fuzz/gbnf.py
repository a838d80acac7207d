"""Fuzzes the grammar check: any text passes, or gets an error that points into it.

pip install atheris && python fuzz/gbnf.py -max_total_time=300 -timeout=5
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["llmprofiles.parsing"]):
    from llmprofiles.parsing.gbnf import GrammarError, check_grammar

SEEDS = [
    "root ::= [^eE]*",
    'root ::= item ("," ws item){0,5} # list\nitem ::= "\\"" [a-z\\x41\\u00e9]+ | .\nws ::= " "?',
    'root ::= (\n  a | b\n){2,} <[1,5-9]> !<think>\r\na ::= b? "x" a |\nb ::= ("y"{3})* | "z" | a',
    'root ::= a | a | b | b\na ::= b "x" | b "y"\nb ::= (("q"?){8}){8} ([a]{2000})',
]


def check(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    try:
        check_grammar(text)
    except GrammarError as error:
        line = text.split("\n")[error.line - 1]
        if not (1 <= error.column <= len(line) + 1 and str(error).isprintable()):
            raise


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_text(seed)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
