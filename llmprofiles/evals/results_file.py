"""The file of `-o`. It is written line by line, and a later run resumes where it ends.

Each line is a JSON object that starts with a `key`, which stands for the job that it came from.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from llmprofiles.base.errors import ConfigError, Problem
from llmprofiles.base.files import write_error
from llmprofiles.base.origin import Origin

_OPTION = Origin("cli", "-o")
_REQUIRED_KEYS = {"text", "tokens", "n_tokens", "finish_reason", "passed"}


class ResultsFile:
    """An open file of results, which no other run can write to until it is closed."""

    def __init__(self, path: Path) -> None:
        """Open the file, or create it. Raises `ConfigError`."""
        self.path = path
        if path.exists() and not path.is_file():
            raise _option_error(f"{path} is not a plain file", hint="name one", code="not_a_file")
        try:
            self._file = path.open("a+b")
        except OSError as error:
            raise write_error(path, error, _OPTION) from None
        try:
            _lock(self._file)
        except BlockingIOError:
            self._file.close()
            message = f"another run is writing {path}"
            hint = "wait for it, or choose another name"
            raise _option_error(message, hint=hint, code="results_in_use") from None

    def resume(self, keys: Iterator[str]) -> int:
        """Return how many of the jobs with these keys the file holds already.

        A last line that was cut short is removed. If any line is from another job, this raises
        `ConfigError` and changes nothing.
        """
        self._file.seek(0)
        count = 0
        size = 0
        for line in self._file:
            if not _is_result_of(line, next(keys, None)):
                problem = Problem(
                    message="this is not a result of the same case, settings and model",
                    origin=Origin("cli", f"{self.path}:{count + 1}"),
                    hint="to start again, delete the file or choose another name",
                    code="other_results",
                )
                raise ConfigError(problem)
            if line.endswith(b"\n"):
                count += 1
                size += len(line)
        self._file.truncate(size)
        return count

    def rows(self) -> Iterator[dict[str, Any]]:
        self._file.seek(0)
        for line in self._file:
            yield json.loads(line)

    def append(self, key: str, row: dict[str, Any]) -> None:
        line = json.dumps({"key": key} | row) + "\n"
        self._file.write(line.encode())
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _is_result_of(line: bytes, key: str | None) -> bool:
    """Tell whether a line is the result with this key, or the start of it."""
    start = json.dumps({"key": key}).removesuffix("}").encode()
    if not line.endswith(b"\n"):
        return line.startswith(start) or start.startswith(line)
    if not line.startswith(start):
        return False
    try:
        return _REQUIRED_KEYS.issubset(json.loads(line))
    except (ValueError, RecursionError):
        return False


def _lock(file: BinaryIO) -> None:
    """Lock a file where the system can. Raises `BlockingIOError` if another process has it."""
    if os.name != "posix":
        return
    import fcntl  # Windows does not have this module.

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        pass  # Some file systems have no locks.


def _option_error(message: str, *, hint: str, code: str) -> ConfigError:
    return ConfigError(Problem(message=message, origin=_OPTION, hint=hint, code=code))
