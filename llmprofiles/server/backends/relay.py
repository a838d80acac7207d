"""A reply that passes in the upstream's own shape, with what is read from it and changed in it."""

from typing import Any

from llmprofiles.core.content import Json, choices, prompts
from llmprofiles.server.backends.secrets import Secrets
from llmprofiles.server.backends.thought_watch import ThoughtWatch
from llmprofiles.server.backends.token_counter import TokenCounter
from llmprofiles.server.calls import Call
from llmprofiles.tools.common.server import ServerKind

_COUNTED_FIELDS = ("index", "stop", "tokens_evaluated", "tokens_predicted")
"""We need these of llama-server's own reply, whatever `response_fields` picks."""
_JOINED_TEXTS = ("text", "content", "reasoning_content", "arguments")


class Relay:
    """Relays one reply. `body` is the client's, changed so that the reply tells its tokens."""

    def __init__(self, call: Call, server: ServerKind, secrets: Secrets, asks_usage: bool) -> None:
        """With `asks_usage`, a stream is asked for counts that the client may not have wanted."""
        self.body = call.body.copy()
        self.thought_watch = ThoughtWatch()
        self._call = call
        self._server = server
        self._secrets = secrets
        choices_per_prompt = choices(call.body)[1]
        self.counter = TokenCounter(
            choices_per_prompt=choices_per_prompt, counts_each_choice=server.counts_each_choice
        )
        has_several = choices_per_prompt > 1 or len(prompts(call.body.get("prompt"))) > 1
        self.joins_a_stream = (
            has_several
            and server.counts_each_choice
            and call.form != "native"
            and not call.streamed
        )
        """The whole reply would count only its first choice, so it is made from a stream."""
        if self.joins_a_stream:
            self.body["stream"] = True
        self._hides_usage = False
        if self.joins_a_stream or (asks_usage and call.streamed):
            self._ask_for_usage()
        self._added_fields: list[str] = []
        if call.form == "native":
            self._ask_for_counted_fields()

    def edit(self, reply: Json) -> Json | None:
        """Return a whole reply or an event as the client gets it, or None to leave it out."""
        self.counter.read(reply)
        if self._hides_usage and reply.get("usage") and reply.get("choices") == []:
            return None
        if reply.get("stop"):  # Only a choice's last event is cut down to `response_fields`.
            for name in self._added_fields:
                reply.pop(name, None)
        if self._call.name and "model" in reply:
            reply["model"] = self._call.name
        self._server.amend(reply)
        self._secrets.mask_reply(reply)
        return reply

    def join(self, events: list[Json]) -> Json:
        """Return the whole reply that the events of a stream add up to."""
        reply: Json = {}
        by_index: dict[int, Json] = {}
        for event in events:
            reply |= event
            for piece in event.get("choices", ()):
                _append(by_index.setdefault(piece["index"], {}), piece)
        reply["choices"] = [by_index[index] for index in sorted(by_index)]
        if self._call.form == "chat":
            reply["object"] = "chat.completion"
            for choice in reply["choices"]:
                choice["message"] = choice.pop("delta")
                choice["message"]["content"] = choice["message"].get("content") or ""
        if count := self.counter.exact():
            reply["usage"] = reply.get("usage", {}) | {
                "prompt_tokens": count.prompt,
                "completion_tokens": count.completion,
                "total_tokens": count.prompt + count.completion,
            }
        return reply

    def _ask_for_usage(self) -> None:
        options = self.body.get("stream_options")
        if not isinstance(options, dict):
            options = {}
        self._hides_usage = self._call.streamed and not options.get("include_usage")
        self.body["stream_options"] = options | {"include_usage": True}

    def _ask_for_counted_fields(self) -> None:
        picked = self.body.get("response_fields")
        if isinstance(picked, list) and picked:
            self._added_fields = [name for name in _COUNTED_FIELDS if name not in picked]
            self.body["response_fields"] = [*picked, *self._added_fields]


def _append(whole: Json, piece: Json) -> None:
    """Add a streamed piece of a choice, of its message or of a tool call to what came before."""
    for key, value in piece.items():
        earlier: Any = whole.get(key)
        if value is None:
            whole.setdefault(key, None)
        elif key == "tool_calls":
            _append_calls(whole.setdefault(key, []), value)
        elif isinstance(value, dict):
            whole[key] = earlier or {}
            _append(whole[key], value)
        elif earlier and (key in _JOINED_TEXTS or isinstance(value, list)):
            whole[key] = earlier + value
        else:
            whole[key] = value


def _append_calls(calls: list[Json], pieces: list[Json]) -> None:
    for piece in pieces:
        index = piece.pop("index")
        if index == len(calls):
            calls.append({})
        _append(calls[index], piece)
