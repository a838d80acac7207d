"""OpenAI's shapes to and from Ollama's own API, since its OpenAI route drops most samplers."""

import json
import os
from collections.abc import Iterator
from typing import Any

from llmprofiles.base.errors import HTTPError, quote, without_folders
from llmprofiles.core.content import Form, Json, messages_of, prompts, with_chosen_tool
from llmprofiles.core.events import Delta, End, Event
from llmprofiles.settings.thinking import thought_of
from llmprofiles.tools.common.server import ReplyReader, checked, read_object

DURATIONS = {"prompt_ms": "prompt_eval_duration", "predicted_ms": "eval_duration"}
"""From llama-server's timings to Ollama's, which are in nanoseconds."""


def translated(form: Form, body: Json) -> Json:
    # To Ollama, a stream is on unless it is said.
    body = with_chosen_tool(body) | {"stream": bool(body.get("stream"))}
    body.pop("parallel_tool_calls", None)
    if body.get("functions"):
        raise HTTPError(400, "functions: Ollama takes them only as tools", "functions")
    if body.pop("tool_choice", None) == "none":
        body.pop("tools", None)
    if form == "chat":
        names: dict[str, Any] = {}
        return body | {"messages": [_message(m, names) for m in messages_of(body)]}
    prompt = prompts(body.get("prompt"))[0]
    if not isinstance(prompt, str) or not prompt:
        raise HTTPError(400, f"prompt: Ollama takes some text, not {quote(prompt)}", "prompt")
    # A text completion continues its prompt, so no template may wrap it unless one is asked for.
    is_raw = not any(map(body.get, ("suffix", "system", "template")))
    return {"raw": is_raw} | body | {"prompt": prompt}


def _message(message: Json, names: dict[str, Any]) -> Json:
    """`names` collects the tool of each call so far, since Ollama wants results named."""
    role, content = message.get("role"), message.get("content")
    found = message | {"role": "system" if role == "developer" else role, "content": content or ""}
    try:
        if isinstance(content, list):
            texts = [part["text"] for part in content if part["type"] == "text"]
            images = [_image(part) for part in content if part["type"] != "text"]
            found |= {"content": "\n".join(texts)} | ({"images": images} if images else {})
        if message.get("tool_calls"):
            found["tool_calls"] = [_tool_call(each, names) for each in message["tool_calls"]]
        if name := names.get(message.get("tool_call_id", ""), role == "tool" and found.get("name")):
            found["tool_name"] = name
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise HTTPError(400, f"messages: cannot read {quote(message)}", "messages") from None
    if thought := thought_of(message):
        found["thinking"] = thought
    return {key: value for key, value in found.items() if not key.startswith("reasoning")}


def _image(part: Json) -> str:
    image = part.get("image_url")
    url = image.get("url") if isinstance(image, dict) else image
    head, _, data = url.partition(";base64,") if isinstance(url, str) else ("", "", "")
    if not (head.startswith("data:") and data):
        message = "messages: Ollama takes text, and images as base64 data: URLs"
        raise HTTPError(400, f"{message}, not {quote(part)}", "messages")
    return data


def _tool_call(call: Json, names: dict[str, Any]) -> Json:
    name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
    if call.get("id"):
        names[call["id"]] = name
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return {"id": call.get("id") or "", "function": {"name": name, "arguments": parsed}}


class OllamaReader(ReplyReader):
    def __init__(self) -> None:
        self._tool_calls = 0

    def whole(self, content: bytes) -> Iterator[Event]:
        data = read_object(content)
        yield self._delta(data)
        yield self._end(data)

    def line(self, line: bytes) -> Iterator[Event]:
        data = read_object(line)
        yield self._delta(data)
        if data.get("done"):
            yield self._end(data)

    def _delta(self, data: Json) -> Delta:
        if error := data.get("error"):
            raise HTTPError(502, f"the upstream failed: {without_folders(str(error))}")
        try:
            message = data.get("message") or {}
            return Delta(
                checked(message.get("content") or data.get("response"), str),
                [{"top_logprobs": []} | entry for entry in data.get("logprobs") or ()],
                checked(message.get("thinking"), str),
                [self._tool_call(each) for each in message.get("tool_calls") or ()],
            )
        except (AttributeError, TypeError):
            raise _misshapen() from None

    def _tool_call(self, made: Json) -> Json:
        function = made.get("function", {})
        arguments = json.dumps(function.get("arguments") or {}, ensure_ascii=False)
        self._tool_calls += 1
        return {
            "index": self._tool_calls - 1,
            "id": made.get("id") or f"call_{os.urandom(8).hex()}",
            "type": "function",
            "function": {"name": function.get("name"), "arguments": arguments},
        }

    def _end(self, data: Json) -> End:
        reason = "tool_calls" if self._tool_calls else "stop"
        try:
            return End(
                "length" if data.get("done_reason") == "length" else reason,
                checked(data.get("prompt_eval_count"), int),
                checked(data.get("eval_count"), int),
                timings={ms: data[key] / 1e6 for ms, key in DURATIONS.items() if key in data},
            )
        except TypeError:
            raise _misshapen() from None


def _misshapen() -> HTTPError:
    return HTTPError(502, "the upstream's reply is not in Ollama's shape")
