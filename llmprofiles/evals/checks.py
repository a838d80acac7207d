"""The checks under a case's `expect`: how they are read, and how an answer is judged by them."""

import json
import re
import unicodedata
from typing import Any, NoReturn

from llmprofiles.base.errors import ConfigError, EngineError, Problem, did_you_mean, quote
from llmprofiles.base.origin import Origin
from llmprofiles.engine.constraints.process import SchemaProcess
from llmprofiles.engine.constraints.worker import SCHEMA_SECONDS, UNCHECKED
from llmprofiles.parsing.constraints import check_constraint, dead_references
from llmprofiles.parsing.table import Table

_CHECKS = ("contains", "equals", "regex", "json_schema")


def read_checks(case: Table) -> dict[str, Any]:
    """Return the checks of a case, without those that are null. Raises `ConfigError`."""
    expect = case.get("expect")
    if expect is None:
        return {}
    if not isinstance(expect, Table):
        problem = Problem(
            message=f"expect is {quote(expect)}",
            origin=case.origin("expect"),
            hint='give an object such as {"contains": "Paris"}',
        )
        raise ConfigError(problem)
    checks = {name: value for name, value in expect.items() if value is not None}
    problems = []
    for name in checks:
        if check_problem := _find_problem(expect, name):
            problems.append(check_problem)
    if problems:
        raise ConfigError(*problems)
    return checks


def _find_problem(expect: Table, name: str) -> Problem | None:
    if name not in _CHECKS:
        return Problem(
            message=f"unknown check {quote(name)}",
            origin=expect.key_origin(name),
            hint=did_you_mean(name, _CHECKS) or f"the checks are {', '.join(_CHECKS)}",
            code="unknown_check",
        )
    value = expect[name]
    origin = expect.origin(name)
    if name == "json_schema":
        return _find_schema_problem(value, origin)
    if name == "regex":
        return _find_text_problem(name, value, origin) or _find_regex_problem(value, origin)
    return _find_text_problem(name, value, origin)


def _find_text_problem(name: str, value: Any, origin: Origin) -> Problem | None:
    texts = [value]
    if name == "contains" and isinstance(value, list) and value:
        texts = value
    if not all(isinstance(text, str) for text in texts):
        message = f"{name} is {quote(value)}"
        return Problem(message=message, origin=origin, hint="give text in double quotes")
    if name != "equals" and "" in texts:
        message = f"{name} is empty, so any answer passes"
        return Problem(message=message, origin=origin, hint="give some text", code="empty_check")
    return None


def _find_regex_problem(pattern: str, origin: Origin) -> Problem | None:
    if "\b" in pattern:
        return Problem(
            message="regex holds a backspace, which is what \\b means in JSON",
            origin=origin,
            hint="write a word boundary as \\\\b",
            code="backspace_in_regex",
        )
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        hint = "write it as for Python's re"
        return Problem(message=f"bad regex: {error}", origin=origin, hint=hint, code="bad_regex")
    return None


def _find_schema_problem(schema: Any, origin: Origin) -> Problem | None:
    if not isinstance(schema, dict):
        message = f"json_schema is {quote(schema)}"
        return Problem(message=message, origin=origin, hint="give an object")
    if problem := check_constraint("json_schema", schema, origin):
        return problem
    if references := dead_references(schema):
        return Problem(
            message=f"the $ref {quote(references[0])} leads to nothing within the schema",
            origin=origin,
            hint="put what it names under $defs",
            code="dead_ref",
        )
    return None


class Judge:
    """Judges answers by their cases' checks. Close it when done.

    A regex can take exponential time, so regexes and schemas run in a process that has a time
    limit: the one that the engine checks replies with.
    """

    def __init__(self) -> None:
        self._process = SchemaProcess()

    def passes(self, expect: dict[str, Any], answer: str) -> bool:
        """Tell whether all the checks hold. Raises `EngineError` if one could not be decided."""
        if "contains" in expect and not _contains(answer, expect["contains"]):
            return False
        if "equals" in expect and not _equals(answer, expect["equals"]):
            return False
        if "regex" in expect and not self._matches(answer, expect["regex"]):
            return False
        if "json_schema" in expect:
            return _is_json(answer) and self._is_valid(answer, expect["json_schema"], "json_schema")
        return True

    def close(self) -> None:
        self._process.close()

    def _matches(self, answer: str, pattern: str) -> bool:
        return self._is_valid(json.dumps(answer), {"pattern": pattern}, "regex")

    def _is_valid(self, document: str, schema: dict[str, Any], check_name: str) -> bool:
        fault = self._process.ask("check", schema, document)
        if fault is None:
            message = (
                f"the {check_name} took more than {SCHEMA_SECONDS:g} s on this answer; "
                "rewrite it so that its repeats do not match the same text"
            )
            raise EngineError(message, code="check_too_slow")
        if fault.startswith(UNCHECKED):
            raise EngineError(f"the {check_name} {fault}", code="check_failed")
        return not fault


def _contains(answer: str, wanted: str | list[str]) -> bool:
    if isinstance(wanted, str):
        wanted = [wanted]
    answer = _normalized(answer)
    return all(_normalized(text) in answer for text in wanted)


def _equals(answer: str, wanted: str) -> bool:
    return _normalized(answer).strip() == _normalized(wanted).strip()


def _normalized(text: str) -> str:
    """Join each accent to its letter. In text that comes from macOS, they may be apart."""
    return unicodedata.normalize("NFC", text)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return False
    return True


def _refuse_constant(name: str) -> NoReturn:
    """Refuse `NaN` and `Infinity`, which Python reads though JSON does not have them."""
    raise ValueError(f"JSON has no {name}")
