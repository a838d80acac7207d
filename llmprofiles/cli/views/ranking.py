"""The comparison of a file of cases, with the configs ranked by how many they pass."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from llmprofiles.cli.output import Cell, paint, print_table
from llmprofiles.cli.views.compare import ComparedRow, answer_text, format_number, render_report
from llmprofiles.evals.comparison import ConfigComparison
from llmprofiles.evals.ranking import Score, first_few
from llmprofiles.evals.run import EvalConfig

_HEADINGS = ("", "config", "passed", "rate", "95% interval", "length", "cut short", "")


@dataclass(frozen=True, kw_only=True)
class RankedConfig:
    """One config's place in the ranking, with its figures as they are shown."""

    config: EvalConfig
    score: Score
    rank: str
    passed: str
    rate: str
    interval: str
    length: str
    cut_short: str
    note: str


class RankingView:
    """Shows each config's pass rate, the verdict, and the cases on which the configs differ."""

    def __init__(self, comparison: ConfigComparison) -> None:
        self._comparison = comparison
        self._run = comparison.run
        self._ranking = comparison.ranking

    def print_json(self) -> None:
        """Print the JSON piece by piece, since the samples may not all fit in memory."""
        summary = json.dumps(self._comparison.ranking_json(), indent=2)
        print(summary.removesuffix("\n}") + ',\n  "variants": [', end="")
        separator = ""
        for config in self._run.configs:
            variant = json.dumps(self._comparison.ranked_variant_json(config))
            print(f'{separator}\n    {variant.removesuffix("}")}, "samples": [', end="")
            _print_samples(self._comparison.rows(config))
            print("\n    ]}", end="")
            separator = ","
        print("\n  ]\n}")

    def print_table(self) -> None:
        rows: list[list[Cell]] = [[(heading, "dim") for heading in _HEADINGS]]
        for entry in self._entries():
            figures = [entry.passed, entry.rate, entry.interval, entry.length, entry.cut_short]
            row = [(entry.rank, ""), (entry.config.name, "bold")]
            row += [(text, "") for text in [*figures, entry.note]]
            rows.append(row)
        print_table(rows)
        print()
        print(paint(self._ranking.verdict(), ""))

        count = self._ranking.disagreement_count
        if count:
            ids = [str(disagreement.case.id) for disagreement in self._ranking.disagreements]
            cases = f"{count:,} of {self._run.cases.judged_count:,} cases"
            print(paint(f"The configs differ on {cases}: {first_few(ids, count)}.", ""))

    def html(self) -> str:
        entries = self._entries()
        measures = [
            ComparedRow(label="passed", cells=[entry.passed for entry in entries]),
            ComparedRow(label="length", cells=[entry.length for entry in entries]),
            ComparedRow(label="cut short", cells=[entry.cut_short for entry in entries]),
        ]
        return render_report(
            "ranking_report.html",
            self._comparison,
            [entry.config for entry in entries],
            model=self._run.generator.describe_model()["name"] or "",
            version=metadata.version("llmprofiles"),
            cases=self._run.cases,
            seeds=self._run.seeds,
            ranking=self._ranking,
            entries=entries,
            measures=measures,
            prompt_text=self._run.generator.prompt_text,
            answer_text=answer_text,
            expect_text=lambda case: json.dumps(case.expect, ensure_ascii=False),
        )

    def _entries(self) -> list[RankedConfig]:
        """Return the configs, best first. One that shares another's results follows that one."""
        entries = []
        for name in self._ranking.order:
            for config in self._run.configs:
                if self._run.runs_as(config.name) == name:
                    entries.append(self._entry(config))
        return entries

    def _entry(self, config: EvalConfig) -> RankedConfig:
        score = self._comparison.score(config)
        ranked_name = self._run.runs_as(config.name)
        rank = ""
        if self._ranking.best is not None:
            rank = str(self._ranking.rank(ranked_name))
        note = ""
        if ranked_name != config.name:
            note = f"same as {ranked_name}"
        return RankedConfig(
            config=config,
            score=score,
            rank=rank,
            passed=f"{score.passed:,}/{score.total:,}",
            rate=format_number(score.rate, "{:.1%}"),
            interval=_interval_text(score),
            length=format_number(score.length.value, "{:.0f} tokens"),
            cut_short=f"{score.cut_short:,}",
            note=note,
        )


def _interval_text(score: Score) -> str:
    if score.interval is None:
        return "n/a"
    low, high = score.interval
    return f"{low:.0%} to {high:.0%}"


def _print_samples(rows: Iterable[dict[str, Any]]) -> None:
    """Print the items of a JSON array, each on a line of its own."""
    separator = ""
    for row in rows:
        print(f"{separator}\n      {json.dumps(row)}", end="")
        separator = ","
