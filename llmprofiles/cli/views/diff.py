"""Shows the result of `llmprof diff`, as a table or as JSON."""

import difflib
import json
from collections.abc import Sequence
from typing import Any

from llmprofiles.base.errors import printable
from llmprofiles.cli.output import Cell, paint, print_table
from llmprofiles.cli.views.config import value_text
from llmprofiles.core.conditions import if_text
from llmprofiles.core.differences import (
    BlockDifference,
    LimitDifference,
    ValueDifference,
    limit_rules,
    rejecting_part,
)
from llmprofiles.core.limits import Limit, combine
from llmprofiles.core.resolution import Resolution
from llmprofiles.review.diff import ProfileDiff
from llmprofiles.settings.chain import chain_text
from llmprofiles.settings.value_types import thaw

_VALUE_WIDTH = 32


def diff_to_dict(diff: ProfileDiff) -> dict[str, Any]:
    """Return what `--format json` prints."""
    a = diff.a.resolution
    b = diff.b.resolution
    fields = {}
    for field in diff.fields:
        fields[field] = {"a": _setting_to_dict(a, field), "b": _setting_to_dict(b, field)}
    limits = {}
    for field in diff.limited_fields:
        limits[field] = {
            "a": limit_rules(diff.a.limits_on(field)),
            "b": limit_rules(diff.b.limits_on(field)),
        }
    return {
        "a": diff.a.name,
        "b": diff.b.name,
        "same": diff.same,
        "fields": fields,
        "limits": limits,
        "when": [_block_difference_to_dict(difference) for difference in diff.in_blocks],
        "not_compared": diff.not_compared,
        "blocks": {"a": _block_sources(a), "b": _block_sources(b)},
        "chain": {"a": list(a.chain), "b": list(b.chain)},
    }


def _setting_to_dict(resolution: Resolution, field: str) -> dict[str, Any]:
    return {
        "value": resolution.shown(field),
        "source": resolution.provenance[field].source,
        "acts": resolution.effect(field).acts,
    }


def _block_sources(resolution: Resolution) -> list[str]:
    return [block[-1].origin.source for block in resolution.stack.blocks]


def _block_difference_to_dict(difference: BlockDifference) -> dict[str, Any]:
    data = {
        "if": [test.written() for test in sorted(difference.when, key=str)],
        "field": difference.field,
        "part": difference.part,
    }
    if isinstance(difference, LimitDifference):
        return {**data, "a": limit_rules(difference.a), "b": limit_rules(difference.b)}
    return {**data, "a": thaw(difference.a), "b": thaw(difference.b)}


def print_diff(diff: ProfileDiff) -> None:
    """Print the values and limits that differ, both chains, and then long values line by line."""
    if diff.same:
        print(printable(f"{diff.a.name} and {diff.b.name} resolve to the same config."))
        return
    print_table(_rows(diff))
    print()
    chain_rows = [
        [(side.name, "source"), (chain_text(side.resolution.config), "")]
        for side in (diff.a, diff.b)
    ]
    print_table(chain_rows)
    for field in diff.fields:
        _print_if_long(field, field, diff.a.resolution.shown(field), diff.b.resolution.shown(field))
    for difference in diff.in_blocks:
        if isinstance(difference, ValueDifference):
            title = f"{difference.field} {_tests_text(difference)}"
            _print_if_long(title, difference.field, thaw(difference.a), thaw(difference.b))


def _rows(diff: ProfileDiff) -> list[list[Cell]]:
    a = diff.a.resolution
    b = diff.b.resolution
    rows = [[("", ""), (diff.a.name, "source"), (diff.b.name, "source"), ("", "")]]
    for field in diff.fields:
        remark = f"{a.origin(field).short} → {b.origin(field).short}"
        if not a.effect(field).acts and not b.effect(field).acts:
            remark += "; no effect in either"
        rows.append(_value_row(field, a.value(field), b.value(field), remark))
    for field in diff.limited_fields:
        rows.append(_limit_row(field, diff.a.limits_on(field), diff.b.limits_on(field), ""))
    for difference in diff.in_blocks:
        remark = _tests_text(difference)
        if isinstance(difference, LimitDifference):
            rows.append(_limit_row(difference.field, difference.a, difference.b, remark))
        else:
            rows.append(_value_row(difference.field, difference.a, difference.b, remark))
    return rows


def _value_row(field: str, a: Any, b: Any, remark: str) -> list[Cell]:
    return [
        (field, "bold"),
        (value_text(field, a, _VALUE_WIDTH), ""),
        (value_text(field, b, _VALUE_WIDTH), ""),
        (remark, "dim"),
    ]


def _limit_row(field: str, a: Sequence[Limit], b: Sequence[Limit], remark: str) -> list[Cell]:
    return [
        (f"{field} limit", "bold"),
        (_limits_text(a), ""),
        (_limits_text(b), ""),
        (remark, "dim"),
    ]


def _limits_text(limits: Sequence[Limit]) -> str:
    if not limits:
        return "none"
    combined = combine(limits)
    rejecting = rejecting_part(limits)
    if rejecting is not None:
        return f"{combined}; {rejecting}, rejects"
    if combined.reject:
        return f"{combined}, rejects"
    return str(combined)


def _tests_text(difference: BlockDifference) -> str:
    if not difference.when:
        return "where no block applies"
    return if_text(sorted(difference.when, key=str))


def _print_if_long(title: str, field: str, a: Any, b: Any) -> None:
    """Show where two values differ that are too long for the table."""
    if a is None or b is None:
        return
    if all(len(value_text(field, value)) <= _VALUE_WIDTH for value in (a, b)):
        return
    print()
    print(paint(title, "bold"))
    lines = list(difflib.unified_diff(_lines_of(a), _lines_of(b), n=1, lineterm=""))
    for line in lines[3:]:  # The first three are headers.
        if line.startswith("@"):
            print(paint("…", "dim"))
        elif line.startswith(("+", "-")):
            print(printable(line))
        else:
            print(paint(line, "dim"))


def _lines_of(value: Any) -> list[str]:
    if isinstance(value, list):
        return [json.dumps(item, ensure_ascii=False) for item in value]
    if isinstance(value, str):
        return value.split("\n")
    return json.dumps(value, indent=2, ensure_ascii=False).split("\n")
