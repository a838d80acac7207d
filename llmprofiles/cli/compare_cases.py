"""`llmprof compare --cases`"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from llmprofiles.base.errors import ConfigError, Error, Notice, Problem
from llmprofiles.base.files import write_atomically
from llmprofiles.cli import ranking_view
from llmprofiles.cli.case_options import CaseOptions
from llmprofiles.cli.inputs import Inputs
from llmprofiles.cli.output import print_notices
from llmprofiles.cli.prompts import GivenPrompt
from llmprofiles.cli.ranking_json import Samples, print_ranking_json
from llmprofiles.cli.reports import check_can_render
from llmprofiles.cli.saving import path_for, save_profile
from llmprofiles.cli.trial_progress import Failures, follow
from llmprofiles.cli.trial_setup import open_trial
from llmprofiles.core.differences import differing_fields
from llmprofiles.engine.bounds import COMPARED_LENGTH
from llmprofiles.evals.answerer import Job
from llmprofiles.evals.ranking import Ranking
from llmprofiles.evals.results_file import Row
from llmprofiles.evals.trial import Trial


class Outputs(NamedTuple):
    """What to make of the results."""

    as_json: bool
    html: Path | None
    save_best: str | None
    force: bool


def compare_cases(
    variants: dict[str, Inputs],
    prompt: GivenPrompt,
    options: CaseOptions,
    seeds: int,
    outputs: Outputs,
) -> None:
    saves = outputs.save_best is not None
    if outputs.save_best is not None:
        path_for(outputs.save_best, outputs.force)
    if str(options.output) == "-" or (outputs.html and outputs.html == options.output):
        hint = "name a file of its own"
        raise ConfigError(Problem("-o cannot share its place with the comparison", hint=hint))
    if outputs.html:
        check_can_render()
    with contextlib.ExitStack() as opened:
        trial = opened.enter_context(
            open_trial(variants, prompt, options, seeds, must_expect=saves)
        )
        names = [config.name for config in trial.running]
        samples = {name: Samples(opened) for name in names if outputs.as_json}
        failures = Failures(trial.cases)

        def results() -> Iterator[tuple[Job, Row]]:
            for job, row in follow(trial):
                failures.add(job, row)
                if outputs.as_json:
                    samples[job.config.name].add(row)
                yield job, row

        print_notices(early := list(_shared_result_notices(trial)))
        ranking = Ranking(names, results())
        late = list(_length_notices(trial, ranking))
        if outputs.as_json:
            print_ranking_json(trial, ranking, samples)
        else:
            ranking_view.print_ranking(trial, ranking)
        print_notices(late)
        if outputs.html:
            write_atomically(outputs.html, ranking_view.report(trial, ranking, [*early, *late]))
    if outputs.save_best is not None and ranking.best is not None:
        if not ranking.scores[ranking.best].passed:
            failures.check()
            raise Error("no config passed any case, so none is saved; check what the cases expect")
        inputs = variants[ranking.best]
        if options.upstream is not None:  # A server's name for a model means nothing elsewhere.
            flags = inputs.flags
            kept = [pair for pair in flags.settings if inputs.fields.flags.get(pair[0]) != "model"]
            inputs = inputs._replace(flags=flags._replace(settings=kept))
        description = f"From {Path(trial.cases.name).name}. {ranking_view.verdict(ranking)}"
        stack = inputs.stack(read_model_file=options.upstream is None, read_default_model=False)
        with contextlib.redirect_stdout(sys.stderr if outputs.as_json else sys.stdout):
            save_profile(
                outputs.save_best, inputs, stack, prompt.request, outputs.force, description
            )
    failures.check()


def _shared_result_notices(trial: Trial) -> Iterator[Notice]:
    resolutions = {config.name: config.resolution for config in trial.configs}
    for name, earlier in trial.same_as.items():
        fields = differing_fields([resolutions[name], resolutions[earlier]])
        why = f"the difference in {', '.join(fields)} cannot act" if fields else "they are the same"
        yield Notice("no_effect", None, f"{name} shares the results of {earlier}, as {why}")


def _length_notices(trial: Trial, ranking: Ranking) -> Iterator[Notice]:
    unset = (config.name for config in trial.running if "n_predict" in config.changes)
    if count := sum(ranking.scores[name].cut_short for name in unset):
        lead = f"n_predict is not set, so texts end at {COMPARED_LENGTH} tokens"
        yield Notice(
            "info", "n_predict", f"{lead}, and {count:,} were cut; -n gives another length"
        )
