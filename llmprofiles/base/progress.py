"""The progress bar, which shows on stderr and only in a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from llmprofiles.base.errors import printable

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn


class ProgressBar:
    """A handle that moves a bar. It does nothing where no bar is shown."""

    def __init__(self, display: "Progress | None" = None) -> None:
        self._display = display

    def advance(self, amount: float = 1) -> None:
        """Count `amount` more of the work as done."""
        if self._display is not None:
            self._display.advance(self._display.task_ids[0], amount)

    def update(
        self,
        *,
        completed: float | None = None,
        total: float | None = None,
        description: str | None = None,
    ) -> None:
        """Change the values that are given, and keep the others."""
        if self._display is None:
            return
        if description is not None:
            description = printable(description)
        task = self._display.task_ids[0]
        self._display.update(task, completed=completed, total=total, description=description)


def announce(message: str) -> None:
    """Print one plain line on stderr."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(
    description: str, total: float | None = None, unit: str = "", *, plain_line: bool = False
) -> Iterator[ProgressBar]:
    """Show a bar while the block runs, and clear it afterwards.

    The unit "B" shows sizes and a speed, and any other unit shows a count. When stderr is no
    terminal there is no bar, and `plain_line` prints the description once in its place.
    """
    if not sys.stderr.isatty():
        if plain_line:
            announce(description)
        yield ProgressBar()
        return

    from rich.console import Console
    from rich.progress import Progress

    display = Progress(
        *_columns(unit),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        # Otherwise rich would take the lines that are meant for a pipe to stderr too.
        redirect_stdout=sys.stdout.isatty(),
    )
    display.add_task(printable(description), total=total)
    with display:
        yield ProgressBar(display)


def _columns(unit: str) -> "list[ProgressColumn]":
    from rich import progress

    columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
    if unit == "B":
        columns.append(progress.DownloadColumn())
        columns.append(progress.TransferSpeedColumn())
    elif unit:
        columns.append(progress.MofNCompleteColumn())
        columns.append(progress.TextColumn(unit, markup=False))
    else:
        columns.append(progress.TaskProgressColumn())
    columns.append(progress.TimeRemainingColumn())
    return columns
