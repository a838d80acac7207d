"""Takes access away as soon as the files do, whether or not a reload succeeds.

A reload reads and checks everything, so it may fail or take long. This reads only who has a key.
It can only narrow what the loaded config grants, so a broken edit lets nobody in and lifts no
limit. What it cannot read counts as taken away.
"""

import io
import logging
import os
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from llmprofiles.base.errors import ConfigError, quote
from llmprofiles.base.variables import PREFIX
from llmprofiles.parsing.salvage import salvage
from llmprofiles.parsing.text import MAX_SETTINGS_BYTES, read_file
from llmprofiles.server.load_setup import Given
from llmprofiles.server.setup import Caller, Setup, digest
from llmprofiles.settings.scalars import Invalid, normal, read_switch
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.server_options import TEXTS

log = logging.getLogger("llmprofiles.server")

_SECONDS_TO_SAVE = 0.1


@dataclass(frozen=True)
class _Grant:
    """What the files give to one key now."""

    caller: Caller
    """It has no layers, since limits come only from a config that has loaded."""
    digest: bytes | None
    """It is None where the variables came from a pipe, and so cannot have changed."""


_Grants = dict[str | None, _Grant]
"""The grants go by the key's name, which is None for `api_key`."""


class Revocations:
    """Follows the server's file and the env file, and narrows callers to what they say."""

    def __init__(self, given: Given, first: Setup) -> None:
        self._given = given
        self._first = first
        self._pipes = {file for file in first.files if not os.path.isfile(file)}
        self._config = first.config
        self._grants = _grants_of(first)
        self._files: set[Path] = set()
        self._contents: dict[Path, bytes | None] | None = None
        self._lock = threading.Lock()

    def narrow(self, caller: Caller, key: bytes) -> Caller | None:
        """Return `caller` less what was taken from it, or None if its `key` is revoked."""
        grant = self._grants.get(caller.name)
        if grant is None:
            return None
        now = grant.caller
        if grant.digest is None:
            is_its_key = now.key_env == caller.key_env
        else:
            is_its_key = grant.digest == digest(key)
        if not is_its_key:
            return None
        if caller.admin and not now.admin:
            caller = caller._replace(admin=False)
        if now.models is not None and now.models != caller.models:
            caller = caller._replace(models=tuple(filter(caller.may_use, now.models)))
        return caller

    def check(self) -> None:
        """Read the files again if they have changed. It blocks, so call it off the event loop."""
        with self._lock:
            contents = _contents_of(self._files)
            if contents == self._contents:
                return
            grants = self._read()
            if not self._grants.items() <= grants.items():
                # An editor may be half way, and half a file would shut out keys that stay.
                time.sleep(_SECONDS_TO_SAVE)
                contents = _contents_of(self._files)
                grants = self._read()
            revoked = [name for name in self._grants if name not in grants]
            self._grants = grants
            self._contents = contents
        for name in revoked:
            reason = "its entry or its variable is gone, is blank or cannot be read"
            log.warning("notice: the key %s lets nobody in: %s", quote(name or "api_key"), reason)

    def _read(self) -> _Grants:
        self._files = set()
        env_file = self._given.env_file or _env_file_of_the_process()
        environment = self._environment(env_file)
        if self._given.config is None and environment and (found := environment.control("config")):
            self._config = Path(found.value).expanduser()
        config = self._config
        document = self._document(config)
        named = document.get("env_file")
        if config and env_file is None and isinstance(named, str):
            environment = self._environment(config.parent / os.path.expanduser(named))
        grants = {}
        for caller in self._callers(config, document):
            if environment is None:
                grants[caller.name] = _Grant(caller=caller, digest=None)
            elif key := _key_in(environment, caller.key_env):
                grants[caller.name] = _Grant(caller=caller, digest=digest(key))
        return grants | self._unnamed_grant(environment)

    def _unnamed_grant(self, environment: Environment | None) -> _Grants:
        """Return the grant of a flag or `LLMPROF_API_KEY`, which win over `api_key_env`."""
        if environment is None or "api_key" in self._given.options:
            first = _grants_of(self._first).get(None)
            if first and first.caller.key_env is None:
                return {None: first}
        elif (setting := environment.control("api_key")) and (key := setting.value.strip()):
            return {None: _Grant(caller=Caller(admin=True), digest=digest(_as_bytes(key)))}
        return {}

    def _environment(self, file: str | Path | None) -> Environment | None:
        """Return the variables, or None if they came from a pipe."""
        if file is None:
            return Environment(os.environ)
        file = Path(os.path.expanduser(file))
        if file in self._pipes:
            return None
        self._files.add(file)
        content = _content_of(file)
        if content is not None:
            try:
                return Environment(os.environ, file)
            except ConfigError:
                pass
        # One broken line must not shut out the keys on the others.
        bindings = parse_stream(io.StringIO((content or b"").decode(errors="replace")))
        variables = {line.key: line.value or "" for line in bindings if line.key}
        variables |= {name: value for name, value in os.environ.items() if value}
        files = (normal(f"{PREFIX}ENV_FILE"), normal(f"{PREFIX}CONFIG"))
        return Environment(
            {name: text for name, text in variables.items() if normal(name) not in files}
        )

    def _document(self, config: Path | None) -> dict[str, Any]:
        if config is None:
            return {}
        if config in self._pipes:
            return {"env_file": self._first.named_env_file}
        self._files.add(config)
        if not os.path.isfile(config):
            return {}
        try:
            return _by_normal_name(salvage(read_file(config)))
        except ConfigError:
            return {}

    def _callers(self, config: Path | None, document: Mapping[str, Any]) -> list[Caller]:
        """Return those whose variable the server's file names."""
        if config in self._pipes:
            first = (grant.caller for grant in _grants_of(self._first).values())
            return [caller for caller in first if caller.key_env]
        callers = []
        if isinstance(variable := document.get("api_key_env"), str):
            callers.append(Caller(admin=True, key_env=variable))
        entries = document.get("keys")
        if isinstance(entries, dict):
            for name, entry in entries.items():
                if isinstance(entry, dict) and (caller := _caller_of(name, entry)):
                    callers.append(caller)
        return callers


def _env_file_of_the_process() -> str | None:
    for name, value in os.environ.items():
        if value and normal(name) == normal(f"{PREFIX}ENV_FILE"):
            return value
    return None


def _grants_of(setup: Setup) -> _Grants:
    return {
        caller.name: _Grant(caller=caller._replace(layers=()), digest=key_digest)
        for key_digest, caller in (setup.callers or {}).items()
    }


def _caller_of(name: str, entry: Mapping[str, Any]) -> Caller | None:
    """Return whom an entry of `keys` describes, or None if it does not say what they may do."""
    entry = _by_normal_name(entry)
    variable = entry.get("key_env")
    if not isinstance(variable, str):
        return None
    models = None
    try:
        admin = read_switch(entry.get("admin", False))
        if "models" in entry:
            models = TEXTS.read(entry["models"])
    except Invalid:
        return None
    return Caller(name=name, models=models, admin=admin, key_env=variable)


def _by_normal_name(table: Mapping[str, Any]) -> dict[str, Any]:
    return {normal(key): value for key, value in table.items()}


def _key_in(environment: Environment, variable: str | None) -> bytes:
    text = environment.variable(variable or "") or ""
    return _as_bytes(text.strip())


def _as_bytes(key: str) -> bytes:
    return key.encode(errors="replace")


def _contents_of(files: Iterable[Path]) -> dict[Path, bytes | None]:
    """Two small files cost little to read, and their times may hide an edit."""
    return {file: _content_of(file) for file in files}


def _content_of(file: Path) -> bytes | None:
    if not os.path.isfile(file):  # To open a pipe would block.
        return None
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_SETTINGS_BYTES + 1)
    except OSError:
        return None
