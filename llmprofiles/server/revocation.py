"""Takes access away as soon as the files do, whether or not a reload succeeds.

A reload reads and checks everything, so it may fail or take long. This reads only who has a key.
It can only narrow what the loaded config grants, so a broken edit lets nobody in and lifts no
limit. What it cannot read counts as taken away.
"""

import contextlib
import io
import logging
import os
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from llmprofiles.base.errors import ConfigError, quote
from llmprofiles.base.variables import PREFIX
from llmprofiles.parsing.text import MAX_SETTINGS_BYTES, read_file
from llmprofiles.parsing.yaml_file import salvage
from llmprofiles.server.config import ApiKey, ServerConfig, key_digest
from llmprofiles.server.config_file import (
    ServeArguments,
    choose_api_key,
    choose_env_file,
    choose_server_file,
    read_key_entry,
)
from llmprofiles.settings.scalars import Invalid, normal
from llmprofiles.sources.environment import Environment

log = logging.getLogger("llmprofiles.server")

_SECONDS_TO_SAVE = 0.1
_VARIABLES_THAT_NAME_FILES = (normal(f"{PREFIX}ENV_FILE"), normal(f"{PREFIX}CONFIG"))


@dataclass(frozen=True, kw_only=True)
class _Grant:
    """This is what the files give to one key now."""

    key: ApiKey
    """It has no layers, since limits come only from a config that has loaded."""
    digest: bytes | None
    """It is None where the variables came from a pipe, and so cannot have changed."""


_Grants = dict[str | None, _Grant]
"""The grants go by the key's name, which is None for `api_key`."""


class Revocations:
    """Follows the server's file and the env file, and narrows each key to what they say."""

    def __init__(self, arguments: ServeArguments, first: ServerConfig) -> None:
        self._arguments = arguments
        self._first = first
        self._first_grants = _grants_of(first)
        self._pipes = {file for file in first.files if not os.path.isfile(file)}
        self._server_file = first.path
        self._grants = self._first_grants
        self._followed_files: set[Path] = set()
        self._contents: dict[Path, bytes | None] | None = None
        self._lock = threading.Lock()

    def narrow(self, key: ApiKey, secret: bytes) -> ApiKey | None:
        """Return `key` less what was taken from it, or None if the client's `secret` is revoked."""
        grant = self._grants.get(key.name)
        if grant is None:
            return None
        if grant.digest is None:
            is_still_its_secret = grant.key.key_env == key.key_env
        else:
            is_still_its_secret = grant.digest == key_digest(secret)
        if not is_still_its_secret:
            return None
        if key.admin and not grant.key.admin:
            key = replace(key, admin=False)
        if grant.key.models is not None and grant.key.models != key.models:
            key = replace(key, models=tuple(filter(key.may_use, grant.key.models)))
        return key

    def check(self) -> None:
        """Read the files again if they have changed. It blocks, so call it off the event loop."""
        with self._lock:
            contents = _contents_of(self._followed_files)
            if contents == self._contents:
                return
            grants = self._read_grants()
            if any(grants.get(name) != grant for name, grant in self._grants.items()):
                # An editor may be half way, and half a file would shut out keys that stay.
                time.sleep(_SECONDS_TO_SAVE)
                contents = _contents_of(self._followed_files)
                grants = self._read_grants()
            revoked_names = [name for name in self._grants if name not in grants]
            self._grants = grants
            self._contents = contents
        for name in revoked_names:
            reason = "its entry or its variable is gone, is blank or cannot be read"
            log.warning("notice: the key %s lets nobody in: %s", quote(name or "api_key"), reason)

    def _read_grants(self) -> _Grants:
        self._followed_files = set()
        fixed_env_file = self._first.fixed_env_file
        environment = self._read_environment(fixed_env_file)
        if environment is not None:
            path = choose_server_file(self._arguments, environment)
            if path:
                self._server_file = path.value
        document = self._read_server_file()
        env_file = choose_env_file(fixed_env_file, self._server_file, document.get("env_file"))
        if env_file != fixed_env_file:
            environment = self._read_environment(env_file)

        grants = {}
        for key in self._keys_in(document):
            if environment is None:
                grants[key.name] = _Grant(key=key, digest=None)
                continue
            secret = environment.variable(key.key_env or "") or ""
            if secret.strip():
                grants[key.name] = _Grant(key=key, digest=_digest_of(secret))
        own_grant = self._grant_of_flag_or_variable(environment)
        if own_grant:
            grants[None] = own_grant
        return grants

    def _grant_of_flag_or_variable(self, environment: Environment | None) -> _Grant | None:
        if environment is None:
            grant = self._first_grants.get(None)
            if grant and grant.key.key_env is None:
                return grant
            return None
        setting = choose_api_key(self._arguments, environment)
        if setting is None:
            return None
        return _Grant(key=ApiKey(admin=True), digest=_digest_of(setting.value))

    def _read_environment(self, env_file: Path | None) -> Environment | None:
        """Return the variables, or None if they came from a pipe."""
        environ = self._arguments.environ
        if env_file is None:
            return Environment(environ)
        if env_file in self._pipes:
            return None
        self._followed_files.add(env_file)
        content = _content_of(env_file)
        if content is not None:
            with contextlib.suppress(ConfigError):
                return Environment(environ, env_file)
        return _salvage_environment(content or b"", environ)

    def _read_server_file(self) -> dict[str, Any]:
        """Return as much of the server's file as can be read."""
        path = self._server_file
        if path is None:
            return {}
        if path in self._pipes:
            return {"env_file": self._first.named_env_file}
        self._followed_files.add(path)
        if not os.path.isfile(path):
            return {}
        try:
            return _by_normal_name(salvage(read_file(path)))
        except ConfigError:
            return {}

    def _keys_in(self, document: Mapping[str, Any]) -> list[ApiKey]:
        """Return the keys whose variable the server's file names."""
        if self._server_file in self._pipes:
            return [grant.key for grant in self._first_grants.values() if grant.key.key_env]
        keys = []
        variable = document.get("api_key_env")
        if isinstance(variable, str):
            keys.append(ApiKey(admin=True, key_env=variable))
        entries = document.get("keys")
        if not isinstance(entries, dict):
            return keys
        for name, entry in entries.items():
            if isinstance(entry, dict):
                with contextlib.suppress(Invalid):
                    keys.append(read_key_entry(name, _by_normal_name(entry)))
        return keys


def _grants_of(config: ServerConfig) -> _Grants:
    grants = {}
    for digest, key in (config.keys or {}).items():
        grants[key.name] = _Grant(key=replace(key, layers=()), digest=digest)
    return grants


def _salvage_environment(content: bytes, environ: Mapping[str, str]) -> Environment:
    """Read a broken env file line by line, so that one line shuts out no key on the others."""
    variables = {}
    for line in parse_stream(io.StringIO(content.decode(errors="replace"))):
        if line.key:
            variables[line.key] = line.value or ""
    for name, value in environ.items():
        if value:
            variables[name] = value
    for name in list(variables):
        if normal(name) in _VARIABLES_THAT_NAME_FILES:
            del variables[name]
    return Environment(variables)


def _by_normal_name(table: Mapping[str, Any]) -> dict[str, Any]:
    return {normal(key): value for key, value in table.items()}


def _digest_of(secret: str) -> bytes:
    return key_digest(secret.strip().encode(errors="replace"))


def _contents_of(files: Iterable[Path]) -> dict[Path, bytes | None]:
    # Two small files cost little to read, and their times may hide an edit.
    return {file: _content_of(file) for file in files}


def _content_of(file: Path) -> bytes | None:
    if not os.path.isfile(file):  # To open a pipe would block.
        return None
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_SETTINGS_BYTES + 1)
    except OSError:
        return None
