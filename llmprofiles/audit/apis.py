"""The wire APIs that are audited, and how a probe's settings are put to each.

A field that an API lacks is sent under our name, as clients do. Finding out what becomes of it is
the point, so nothing here goes through a `Translation`, which would leave it out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from llmprofiles.protocols import anthropic, ollama, openai, responses
from llmprofiles.protocols.api import WireApi
from llmprofiles.protocols.messages import Conversation, Json, Usage
from llmprofiles.settings.thinking import TEMPLATE_KEY, template_arguments
from llmprofiles.tools.common.openai_compatible import KEYS
from llmprofiles.tools.common.tool import Tool

Values = Mapping[str, Any]
"""A request's settings go by our fields' names, and its token cap by one of its spellings."""


@dataclass(frozen=True, kw_only=True)
class ProbeReply:
    """This is what the model generated for one request."""

    content: str
    reasoning: str
    token_count: int | None
    """It is None if the server sent no count."""
    has_hidden_reasoning: bool
    """It is true if the server counts reasoning tokens, whether or not it shows them."""

    @property
    def text(self) -> str:
        """Return all that was generated, reasoning included."""
        return self.reasoning + self.content

    @property
    def length(self) -> int:
        """Return the number of tokens or, without a count, of words, which is a lower bound."""
        return self.token_count or len(self.text.split())

    @property
    def thinks(self) -> bool:
        """Tell whether the model reasoned before it answered."""
        if self.reasoning.strip() or self.has_hidden_reasoning:
            return True
        return "<think>" in self.content


@dataclass(frozen=True, kw_only=True)
class AuditedApi:
    """This speaks one wire API to one server."""

    name: ClassVar[str]
    """The report and `--api` call the API by this name."""
    wire: ClassVar[WireApi]
    cap_keys: ClassVar[tuple[str, ...]]
    """These are the spellings of the token cap, the usual one first."""
    small_caps: ClassVar[tuple[int, ...]] = (4,)
    """These caps are tried in turn, since a server may refuse so few tokens."""
    to_think: ClassVar[Values] = {"reasoning": "on"}
    """These fields turn thinking on."""

    model: str | None
    key: str | None
    tool: Tool | None
    """It gives the server's own keys for the fields that the API lacks."""

    @property
    def headers(self) -> dict[str, str]:
        """Return the headers that the API needs beside `Authorization`."""
        return self.wire.headers(self.key)

    def body(self, prompt: str, values: Values) -> Json:
        """Return the body of a request for one reply that is not streamed."""
        keys: Json = self._spell(dict(values)) | {"stream": False}
        if "response_format" in keys:
            keys["response_format"]["json_schema"]["strict"] = True
        if self.model:
            keys["model"] = self.model
        return self.wire.write_body(self.wire.write_prompt(Conversation.of(prompt)), keys)

    def read(self, reply: Any) -> ProbeReply:
        """Read a reply's JSON. Another API's shape raises one of `WRONG_SHAPE`."""
        part = self.wire.read_reply(reply)
        if not part.deltas and not part.finish_reason:
            raise LookupError("the reply has no choice")
        usage = part.usage or Usage()
        return ProbeReply(
            content="".join(delta.text for delta in part.deltas),
            reasoning="".join(delta.thinking for delta in part.deltas),
            token_count=usage.completion_tokens or None,
            has_hidden_reasoning=bool(usage.reasoning_tokens),
        )

    def _spell(self, values: Json) -> Json:
        keys = {}
        if values.get("reasoning") == "on":
            values |= self.to_think
        for field in list(values):
            if field in self.cap_keys:  # The spelling itself is what is probed.
                keys[field] = values.pop(field)
            elif self.tool and field not in KEYS and field not in self.wire.field_keys:
                keys |= _servers_own_spelling(self.tool, field, values.pop(field))
        return self.wire.spell(values) | keys


def _servers_own_spelling(tool: Tool, field: str, value: Any) -> Json:
    """Return the keys for a field that the API lacks, as a server of this kind reads it."""
    key = tool.keys.get(field, field)
    if field == "grammar" and key != field:
        return {key: {field: value}}
    return {key: value}


class _AuditedChat(AuditedApi):
    name = "chat"
    wire = openai.CHAT
    cap_keys = ("max_tokens", "max_completion_tokens", "n_predict")

    def _spell(self, values: Json) -> Json:
        """The API has no switch for thinking, so a template's argument or an effort stands in."""
        mode = values.pop("reasoning", None)
        keys = super()._spell(values)
        if mode is None:
            return keys
        if self.tool and self.tool.keys.get("reasoning") in ("reasoning", TEMPLATE_KEY):
            return keys | {TEMPLATE_KEY: template_arguments(mode, None)}
        return keys | {"reasoning_effort": "low" if mode == "on" else "none"}


class _AuditedResponses(AuditedApi):
    name = "responses"
    wire = responses.RESPONSES
    cap_keys = (wire.field_keys["n_predict"],)
    small_caps = (4, 16)
    to_think = {"reasoning_effort": "low"}


class _AuditedMessages(AuditedApi):
    name = "messages"
    wire = anthropic.MESSAGES
    cap_keys = (wire.field_keys["n_predict"],)
    to_think = {"reasoning_budget": 1024}  # Anthropic takes no smaller budget.


class _AuditedOllama(AuditedApi):
    name = "ollama"
    wire = ollama.CHAT
    cap_keys = (wire.field_keys["n_predict"],)

    def _spell(self, values: Json) -> Json:
        """All that is no key of its own goes among the options, also the cap."""
        return self.wire.spell(values)


APIS: dict[str, type[AuditedApi]] = {
    api.name: api for api in (_AuditedChat, _AuditedResponses, _AuditedMessages, _AuditedOllama)
}
"""The APIs are audited in this order."""

CAP_KEYS = frozenset().union(*(api.cap_keys for api in APIS.values()))
"""These are the spellings of the token cap in every API."""
