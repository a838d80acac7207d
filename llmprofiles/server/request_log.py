"""A JSON line for each generation. A thread writes them, so that no reply waits for a disk."""

import collections
import hashlib
import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime
from typing import Any, NamedTuple

from llmprofiles.base.errors import ConfigError, Notice, Problem, printable
from llmprofiles.core.content import Json
from llmprofiles.server.calls import Call
from llmprofiles.server.wire import dumps

log = logging.getLogger("llmprofiles.server")

_MOST_WAITING = 20_000
_PAUSE_SECONDS = 0.05
_LONGEST_SHOWN = 256
_MAY_BE_LONG = ("grammar", "json_schema", "logit_bias", "stop", "dry_sequence_breakers")
_NEVER_SHOWN = "penalty_prompt"
"""It holds the prompt, as often as not."""


class Entry(NamedTuple):
    time: float
    key: str | None
    route: str
    config_version: int
    status: int
    seconds: float
    call: Call | None
    """None if the request was refused before it had one."""
    asked_model: object = None


class RequestLog:
    def __init__(self, path: str) -> None:
        """`-` is standard output. Raises `ConfigError` if the file cannot be written."""
        self._path = path
        self._waiting: collections.deque[bytes] = collections.deque()
        self._is_mid_line = False
        self.error: str | None = None
        self._lost_here = self._lost_in_writing = 0
        try:
            if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
                self._write(b"")
        except OSError as error:
            hint = "name a file in a folder that exists and that you may write to"
            raise ConfigError(
                Problem(f"cannot write {path}: {error.strerror}", hint=hint)
            ) from None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="request log", daemon=True)
        self._thread.start()

    @property
    def lost(self) -> int:
        """Lines that were not written."""
        return self._lost_here + self._lost_in_writing

    def add(self, entry: Entry) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(dumps(_line(entry)))
        else:
            self._lost_here += 1
            self._report("it is written more slowly than requests come")

    def close(self) -> None:
        self._closing.set()
        self._thread.join(5)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_PAUSE_SECONDS)
            if not (lines := [self._waiting.popleft() for _ in range(len(self._waiting))]):
                continue
            lines = list(map(_fit_for_a_terminal, lines))
            try:
                self._write(b"\n" * self._is_mid_line + b"\n".join(lines) + b"\n")
            except OSError as error:
                self._lost_in_writing += len(lines)
                self._report(error.strerror or "it failed")
            else:
                self._report(None)

    def _write(self, data: bytes) -> None:
        """Opened anew each time, so that the file can be rotated by renaming it."""
        is_stdout = self._path == "-"
        target = sys.stdout.fileno() if is_stdout else self._path
        with open(target, "ab", buffering=0, closefd=not is_stdout) as file:
            while data:
                done = file.write(data)
                self._is_mid_line = data[done - 1 : done] != b"\n"
                data = data[done:]

    def _report(self, error: str | None) -> None:
        if error and not self.error:
            log.error("the request log loses lines, and serving goes on: %s", error)
        elif self.error and not error:
            log.info("the request log is written again; lines lost so far: %d", self.lost)
        self.error = error


def _fit_for_a_terminal(line: bytes) -> bytes:
    """Escape the control characters that JSON allows as they are. No value changes by it."""
    text = line.decode()
    if text.isprintable():
        return line
    escaped = (char if char.isprintable() else _json_escape(char) for char in text)
    return "".join(escaped).encode()


def _json_escape(char: str) -> str:
    return json.dumps(char).strip('"')


def _line(entry: Entry) -> Json:
    call, asked = entry.call, entry.asked_model
    tokens = call and call.tally.tokens
    model = call.shown_model if call else asked if isinstance(asked, str) else None
    return {
        "time": datetime.fromtimestamp(entry.time, UTC),
        "key": entry.key,
        "route": entry.route,
        "model": model and printable(model[:_LONGEST_SHOWN]),
        "upstream": call and call.upstream,
        "profile": call and call.offer.name,
        "config_version": entry.config_version,
        "settings": call and _settings(call),
        "notices": list(map(_notice, (*call.notices, *call.tally.notices))) if call else [],
        "usage": tokens and {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]},
        "status": entry.status,
        "ms": round(entry.seconds * 1000, 1),
    }


def _settings(call: Call) -> Json:
    """What ran. A field is null if the upstream does not tell it, and absent if it lacks it."""
    plan = call.plan
    values = vars(plan.config).copy()
    for field in _MAY_BE_LONG:
        if values[field] and len(text := dumps(values[field])) > _LONGEST_SHOWN:
            values[field] = _hashed(values[field].encode() if field == "grammar" else text)
    if values[_NEVER_SHOWN] is not None:
        values[_NEVER_SHOWN] = _hashed(dumps(values[_NEVER_SHOWN]))
    if call.tally.seed is not None:
        values["seed"] = call.tally.seed
    for field in plan.unknown:
        if field in values:
            values[field] = None
    for field in plan.unsupported:
        del values[field]
    return values


def _notice(notice: Notice) -> dict[str, Any]:
    return notice.to_dict() | ({"message": None} if notice.field == _NEVER_SHOWN else {})


def _hashed(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
