"""Runs every case under every config and seed, and judges the answers."""

import collections
import contextlib
import hashlib
import itertools
import json
import secrets
from collections.abc import Generator, Iterator, Sequence

from llmprofiles.base.errors import EngineError, Notice
from llmprofiles.engine.bounds import SEEDS, compared_seeds
from llmprofiles.evals.answerer import Answer, Answerer, Config, Job
from llmprofiles.evals.case_file import Case, CaseFile
from llmprofiles.evals.judge import Judge
from llmprofiles.evals.results_file import ResultsFile, Row


class Trial:
    """`seeds` is the number of texts for each case in a comparison, and None in a plain run."""

    def __init__(
        self, cases: CaseFile, configs: Sequence[Config], answerer: Answerer, seeds: int | None
    ) -> None:
        """Raises `ConfigError` for anything that cannot run."""
        self.cases, self.configs, self.answerer = cases, configs, answerer
        self.seeds, self._compares = seeds or 1, seeds is not None
        self.notices: dict[str, dict[Notice, None]] = {}
        self.same_as: dict[str, str] = {}
        """Each config that need not run, with the earlier one that gives the same answers."""
        self._fingerprints: dict[str, list[str]] = {}
        for config in configs:
            self._check(config)
        self.running = [config for config in configs if config.name not in self.same_as]
        self.total = cases.count * len(self.running) * self.seeds
        self.resumed = 0
        self._file: ResultsFile | None = None
        self._model = ""

    def ran_as(self, name: str) -> str:
        """The config whose results this one has."""
        return self.same_as.get(name, name)

    def keep_in(self, file: ResultsFile) -> None:
        """Write each row to `file`, and run only the jobs that it lacks."""
        self._file, self._model = file, json.dumps(self.answerer.describe())
        self.resumed = file.resume(map(self._key, self._jobs()))

    def rows(self) -> Generator[tuple[Job, Row], None, None]:
        """In the order of the cases, then of the configs, then of the seeds."""
        jobs = self._jobs()
        if self._file:
            yield from zip(itertools.islice(jobs, self.resumed), self._file.rows(), strict=True)
        begun: collections.deque[Job] = collections.deque()

        def remembered(job: Job) -> Job:
            begun.append(job)
            return job

        with (
            contextlib.closing(Judge()) as judge,
            contextlib.closing(self.answerer.answer(map(remembered, jobs))) as answers,
        ):
            for answer in answers:
                job = begun.popleft()
                self.notices[job.config.name] |= dict.fromkeys(answer.notices)
                row = self._row(job, answer, judge)
                if self._file:
                    self._file.append(self._key(job), row)
                yield job, row

    def _check(self, config: Config) -> None:
        notices, fingerprints = self.answerer.check(config, self.cases)
        self.notices[config.name] = dict.fromkeys(notices)
        alike = (
            name for name, theirs in self._fingerprints.items() if set(fingerprints) & set(theirs)
        )
        if (earlier := next(alike, None)) is None:
            self._fingerprints[config.name] = fingerprints
        else:
            self.same_as[config.name] = earlier

    def _jobs(self) -> Iterator[Job]:
        for index, case in enumerate(self.cases):
            for config in self.running:
                yield from self._seeded(index, case, config)

    def _seeded(self, index: int, case: Case, config: Config) -> Iterator[Job]:
        given = config.resolution.config.seed
        if not self._compares:
            yield Job(case, config, secrets.randbelow(SEEDS) if given < 0 else given)
            return
        # On one seed all cases would meet the same random numbers, and pass or fail together.
        for seed in compared_seeds(given, self.seeds, skipped=index * self.seeds):
            yield Job(case, config, seed)

    def _key(self, job: Job) -> str:
        case, name = job.case, job.config.name
        seed = job.seed if self._compares else None
        parts = [
            self._model,
            name,
            self._fingerprints[name],
            seed,
            case.id,
            case.prompt,
            case.expect,
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    def _row(self, job: Job, answer: Answer, judge: Judge) -> Row:
        expect, error = job.case.expect, answer.error
        try:
            passed = not error and judge.passes(expect, answer.text)
        except EngineError as undecided:
            passed, error = False, str(undecided)
        return {
            "id": job.case.id,
            **({"config": job.config.name} if self._compares else {}),
            "text": answer.text,
            "reasoning": answer.reasoning,
            "tokens": answer.tokens,
            "n_tokens": answer.n_tokens,
            **({"reasoning_tokens": answer.reasoning_tokens} if answer.reasoning_tokens else {}),
            "seed": answer.seed,
            "finish_reason": answer.finish_reason,
            "passed": passed if expect else None,
            **({"error": error} if error else {}),
        }
