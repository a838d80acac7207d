"""This is all that the audit knows of a wire API: how to write a request, and how to read a reply.

A field that an API lacks is sent under our name, as clients do. Finding out what becomes of it is
the point, so nothing here goes through a `Translation`, which would leave it out.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from llmprofiles.core.content import Json
from llmprofiles.settings.thinking import TEMPLATE_KEY, template_arguments, thought_of
from llmprofiles.tools.common.openai_compatible import KEYS, response_format
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.ollama.tool import BESIDE_OPTIONS, OPTIONS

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
class AuditedApi(ABC):
    """This speaks one wire API to one server."""

    name: ClassVar[str]
    """The report and `--api` call the API by this name."""
    path: ClassVar[str]
    cap_keys: ClassVar[tuple[str, ...]]
    """These are the spellings of the token cap, the usual one first."""
    small_caps: ClassVar[tuple[int, ...]] = (4,)
    """These caps are tried in turn, since a server may refuse so few tokens."""

    model: str | None
    key: str | None
    tool: Tool | None
    """It gives the server's own keys for the fields that the API lacks."""

    @property
    def headers(self) -> dict[str, str]:
        """Return the headers that the API needs beside `Authorization`."""
        return {}

    @abstractmethod
    def body(self, prompt: str, values: Values) -> Json:
        """Return the body of a request for one reply that is not streamed."""

    @abstractmethod
    def read(self, reply: Any) -> ProbeReply:
        """Read a reply's JSON.

        Another API's shape raises `LookupError`, `TypeError` or `AttributeError`.
        """


# The rest of this file is how each API spells things. Other files use only `APIS` and `CAP_KEYS`.

_EFFORT_OF = {"on": "low", "off": "none"}


class _KeyByKeyApi(AuditedApi):
    """This builds a body from the spelling of each field."""

    def body(self, prompt: str, values: Values) -> Json:
        body: Json = {"messages": [{"role": "user", "content": prompt}], "stream": False}
        for field, value in values.items():
            body |= self.spell(field, value)
        if self.model:
            body["model"] = self.model
        return body

    def spell(self, field: str, value: Any) -> Json:
        """Use the server's own key for a field that OpenAI's API lacks, where it has one."""
        if self.tool is None or field in KEYS:
            return {field: value}
        key = self.tool.keys.get(field, field)
        if field == "grammar" and key != field:
            return {key: {field: value}}
        return {key: value}


class _AuditedChat(_KeyByKeyApi):
    name = "chat"
    path = "/v1/chat/completions"
    cap_keys = ("max_tokens", "max_completion_tokens", "n_predict")

    def spell(self, field: str, value: Any) -> Json:
        if field == "json_schema":
            return {KEYS[field]: _strict_format(value)}
        if field != "reasoning":
            return super().spell(field, value)
        if self.tool and self.tool.keys.get(field) in (field, TEMPLATE_KEY):
            return {TEMPLATE_KEY: template_arguments(value, None)}
        return {KEYS["reasoning_effort"]: _EFFORT_OF[value]}

    def read(self, reply: Any) -> ProbeReply:
        message = reply["choices"][0]["message"]
        usage = reply.get("usage") or {}
        details = usage.get("completion_tokens_details") or {}
        return _checked_reply(
            content=message.get("content"),
            reasoning=thought_of(message),
            token_count=usage.get("completion_tokens"),
            reasoning_tokens=details.get("reasoning_tokens"),
        )


class _AuditedResponses(_KeyByKeyApi):
    name = "responses"
    path = "/v1/responses"
    cap_keys = ("max_output_tokens",)
    small_caps = (4, 16)

    def body(self, prompt: str, values: Values) -> Json:
        body = super().body(prompt, values)
        body["input"] = body.pop("messages")
        body["store"] = False
        return body

    def spell(self, field: str, value: Any) -> Json:
        if field == "json_schema":
            return {"text": {"format": {"type": field, **_strict_format(value)[field]}}}
        if field == "reasoning":
            return {field: {"effort": _EFFORT_OF[value]}}
        return super().spell(field, value)

    def read(self, reply: Any) -> ProbeReply:
        texts = {"message": "", "reasoning": ""}
        for item in reply["output"]:
            if item["type"] in texts:
                parts = item.get("content") or item.get("summary") or ()
                texts[item["type"]] += "".join(part.get("text", "") for part in parts)
        usage = reply.get("usage") or {}
        details = usage.get("output_tokens_details") or {}
        return _checked_reply(
            content=texts["message"],
            reasoning=texts["reasoning"],
            token_count=usage.get("output_tokens"),
            reasoning_tokens=details.get("reasoning_tokens"),
        )


class _AuditedMessages(_KeyByKeyApi):
    name = "messages"
    path = "/v1/messages"
    cap_keys = ("max_tokens",)

    @property
    def headers(self) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if self.key:
            headers["x-api-key"] = self.key
        return headers

    def spell(self, field: str, value: Any) -> Json:
        if field == "stop":
            return {"stop_sequences": value}
        if field == "json_schema":
            return {"output_config": {"format": {"type": field, "schema": value}}}
        if field == "reasoning" and value == "on":
            # Anthropic takes no smaller budget.
            return {"thinking": {"type": "enabled", "budget_tokens": 1024}}
        if field == "reasoning":
            return {"thinking": {"type": "disabled"}}
        return super().spell(field, value)

    def read(self, reply: Any) -> ProbeReply:
        blocks = reply["content"] or ()
        usage = reply.get("usage") or {}
        return _checked_reply(
            content="".join(block.get("text", "") for block in blocks),
            reasoning="".join(block.get("thinking", "") for block in blocks),
            token_count=usage.get("output_tokens"),
        )


class _AuditedOllama(_KeyByKeyApi):
    name = "ollama"
    path = "/api/chat"
    cap_keys = (OPTIONS["n_predict"],)

    def body(self, prompt: str, values: Values) -> Json:
        top_level = {}
        options = {}
        for field, value in values.items():
            if field in BESIDE_OPTIONS:
                top_level[field] = value
            else:
                options[OPTIONS.get(field, field)] = value
        return super().body(prompt, top_level) | {"options": options}

    def spell(self, field: str, value: Any) -> Json:
        if field == "reasoning":
            return {BESIDE_OPTIONS[field]: value == "on"}
        return {BESIDE_OPTIONS[field]: value}

    def read(self, reply: Any) -> ProbeReply:
        message = reply["message"]
        return _checked_reply(
            content=message.get("content"),
            reasoning=message.get("thinking"),
            token_count=reply.get("eval_count"),
        )


def _strict_format(schema: Json) -> Json:
    strict_format = response_format(schema)
    strict_format["json_schema"]["strict"] = True
    return strict_format


def _checked_reply(
    *, content: Any, reasoning: Any, token_count: Any, reasoning_tokens: Any = None
) -> ProbeReply:
    """Build a reply from a server's values, which may be of any type."""
    content = content or ""
    reasoning = reasoning or ""
    if not isinstance(content, str) or not isinstance(reasoning, str):
        raise TypeError("a reply's text must be a string")
    if not isinstance(token_count, int):
        token_count = None
    return ProbeReply(
        content=content,
        reasoning=reasoning,
        token_count=token_count,
        has_hidden_reasoning=bool(reasoning_tokens),
    )


APIS: dict[str, type[AuditedApi]] = {
    api.name: api for api in (_AuditedChat, _AuditedResponses, _AuditedMessages, _AuditedOllama)
}
"""The APIs are audited in this order."""

CAP_KEYS = frozenset().union(*(api.cap_keys for api in APIS.values()))
"""These are the spellings of the token cap in every API."""
