"""Anthropic's Messages API."""

from llmprofiles.base.errors import HTTPError
from llmprofiles.core.content import Json
from llmprofiles.server.apis.anthropic_reply import MessageWriter
from llmprofiles.server.apis.api import TranslatedApi, request_with
from llmprofiles.server.apis.blocks import named_event
from llmprofiles.server.apis.body_parts import (
    NO_FILES,
    NO_STATE,
    NO_SUCH_FEATURE,
    NOT_HOSTED,
    needed,
    objects,
    optional,
    unsupported,
    wrong,
)
from llmprofiles.server.apis.client_body import ClientBody
from llmprofiles.server.apis.turns import Part, Turns, function, image, named_choice
from llmprofiles.server.calls import Reading
from llmprofiles.server.wire import dumps
from llmprofiles.settings.schema_parts import COUNT, NAME, TEXT, array, record, ref

COUNT_TOKENS = "/v1/messages/count_tokens"

_REFUSED = {
    **dict.fromkeys(("container", "mcp_servers"), NOT_HOSTED),
    **dict.fromkeys(("thread", "resumption"), NO_STATE),
}
_IGNORED = {
    **dict.fromkeys(("context_management", "compaction"), "this server shortens no prompt"),
    **dict.fromkeys(("diagnostics", "fallbacks", "inference_geo"), NO_SUCH_FEATURE),
    **dict.fromkeys(("service_tier", "speed"), NO_SUCH_FEATURE),
}
_ROLES = ("user", "assistant", "system")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_TEXT_OR_BLOCKS = "text or a list"
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class Messages(TranslatedApi):
    paths, form, writer = ("/v1/messages",), "chat", MessageWriter
    other_paths = (COUNT_TOKENS,)
    own_keys = {"stop": "stop_sequences", "json_schema": "output_config.format"}
    summary, schema_names = "Reply, as Anthropic's Messages API.", ("MessageRequest", "Message")
    _block = record(
        {"type": {"enum": ["text", "image", "document", "thinking", "tool_use", "tool_result"]}},
        dict.fromkeys(("text", "thinking", "id", "name", "tool_use_id", "content"), TEXT)
        | dict.fromkeys(("input", "source"), record({})),
    )
    _content = {"anyOf": [TEXT, array(_block)]}
    _message = record({"role": {"enum": list(_ROLES)}, "content": _content})
    request_schema = request_with(
        {
            "system": _content,
            "stop_sequences": array(TEXT),
            "tools": array(record({"name": TEXT, "input_schema": record({})})),
            "tool_choice": record({"type": {"enum": [*_CHOICES, "tool"]}}, {"name": TEXT}),
        },
        messages=array(_message, minItems=1, examples=[[{"role": "user", "content": "Hello"}]]),
    )
    reply_schema = record(
        {"content": array(_block), "stop_reason": TEXT, "stop_sequence": NAME}
        | {"usage": record({"input_tokens": COUNT, "output_tokens": COUNT})}
        | {"notices": ref("Notices")}
    )
    error_schema = record({"type": TEXT, "error": record({"type": TEXT, "message": TEXT})})

    def lift_settings(self, given: ClientBody) -> None:
        body = given.body
        given.set("stop", body.pop("stop_sequences", None), "stop_sequences")
        if "output_config" in body:
            _lift_format(
                given, given.take_member("output_config", "format"), "output_config.format"
            )
        _lift_format(given, body.pop("output_format", None), "output_format")  # Its name in beta.

    def read(self, body: Json) -> Reading:
        given = ClientBody(body)
        self.lift_settings(given)
        given.settle(_REFUSED, _IGNORED)
        for key in ("system", "metadata", "cache_control"):  # The last two change no reply.
            given.body.pop(key, None)
        given.body["messages"] = _messages(given)
        choice = optional(body, "tool_choice", dict)
        if choice.get("disable_parallel_tool_use"):
            given.body["parallel_tool_calls"] = False
        given.set_tools(_tools(given), _choice(choice) if choice else None)
        return given.reading("chat")

    def error(self, refusal: HTTPError) -> Json:
        usual = "api_error" if refusal.status >= 500 else "invalid_request_error"
        error = {"type": _ERRORS.get(refusal.status, usual), "message": str(self.respelt(refusal))}
        return {"type": "error", "error": error}

    def error_event(self, refusal: HTTPError) -> bytes:
        return named_event(self.error(refusal))


def _lift_format(given: ClientBody, shape: object, place: str) -> None:
    if shape is None:
        return
    if not isinstance(shape, dict) or shape.get("type") != "json_schema":
        raise wrong(place, "an object of type json_schema", shape)
    given.set("json_schema", needed(shape, "schema", dict, place) or {"type": "object"}, place)


def _messages(given: ClientBody) -> list[Json]:
    turns, listed = Turns(), given.original.get("messages")
    if system := given.original.get("system"):
        turns.say("system", _parts(system, "system", given))
    for place, message in objects(listed, "messages"):
        role, content = message.get("role"), message.get("content")
        if role not in _ROLES:
            raise wrong(f"{place}.role", f"one of {', '.join(_ROLES)}", role)
        if isinstance(content, str):
            turns.say(role, [content])
        else:
            _add_blocks(turns, role, content, f"{place}.content", given)
    if not listed or not (messages := turns.messages()):
        raise wrong("messages", "at least one message with content", listed)
    return messages


def _add_blocks(turns: Turns, role: str, blocks: object, within: str, given: ClientBody) -> None:
    parts: list[Part] = []
    for place, block in objects(blocks, within, _TEXT_OR_BLOCKS):
        kind = block.get("type")
        if kind == "tool_result":
            result = _parts(block.get("content") or "", f"{place}.content", given)
            failed = ["Error:"] if block.get("is_error") else []  # A chat has no such flag.
            turns.answer(needed(block, "tool_use_id", str, place), [*failed, *result])
        elif kind == "tool_use":
            call_id, name = needed(block, "id", str, place), needed(block, "name", str, place)
            turns.call(call_id, name, dumps(needed(block, "input", dict, place)).decode())
        elif kind == "thinking":
            turns.think(needed(block, "thinking", str, place))
        elif kind == "redacted_thinking":
            given.ignore(place, "only Anthropic can read redacted thinking")
        else:
            parts.append(_part(block, place, given))
    if parts:
        turns.say(role, parts)


def _parts(content: object, place: str, given: ClientBody) -> list[Part]:
    if isinstance(content, str):
        return [content]
    return [_part(block, at, given) for at, block in objects(content, place, _TEXT_OR_BLOCKS)]


def _part(block: Json, place: str, given: ClientBody) -> Part:
    kind = needed(block, "type", str, place)
    if kind == "text":
        return needed(block, "text", str, place)
    if kind not in ("image", "document"):
        reason = "send text, images, thinking, and the calls and results of your own tools"
        raise unsupported(f"{place}.type", kind, reason)
    source, at = needed(block, "source", dict, place), f"{place}.source"
    match kind, needed(source, "type", str, at):
        case "image", "url":
            return image(needed(source, "url", str, at))
        case "image", "base64":
            media_type, data = (needed(source, key, str, at) for key in ("media_type", "data"))
            return image(f"data:{media_type};base64,{data}")
        case "document", "text":
            if optional(block, "citations", dict, place).get("enabled"):
                given.ignore(f"{place}.citations", "this server makes no citations")
            heads = (optional(block, key, str, place) for key in ("title", "context"))
            return "\n".join([*filter(None, heads), needed(source, "data", str, at)])
    raise unsupported(f"{at}.type", source["type"], NO_FILES)


def _tools(given: ClientBody) -> list[Json]:
    tools = []
    for place, tool in objects(optional(given.original, "tools", list), "tools"):
        if tool.get("type") not in (None, "custom"):
            raise unsupported(f"{place}.type", tool["type"], NOT_HOSTED)
        if tool.get("input_examples"):
            given.ignore(f"{place}.input_examples", "put them in the tool's description")
        if tool.get("defer_loading"):
            given.ignore(f"{place}.defer_loading", "the model is shown every tool")
        tools.append(function(tool, "input_schema", place))
    return tools


def _choice(choice: Json) -> str | Json:
    kind = needed(choice, "type", str, "tool_choice")
    if kind == "tool":
        return named_choice(needed(choice, "name", str, "tool_choice"))
    if kind not in _CHOICES:
        raise wrong("tool_choice.type", "auto, any, none or tool", kind)
    return _CHOICES[kind]


PROVIDES = (MESSAGES := Messages(),)
