"""The file of `-o`: written line by line, and taken up again where it ends."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llmprofiles.base.errors import ConfigError, Problem
from llmprofiles.base.origin import Origin

Row = dict[str, Any]

_OPTION = Origin("cli", "-o")


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise ConfigError(Problem(f"{path} is not a plain file", _OPTION, hint="name one"))
        try:
            self._file = path.open("a+b")
        except OSError as error:
            hint = "choose a file in a folder that exists and that you may write to"
            message = f"cannot write {path}: {error.strerror}"
            raise ConfigError(Problem(message, _OPTION, hint=hint)) from None
        if not _lock(self._file.fileno()):
            self._file.close()
            hint = "wait for it, or choose another name"
            raise ConfigError(Problem(f"another run is writing {path}", _OPTION, hint=hint))

    def resume(self, keys: Iterator[str]) -> int:
        """How many of the jobs with these keys it holds. A last line that was cut short goes."""
        self._file.seek(0)
        count = end = 0
        for line in self._file:
            key = next(keys, None)
            start = json.dumps({"key": key}).encode()[:-1]
            is_whole = line.endswith(b"\n")
            if not (line.startswith(start) or start.startswith(line)) or (
                is_whole and _is_broken(line)
            ):
                message = "this is not a result of the same case, settings and model"
                hint = "to start again, delete the file or choose another name"
                raise ConfigError(
                    Problem(message, Origin("cli", f"{self.path}:{count + 1}"), hint=hint)
                )
            if is_whole:
                count, end = count + 1, end + len(line)
        self._file.truncate(end)
        return count

    def rows(self) -> Iterator[Row]:
        self._file.seek(0)
        return map(json.loads, self._file)

    def append(self, key: str, row: Row) -> None:
        self._file.write(json.dumps({"key": key} | row).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _is_broken(line: bytes) -> bool:
    try:
        return not {"text", "tokens", "n_tokens", "finish_reason", "passed"} <= set(
            json.loads(line)
        )
    except (ValueError, RecursionError):
        return True


def _lock(descriptor: int) -> bool:
    if os.name != "posix":
        return True
    import fcntl

    with contextlib.suppress(OSError):  # Some file systems have no locks.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
