"""Asks one API of the server for short generations."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from llmprofiles.audit.apis import Answer, Api
from llmprofiles.audit.findings import Undecided
from llmprofiles.audit.server import Identity, Server
from llmprofiles.base.errors import NOTICES_HEADER, printable, quote
from llmprofiles.upstream.client import Reply

PROMPT = "Make up an odd story of four sentences. Start with any word you like."
"""Open, so that draws differ from the first token on. Short, in case a cap is ignored."""
SHORT, LONG = 12, 32
"""In tokens. Long replies are for where a small effect must not be missed."""
_LONGEST_NOTICE = 300

Values = Mapping[str, Any]


class Route:
    def __init__(self, server: Server, identity: Identity, api: Api) -> None:
        self.server, self.identity, self.api = server, identity, api
        self.cap_key, self.small_cap = api.cap_keys[0], api.small_caps[0]
        self.plain: list[Answer] = []
        """Replies that nothing forced or cut. They are the control of the probes that force."""
        self.reported: dict[str, str] = {}

    @property
    def long(self) -> Values:
        return {self.cap_key: LONG}

    def ask(self, values: Values, cap: Values | None = None) -> Answer:
        """`cap` replaces the usual one. Raises `Undecided` where there is no answer."""
        api, model = self.api, self.identity.model
        capped = {**values, **(cap or {self.cap_key: max(SHORT, 2 * self.small_cap)})}
        body = api.body(PROMPT, capped, self.identity.tool) | ({"model": model} if model else {})
        headers = api.headers(self.server.key)
        reply = self.server.send(api.path, body, headers)
        if reply.status == 500:  # A draw that ends inside a character can cause one.
            reply = self.server.send(api.path, body, headers)
        if reply.status != 200:
            evidence = f"it answers {reply.status}: {reply.reason}"
            is_refusal = reply.status in (400, 422)
            raise Undecided(evidence, "refused" if is_refusal else "inconclusive", reply.status)
        self._note(reply)
        try:
            return api.read(reply.body)
        except (LookupError, TypeError, AttributeError):
            raise Undecided("its reply is not in this API's shape", status=200) from None

    def texts(self, values: Values, count: int) -> list[str]:
        return [self.ask(values).text for _ in range(count)]

    def quoted(self, text: str) -> str:
        return quote(self.server.client.without_key(text))

    def _note(self, reply: Reply) -> None:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            for notice in json.loads(reply.headers[NOTICES_HEADER.lower()]):
                message = self.server.client.without_key(str(notice["message"]))
                self.reported.setdefault(notice["field"], printable(message[:_LONGEST_NOTICE]))


def in_words(values: Values) -> str:
    """As evidence words a request."""
    return " and ".join(f"{field} {quote(value)}" for field, value in values.items())
