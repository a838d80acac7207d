"""Errors and notices, held as data. The command line and the server only word them."""

import json
import re
import reprlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from llmprofiles.base.origin import Origin

NoticeKind = Literal[
    "limited", "no_effect", "unknown_key", "conflict", "unsupported", "adjusted", "unset", "info"
]

LOSSES = ("unsupported", "unknown_key")
"""The kinds of notice which mean that a setting was left out. `--strict` refuses them."""

NOTICES_HEADER = "LLMProf-Notices"
"""In this header our server tells what it did not apply as asked."""

HOSTS_OWN = "hosts_own"
"""The code of a notice that an engine or a tool does not apply a field which a host added."""

_LONGEST_QUOTE = 60
_LONGEST_SECRET = 4096
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_SECRET = (
    r"""(?im)(?<=\w\w)(:/++)([^\s"]++)"""  # A URL
    r"""|(\w/[^\s"'?/]{0,500}+\?(?=\w[\w.-]{0,99}+=)"""  # The query of one without its start
    r"""|(?:api|upstream|hf)[-_](?:key|token)["']?+(?: ?+[=:]| (?=\S{1,500}+ *+$))["' ]*+"""
    r"""|--(?:api-key|upstream-key|hf-token) ["' ]*+)"""
    r"""([^\s"']++)"""
)


class Problem(NamedTuple):
    """One thing wrong with an input: what, where, and the next step."""

    message: str
    origin: Origin | None = None
    field: str | None = None
    hint: str | None = None
    code: str = "invalid"
    """It names the cause. A bad value is `invalid`, `too_large` or `over_limit`."""

    def __str__(self) -> str:
        # A request's key needs no second mention when the message starts with it.
        named = self.origin and not self.message.startswith(f"{self.origin.place} ")
        place = f"{self.origin.place}: " if self.origin and named else ""
        return masked(place) + masked(self.message) + (f"; {self.hint}" if self.hint else "")


class Notice(NamedTuple):
    """Something that did not happen as it was asked for.

    The message names files without their folders, so a server may pass it on to clients.
    """

    kind: NoticeKind
    field: str | None
    message: str
    origin: Origin | None = None
    hint: str | None = None
    """The next step. The message may end in it too."""
    code: str | None = None
    """The cause, where `kind` alone does not tell it."""

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "field": self.field, "message": self.message, "code": self.code}

    def as_problem(self) -> Problem:
        """For output that shows the place and the hint apart from the message."""
        message = self.message.removesuffix(f"; {self.hint}")
        if self.origin is not None:
            message = message.replace(f" ({self.origin.short})", "", 1)
        return Problem(message, self.origin, self.field, self.hint)


class Error(Exception):
    """Any failure that llmprofiles reports on purpose."""


class ConfigError(Error, ValueError):
    """Invalid input or a refused request. `problems` holds everything wrong with it."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class EngineError(Error):
    """The input was valid, but a download, the engine or a server failed."""

    def __init__(self, message: str, code: str = "failed") -> None:
        """`code` names the cause."""
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class HTTPError(Error):
    """A request that gets the HTTP `status` in place of an answer."""

    def __init__(
        self,
        status: int,
        message: str,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        kind: str | None = None,
        code: str | None = None,
    ) -> None:
        """`kind` and `code` are an upstream's own words for the failure."""
        super().__init__(message)
        self.status = status
        self.param, self.kind, self.code = param, kind, code
        self.headers = dict(headers or {})


def quote(value: object) -> str:
    """A value as a message shows it: short, on one line, and free of control characters."""
    if isinstance(value, str):
        value = masked(value[:_LONGEST_SECRET])[: _LONGEST_QUOTE + 1]
    text = ""
    try:
        for part in _ENCODER.iterencode(value):  # The value may be huge.
            text += masked(part[:_LONGEST_SECRET])
            if len(text) > _LONGEST_QUOTE:
                break
    except (TypeError, ValueError, RecursionError):
        text = "a huge number" if isinstance(value, int) else reprlib.repr(value)
    if len(text) > _LONGEST_QUOTE:
        text = text[: _LONGEST_QUOTE - 1] + "…"
    return printable(text)


def printable(text: str, keep: str = "") -> str:
    """`text` with everything that a terminal would obey spelt as an escape, except `keep`."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text
    )


def masked(text: str) -> str:
    """`text` with stars in place of what looks like a secret. Nothing in it moves."""
    if ":" not in text and "=" not in text and "--" not in text and "_KEY" not in text:
        return text
    return re.sub(_SECRET, _starred, text)


def _starred(found: re.Match[str]) -> str:
    return found[1] + _starred_url(found[2]) if found[1] else found[3] + "*" * len(found[4])


def _starred_url(rest: str) -> str:
    """A URL after its scheme, without its credentials and its query, which may sign it."""
    host = re.split("[/?#]", rest, maxsplit=1)[0]
    port = host.rpartition("]")[2].partition(":")[2]
    # A password may hold a slash. Then what looks like the port is no number.
    end = host.rfind("@") if "@" in host or not port or port.isdigit() else rest.rfind("@")
    path, mark, query = rest[max(end, 0) :].partition("?")
    secret = query.rstrip("',;)]}")
    return "*" * end + path + mark + "*" * len(secret) + query[len(secret) :]


def without_folders(text: str) -> str:
    return re.sub(r"(?<![\w:/\\.~-])(?:[A-Za-z]:\\)?(?:[\w.~@+-]*[/\\])+(?=[\w.-])", "", text)


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known word that `word` is most likely a slip for."""
    import difflib

    matches = difflib.get_close_matches(word[:_LONGEST_QUOTE], list(known), 1, cutoff)
    return matches[0] if matches else None


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    known = list(known)
    match = closest(word, known) or closest(word.lower(), known)
    return f"did you mean {quote(match)}?" if match else None


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """For an argument that a program passed."""
    if not isinstance(value, str) or value not in choices:
        message = f"{what} must be one of {', '.join(sorted(choices))}, not {quote(value)}"
        raise ConfigError(Problem(message))
