"""Judging answers. The parrot answers each case with its prompt."""

import pytest

from tests.evals.conftest import rows_of

NUMBER = {"json_schema": {"$ref": "#/$defs/n", "$defs": {"n": {"type": "number"}}}}
A_NEEDS_B = {
    "json_schema": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "dependencies": {"c": {"type": "object"}, "a": ["b"]},
    }
}
VERDICTS = [
    ("In Paris.", {"contains": "Paris"}, True),
    ("In paris.", {"contains": "Paris"}, False),
    ("In Paris.", {"contains": ["Paris", "France"]}, False),
    (" 4", {"equals": "4"}, True),
    ("44", {"equals": "4"}, False),
    ("Bogot\xe1", {"contains": "ta\u0301", "equals": "Bogota\u0301"}, True),
    ("it is 4.", {"regex": r"\b4\b"}, True),
    ("it is 44.", {"contains": "4", "regex": r"\b4\b"}, False),
    ("4", NUMBER, True),
    ('"4"', NUMBER, False),
    ("NaN", NUMBER, False),
    ("0.07", {"json_schema": {"multipleOf": 0.01}}, True),
    ("0.075", {"json_schema": {"multipleOf": 0.01}}, False),
    ('{"a": 1, "b": 1}', A_NEEDS_B, True),
    ('{"a": 1}', A_NEEDS_B, False),
    ("anything", None, None),
]


def test_every_check_must_hold(llmprof, cases, parrot):
    flags = cases(*({"prompt": answer, "expect": expect} for answer, expect, _ in VERDICTS))
    result = llmprof("run", *flags, *parrot.flags)
    assert [row["passed"] for row in rows_of(result.stdout)] == [passed for *_, passed in VERDICTS]
    assert result.exit_code == 0
    assert result.stderr == "7 of 15 passed\n"


@pytest.mark.parametrize(
    ("check", "value"), [("regex", '"(a+)+$'), ("json_schema", {"pattern": "^(a+)+$"})]
)
def test_a_regex_that_would_hang_fails_only_its_case(llmprof, cases, parrot, check, value):
    slow = {"prompt": f'"{"a" * 60}!"', "expect": {check: value}}
    quick = {"prompt": "b", "expect": {"regex": "b"}}
    result = llmprof("run", *cases(slow, quick), *parrot.flags)
    assert [row["passed"] for row in rows_of(result.stdout)] == [False, True]
    assert result.exit_code == 1
    assert result.codes == ["text_failed"]
    assert f"error: cases.jsonl:1: the {check} took more than" in result.stderr
