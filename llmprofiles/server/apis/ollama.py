"""Ollama's own API, as its clients speak it."""

from llmprofiles.base.errors import HTTPError, Notice
from llmprofiles.core.content import Json
from llmprofiles.parsing.request import check_shape, request_reader
from llmprofiles.server.apis.api import TranslatedApi, request_with
from llmprofiles.server.apis.body_parts import (
    NO_STATE,
    NO_SUCH_FEATURE,
    needed,
    objects,
    optional,
    unsupported,
    wrong,
)
from llmprofiles.server.apis.client_body import ClientBody
from llmprofiles.server.apis.ollama_reply import ChatWriter, GenerateWriter, json_line
from llmprofiles.server.apis.turns import Part, Turns, function, image
from llmprofiles.server.calls import Reading
from llmprofiles.server.wire import dumps
from llmprofiles.settings.scalars import is_blank
from llmprofiles.settings.schema_parts import COUNT, TEXT, array, record, ref
from llmprofiles.tools.ollama.tool import FIELD_OF_OPTION, LOADING_OPTIONS, OPTIONS

SHOW, TAGS, VERSION = "/api/show", "/api/tags", "/api/version"

_REFUSED = {
    "context": f"{NO_STATE}, to /api/chat",
    "template": "only the operator sets the template; send a finished prompt with raw",
    "_debug_render_only": NO_SUCH_FEATURE,
}
_READ_LATER = ("profile", OPTIONS["n_ctx"])
"""These options are no sampling fields, but the router or the back end may take them."""
_ROLES = ("system", "user", "assistant", "tool")
_IMAGE_TYPES = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}
"""By how their base64 starts."""
_NOT_LOADED = Notice("info", None, "no model is loaded or unloaded on a client's word")
_SHARED_SCHEMA = {
    "options": record({}, {"num_predict": COUNT, "num_ctx": COUNT, "stop": array(TEXT)}),
    "format": {"type": ["string", "object"]},
    "keep_alive": {"type": ["string", "number"]},
}
_REPLY_SCHEMA = {"model": TEXT, "done_reason": TEXT, "notices": ref("Notices")}


class _Ollama(TranslatedApi):
    form, stream_type = "chat", b"application/x-ndjson"
    own_keys = {"json_schema": "format"}
    error_schema = record({"error": TEXT})

    def lift_settings(self, given: ClientBody) -> None:
        body, reads = given.body, request_reader(given.fields).reads
        check_shape(options := optional(body, "options", dict))
        body.pop("options", None)
        for key, value in options.items():
            if reads(name := FIELD_OF_OPTION.get(key) or key) or key in _READ_LATER:
                given.set(name, value, f"options.{key}")
            elif not is_blank(value):
                why = (
                    "only the operator sets it"
                    if key in LOADING_OPTIONS
                    else "there is no such option"
                )
                given.ignore(f"options.{key}", why)
        shape = body.pop("format", None)
        if shape == "json" or isinstance(shape, dict):
            schema = shape if isinstance(shape, dict) else None
            given.set("json_schema", schema or {"type": "object"}, "format")
        elif not is_blank(shape):
            raise wrong("format", '"json" or a JSON Schema', shape)
        if body.get("stream") is None:
            body["stream"] = True

    def error(self, refusal: HTTPError) -> Json:
        return {"error": str(self.respelt(refusal))}

    def error_event(self, refusal: HTTPError) -> bytes:
        return json_line(self.error(refusal))

    def _settled(self, body: Json) -> ClientBody:
        given = ClientBody(body)
        self.lift_settings(given)
        given.settle(_REFUSED, {})
        return given


class OllamaChat(_Ollama):
    paths, writer = ("/api/chat",), ChatWriter
    other_paths = (SHOW, TAGS, VERSION)
    summary, schema_names = "Reply to a chat, as Ollama.", ("OllamaChatRequest", "OllamaChat")
    _function = record({"function": record({"name": TEXT})})
    _message = record(
        {"role": {"enum": list(_ROLES)}},
        dict.fromkeys(("content", "thinking", "tool_name"), TEXT)
        | {"images": array(TEXT), "tool_calls": array(_function)},
    )
    request_schema = request_with(
        _SHARED_SCHEMA | {"tools": array(_function)},
        messages=array(_message, examples=[[{"role": "user", "content": "Hello"}]]),
    )
    reply_schema = record(_REPLY_SCHEMA | {"message": _message})

    def read(self, body: Json) -> Reading:
        if not (messages := optional(body, "messages", list)):
            return _only_a_load(body)
        given = self._settled(body)
        given.body["messages"] = _messages(messages)
        tools = [
            function(needed(tool, "function", dict, place), "parameters", f"{place}.function")
            for place, tool in objects(optional(body, "tools", list), "tools")
        ]
        given.set_tools(tools, body.get("tool_choice"))
        return given.reading("chat")


class OllamaGenerate(_Ollama):
    paths, writer = ("/api/generate",), GenerateWriter
    summary, schema_names = "Reply to a prompt, as Ollama.", ("OllamaTextRequest", "OllamaText")
    request_schema = request_with(
        _SHARED_SCHEMA | {"system": TEXT, "raw": {"type": "boolean"}, "images": array(TEXT)},
        prompt=TEXT | {"examples": ["Hello"]},
    )
    reply_schema = record(_REPLY_SCHEMA | {"response": TEXT})

    def read(self, body: Json) -> Reading:
        if not (prompt := optional(body, "prompt", str)):
            return _only_a_load(body)
        given, suffix = self._settled(body), optional(body, "suffix", str)
        given.settle(dict.fromkeys(("messages", "tools"), "only /api/chat takes them"), {})
        given.body.pop("raw", None)
        if optional(body, "raw", bool) or suffix:
            why = "no chat template wraps a prompt with raw or a suffix"
            given.settle(dict.fromkeys(("system", "images"), why), {})
            return given.reading("text")
        turns = Turns()
        if system := optional(body, "system", str):
            turns.say("system", [system])
        turns.say("user", [*_images(body, ""), prompt])
        for key in ("prompt", "system", "images", "suffix"):
            given.body.pop(key, None)
        given.body["messages"] = turns.messages()
        return given.reading("chat")


def _only_a_load(body: Json) -> Reading:
    """Clients send no content to have a model loaded, or unloaded."""
    picks: Json = {key: body[key] for key in ("model", "profile") if key in body}
    return Reading(picks, "chat", [_NOT_LOADED], body, only_loads=True)


def _messages(listed: object) -> list[Json]:
    turns, count = Turns(), 0
    unanswered: dict[str, str] = {}
    for place, message in objects(listed, "messages"):
        if (role := needed(message, "role", str, place).lower()) not in _ROLES:
            raise wrong(f"{place}.role", f"one of {', '.join(_ROLES)}", role)
        parts = [*_images(message, place), optional(message, "content", str, place)]
        if role == "tool":
            _add_result(turns, message, parts, unanswered, place)
            continue
        turns.say(role, parts)
        if role != "assistant":
            continue
        if thought := optional(message, "thinking", str, place):
            turns.think(thought)
        unanswered.clear()
        for at, call in objects(message.get("tool_calls") or [], f"{place}.tool_calls"):
            made, count = needed(call, "function", dict, at), count + 1
            # Mistral's templates insist on nine letters and digits.
            call_id, at = optional(call, "id", str, at) or f"call{count:05}", f"{at}.function"
            name = unanswered[call_id] = needed(made, "name", str, at)
            turns.call(call_id, name, dumps(optional(made, "arguments", dict, at)).decode())
    return turns.messages()


def _add_result(
    turns: Turns, message: Json, parts: list[Part], unanswered: dict[str, str], place: str
) -> None:
    """A chat pairs results with calls by id, and Ollama by name or else by order."""
    call_id, name = (optional(message, key, str, place) for key in ("tool_call_id", "tool_name"))
    if call_id not in unanswered:
        call_id = next((x for x, called in unanswered.items() if name in ("", called)), call_id)
    is_paired = unanswered.pop(call_id, None) is not None
    turns.answer(call_id, parts, **({"name": name} if name and not is_paired else {}))


def _images(holder: Json, place: str) -> list[Part]:
    found: list[Part] = []
    for data in optional(holder, "images", list, place):
        if not isinstance(data, str) or not data or ":" in data[:12]:
            at = f"{place}.images[{len(found)}]".removeprefix(".")
            raise unsupported(at, data, "give the image's bytes in base64")
        found.append(image(f"data:image/{_IMAGE_TYPES.get(data[:4], 'png')};base64,{data}"))
    return found


PROVIDES = (OllamaChat(), OllamaGenerate())
