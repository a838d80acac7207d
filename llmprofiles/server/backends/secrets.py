"""Keeps an upstream's credentials out of what clients and logs see."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from llmprofiles.core.content import Json

_STARS = "***"
_TELLING_LETTERS = 16
_SHORTEST_IN_METADATA = 8
"""A shorter key, such as `chat`, is part of the words that every reply has."""

_MODEL_TEXT = frozenset(
    {
        "choices",
        "completion_probabilities",
        "content",
        "generation_settings",
        "prompt",
        "stopping_word",
        "tokens",
    }
)
"""These members of a reply hold what the model or the client wrote."""


class Secrets:
    """The keys and passwords that are sent to one upstream, which may echo them."""

    def __init__(self, secrets: Iterable[str | None]) -> None:
        spellings = {spelling for secret in secrets if secret for spelling in _spellings(secret)}
        self._all = sorted(spellings, key=len, reverse=True)
        self._long = [secret for secret in self._all if len(secret) >= _SHORTEST_IN_METADATA]

    def mask(self, value: Any) -> Any:
        """Return an error or a header, as text or as JSON, with stars in place of each secret."""
        return _masked(value, self._all)

    def mask_reply(self, reply: Json) -> None:
        """Mask a reply or one event of a stream, and leave the model's text as it is."""
        for name, value in reply.items():
            if name == "error":
                reply[name] = self.mask(value)
            elif self._long and name not in _MODEL_TEXT:
                reply[name] = _masked(value, self._long)


def quotes(error: str, text: str) -> bool:
    """Tell whether an error quotes the start of `text`, in whichever way it escapes that."""
    return _letters(text)[:_TELLING_LETTERS] in _letters(re.sub(r"\\+[nrt]", "", error))


def _letters(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", text) or text


def _spellings(secret: str) -> set[str]:
    """Return a secret as plain text, JSON and a URL may spell it."""
    in_json = json.dumps(secret)[1:-1]
    return {secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="")}


def _masked(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {name: _masked(member, secrets) for name, member in value.items()}
    if isinstance(value, list):
        return [_masked(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, _STARS)
    return value
