"""`llmprof audit` prints its progress and its report with these functions."""

import shlex
import sys
from collections import defaultdict

from llmprofiles.audit.apis import APIS
from llmprofiles.audit.report import PROBED_FIELDS, AuditReport, ProbeResult
from llmprofiles.base.errors import listed
from llmprofiles.base.progress import ProgressBar, announce
from llmprofiles.base.url import URL
from llmprofiles.base.variables import PREFIX
from llmprofiles.cli.output import Cell, paint, print_table
from llmprofiles.cli.views.config import value_text
from llmprofiles.sources.server_options import OPTIONS

_VERDICT_STYLES = {"honoured": "", "ignored": "error", "refused": "notice", "inconclusive": "dim"}
_HOLDS_CELLS = {True: ("holds", ""), False: ("is false", "error"), None: ("inconclusive", "dim")}

_ResultsByLabel = dict[str, dict[str, ProbeResult]]
"""Each row of the table has a label, and a result for each route."""


def show_route(bar: ProgressBar, path: str) -> None:
    """Name the route that is being tested: on the bar in a terminal, and elsewhere on a line."""
    description = f"Testing {path}"
    bar.update(description=description)
    if not sys.stderr.isatty():
        announce(description)


def print_report(report: AuditReport, key_variable: str | None, *, all_evidence: bool) -> None:
    """Print the verdicts, their evidence and some advice.

    Evidence for what is honoured is left out unless `all_evidence` is set. `key_variable` is the
    argument of `--key-env`.
    """
    results = _results_by_label(report)
    print_table(_verdict_rows(report, results))
    _print_section("Evidence", _evidence_rows(results, all_evidence))
    _print_section("Its stated defaults", _default_rows(report, all_evidence))
    _print_section("Not tested", _skipped_rows(report))
    _print_advice(report, key_variable)
    print()
    print(paint(f"{report.requests} requests", "dim"))


def _print_heading(title: str) -> None:
    print()
    print(paint(title, "bold"))


def _print_section(title: str, rows: list[list[Cell]]) -> None:
    if rows:
        _print_heading(title)
        print_table(rows)


def _results_by_label(report: AuditReport) -> _ResultsByLabel:
    """Give each field a row. The cap's spellings follow it, if a route has several."""
    results: _ResultsByLabel = defaultdict(dict)
    for field in report.fields:
        for route, route_results in report.routes.items():
            result = route_results[field]
            results[field][route] = result
            if len(result.spellings) > 1:
                for key, spelling_result in result.spellings.items():
                    results[f"  as {key}"][route] = spelling_result
    return results


def _verdict_rows(report: AuditReport, results: _ResultsByLabel) -> list[list[Cell]]:
    headings = [(APIS[route].wire.path, "bold") for route in report.routes]
    rows = [[("", ""), *headings]]
    for label, by_route in results.items():
        cells = [_verdict_cell(by_route.get(route)) for route in report.routes]
        rows.append([(label, ""), *cells])
    return rows


def _verdict_cell(result: ProbeResult | None) -> Cell:
    if result is None:
        return "", ""
    style = _VERDICT_STYLES[result.verdict]
    if result.verdict == "ignored" and result.reported:
        return "ignored, says so", style
    return result.verdict, style


def _evidence_rows(results: _ResultsByLabel, all_evidence: bool) -> list[list[Cell]]:
    """Return a row for each piece of evidence, with the routes that share it."""
    routes_of = defaultdict(list)
    for label, by_route in results.items():
        for route, result in by_route.items():
            if result.verdict == "honoured" and not all_evidence:
                continue
            evidence = result.evidence
            if result.reported:
                evidence += f"; it says: {result.reported}"
            routes_of[label.strip(), evidence].append(route)
    return [
        [(label, ""), (", ".join(routes), "source"), (evidence, "dim")]
        for (label, evidence), routes in routes_of.items()
    ]


def _default_rows(report: AuditReport, all_evidence: bool) -> list[list[Cell]]:
    """Return a row for each stated default and outcome, with the routes that share it."""
    routes_of = defaultdict(list)
    for claim in sorted(report.claims, key=lambda claim: PROBED_FIELDS.index(claim.field)):
        setting = f"{claim.field} {value_text(claim.field, claim.claimed)}"
        evidence = claim.evidence
        if claim.holds and not all_evidence:
            evidence = ""
        routes_of[setting, claim.holds, evidence].append(claim.route)
    return [
        [(setting, ""), _HOLDS_CELLS[holds], (", ".join(routes), "source"), (evidence, "dim")]
        for (setting, holds, evidence), routes in routes_of.items()
    ]


def _skipped_rows(report: AuditReport) -> list[list[Cell]]:
    return [
        [(APIS[route].wire.path, ""), (reason, "dim")] for route, reason in report.skipped.items()
    ]


def _print_advice(report: AuditReport, key_variable: str | None) -> None:
    """Say how to get the ignored fields honoured: on another route, or through the gateway."""
    sentences = _other_route_sentences(report)
    fixed_fields = report.fixed_by_gateway()
    if not sentences and not fixed_fields:
        return
    _print_heading("What to do")
    for sentence in sentences:
        print(sentence)
    if fixed_fields:
        print(f"Through the gateway, {listed(fixed_fields)} would hold on every route:")
        print(f"  {paint(_serve_command(report, key_variable), 'source')}")


def _other_route_sentences(report: AuditReport) -> list[str]:
    """Return a sentence for each set of fields that some routes ignore and another honours."""
    fields_of_routes = defaultdict(list)
    for field in report.fields:
        ignoring = report.routes_where(field, "ignored")
        honouring = report.routes_where(field, "honoured")
        if ignoring and honouring:
            ignored_on = listed([APIS[route].wire.path for route in ignoring])
            honoured_on = APIS[honouring[0]].wire.path
            fields_of_routes[f"ignored on {ignored_on} but honoured on {honoured_on}"].append(field)

    sentences = []
    for routes, fields in fields_of_routes.items():
        verb = "is" if len(fields) == 1 else "are"
        sentences.append(f"{listed(fields)} {verb} {routes}.")
    return sentences


def _serve_command(report: AuditReport, key_variable: str | None) -> str:
    """Return the shell command that starts the gateway in front of the audited server."""
    words = ["llmprof", "serve", "--upstream", report.url, "--upstream-kind", str(report.kind)]
    default_port = OPTIONS["port"].default
    if URL.parse(report.url).port == default_port:
        words += ["--port", str(default_port + 1)]
    command = shlex.join(words)
    if key_variable:
        return f'{PREFIX}UPSTREAM_KEY="${key_variable}" {command}'
    return command
