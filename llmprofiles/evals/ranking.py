"""Scores configs by their results, and ranks them by how many they pass.

Texts for one case tend to pass or fail together, so the statistics count cases and not texts.
Only a count for each case and a few texts are kept, however many results there are.
"""

import itertools
import math
import statistics
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from llmprofiles.base.errors import listed
from llmprofiles.evals.cases import Case
from llmprofiles.evals.run import EvalResult

_SIGNIFICANCE_LEVEL = 0.05
_Z = statistics.NormalDist().inv_cdf(1 - _SIGNIFICANCE_LEVEL / 2)
_MAX_CASES_FOR_EXACT_TEST = 100
_MAX_DISAGREEMENTS = 50
_MAX_LISTED = 5


def repetition(tokens: Sequence[int]) -> float:
    """Return the share of three-token runs that came earlier in the same text."""
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    if not trigrams:
        return 0.0
    return 1 - len(set(trigrams)) / len(trigrams)


def diversity(texts: Sequence[Sequence[int]]) -> float | None:
    """Return the mean Jaccard distance between the texts' sets of token pairs.

    It is 0 if they are all alike, 1 if they share nothing, and None for fewer than two.
    """
    if len(texts) < 2:
        return None
    # The -1 stands for the start, so that a text of one token has a pair too.
    pair_sets = [set(itertools.pairwise([-1, *tokens])) for tokens in texts]
    distances = []
    for first, second in itertools.combinations(pair_sets, 2):
        distances.append(len(first ^ second) / max(1, len(first | second)))
    return statistics.fmean(distances)


def wilson_interval(rate: float, cases: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a pass rate over this many cases."""
    weight = _Z**2 / cases
    middle = (rate + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    # The formula reaches 0 and 1 only up to rounding.
    if rate == 0:
        return 0.0, middle + half_width
    if rate == 1:
        return middle - half_width, 1.0
    return middle - half_width, middle + half_width


def p_value(differences: Iterable[int]) -> float:
    """Return the chance of so large a gap between two configs that are equally good.

    `differences` has, for each case, how many more texts one config passed than the other. This
    is a two-sided paired permutation test: each difference could as well have had the other sign.
    """
    nonzero = [difference for difference in differences if difference]
    gap = abs(sum(nonzero))
    if gap == 0:
        return 1.0
    if len(nonzero) > _MAX_CASES_FOR_EXACT_TEST:
        return _approximate_p_value(nonzero, gap)
    return _exact_p_value(nonzero, gap)


def _exact_p_value(differences: list[int], gap: int) -> float:
    ways_to_total = Counter({0: 1})
    for difference in differences:
        next_ways: Counter[int] = Counter()
        for total, ways in ways_to_total.items():
            next_ways[total + difference] += ways
            next_ways[total - difference] += ways
        ways_to_total = next_ways
    ways_as_large = sum(ways for total, ways in ways_to_total.items() if abs(total) >= gap)
    return ways_as_large / ways_to_total.total()


def _approximate_p_value(differences: list[int], gap: int) -> float:
    deviation = math.sqrt(sum(difference**2 for difference in differences))
    continuity_correction = math.gcd(*differences)
    one_tail = statistics.NormalDist().cdf((continuity_correction - gap) / deviation)
    return min(1.0, 2 * one_tail)


class RunningMean:
    """The mean of the values that were added, which are not kept. None is left out."""

    def __init__(self) -> None:
        self._sum = 0.0
        self._count = 0

    def add(self, value: float | None) -> None:
        if value is not None:
            self._sum += value
            self._count += 1

    @property
    def value(self) -> float | None:
        if not self._count:
            return None
        return self._sum / self._count


class Score:
    """The counts and measures of one config's texts."""

    def __init__(self) -> None:
        self.passed = 0
        self.total = 0
        """This many texts were judged. A case that expects nothing does not count."""
        self.passed_by_case = array("H")
        self.cut_short = 0
        self.errors = 0
        self.length = RunningMean()
        self.repetition = RunningMean()
        self.diversity = RunningMean()
        self.logprob = RunningMean()

    @property
    def rate(self) -> float | None:
        if not self.total:
            return None
        return self.passed / self.total

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.rate is None:
            return None
        return wilson_interval(self.rate, len(self.passed_by_case))

    def add_case(self, case: Case, results: Sequence[EvalResult]) -> None:
        """Count the results of one case, of which there is one for each seed."""
        if case.expect:
            passed = _count_passed(results)
            self.passed_by_case.append(passed)
            self.passed += passed
            self.total += len(results)
        answers = []
        for result in results:
            output = result.output
            if output.finish_reason == "length":
                self.cut_short += 1
            if output.error:
                self.errors += 1
            self.length.add(output.n_tokens - output.reasoning_tokens)
            self.logprob.add(output.mean_logprob)
            answer = output.answer_tokens
            if answer is not None:
                self.repetition.add(repetition(answer))
                answers.append(answer)
        self.diversity.add(diversity(answers))

    def measures(self) -> dict[str, float | None]:
        """Return the means that describe the answers, whether or not they passed."""
        return {
            "length": self.length.value,
            "repetition": self.repetition.value,
            "diversity": self.diversity.value,
            "mean_logprob": self.logprob.value,
        }


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """A case on which some configs passed more texts than others."""

    case: Case
    passed: dict[str, int]
    """This is how many texts each config passed, by its name."""
    examples: dict[str, EvalResult]
    """This is each config's result on the first seed where they disagree."""

    @property
    def gap(self) -> int:
        return max(self.passed.values()) - min(self.passed.values())


class Ranking:
    """The scores of several configs, and how sure the lead of the best one is."""

    def __init__(self, names: Iterable[str], results: Iterable[EvalResult]) -> None:
        """Read all of `results`, which must come case by case, as `EvalRun` yields them."""
        self.scores = {name: Score() for name in names}
        self.disagreement_count = 0
        self.disagreements: list[Disagreement] = []
        """These are only the ones with the widest gaps, widest first."""
        for _, case_results in itertools.groupby(results, key=lambda result: result.job.case.id):
            self._add_case(list(case_results))

        self.order = sorted(self.scores, key=lambda name: self.scores[name].passed, reverse=True)
        """These are the configs' names, best first. In a tie, the one given first leads."""
        self.best: str | None = None
        """This is None if no case expects anything."""
        self.p_values: dict[str, float] = {}
        """For each other config, this is the chance that the best one leads it only by luck."""
        leader = self.order[0]
        if self.scores[leader].total:
            self.best = leader
            self.p_values = {name: self._p_value(leader, name) for name in self.order[1:]}

    @property
    def within_chance(self) -> list[str]:
        """Return the configs that the best one may lead only by luck."""
        return [name for name, chance in self.p_values.items() if chance >= _SIGNIFICANCE_LEVEL]

    def rank(self, name: str) -> int:
        """Return a config's place, from 1. Configs that tie have the same place."""
        passed = self.scores[name].passed
        better = [score for score in self.scores.values() if score.passed > passed]
        return len(better) + 1

    def verdict(self) -> str:
        """Say in one sentence which config is the best, and how sure that is."""
        best = self.best
        if best is None:
            return "No case expects anything, so there is no ranking."
        if not self.p_values:
            return f"Only {best} ran, so there is nothing to rank it against."
        tied = [name for name in self.order[1:] if self.rank(name) == 1]
        if tied:
            others = first_few(tied, len(tied))
            return f"There is no winner: {best} ties with {others}, so any choice is by chance."
        close = [f"{name} (p = {self.p_values[name]:.2g})" for name in self.within_chance]
        if close:
            others = first_few(close, len(close))
            return f"{best} leads, but its lead over {others} could be chance."
        return f"{best} is the best, by a clear lead (p = {max(self.p_values.values()):.2g})."

    def _add_case(self, results: list[EvalResult]) -> None:
        case = results[0].job.case
        by_config: dict[str, list[EvalResult]] = {name: [] for name in self.scores}
        for result in results:
            by_config[result.job.config.name].append(result)
        for name, score in self.scores.items():
            score.add_case(case, by_config[name])

        if disagreement := _find_disagreement(case, by_config):
            self.disagreement_count += 1
            self.disagreements.append(disagreement)
            self.disagreements.sort(key=lambda kept: kept.gap, reverse=True)
            del self.disagreements[_MAX_DISAGREEMENTS:]

    def _p_value(self, leader: str, other: str) -> float:
        pairs = zip(
            self.scores[leader].passed_by_case, self.scores[other].passed_by_case, strict=True
        )
        return p_value(by_leader - by_other for by_leader, by_other in pairs)


def first_few(names: list[str], count: int) -> str:
    """List the first few of `count` names, and say how many more there are."""
    if count <= _MAX_LISTED:
        return listed(names)
    return listed([*names[:_MAX_LISTED], f"{count - _MAX_LISTED:,} more"])


def _count_passed(results: Iterable[EvalResult]) -> int:
    return sum(1 for result in results if result.passed)


def _find_disagreement(case: Case, by_config: dict[str, list[EvalResult]]) -> Disagreement | None:
    passed = {name: _count_passed(results) for name, results in by_config.items()}
    if len(set(passed.values())) == 1:
        return None
    for on_one_seed in zip(*by_config.values(), strict=True):
        if 0 < _count_passed(on_one_seed) < len(on_one_seed):
            break
    examples = {result.job.config.name: result for result in on_one_seed}
    return Disagreement(case=case, passed=passed, examples=examples)
