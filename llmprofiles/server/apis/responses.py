"""OpenAI's Responses API, without its state."""

from llmprofiles.base.errors import HTTPError
from llmprofiles.core.content import Json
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
from llmprofiles.server.apis.responses_reply import ResponseWriter
from llmprofiles.server.apis.turns import Part, Turns, function, image, named_choice
from llmprofiles.server.calls import Reading
from llmprofiles.settings.schema_parts import COUNT, NAME, TEXT, array, record, ref

LOGPROBS = "message.output_text.logprobs"

_REFUSED = {
    **dict.fromkeys(("previous_response_id", "conversation", "background", "prompt"), NO_STATE),
    "moderation": NO_SUCH_FEATURE,
}
_IGNORED = {
    "store": "this server stores no replies",
    "messages": "this API takes them as input",
    **dict.fromkeys(("access_programs", "background_options", "image"), NO_SUCH_FEATURE),
    **dict.fromkeys(("context_management", "max_tool_calls", "storage_routing"), NO_SUCH_FEATURE),
}
_ROLES = ("system", "developer", "user", "assistant")
_TEXT_AT = {"input_text": "text", "output_text": "text", "refusal": "refusal"}
_TEXT_OR_PARTS = "text or a list"


class Responses(TranslatedApi):
    paths, form, writer = ("/v1/responses",), "chat", ResponseWriter
    own_keys = {
        "n_predict": "max_output_tokens",
        "response_format": "text.format",
        "messages": "input",
    }
    summary, schema_names = "Reply, as OpenAI's Responses API.", ("ResponseRequest", "Response")
    _item = record(
        {},
        dict.fromkeys(("call_id", "name", "arguments", "output"), TEXT)
        | {"type": {"enum": ["message", "function_call", "function_call_output", "reasoning"]}}
        | {"role": {"enum": list(_ROLES)}, "content": {"type": ["string", "array"]}},
    )
    _tool = record({"type": {"const": "function"}, "name": TEXT}, {"parameters": record({})})
    request_schema = request_with(
        {
            "instructions": NAME,
            "max_output_tokens": COUNT,
            "text": record({}, {"format": record({"type": TEXT}, {"schema": record({})})}),
            "tools": array(_tool),
            "tool_choice": {"type": ["string", "object"]},
        },
        input={"anyOf": [TEXT, array(_item, minItems=1)], "examples": ["Hello"]},
    )
    reply_schema = record(
        {"id": TEXT, "status": TEXT, "output": array(record({"type": TEXT}))}
        | {"notices": ref("Notices")}
    )

    def lift_settings(self, given: ClientBody) -> None:
        body = given.body
        given.set("n_predict", body.pop("max_output_tokens", None), "max_output_tokens")
        if "text" in body and (shape := given.take_member("text", "format")) is not None:
            given.set("response_format", _response_format(shape), "text.format")
        if body.get("top_logprobs") or LOGPROBS in optional(body, "include", list):
            given.set("logprobs", True, "top_logprobs")

    def read(self, body: Json) -> Reading:
        given = ClientBody(body)
        self.lift_settings(given)
        given.settle(_REFUSED, _IGNORED)
        for member, value in given.body.pop("text", {}).items():
            if value:
                given.ignore(f"text.{member}", NO_SUCH_FEATURE)
        may_truncate = given.body.pop("truncation", None) not in (None, "disabled")
        for key in ("input", "instructions", "include"):
            given.body.pop(key, None)
        given.body["messages"] = _messages(given)
        given.set_tools(*_tools(body))
        return given.reading("chat")._replace(may_truncate=may_truncate)

    def error_event(self, refusal: HTTPError) -> bytes:
        """The API has the error's members at the top, but its client raises only for `error`."""
        body = self.error(refusal)
        flat = body["error"] | {"type": "error", "code": body["error"]["type"]}
        return named_event(flat | {"sequence_number": 0} | body)


def _response_format(shape: object) -> Json:
    kind = shape.get("type") if isinstance(shape, dict) else None
    if kind in ("text", "json_object"):
        return {"type": kind}
    if kind != "json_schema" or not isinstance(shape, dict):
        raise wrong("text.format", "an object of type text, json_object or json_schema", shape)
    needed(shape, "schema", dict, "text.format")
    return {"type": kind, "json_schema": {k: v for k, v in shape.items() if k != "type"}}


def _messages(given: ClientBody) -> list[Json]:
    turns, items = Turns(), given.original.get("input")
    if instructions := optional(given.original, "instructions", str):
        turns.say("system", [instructions])
    if isinstance(items, str):
        turns.say("user", [items])
    else:
        for place, item in objects(items, "input", _TEXT_OR_PARTS):
            _add_item(turns, item, place, given)
    if not (messages := turns.messages()):
        raise wrong("input", "text or at least one message", items)
    return messages


def _add_item(turns: Turns, item: Json, place: str, given: ClientBody) -> None:
    kind = item.get("type") or ("item_reference" if item.keys() == {"id"} else "message")
    if kind == "message":
        if (role := item.get("role")) not in _ROLES:
            raise wrong(f"{place}.role", f"one of {', '.join(_ROLES)}", role)
        turns.say(role, _parts(item.get("content"), f"{place}.content"))
    elif kind == "function_call":
        turns.call(*(needed(item, key, str, place) for key in ("call_id", "name", "arguments")))
    elif kind == "function_call_output":
        output = _parts(item.get("output"), f"{place}.output")
        turns.answer(needed(item, "call_id", str, place), output)
    elif kind == "reasoning":
        key = "content" if item.get("content") else "summary"
        parts = objects(item.get(key) or [], f"{place}.{key}")
        if thought := "\n".join(needed(part, "text", str, at) for at, part in parts):
            turns.think(thought)
        elif item.get("encrypted_content"):
            given.ignore(place, "only OpenAI can read encrypted thinking")
    elif kind in ("item_reference", "compaction"):
        raise unsupported(f"{place}.type", kind, NO_STATE)
    else:
        reason = "send messages, reasoning, and functions' calls and outputs"
        raise unsupported(f"{place}.type", kind, reason)


def _parts(content: object, place: str) -> list[Part]:
    if isinstance(content, str):
        return [content]
    return [_part(part, at) for at, part in objects(content, place, _TEXT_OR_PARTS)]


def _part(part: Json, place: str) -> Part:
    kind = needed(part, "type", str, place)
    if kind in _TEXT_AT:
        return needed(part, _TEXT_AT[kind], str, place)
    if kind != "input_image":
        raise unsupported(f"{place}.type", kind, NO_FILES)
    if part.get("file_id"):
        raise unsupported(f"{place}.file_id", part["file_id"], NO_FILES)
    found = image(needed(part, "image_url", str, place))
    if part.get("detail") not in (None, "auto"):
        found["image_url"]["detail"] = part["detail"]
    return found


def _tools(body: Json) -> tuple[list[Json], str | Json | None]:
    tools, choice = [], body.get("tool_choice")
    for place, tool in objects(optional(body, "tools", list), "tools"):
        if needed(tool, "type", str, place) != "function":
            raise unsupported(f"{place}.type", tool["type"], NOT_HOSTED)
        tools.append(function(tool, "parameters", place))
    kind = choice.get("type") if isinstance(choice, dict) else None
    if isinstance(choice, dict) and kind == "function":
        return tools, named_choice(needed(choice, "name", str, "tool_choice"))
    if isinstance(choice, dict) and kind == "allowed_tools":
        allowed = objects(choice.get("tools"), "tool_choice.tools")
        names = {needed(tool, "name", str, place) for place, tool in allowed}
        tools = [tool for tool in tools if tool["function"]["name"] in names]
        choice = choice.get("mode")
    if choice not in (None, "auto", "none", "required"):
        raise wrong("tool_choice", "auto, none, required, a function or allowed_tools", choice)
    return tools, choice


PROVIDES = (Responses(),)
