"""The parent's side of `worker`. It needs none of the engine's libraries, so evals use it too."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import weakref
from typing import Any, Literal

from llmprofiles.base.errors import EngineError
from llmprofiles.engine.constraints import worker

# Windows has no names for these two.
_SIGHUP = 1
_SIGKILL = 9
_KILLED_FROM_OUTSIDE = (-signal.SIGINT, -signal.SIGTERM, -_SIGHUP, -_SIGKILL)
_HUNG_UP = (EOFError, BrokenPipeError, pickle.UnpicklingError)


class TooCostlyError(Exception):
    """A request took more time, memory or stack than the worker has."""


class WorkerProcess:
    """Supervises one worker. It starts at the first request, and again after it has ended."""

    def __init__(self, arguments: list[str], *, purpose: str, hint: str) -> None:
        """`purpose` and `hint` word the error for a worker that keeps ending."""
        self._arguments = arguments
        self._purpose = purpose
        self._hint = hint
        self._process: subprocess.Popen[bytes] | None = None
        self._kill: weakref.finalize[Any, Any] | None = None

    def ask(self, **request: object) -> Any:
        """Return the worker's reply, or raise `TooCostlyError`.

        If the worker ends through no fault of the request, a new one is asked once more.
        """
        for _attempt in range(2):
            process = self._running_process()
            try:
                return _exchange(process, request)
            except _HUNG_UP:
                status = self._reap(process)
            except BaseException:
                self.close()  # An unread reply would be taken for the next one.
                raise
            if _is_fault_of_request(status):
                raise TooCostlyError
        raise EngineError(
            f"the process that {self._purpose} ended twice, with status {status}; {self._hint}",
            code="worker_ended",
        )

    def close(self) -> None:
        if self._kill:
            self._kill()
        self._process = None

    def _running_process(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = self._start()
            self._kill = weakref.finalize(self, _kill, self._process, os.getpid())
        return self._process

    def _start(self) -> subprocess.Popen[bytes]:
        # -S skips the slow set-up of `site`, so the worker gets our own search path.
        search_path = os.pathsep.join(folder for folder in sys.path if folder)
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-S", worker.__file__, *self._arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": search_path, "GGML_NO_BACKTRACE": "1"},
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
        except OSError as error:
            message = f"could not start the process that {self._purpose}: {error}"
            raise EngineError(message, code="cannot_start_worker") from None

    def _reap(self, process: subprocess.Popen[bytes]) -> int | None:
        """Return the status of a worker that has hung up, or None if it had to be killed."""
        try:
            return process.wait(timeout=2)
        except subprocess.TimeoutExpired:
            return None
        finally:
            self.close()


def _exchange(process: subprocess.Popen[bytes], request: dict[str, object]) -> Any:
    assert process.stdin
    assert process.stdout
    pickle.dump(request, process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


def _is_fault_of_request(status: int | None) -> bool:
    if status in _KILLED_FROM_OUTSIDE or status == worker.CANNOT_START:
        return False
    # With 0 or 1, Python itself failed. On Windows, the time limit exits with 1 too.
    return os.name != "posix" or status not in (0, 1)


def _kill(process: subprocess.Popen[bytes], parent_pid: int) -> None:
    if os.getpid() != parent_pid:  # A fork must leave its parent's worker alone.
        return
    with contextlib.suppress(BrokenPipeError), process:
        process.kill()


class SchemaProcess:
    """The worker that compiles JSON Schemas, and checks documents against them."""

    def __init__(self) -> None:
        self.seconds = 0.0
        """All requests so far have taken this much CPU time."""
        self._worker = WorkerProcess(
            ["schema"],
            purpose="compiles and checks JSON Schemas",
            hint="check whether the system is out of memory",
        )

    def ask(self, task: Literal["compile", "check"], *arguments: object) -> str | None:
        """Compile a grammar of llguidance's, or check a schema and a document.

        Return the fault, which is empty if there is none, or None if the work was too costly.
        """
        try:
            # As JSON, a schema reaches the worker without any class of ours.
            reply = self._worker.ask(task=task, arguments_json=json.dumps(arguments))
        except TooCostlyError:
            self.seconds += worker.SCHEMA_SECONDS
            return None
        self.seconds += reply["seconds"]
        return str(reply["fault"])

    def close(self) -> None:
        self._worker.close()
