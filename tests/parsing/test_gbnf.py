import json
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from llmprofiles.models.convert import convert
from llmprofiles.parsing.gbnf import GrammarError, check_grammar
from tests.models.builders import write_checkpoint


def chain(length, body="r{}", last='"x"'):
    rules = (f"r{n} ::= {body.replace('{}', str(n + 1))}\n" for n in range(length - 1))
    return f"root ::= r0\n{''.join(rules)}r{length - 1} ::= {last}\n"


def verdict(grammar):
    try:
        check_grammar(grammar)
    except GrammarError as error:
        return error
    return None


VALID = [
    "root ::= [^eE]*",
    "root ::=",
    '# note\r\nroot ::= a |\r\n  "é" # why\r\n\r\na ::=\n  "\\x41\\u00e9\\U0001F600\\n\\"\\\\"',
    'root ::= (\n  "a"\n  | "b" { 1 ,\n 2 }\n)+ . [] "" [a\\]\\--] [#"] "#["',
    "root ::= <[1]> !<[2,5-9]>* <think>",
    'root ::= "(" root ")" | "x"',
    'root ::= ("a"? "b"?)* "c"{0,2000} ("d"?){10}',
    'root ::= root\nroot ::= "the last definition wins"',
    "root ::= " + "(" * 256 + '"x"' + ")" * 256,
    chain(256),
    chain(5000, '"x" r{}'),
    "root ::= " + " | ".join(f'"{n:x}"' for n in range(2000)),
]
BROKEN = [
    ("", 1, 1, 'no rule "root"'),
    ('Root ::= "a"', 1, 1, 'no rule "root"'),
    ('root ::= "a" itme\nitem ::= "b"', 1, 14, 'is not defined; did you mean "item"'),
    ('root = "a"', 1, 6, "expected ::="),
    ('root\xa0::= "a"', 1, 5, "invisible character"),
    ('<root> ::= "a"', 1, 1, "without angle brackets"),
    ('root ::= "a"\nmy_rule ::= "b"', 2, 3, "letters, digits and hyphens"),
    ('root ::= "a"\n  | "b"', 2, 3, r"end the line before with the \|"),
    ('root ::= "a" |\nb ::= "b"', 2, 3, "start each rule on its own line"),
    ("root ::= 'a'", 1, 10, "double quotes"),
    ('root ::= "a', 1, 10, 'this " is never closed'),
    ('root ::= "a\nb ::= "c"', 2, 9, 'close the " on line 1'),
    ("root ::= [a-", 1, 10, r"this \[ is never closed"),
    ('root ::= b ("a"\nb ::= "b"', 1, 12, r"this \( is never closed"),
    ('root ::= "a")', 1, 13, "unexpected"),
    ('root ::= "é" [\\d]', 1, 15, "unknown escape"),
    ('root ::= "\\x4"', 1, 11, "unknown escape"),
    ('root ::= "a" | *', 1, 16, "nothing to repeat"),
    ('root ::= ""?', 1, 12, "nothing to repeat"),
    ('root ::= "a"{,3}', 1, 13, "write a repetition as"),
    ('root ::= "a"{3,1}', 1, 13, "write {1,3}"),
    ('root ::= "a"{2001}', 1, 13, "limit of 2000"),
    ('root ::= "a"{' + "9" * 5000 + "}", 1, 13, "limit of 2000"),
    ('root ::= ("a"{0,50}){50}', 1, 21, "multiplies out"),
    ("root ::= <[9-1]>", 1, 10, "not token ids"),
    ("root ::= <[4294967296]>", 1, 10, "not token ids"),
    ('root ::= !"a"', 1, 10, "before a token"),
    ('root ::= root "a" | "a"', 1, 1, "left recursion"),
    ('root ::= a\na ::= "x"? (b)\nb ::= a "y"', 2, 1, 'by way of "b"'),
    ('root ::= ("a" |)*', 1, 17, "left recursion"),
    ("root ::= " + "(" * 257 + '"x"' + ")" * 257, 1, 266, "nested more than 256"),
    (chain(257), 1, 1, "chain of more than 256"),
]
# llama.cpp loads these, and then hangs, runs out of memory, aborts or does something else.
DANGEROUS = [
    ('root ::= ws root "x" | "y"\nws ::= " "*', "left recursion"),
    ("root ::= a root\na ::= b\nb ::=", "left recursion"),
    (chain(40, "r{} | r{}"), "too many ways"),
    (chain(40, 'r{} "a" | r{} "b"'), "too many ways"),
    (chain(40, "r{} r{}", '"x"?'), "too many ways"),
    (chain(40, "r{} r{}", ""), "too many ways"),
    ('root ::= "x" ' + "a " * 300 + "\na ::= " + '"a" | ' * 100, "too many ways"),
    (chain(5000), "chain of more than 256"),
    ("root ::= ([a-z]?){100}", "may be empty more than 10 times"),
    ("root ::= (a){8}\na ::= ([a-z]?){8}", "may be empty more than 10 times"),
    ('root ::= "' + "a" * 100_000 + '"{2000}', "expands to"),
    ("root ::= " + '"a"{0,2000} "b" ' * 2000, "expands to"),
    ("root ::= " + "a | " * 5000 + 'a\na ::= "' + "a" * 5000 + '"', "expands to"),
    ('root ::= "a"{0,5000}', "limit of 2000"),
    ('root ::= "a"\0 "b"', "cannot be part of a grammar"),
    ('root ::= "\ud800"', "cannot be part of a grammar"),
    ("root ::= " + "(" * 500_000, "nested more than 256"),
    ("root ::= " + "." * 999_000, "more than 100,000 names"),
    ("root ::= " + "(.)" * 300_000, "more than 25,000 rules"),
    ("#" * 1_000_001, "longer than the limit"),
]


def short(value):
    return ascii(value)[:30]


@pytest.mark.parametrize(("grammar", "line", "column", "message"), BROKEN, ids=short)
def test_an_error_gives_its_place_and_a_fix(grammar, line, column, message):
    error = pickle.loads(pickle.dumps(verdict(grammar)))
    assert (error.line, error.column) == (line, column)
    assert re.search(message, str(error))
    assert error.hint


@pytest.mark.parametrize(("grammar", "message"), DANGEROUS, ids=short)
def test_a_grammar_that_would_stall_or_mislead_the_engine_is_refused(grammar, message):
    assert message in verdict(grammar).message


@pytest.fixture(scope="module")
def engine_accepts(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("vocabulary"))
    convert(folder, folder / "model.gguf")

    def ask(grammars):
        script = Path(__file__).with_name("engine_verdicts.py")
        command = [sys.executable, script, folder / "model.gguf"]
        done = subprocess.run(command, input=json.dumps(grammars).encode(), capture_output=True)
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        assert done.returncode == 0, f"the engine died on {grammars[len(answers)]!r}"
        return answers

    return ask


def test_the_engine_agrees_with_the_examples(engine_accepts):
    broken = [grammar for grammar, *_ in BROKEN if grammar]  # No text means no grammar to it.
    assert [verdict(grammar) for grammar in VALID] == [None] * len(VALID)
    assert engine_accepts(VALID + broken) == [True] * len(VALID) + [False] * len(broken)


def random_grammar(draw):
    """A grammar that is likely to be valid, with up to two typing slips."""
    terminals = ['"a"', '"bc"', '"\\n"', '""', "[a-z]", "[^\\]é]", ".", "<[1,3-5]>", "!<[2]>"]
    repeats = ["*", "+", "?", "{2}", "{0}", "{0,3}", "{1,}", "{ 2 , 4 }", "{0,700}", "{3}?"]
    slips = [*'"[]()|*+?{},-^\\#<>!.:= \n\r\t_0x', "::=", ""]

    def item(depth):
        if depth < 3 and draw.random() < 0.2:
            text = f"({choices(depth + 1)})"
        else:
            text = draw.choice(terminals * 2 + ["a", "b", "b", "root"])
        if draw.random() < 0.25:
            text += draw.choice(repeats)
        return text

    def sequence(length, depth):
        return " ".join(item(depth) for _ in range(length)) or '""'

    def choices(depth):
        lengths = draw.choices([0, 1, 2, 3], [1, 8, 6, 3], k=draw.choice([1, 1, 1, 2, 4]))
        return " | ".join(sequence(length, depth) for length in lengths)

    text = "".join(f"{name} ::= {choices(0)}\n" for name in ("root", "a", "b"))
    for _ in range(draw.choice([0, 0, 1, 2])):
        at = draw.randrange(len(text))
        text = text[:at] + draw.choice(slips) + text[at + draw.randrange(2) :]
    return text


def test_the_check_agrees_with_the_engine_on_random_grammars(engine_accepts):
    draw = random.Random(0)
    grammars = [random_grammar(draw) for _ in range(6000)]
    # Whether <text> is one token depends on the model.
    verdicts = {text: verdict(text) for text in grammars if not re.search(r"<(?!\[)", text)}
    passed = [text for text, error in verdicts.items() if error is None]
    # The engine must not be given these: some it loads, and never returns from.
    stricter = re.compile("can start with itself|may be empty more than|limit of 2000")
    refused = [
        text for text, error in verdicts.items() if error and not stricter.search(str(error))
    ]
    assert min(len(passed), len(refused)) > 1000
    answers = dict(zip(passed + refused, engine_accepts(passed + refused), strict=True))
    assert [text for text in passed if not answers[text]] == []
    assert [(text, str(verdicts[text])) for text in refused if answers[text]] == []


def test_left_recursion_is_found_exactly_where_the_engine_finds_it(engine_accepts):
    """With no part that may be empty, the engine's own search is exact, and safe to run."""
    draw = random.Random(0)
    items = ['"x"', '"y"+', "[z]", ".", "a", "b", "c+", "root", '(b | "w")', "(c a){2}"]

    def body():
        return " | ".join(" ".join(draw.choices(items, k=2)) for _ in range(draw.randint(1, 2)))

    def draw_grammar():
        return "".join(f"{name} ::= {body()}\n" for name in ("root", "a", "b", "c"))

    grammars = [draw_grammar() for _ in range(1000)]
    ours = [verdict(grammar) is None for grammar in grammars]
    assert 100 < sum(ours) < 900
    assert ours == engine_accepts(grammars)
