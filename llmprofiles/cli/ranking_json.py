"""A ranking as JSON. Its texts go from disk to the output one at a time, as they may be many."""

import contextlib
import json
import tempfile
from collections.abc import Mapping
from importlib import metadata

from llmprofiles.cli.ranking_view import verdict
from llmprofiles.core.differences import differing_fields
from llmprofiles.evals.answerer import Config
from llmprofiles.evals.ranking import Ranking
from llmprofiles.evals.results_file import Row
from llmprofiles.evals.trial import Trial


class Samples:
    """One config's rows, in a file that goes when `owner` closes."""

    def __init__(self, owner: contextlib.ExitStack) -> None:
        self._file = owner.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115

    def add(self, row: Row) -> None:
        sample = {key: value for key, value in row.items() if key not in ("key", "config")}
        print(json.dumps(sample), file=self._file)

    def print_items(self) -> None:
        self._file.seek(0)
        for index, line in enumerate(self._file):
            print(f"{',' * bool(index)}\n      {line.rstrip()}", end="")


def print_ranking_json(trial: Trial, ranking: Ranking, samples: Mapping[str, Samples]) -> None:
    cases = trial.cases
    head = {
        "version": metadata.version("llmprofiles"),
        "model": trial.answerer.describe(),
        "cases": {"name": cases.name, "count": cases.count, "sha256": cases.digest()},
        "seeds": trial.seeds,
        "evaluated_tokens": trial.answerer.evaluated_tokens,
        "best": ranking.best,
        "could_be_chance": bool(ranking.within_chance),
        "verdict": verdict(ranking),
        "differing_cases": ranking.differing,
    }
    differing = differing_fields([config.resolution for config in trial.configs])
    print(f'{json.dumps(head, indent=2)[:-2]},\n  "variants": [', end="")
    for index, config in enumerate(trial.configs):
        variant = json.dumps(_variant(trial, ranking, config, differing))
        print(f'{"," * bool(index)}\n    {variant[:-1]}, "samples": [', end="")
        samples[trial.ran_as(config.name)].print_items()
        print("\n    ]}", end="")
    print("\n  ]\n}")


def _variant(trial: Trial, ranking: Ranking, config: Config, differing: list[str]) -> Row:
    ran = trial.ran_as(config.name)
    return {
        "name": config.name,
        "settings": {field: config.resolution.shown(field) for field in differing},
        "chain": list(config.resolution.chain),
        "rank": ranking.rank(ran),
        **ranking.scores[ran].to_dict(),
        "mean_logprob": None,
        "p_value": ranking.p_values.get(ran),
        "same_as": trial.same_as.get(config.name),
        "notices": [notice.to_dict() for notice in trial.notices[config.name]],
    }
