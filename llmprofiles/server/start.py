"""Puts a server together from its setup."""

import contextlib
import logging
from collections.abc import Iterator

from starlette.types import ASGIApp

from llmprofiles.base.errors import printable
from llmprofiles.server import listen
from llmprofiles.server.app import create_app
from llmprofiles.server.backends.opened import Backends
from llmprofiles.server.dry_start import dry_router
from llmprofiles.server.guard import Guard
from llmprofiles.server.load_setup import Given, load_setup
from llmprofiles.server.metrics import Metrics
from llmprofiles.server.reload import Watcher, log_notices
from llmprofiles.server.request_log import RequestLog
from llmprofiles.server.revocation import Revocations
from llmprofiles.server.setup import EnginePlace, Setup
from llmprofiles.server.state import State

log = logging.getLogger("llmprofiles.server")


class _TerminalFormatter(logging.Formatter):
    """Spells out control characters, since a line or a traceback may quote a client."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n")


def run(given: Given) -> None:
    setup = load_setup(given)
    options = setup.options
    handler = logging.StreamHandler()
    handler.setFormatter(_TerminalFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    log.setLevel("DEBUG" if options["log_requests"] else "INFO")
    with (
        listen.bound(options["host"], options["port"]) as listener,
        open_app(given, setup, on_loopback=listen.is_loopback(listener)) as app,
    ):
        listen.serve(app, listener, options["drain_timeout"], options["client_timeout"])


@contextlib.contextmanager
def open_app(given: Given, setup: Setup, *, on_loopback: bool = True) -> Iterator[ASGIApp]:
    """Yield the whole server but for its socket. `setup` is what `given` has loaded as."""
    options = setup.options
    if any(isinstance(place, EnginePlace) for entry in setup.entries for place in entry.places):
        dry_router(setup)  # Bad settings fail here, before any download.
    revocations = None
    if not options["no_reload"]:
        revocations = Revocations(given, setup)

    def reload() -> Setup:
        if revocations:
            revocations.check()  # A new key then works from the moment that its config does.
        return load_setup(given._replace(is_reload=True))

    with contextlib.ExitStack() as opened:
        request_log = None
        if options["request_log"]:
            request_log = RequestLog(options["request_log"])
            opened.callback(request_log.close)
        metrics = Metrics()
        backends = Backends(metrics)
        watcher = Watcher(reload, backends.open, setup, reloads=not options["no_reload"])
        names = (*options["allow_host"], options["host"])
        guard = Guard(
            origins=options["cors_origin"],
            hosts=tuple(name.lower().partition(":")[0] for name in names),
            on_loopback=on_loopback,
            revocations=revocations,
        )
        if not on_loopback and setup.callers is None:
            log.warning("notice: anyone who can reach this port can use it; --api-key stops that")
        log_notices([*setup.notices, *setup.private_notices])
        yield create_app(State(watcher, backends, metrics, request_log), guard)
