"""Reads what a case expects of its answer."""

import re
from typing import Any

from llmprofiles.base.errors import ConfigError, Problem, did_you_mean, quote
from llmprofiles.parsing.constraints import check_constraint, dead_references
from llmprofiles.parsing.table import Table

_CHECKS = ("contains", "equals", "regex", "json_schema")


def read_expect(case: Table) -> dict[str, Any]:
    """Raises `ConfigError`."""
    if (expect := case.get("expect")) is None:
        return {}
    if not isinstance(expect, Table):
        hint = 'give an object such as {"contains": "Paris"}'
        raise ConfigError(Problem(f"expect is {quote(expect)}", case.origin("expect"), hint=hint))
    given = {key: value for key, value in expect.items() if value is not None}
    if problems := [found for key in given if (found := _problem(expect, key))]:
        raise ConfigError(*problems)
    return given


def _problem(expect: Table, key: str) -> Problem | None:
    value, origin = expect[key], expect.origin(key)
    if key not in _CHECKS:
        hint = did_you_mean(key, _CHECKS) or f"the checks are {', '.join(_CHECKS)}"
        return Problem(f"unknown check {quote(key)}", expect.key_origin(key), hint=hint)
    if key == "json_schema":
        if not isinstance(value, dict):
            return Problem(f"json_schema is {quote(value)}", origin, hint="give an object")
        if found := check_constraint(key, value, origin):
            return found
        if references := dead_references(value):
            message = f"the $ref {quote(references[0])} leads to nothing within the schema"
            return Problem(message, origin, hint="put what it names under $defs")
        return None
    texts = value if key == "contains" and isinstance(value, list) and value else [value]
    if not all(isinstance(text, str) for text in texts):
        return Problem(f"{key} is {quote(value)}", origin, hint="give text in double quotes")
    if key != "equals" and not all(texts):
        return Problem(f"{key} is empty, so any answer passes", origin, hint="give some text")
    if key == "regex":
        if "\b" in value:
            hint = "write a word boundary as \\\\b"
            return Problem("regex holds a backspace, which is JSON's \\b", origin, hint=hint)
        try:
            re.compile(value)
        except (re.error, RecursionError, OverflowError) as error:
            return Problem(f"bad regex: {error}", origin, hint="write it as for Python's re")
    return None
