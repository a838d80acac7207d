"""An upstream's error may quote a request's messages, and with them the operator's own prompt."""

import logging
import re
from contextlib import aclosing

from llmprofiles.base.errors import printable
from llmprofiles.protocols.api import HTTPError, ParsedRequest, dumps
from llmprofiles.protocols.messages import Event, Relayed
from llmprofiles.server.backend import Events

log = logging.getLogger("llmprofiles.server")

_TELLING_LETTERS = 16
"""An error that shares so many letters in a row with the prompt is taken to quote it."""
_FEWEST_LETTERS = 6
"""A shorter prompt may be a part of any sentence, so it counts only in quotation marks."""
_HIDDEN = "the upstream's error quotes the system prompt, so it is only in the server's log"


class PrivatePrompt:
    """Keeps the operator's system prompt out of the errors of one request."""

    def __init__(self, system_prompt: str, request: ParsedRequest) -> None:
        self._system_prompt = system_prompt
        self._request = request

    async def guard(self, events: Events) -> Events:
        try:
            async with aclosing(events):
                async for event in events:
                    self._check_relayed_error(event)
                    yield event
        except HTTPError as error:
            self.hide_in(error)
            raise

    def hide_in(self, error: HTTPError) -> None:
        is_quoted = self._is_quoted_in(error.message)
        if error.param and self._is_quoted_in(error.param):
            error.param = None
            is_quoted = True
        if error.openai_type and self._is_quoted_in(error.openai_type):
            error.openai_type = None
            is_quoted = True
        if error.openai_code and self._is_quoted_in(error.openai_code):
            error.openai_code = None
            is_quoted = True
        if is_quoted:
            log.warning("%s", printable(error.message))
            error.message = _HIDDEN

    def _check_relayed_error(self, event: Event) -> None:
        """Raise an error that would pass as it came, if it has to be reworded."""
        if isinstance(event, Relayed) and isinstance(event.document, dict):
            error = event.document.get("error")
            if error and self._is_quoted_in(str(error)):
                raise HTTPError(502, str(error), code="upstream_failed")

    def _is_quoted_in(self, error: str) -> bool:
        shared = self._shared_pieces(_unescaped(error))
        if not shared:
            return False
        # If the echo of a client's own text were hidden, the client could test its guesses.
        clients_own = _letters(_unescaped(dumps(self._request.body).decode()))
        return any(_middle(piece) not in clients_own for piece in shared)

    def _shared_pieces(self, error: str) -> list[str]:
        secret = _letters(self._system_prompt)
        if len(secret) < _FEWEST_LETTERS:
            quotations = re.split("[\"']", error)[1:-1]
            return [secret for text in quotations if secret and _letters(text) == secret]
        said = _letters(error)
        size = min(len(secret), _TELLING_LETTERS)
        pieces = (said[start : start + size] for start in range(len(said) - size + 1))
        return [piece for piece in pieces if piece in secret]


def _unescaped(text: str) -> str:
    """Undo the escapes that would put other letters among those of a quoted text."""
    text = re.sub(r"\\+u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    return re.sub(r"\\+[nrt]", " ", text)


def _middle(piece: str) -> str:
    """The letters at an echo's edge are the error's own, and may fit the prompt by chance."""
    return piece[3:-3] if len(piece) == _TELLING_LETTERS else piece


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
