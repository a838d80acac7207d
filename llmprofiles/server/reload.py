"""Keeps a router in step with the files that it was read from."""

import logging
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from llmprofiles.base.errors import ConfigError, Error, Notice, Problem, printable
from llmprofiles.core.blocks import NO_MODEL
from llmprofiles.server.faults import public_text
from llmprofiles.server.offers import Stacks
from llmprofiles.server.router import D, Open, Router
from llmprofiles.server.setup import OwnPlace, Setup

log = logging.getLogger("llmprofiles.server")

_T = TypeVar("_T")
INTERVAL = 0.25
_SETTLE = 0.1
_RETRY = 1.0
_CLOCK_SLACK_NS = 50_000_000


class _Stamp(NamedTuple):
    changed_ns: int
    size: int
    inode: int
    is_regular: bool


_Stamps = dict[Path, _Stamp | None]


def _stamps(files: Iterable[Path]) -> _Stamps:
    found: _Stamps = {}
    for file in files:
        try:
            info = os.stat(file)
        except OSError:
            found[file] = None
        else:
            changed = max(info.st_ctime_ns, info.st_mtime_ns)
            found[file] = _Stamp(changed, info.st_size, info.st_ino, stat.S_ISREG(info.st_mode))
    return found


def _caught(step: Callable[[], _T]) -> _T | Error:
    try:
        return step()
    except Error as error:
        return error
    except OSError as error:
        return Error(error)


def log_notices(notices: Iterable[Notice]) -> None:
    for message in dict.fromkeys(x.message for x in notices if x.code != NO_MODEL):
        log.warning("notice: %s", printable(message))


class Watcher(Generic[D]):
    """`router` is always one whole, valid reading of the files.

    Polling, unlike file events, also sees a swapped link and a network or container mount.
    """

    def __init__(
        self, load: Callable[[], Setup], open: Open[D], first: Setup, *, reloads: bool = True
    ) -> None:
        self._load, self._open, self._first = load, open, first
        self.router = Router(first, open)
        self.error: str | None = None
        self._good = _stamps(first.files)
        # A pipe can be read only once. Read again, it would give an empty profile.
        pipes = [file for file, stamp in self._good.items() if not (stamp and stamp.is_regular)]
        self.is_live = reloads and bool(self._good) and not pipes
        if reloads and pipes:
            name = printable(str(pipes[0]))
            log.warning("notice: %s is not a regular file, so no setting is reloaded", name)
        self._seen: _Stamps = dict.fromkeys(self._good)  # An edit since `first` must not be missed.
        self._tried = 0.0
        self._lock = threading.Lock()

    @property
    def version(self) -> int:
        return self.router.version

    def check(self) -> None:
        """Reload if a file has changed. It blocks, so call it off the event loop."""
        if not self.is_live or not self._lock.acquire(blocking=False):
            return
        try:
            stamps = _stamps(self._seen)
            # What is missing may be a file that the last good config never named.
            if stamps != self._seen or (self.error and time.monotonic() > self._tried + _RETRY):
                self._reload(stamps)
        finally:
            self._lock.release()

    def _reload(self, stamps: _Stamps) -> None:
        newest = max((stamp.changed_ns for stamp in stamps.values() if stamp), default=0)
        if abs(time.time_ns() - newest) < _SETTLE * 1e9 + _CLOCK_SLACK_NS:
            time.sleep(_SETTLE)  # An editor may be half way, and half a profile has no limits.
        outcome = _caught(lambda: self._read(stamps))
        if _stamps(stamps) != stamps:
            return  # It changed under us. The next check starts over.
        # What was read is whole, so it is put to use even if another edit comes meanwhile.
        router = outcome if isinstance(outcome, Error) else _caught(lambda: self._route(outcome))
        self._seen, self._tried = stamps, time.monotonic()
        if isinstance(router, Error):
            self._keep(router)
        else:
            self._swap(router)

    def _route(self, setup: Setup) -> Router[D]:
        return self.router if setup == self.router.setup else Router(setup, self._open, self.router)

    def _read(self, stamps: _Stamps) -> Setup:
        for file, now in stamps.items():
            if now and not now.size and (before := self._good.get(file)) and before.size:
                hint = "if it should set nothing, leave a comment in it"
                raise ConfigError(Problem(f"{file.name} is empty now", hint=hint))
        return self._load()

    def _swap(self, router: Router[D]) -> None:
        setup = router.setup
        if router is not self.router:
            self.router, self.error = router, None
            log.info("reloaded: config version %d", self.version)
            log_notices(n for offer in router for n in offer.resolver.resolve().notices)
            log_notices([*setup.notices, *setup.left_for_a_restart(self._first)])
            log_notices(setup.private_notices)
            if router.needs_key and not setup.callers:
                log.warning(
                    "notice: no key is left, so nobody gets in until a restart or a new key"
                )
        elif self.error:
            log.info("the files are valid again: config version %d", self.version)
        self.error = None
        self._good = _stamps(setup.files)
        self._seen = {file: self._seen.get(file) for file in setup.files}

    def _keep(self, error: Error) -> None:
        if (text := public_text(error)) != self.error:
            self.error = text
            detail = printable(str(error), keep="\n")
            log.error("reload failed, so config version %d stays: %s", self.version, detail)


def watch_one(
    load: Callable[[], Stacks], destination: D, first: Stacks, *, reloads: bool = True
) -> Watcher[D]:
    """For requests that all go to one place."""
    places = (OwnPlace(destination.name),)
    setup = Setup(first, places)
    log_notices(setup.private_notices)
    return Watcher(lambda: Setup(load(), places), lambda *_: destination, setup, reloads=reloads)
