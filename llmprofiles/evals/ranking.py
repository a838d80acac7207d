"""Configs by their pass rates. It keeps a count for each case, and only a few texts."""

import heapq
import itertools
import operator
from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

from llmprofiles.engine.measures import diversity, repetition
from llmprofiles.evals.answerer import Job
from llmprofiles.evals.case_file import Case
from llmprofiles.evals.chance import LEVEL, interval, p_value
from llmprofiles.evals.results_file import Row

_MOST_SHOWN = 50


class _Mean:
    def __init__(self) -> None:
        self._sum, self._count = 0.0, 0

    def add(self, value: float | None) -> None:
        if value is not None:
            self._sum, self._count = self._sum + value, self._count + 1

    @property
    def value(self) -> float | None:
        return self._sum / self._count if self._count else None


class Score:
    """Of one config."""

    def __init__(self) -> None:
        self.passed = self.total = self.cut_short = self.errors = 0
        self.by_case = array("H")
        self.length, self.repetition, self.diversity = _Mean(), _Mean(), _Mean()

    @property
    def rate(self) -> float | None:
        return self.passed / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.rate is None else interval(self.rate, len(self.by_case))

    def add(self, case: Case, rows: list[Row]) -> None:
        if case.expect:
            self.by_case.append(sum(row["passed"] for row in rows))
            self.passed += self.by_case[-1]
            self.total += len(rows)
        answers = []
        for row in rows:
            self.cut_short += row["finish_reason"] == "length"
            self.errors += "error" in row
            thought = row.get("reasoning_tokens", 0)
            self.length.add(row["n_tokens"] - thought)
            if row["tokens"] is not None:
                answers.append(row["tokens"][thought:])
                self.repetition.add(repetition(answers[-1]))
        self.diversity.add(diversity(answers))

    def to_dict(self) -> dict[str, Any]:
        counts = ("passed", "total", "interval", "cut_short", "errors")
        means = ("length", "repetition", "diversity")
        found = {name: getattr(self, name) for name in counts}
        return found | {name: getattr(self, name).value for name in means}


class Disagreement(NamedTuple):
    """A case on which the configs differ."""

    case: Case
    passed: dict[str, int]
    shown: dict[str, Row]
    """Each config's text on the first seed where they disagree."""


class Ranking:
    def __init__(self, names: Iterable[str], results: Iterable[tuple[Job, Row]]) -> None:
        self.scores = {name: Score() for name in names}
        self.differing = 0
        self._widest: list[tuple[int, int, Disagreement]] = []
        for _, group in itertools.groupby(results, lambda result: result[0].case.line):
            rows: dict[str, list[Row]] = {}
            for job, row in group:
                rows.setdefault(job.config.name, []).append(row)
            self._add(job.case, rows)
        self.order = sorted(self.scores, key=lambda name: -self.scores[name].passed)
        self.best = self.order[0] if self.scores[self.order[0]].total else None
        self.p_values = {name: self._against_best(name) for name in self.order[1:] if self.best}

    @property
    def within_chance(self) -> list[str]:
        """The configs that the best one may lead only by luck."""
        return [name for name, chance in self.p_values.items() if chance >= LEVEL]

    @property
    def disagreements(self) -> list[Disagreement]:
        """Those with the widest gaps, widest first."""
        return [found for *_, found in sorted(self._widest, reverse=True)]

    def rank(self, name: str) -> int:
        return 1 + sum(other.passed > self.scores[name].passed for other in self.scores.values())

    def _add(self, case: Case, rows: dict[str, list[Row]]) -> None:
        for name, own in rows.items():
            self.scores[name].add(case, own)
        passed = {name: self.scores[name].by_case[-1] for name in rows if case.expect}
        if len(set(passed.values())) < 2:
            return
        self.differing += 1
        by_seed = zip(*rows.values(), strict=True)
        shown = next(texts for texts in by_seed if len({row["passed"] for row in texts}) > 1)
        found = Disagreement(case, passed, dict(zip(rows, shown, strict=True)))
        heapq.heappush(
            self._widest, (max(passed.values()) - min(passed.values()), -case.line, found)
        )
        if len(self._widest) > _MOST_SHOWN:
            heapq.heappop(self._widest)

    def _against_best(self, name: str) -> float:
        best, other = self.scores[self.order[0]], self.scores[name]
        return p_value(map(operator.sub, best.by_case, other.by_case))
