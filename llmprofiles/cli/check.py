"""`llmprof check`"""

from collections import Counter
from typing import Any

import click

from llmprofiles.base.errors import Problem, masked
from llmprofiles.cli.commands import format_option
from llmprofiles.cli.completion import profile_names
from llmprofiles.cli.findings import Finding, check, expand
from llmprofiles.cli.output import format_problem, print_json
from llmprofiles.cli.repeats import NoticingCommand

_STYLES = {"error": "error", "warning": "notice", "note": "dim"}


@click.command("check", cls=NoticingCommand)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", shell_complete=profile_names)
@click.option("--strict", is_flag=True, help="Fails on warnings too.")
@format_option("text", "json")
def command(paths: tuple[str, ...], strict: bool, output_format: str) -> None:
    """Find errors, and settings that have no effect.

    PATH is a profile, another tool's preset, a grammar, a JSON Schema, an env file or a folder.
    """
    files: dict[str, None] = {}
    found: list[Finding] = []
    for path in paths:
        if not (inside := list(expand(path))):  # A check of nothing must not pass.
            problem = Problem(f"{path} holds nothing to check", hint="name the files themselves")
            found.append(Finding("error", "invalid", problem))
        files |= dict.fromkeys(inside)
    # Files that share a parent or a grammar would each repeat its faults.
    findings = _distinct([*found, *(finding for file in files for finding in check(file))])
    counts = Counter(finding.severity for finding in findings)
    passed = not counts["error"] and not (strict and counts["warning"])
    if output_format == "json":
        totals = {"passed": passed, "errors": counts["error"], "warnings": counts["warning"]}
        print_json({**totals, "files": list(files), "problems": list(map(_to_dict, findings))})
    else:
        for finding in findings:
            print(format_problem(finding.problem, finding.severity, _STYLES[finding.severity]))
        tally = f"{_count(counts['error'], 'error')}, {_count(counts['warning'], 'warning')}"
        print(f"{_count(len(files), 'file')} checked: {tally}")
    if not passed:
        click.get_current_context().exit(2)


def _distinct(findings: list[Finding]) -> list[Finding]:
    return list(
        {(finding.severity, str(finding.problem)): finding for finding in findings}.values()
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _to_dict(finding: Finding) -> dict[str, Any]:
    problem = finding.problem
    span = problem.origin.span if problem.origin else None
    return {
        "severity": finding.severity,
        "kind": finding.kind,
        "code": finding.code,
        "file": span and span.file,
        "line": span and span.line,
        "column": span and span.column,
        "field": problem.field,
        "message": masked(problem.message),
        "hint": problem.hint,
        "source": (span and masked(span.text)) or None,
    }
