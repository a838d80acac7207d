"""`llmprof diff`"""

import difflib
import json
from typing import Any

import click

from llmprofiles.base.origin import BUILT_IN
from llmprofiles.cli.block_views import blocks_taken
from llmprofiles.cli.commands import format_option
from llmprofiles.cli.comparison import Comparison, compare
from llmprofiles.cli.completion import profile_names
from llmprofiles.cli.output import Cell, paint, print_json, print_notices, print_table
from llmprofiles.cli.repeats import NoticingCommand
from llmprofiles.cli.value_text import value_text
from llmprofiles.core.differences import BlockDifference, limit_rules
from llmprofiles.core.limits import Limit
from llmprofiles.core.resolution import Resolution
from llmprofiles.settings.chain import chain_text
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.thinking import MODES

Pair = tuple[Resolution, Resolution]

_VALUE_WIDTH = 32


@click.command("diff", cls=NoticingCommand)
@click.argument("a", shell_complete=profile_names)
@click.argument("b", shell_complete=profile_names)
@click.option("--exit-code", is_flag=True, help="Exits with 1 if the two differ.")
@click.option("--model", "-m", metavar="NAME", help="Compares only the when blocks of this model.")
@click.option(
    "--reasoning", type=click.Choice(MODES), help="Compares only the when blocks of this mode."
)
@format_option("table", "json")
def command(
    a: str, b: str, exit_code: bool, model: str | None, reasoning: str | None, output_format: str
) -> None:
    """Compare what two profiles or presets resolve to."""
    comparison = compare(a, b, model, reasoning)
    if output_format == "json":
        print_json(_to_dict(comparison))
    elif comparison.same:
        print(paint(f"{a} and {b} resolve to the same config.", ""))
    else:
        _print_differences(comparison)
    print_notices(comparison.notices())
    for side, resolution in zip(comparison.sides, comparison.resolutions, strict=True):
        # Against a server, only one model and mode is compared, so even to take none matters.
        if resolution.stack.blocks or any(each.is_server for each in comparison.sides):
            print_notices(blocks_taken(side.resolver.stack, resolution, side.name))
    if exit_code and not comparison.same:
        click.get_current_context().exit(1)


def _to_dict(comparison: Comparison) -> dict[str, Any]:
    sides = dict(zip("ab", comparison.resolutions, strict=True))
    return {
        "a": comparison.sides[0].name,
        "b": comparison.sides[1].name,
        "same": comparison.same,
        "fields": {
            field: {key: _setting_to_dict(side, field) for key, side in sides.items()}
            for field in comparison.fields
        },
        "limits": {
            field: {key: _rules(side, field) for key, side in sides.items()}
            for field in comparison.limited
        },
        "when": [_block_difference_to_dict(found) for found in comparison.in_blocks],
        "not_compared": comparison.not_compared,
        "blocks": {
            key: [block[-1].origin.source for block in side.stack.blocks]
            for key, side in sides.items()
        },
        "chain": {key: list(side.chain) for key, side in sides.items()},
    }


def _setting_to_dict(side: Resolution, field: str) -> dict[str, Any]:
    return {
        "value": side.shown(field),
        "source": side.provenance[field].source,
        "acts": side.effect(field).acts,
    }


def _block_difference_to_dict(found: BlockDifference) -> dict[str, Any]:
    return {
        "if": [test.written() for test in sorted(found.when, key=str)],
        "field": found.field,
        "part": found.part,
        "a": thaw(found.a),
        "b": thaw(found.b),
    }


def _rules(side: Resolution, field: str) -> dict[str, Any] | None:
    return limit_rules(side.limits_by_field.get(field, []))


def _print_differences(comparison: Comparison) -> None:
    pair = comparison.resolutions
    names = [side.name for side in comparison.sides]
    rows: list[list[Cell]] = [[("", ""), (names[0], "source"), (names[1], "source"), ("", "")]]
    for field in comparison.fields:
        values = [(value_text(field, side.value(field), _VALUE_WIDTH), "") for side in pair]
        rows.append([(field, "bold"), *values, (_remark(pair, field), "dim")])
    for field in comparison.limited:
        rules = [(_limit_text(field, _rules(side, field)), "") for side in pair]
        rows.append([(f"{field} limit", "bold"), *rules, ("", "")])
    rows += map(_block_row, comparison.in_blocks)
    print_table(rows)
    print()
    chains = zip(names, pair, strict=True)
    print_table([[(name, "source"), (chain_text(side.config), "")] for name, side in chains])
    for field in comparison.fields:
        _print_if_long(field, field, pair[0].shown(field), pair[1].shown(field))
    for found in comparison.in_blocks:
        if found.part != "limit":
            title = f"{found.field} {_tests_text(found)}"
            _print_if_long(title, found.field, thaw(found.a), thaw(found.b))


def _block_row(found: BlockDifference) -> list[Cell]:
    if found.part == "limit":
        label = f"{found.field} limit"
        texts = [_limit_text(found.field, rules) for rules in (found.a, found.b)]
    else:
        label = found.field
        texts = [value_text(found.field, value, _VALUE_WIDTH) for value in (found.a, found.b)]
    return [(label, "bold"), (texts[0], ""), (texts[1], ""), (_tests_text(found), "dim")]


def _tests_text(found: BlockDifference) -> str:
    if not found.when:
        return "where no block applies"
    return "if " + " and ".join(sorted(map(str, found.when)))


def _remark(pair: Pair, field: str) -> str:
    sources = " → ".join(side.provenance[field].origin.short for side in pair)
    is_idle = not any(side.effect(field).acts for side in pair)
    return f"{sources}; no effect in either" if is_idle else sources


def _limit_text(field: str, rules: dict[str, Any] | None) -> str:
    if rules is None:
        return "none"
    limit = Limit(
        field=field,
        origin=BUILT_IN,
        min=rules.get("min"),
        max=rules.get("max"),
        allowed=rules.get("allowed"),
        locked=rules.get("locked", False),
    )
    if "rejects" in rules:
        return f"{limit}; {_limit_text(field, rules['rejects'])}"
    if rules["on_violation"] == "reject":
        return f"{limit}, rejects"
    return str(limit)


def _print_if_long(title: str, field: str, old: Any, new: Any) -> None:
    """Show where two values differ that are too long for the table."""
    if old is None or new is None:
        return
    if all(len(value_text(field, value)) <= _VALUE_WIDTH for value in (old, new)):
        return
    print(f"\n{paint(title, 'bold')}")
    for line in list(difflib.unified_diff(_lines(old), _lines(new), n=1, lineterm=""))[3:]:
        print(paint("…" if line.startswith("@") else line, "" if line[0] in "+-" else "dim"))


def _lines(value: Any) -> list[str]:
    if isinstance(value, list):
        return [json.dumps(item, ensure_ascii=False) for item in value]
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return text.split("\n")
