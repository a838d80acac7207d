"""What `compare` finds, for a file of cases and for a single prompt, which is a file of one."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import metadata
from typing import IO, Any

from llmprofiles.base.errors import Notice
from llmprofiles.core.differences import differing_fields
from llmprofiles.evals.ranking import Ranking, Score, repetition
from llmprofiles.evals.run import COMPARED_LENGTH, EvalConfig, EvalOutput, EvalResult, EvalRun


@dataclass(frozen=True, kw_only=True)
class ConfigComparison:
    """The scores and the texts of a run's configs. `compare_configs` makes it."""

    run: EvalRun
    ranking: Ranking
    differing_fields: list[str]
    """These are the fields whose values are not the same in all the configs."""
    row_files: dict[str, IO[str]]
    """Each config that ran has its results in a temporary file, since they may be many."""

    def score(self, config: EvalConfig) -> Score:
        return self.ranking.scores[self.run.runs_as(config.name)]

    def rows(self, config: EvalConfig) -> Iterator[dict[str, Any]]:
        """Yield a config's results, in the shape that `run --cases` prints."""
        file = self.row_files[self.run.runs_as(config.name)]
        file.seek(0)
        for line in file:
            yield json.loads(line)

    def outputs(self, config: EvalConfig) -> list[EvalOutput]:
        return [EvalOutput.from_row(row) for row in self.rows(config)]

    def length_notices(self, configs: Iterable[EvalConfig]) -> list[Notice]:
        """Return a notice if texts of these configs were cut at a length that nobody set."""
        count = 0
        for config in configs:
            if "n_predict" in config.overrides:
                count += self.score(config).cut_short
        if not count:
            return []
        message = (
            f"n_predict is not set, so texts end at {COMPARED_LENGTH} tokens, "
            f"which cut {count:,} short; -n gives another length"
        )
        return [Notice(kind="info", field="n_predict", message=message, code="default_length")]

    def single_prompt_json(self) -> dict[str, Any]:
        """Return all the JSON that `compare` prints for a single prompt."""
        variants = []
        for config in self.run.configs:
            notices = self.run.notices[config.name] + self.length_notices([config])
            variant = {
                **self._settings_json(config),
                **self.score(config).measures(),
                "samples": [_sample_json(output) for output in self.outputs(config)],
                "notices": [notice.to_dict() for notice in notices],
            }
            variants.append(variant)
        return {"evaluated_tokens": self.run.generator.evaluated_tokens, "variants": variants}

    def ranking_json(self) -> dict[str, Any]:
        """Return the JSON that `compare --cases` prints, without its `variants`."""
        cases = self.run.cases
        return {
            "version": metadata.version("llmprofiles"),
            "model": self.run.generator.describe_model(),
            "cases": {"name": cases.name, "count": cases.count, "sha256": cases.sha256()},
            "seeds": self.run.seeds,
            "evaluated_tokens": self.run.generator.evaluated_tokens,
            "best": self.ranking.best,
            "could_be_chance": bool(self.ranking.within_chance),
            "verdict": self.ranking.verdict(),
            "differing_cases": self.ranking.disagreement_count,
        }

    def ranked_variant_json(self, config: EvalConfig) -> dict[str, Any]:
        """Return one of those `variants`, without its `samples`, which `rows` yields."""
        ranked_name = self.run.runs_as(config.name)
        score = self.score(config)
        return {
            **self._settings_json(config),
            "rank": self.ranking.rank(ranked_name),
            "passed": score.passed,
            "total": score.total,
            "interval": score.interval,
            "cut_short": score.cut_short,
            "errors": score.errors,
            **score.measures(),
            "p_value": self.ranking.p_values.get(ranked_name),
            "same_as": self.run.same_as.get(config.name),
            "notices": [notice.to_dict() for notice in self.run.notices[config.name]],
        }

    def _settings_json(self, config: EvalConfig) -> dict[str, Any]:
        return {
            "name": config.name,
            "settings": {field: config.resolution.shown(field) for field in self.differing_fields},
            "chain": list(config.resolution.chain),
        }


@contextmanager
def compare_configs(run: EvalRun, results: Iterable[EvalResult]) -> Iterator[ConfigComparison]:
    """Read a run's results to their end, and yield the comparison of its configs.

    `results` is `run.results()`, which the caller may have wrapped to show progress.
    """
    with ExitStack() as stack:
        row_files: dict[str, IO[str]] = {}
        for config in run.distinct_configs:
            row_files[config.name] = stack.enter_context(tempfile.TemporaryFile("w+"))

        def keep(result: EvalResult) -> EvalResult:
            print(json.dumps(result.to_row()), file=row_files[result.job.config.name])
            return result

        yield ConfigComparison(
            run=run,
            ranking=Ranking(row_files.keys(), map(keep, results)),
            differing_fields=differing_fields([config.resolution for config in run.configs]),
            row_files=row_files,
        )


def sharing_notices(run: EvalRun) -> list[Notice]:
    """Return notices about the configs that do not run, since another writes the same texts."""
    resolutions = {config.name: config.resolution for config in run.configs}
    if run.same_as and not differing_fields(list(resolutions.values())):
        message = "the configs are all the same: a flag, variable or request sets what would differ"
        return [Notice(kind="no_effect", field=None, message=message, code="same_configs")]
    notices = []
    for name, earlier in run.same_as.items():
        fields = differing_fields([resolutions[name], resolutions[earlier]])
        reason = "they are the same"
        if fields:
            reason = f"the difference in {', '.join(fields)} changes no text"
        message = f"{name} shares the results of {earlier}, as {reason}"
        notices.append(Notice(kind="no_effect", field=None, message=message, code="shared_results"))
    return notices


def _sample_json(output: EvalOutput) -> dict[str, Any]:
    """Return one answer to a single prompt, without the thinking before it."""
    tokens = output.answer_tokens or []
    return {
        "seed": output.seed,
        "text": output.text,
        "tokens": tokens,
        "finish_reason": output.finish_reason,
        "repetition": repetition(tokens),
        "mean_logprob": output.mean_logprob,
    }
