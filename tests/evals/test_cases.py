"""Reading a file of cases."""

from contextlib import closing

import pytest

from llmprofiles.evals.cases import CaseFile

GOOD = '{"id": "a", "prompt": "Café\u2028?"}'


def expecting(checks):
    return f'{{"prompt": "x", "expect": {checks}}}'


BAD_LINES = [
    ("prompt,expect", "not_json_lines", "not a whole JSON object"),
    ('[{"prompt": "x"}]', "json_array", "a JSON array"),
    ('{"prompt": "\\ud83d"}', "lone_surrogate", "half of a surrogate pair"),
    ('{"id": 1}', "no_prompt", "has no prompt"),
    ('{"promt": "x"}', "unknown_key", 'did you mean "prompt"'),
    ('{"prompt": "x", "expected": {"equals": "y"}}', "unknown_key", 'did you mean "expect"'),
    ('{"prompt": " "}', "invalid", "give some text"),
    ('{"prompt": "x", "messages": []}', "two_prompts", "both prompt and messages"),
    ('{"messages": ["x"]}', "invalid", "role and content"),
    ('{"id": "a", "prompt": "x"}', "duplicate_id", 'line 1 has the id "a"'),
    ('{"id": 1.5, "prompt": "x"}', "invalid", "give text or a whole number"),
    (expecting('"y"'), "invalid", "give an object"),
    (expecting('{"contain": "y"}'), "unknown_check", 'did you mean "contains"'),
    (expecting('{"equals": 4}'), "invalid", "double quotes"),
    (expecting('{"contains": ""}'), "empty_check", "any answer passes"),
    (expecting('{"regex": "("}'), "bad_regex", "bad regex"),
    (expecting('{"regex": "\\b4"}'), "backspace_in_regex", "word boundary"),
    (expecting('{"json_schema": {"items": {"$ref": "a.json"}}}'), "dead_ref", "a.json"),
]


@pytest.fixture
def refusal(llmprof, write, parrot):
    """Return what is wrong with a file that has this as its third line. Nothing may have run."""

    def refusal(line):
        write("cases.jsonl", f"{GOOD}\n\n".encode() + line)
        result = llmprof("run", "--cases", "cases.jsonl", *parrot.flags)
        assert result.exit_code == 2
        assert result.stdout == ""
        assert parrot.bodies == []
        [problem] = result.problems
        assert problem.origin.source == "cases.jsonl:3"
        return problem

    return refusal


@pytest.mark.parametrize(("line", "code", "words"), BAD_LINES)
def test_a_bad_line_is_named_before_anything_runs(refusal, line, code, words):
    problem = refusal(line.encode())
    assert problem.code == code
    assert words in str(problem)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"prompt": "x",}', "remove the comma"),
        (b'{"prompt": "caf\xe9"}', "save the file as UTF-8"),
        (expecting('{"json_schema": {"type": "int"}}').encode(), "not a valid JSON Schema"),
    ],
)
def test_a_parsers_complaint_has_the_line_of_the_whole_file(refusal, line, words):
    assert words in str(refusal(line))


def test_a_line_may_not_be_longer_than_16_mib(refusal):
    assert refusal(b'{"prompt": "' + b"x" * 2**24 + b'"}').code == "too_large"


def test_at_most_ten_bad_lines_are_named(llmprof, cases):
    result = llmprof("run", *cases(*[{"prompt": ""}] * 12))
    assert [problem.origin.span.line for problem in result.problems] == list(range(1, 11))


def test_a_file_in_another_format_gets_one_complaint(llmprof, write):
    write("cases.csv", "prompt,expect\nHi,Ho\n")
    assert llmprof("run", "--cases", "cases.csv").codes == ["not_json_lines"]


def test_messages_cannot_be_raw(llmprof, cases):
    result = llmprof("run", *cases({"messages": [{"role": "user", "content": "Hi"}]}), "--raw")
    assert result.codes == ["raw_messages"]


@pytest.mark.parametrize("ids", [(2, None), (None, 1)])
def test_a_lines_number_is_not_shared_as_an_id(llmprof, cases, ids):
    result = llmprof("run", *cases(*({"id": case_id, "prompt": "x"} for case_id in ids)))
    assert result.exit_code == 2
    [problem] = result.problems
    assert problem.code == "duplicate_id"
    assert problem.origin.span.line == 2
    assert "line 1" in problem.message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(write, encoding, line_end):
    content = line_end.join([GOOD, "", '{"prompt": "b", "tag": 1}'])
    path = write("cases.jsonl", content.encode(encoding))
    with closing(CaseFile.read(str(path), raw=True)) as cases:
        assert [(case.id, case.prompt) for case in cases] == [("a", "Café\u2028?"), (3, "b")]
    [notice] = cases.notices
    assert notice.code == "unknown_key"
    assert '"tag" (cases.jsonl:3) is ignored' in notice.message
