"""Follows a running trial on stderr: its progress, its notices and its failures."""

import contextlib
import sys
from collections.abc import Iterable, Iterator

from llmprofiles.base.errors import EngineError, Notice
from llmprofiles.cli.named_notices import named_notices
from llmprofiles.cli.output import print_notices
from llmprofiles.cli.progress import progress
from llmprofiles.evals.answerer import Job
from llmprofiles.evals.case_file import CaseFile
from llmprofiles.evals.results_file import Row
from llmprofiles.evals.trial import Trial


def follow(trial: Trial) -> Iterator[tuple[Job, Row]]:
    """The trial's rows, with a progress bar, and each notice when it first arises."""
    told: set[Notice] = set()

    def tell(notices: Iterable[Notice]) -> None:
        print_notices(fresh := [notice for notice in notices if notice not in told])
        told.update(fresh)

    def known() -> dict[Notice, None]:
        return {notice: None for own in trial.notices.values() for notice in own}

    tell([*trial.answerer.notices, *named_notices(trial.notices)])
    early = known()
    with progress(trial.total, trial.resumed) as advance, contextlib.closing(trial.rows()) as rows:
        for index, result in enumerate(rows):
            tell(trial.answerer.notices)
            advance(index >= trial.resumed)
            yield result
    late = {name: [n for n in own if n not in early] for name, own in trial.notices.items()}
    tell(named_notices(late))


class Failures:
    """Texts that could not be written or judged. They fail their case, and in the end the run."""

    def __init__(self, cases: CaseFile) -> None:
        self._cases, self._first, self._count = cases, "", 0

    def add(self, job: Job, row: Row) -> None:
        if "error" in row:
            self._count += 1
            self._first = self._first or f"{self._cases.origin(job.case).place}: {row['error']}"

    def check(self) -> None:
        if self._count:
            sys.stdout.flush()
            others = f" ({self._count - 1:,} more texts failed too)" if self._count > 1 else ""
            raise EngineError(self._first + others)
