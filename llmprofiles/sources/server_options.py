"""The options of `llmprof serve`. Its flags, variables and file's keys derive from these."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from llmprofiles.base.errors import ConfigError, Problem, quote
from llmprofiles.core.layer import Setting
from llmprofiles.settings import scalars
from llmprofiles.settings.scalars import Invalid
from llmprofiles.settings.spec import Spec
from llmprofiles.settings.value_types import INTEGER, NUMBER, SWITCH, ValueType, choice_of, list_of
from llmprofiles.tools.registry import DEFAULT_UPSTREAM, SERVERS


class Option(NamedTuple):
    spec: Spec
    default: Any = None
    metavar: str = ""
    is_fixed: bool = False
    """A reload cannot change it."""
    is_secret: bool = False
    """A file only names its variable, under the option's name and `_env`."""


def _read_key(value: Any) -> str:
    # An unset shell variable must not leave the server open. No message quotes the value.
    if not re.fullmatch(r"[ -~]+", key := str(value).strip()):
        raise Invalid("is blank, or is not plain ASCII", "give the key as it was made")
    return key


def _read_origin(value: Any) -> str:
    origin = scalars.read_text(value).lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+", origin):
        hint = "write it as a browser does, such as https://app.example.com"
        raise Invalid(f"is not an origin: {quote(value)}", hint)
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


TEXT = ValueType("text", scalars.read_text, {"type": "string"})
TEXTS = list_of(TEXT, tuple)
KEY = TEXT._replace(read=_read_key)
_ORIGINS = list_of(TEXT._replace(read=_read_origin), tuple)
_SIZE = INTEGER._replace(read=scalars.read_wide_integer, schema={"type": "integer"})
_KIND = choice_of(sorted(name for name, kind in SERVERS.items() if kind.can_be_upstream))


def _spec(help: str, kind: ValueType, **bounds: Any) -> Spec:
    return Spec(help, kind, "server", **bounds)


# fmt: off
OPTIONS = {
    "host": Option(_spec("The address to listen on.", TEXT), "127.0.0.1", "HOST", is_fixed=True),
    "port": Option(
        _spec("The port to listen on. 0 takes a free one.", INTEGER, ge=0, le=65535),
        8080, "N", is_fixed=True,
    ),
    "offer": Option(
        _spec("A profile that clients may pick, as their model or their profile.", TEXTS),
        (), "NAME|FILE",
    ),
    "upstream": Option(
        _spec("Sends requests on to this server, and loads no model.", TEXT), None, "URL"
    ),
    "upstream_kind": Option(_spec("What the upstream is.", _KIND), DEFAULT_UPSTREAM),
    "upstream_key": Option(_spec("The upstream's key.", KEY), None, "KEY", is_secret=True),
    "upstream_timeout": Option(
        _spec("How long an upstream may stay silent.", NUMBER, gt=0, le=86400), 600, "SECONDS"
    ),
    "only_known_keys": Option(
        _spec("Withholds the keys of a request that an upstream is not known to read.", SWITCH),
        False,
    ),
    "drop_key": Option(_spec("Withholds this key of any request.", TEXTS), (), "KEY"),
    "pass_key": Option(
        _spec("Sends this key of a request on to an upstream, even under a limit.", TEXTS),
        (), "KEY",
    ),
    "api_key": Option(_spec("The key that clients must send.", KEY), None, "KEY", is_secret=True),
    "cors_origin": Option(
        _spec("Lets pages from this origin use the server, or from all with *.", _ORIGINS),
        (), "ORIGIN", is_fixed=True,
    ),
    "allow_host": Option(
        _spec("A host name that clients use, besides localhost.", TEXTS), (), "NAME", is_fixed=True
    ),
    "max_queue": Option(
        _spec("How many requests may wait: by default 16, or 1024 at an upstream.", _SIZE, ge=0),
        None, "N",
    ),
    "max_body_bytes": Option(
        _spec("The largest request body.", _SIZE, ge=1), 16 << 20, "N", is_fixed=True
    ),
    "drain_timeout": Option(
        _spec("How long requests in flight may take to finish after SIGTERM.", _SIZE, ge=0),
        30, "SECONDS", is_fixed=True,
    ),
    "client_timeout": Option(
        _spec("How long a client may take over its headers, or stall later on.", _SIZE, ge=1),
        20, "SECONDS", is_fixed=True,
    ),
    "no_reload": Option(
        _spec("Leaves edits to files for the next start.", SWITCH), False, is_fixed=True
    ),
    "log_requests": Option(
        _spec("Logs each request's route, status and time.", SWITCH), False, is_fixed=True
    ),
    "request_log": Option(
        _spec("Appends a JSON line for each generation, with the settings that ran.", TEXT),
        None, "FILE|-", is_fixed=True,
    ),
}
# fmt: on

OF_AN_UPSTREAM = {
    "url": "upstream",
    "kind": "upstream_kind",
    "key": "upstream_key",
    "timeout": "upstream_timeout",
    "only_known_keys": "only_known_keys",
    "pass_key": "pass_key",
    "max_queue": "max_queue",
}
"""The keys of one of a file's `upstreams`, each with the option that it stands for there."""


def validated(name: str, given: Setting) -> Setting:
    """Raises `ConfigError`."""
    try:
        return given._replace(value=OPTIONS[name].spec.validate(given.value))
    except Invalid as error:
        raise ConfigError(
            Problem(f"{name} {error.reason}", given.origin, hint=error.hint)
        ) from None


def values_of(settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Every option, at its default unless `settings` has it."""
    defaults = {name: option.default for name, option in OPTIONS.items()}
    return defaults | {name: setting.value for name, setting in settings.items()}
