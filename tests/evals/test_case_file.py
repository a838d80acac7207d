import contextlib

import pytest

from llmprofiles.evals.case_file import CaseFile

GOOD = '{"id": "a", "prompt": "Café\u2028?"}'


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"prompt": "x",}', "remove the comma"),
        ("prompt,expect", "not a whole JSON object"),
        ('[{"prompt": "x"}]', "a JSON array"),
        ('{"prompt": "\\ud83d"}', "half of a surrogate pair"),
        ('{"id": 1}', "has no prompt"),
        ('{"promt": "x"}', 'did you mean "prompt"'),
        ('{"prompt": "x", "expected": {"equals": "y"}}', 'did you mean "expect"'),
        ('{"prompt": " "}', "give some text"),
        ('{"prompt": "x", "messages": []}', "both prompt and messages"),
        ('{"messages": ["x"]}', "role and content"),
        ('{"id": "a", "prompt": "x"}', 'line 1 has the id "a"'),
        ('{"prompt": "x", "expect": "y"}', "give an object"),
        ('{"prompt": "x", "expect": {"contain": "y"}}', 'did you mean "contains"'),
        ('{"prompt": "x", "expect": {"equals": 4}}', "double quotes"),
        ('{"prompt": "x", "expect": {"contains": ""}}', "any answer passes"),
        ('{"prompt": "x", "expect": {"regex": "("}}', "bad regex"),
        ('{"prompt": "x", "expect": {"regex": "\\b4"}}', "word boundary"),
        ('{"prompt": "x", "expect": {"json_schema": {"type": "int"}}}', "not a valid JSON Schema"),
        ('{"prompt": "x", "expect": {"json_schema": {"items": {"$ref": "a.json"}}}}', "a.json"),
        (b'{"prompt": "caf\xe9"}', "save the file as UTF-8"),
    ],
)
def test_a_bad_line_is_named_before_anything_runs(llmprof, write, parrot, line, complaint):
    write("cases.jsonl", f"{GOOD}\n\n".encode() + (line if type(line) is bytes else line.encode()))
    result = llmprof("run", "--cases", "cases.jsonl", *parrot.flags)
    assert (result.exit_code, result.stdout, parrot.bodies) == (2, "", [])
    assert result.stderr.startswith("error: cases.jsonl:3:")
    assert complaint in result.stderr


@pytest.mark.parametrize("ids", [(2, None), (None, 1)])
def test_a_lines_number_is_not_shared_as_an_id(llmprof, cases, ids):
    result = llmprof("run", *cases(*({"id": given, "prompt": "x"} for given in ids)))
    assert result.exit_code == 2
    assert result.stderr.startswith("error: cases.jsonl:2:")
    assert "line 1" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(write, encoding, end):
    path = write("cases.jsonl", end.join([GOOD, "", '{"prompt": "b", "tag": 1}']).encode(encoding))
    with contextlib.closing(CaseFile(str(path), raw=True)) as cases:
        assert [(case.id, case.prompt) for case in cases] == [("a", "Café\u2028?"), (3, "b")]
        assert '"tag" (cases.jsonl:3) is ignored' in cases.notices["tag"].message


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (("run", "--cases", "missing.jsonl"), "cannot read"),
        (("run", "--cases", "cases.jsonl", "-o", "./cases.jsonl"), "is the file of cases"),
        (("run", "--cases", "-"), "there are no cases"),
        (("run", "--cases", "cases.jsonl", "--prompt", "x"), "keep one"),
        (("run", "--cases", "cases.jsonl", "--receipt", "r.json"), "one prompt"),
        (("run", "--prompt", "x", "--parallel", 2), "only with --cases"),
        (("run", "--cases", "cases.jsonl", "--upstream-kind", "vllm"), "only with --upstream"),
        (("compare", "--prompt", "x", "--with", "code", "--save-best", "b"), "only with --cases"),
        (
            ("compare", "--cases", "cases.jsonl", "--with", "code", "--save-best", "b"),
            "no case expects",
        ),
    ],
)
def test_options_that_cannot_act_are_refused(llmprof, cases, args, complaint):
    cases({"prompt": "x"})
    result = llmprof(*args, input="")
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr
