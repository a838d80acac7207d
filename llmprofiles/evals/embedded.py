"""Answers from the embedded engine."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from llmprofiles.base.errors import ConfigError, Notice, Problem
from llmprofiles.core.differences import acting_values
from llmprofiles.evals.answerer import Answer, Config, Job, Preflight
from llmprofiles.evals.case_file import MOST_PROBLEMS, CaseFile
from llmprofiles.settings.model_ref import show_model

if TYPE_CHECKING:
    from llmprofiles.engine import Generation, Runner


class EmbeddedAnswerer:
    def __init__(self, runner: "Runner", parallel: int, cache_mib: int) -> None:
        self.notices = list(runner.notices)
        self.evaluated_tokens = 0
        self._runner, self._parallel, self._cache_mib = runner, parallel, cache_mib

    def check(self, config: Config, cases: CaseFile) -> Preflight:
        notices: dict[Notice, None] = {}
        problems: list[Problem] = []
        idle: set[str | None] | None = None
        for case in cases:
            try:
                if idle is None:  # The samplers are the same for every case.
                    with self._runner.begin(
                        case.prompt, config.resolution, config.changes
                    ) as first:
                        notices |= dict.fromkeys(first.notices)
                told = self._runner.encode(case.prompt, config.resolution)[2]
            except ConfigError as error:
                if any(found.field not in ("prompt", "messages") for found in error.problems):
                    raise
                problems += [found._replace(origin=cases.origin(case)) for found in error.problems]
                if len(problems) >= MOST_PROBLEMS:
                    break
                continue
            notices |= dict.fromkeys(told)
            unused = {notice.field for notice in told if notice.kind == "no_effect"}
            idle = unused if idle is None else idle & unused
        if problems:
            raise ConfigError(*problems)
        fingerprint = acting_values(config.resolution, config.changes, idle or ())
        return Preflight([*config.resolution.notices, *notices], [fingerprint])

    def answer(self, jobs: Iterator[Job]) -> Generator[Answer, None, None]:
        with self._runner.batch(map(self._begin, jobs), self._parallel, self._cache_mib) as batch:
            for done in batch:
                self.notices += [notice for notice in batch.notices if notice not in self.notices]
                self.evaluated_tokens += len(done.prompt_tokens) - done.cached_tokens
                yield Answer(
                    done.text,
                    done.reasoning,
                    done.tokens,
                    len(done.details),
                    done.seed,
                    str(done.finish_reason),
                    done.reasoning_tokens,
                    str(done.error) if done.error else None,
                    done.notices,
                )

    def describe(self) -> dict[str, Any]:
        from llmprofiles.engine import native

        runner = self._runner
        name = show_model(runner.runtime.model, False)
        return {"name": name, "sha256": runner.model_hash, "engine": native.version()}

    def _begin(self, job: Job) -> "Generation":
        changes = job.config.changes | {"seed": job.seed}
        return self._runner.begin(job.case.prompt, job.config.resolution, changes)
