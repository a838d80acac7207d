"""What OpenAI, and the servers that copy its API, have in common."""

from collections.abc import Iterator, Mapping

from llmprofiles.base.errors import HTTPError, without_folders
from llmprofiles.core.content import Form, Json
from llmprofiles.core.events import Delta, End, Event
from llmprofiles.core.resolution import CallArguments
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.scalars import words
from llmprofiles.settings.thinking import thought_of
from llmprofiles.tools.common.export import ALWAYS, Export, ExportTask, json_text
from llmprofiles.tools.common.server import (
    LookUp,
    OtherKeys,
    ReplyReader,
    ServerKind,
    checked,
    listed_names,
    read_object,
)
from llmprofiles.tools.common.tool import same
from llmprofiles.tools.common.translation import Translation

KEYS = same("model temperature top_p presence_penalty frequency_penalty seed stop logit_bias") | {
    "n_predict": "max_tokens",
    "n_probs": "logprobs",
    "json_schema": "response_format",
    "reasoning_effort": "reasoning_effort",
}
RANGES = {
    "temperature": (0, 2),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "n_probs": (0, 20),
}
NO_WINDOW = {"repeat_last_n": -1}
NO_TOKENS = {KEYS["n_predict"]: 0}
CONTENT = words("""
    model messages prompt suffix tools tool_choice parallel_tool_calls functions function_call
""")
HARMLESS = words("stream stream_options user")
PROMPT_ENDINGS = ("add_generation_prompt", "continue_final_message")
"""They leave out the end of the template, where it opens or closes a thought."""
_CLIENT_KEYS = {*KEYS.values(), "max_completion_tokens", "top_logprobs"}
_MAX_BIAS = 100


class OpenAICompatible(ServerKind):
    routes: Mapping[Form, str] = {"chat": "/v1/chat/completions", "text": "/v1/completions"}
    other_keys = OtherKeys(CONTENT, HARMLESS)
    thought_keys: tuple[str, ...] = ()

    def fit(self, translation: Translation) -> None:
        translation.fit()

    def spell(self, translation: Translation, form: Form) -> Json:
        self.fit(translation)
        about_thinking = self.spell_thinking(translation) if form == "chat" else {}
        biases, keys = translation.biases_by_id(), translation.tool.keys
        values = {
            f: thaw(value) for f, value in translation.values.items() if value not in (None, ())
        }
        if values.get("seed") == -1:
            del values["seed"]
        if values.get("n_predict") == -1:
            values["n_predict"] = None  # Left out, a text completion stops at 16.
            if form == "chat":
                del values["n_predict"]
        if "json_schema" in values:
            values["json_schema"] = response_format(values["json_schema"])
        if biases:
            held = {str(token): max(-_MAX_BIAS, min(b, _MAX_BIAS)) for token, b in biases.items()}
            values["logit_bias"] = held
            if any(_MAX_BIAS < abs(bias) < float("inf") for bias in biases.values()):
                translation.gap("logit_bias", f"{self.tool.title} holds a bias to ±{_MAX_BIAS}")
        count = values.pop("n_probs", 0)
        return (
            {keys[field]: value for field, value in values.items()}
            | logprobs(count, form)
            | about_thinking
        )

    def spell_thinking(self, translation: Translation) -> Json:
        """For a chat. It takes the values that have no key of their own out of `translation`."""
        return translation.take_template_arguments()

    def content(self, form: Form, body: Json, may_truncate: bool = False) -> Json:
        """Servers and their releases read earlier thinking under different names."""
        turns = body.get("messages")
        if not (self.thought_keys and isinstance(turns, list) and any(map(_thought, turns))):
            return body
        named = (
            m | dict.fromkeys(self.thought_keys, _thought(m)) if _thought(m) else m for m in turns
        )
        return body | {"messages": list(named)}

    def export(self, task: ExportTask) -> Export:
        """The settings of a chat request, as JSON."""
        translation = task.translate(self.tool, (*ALWAYS, "samplers"))
        return task.finish(json_text(self.spell(translation, "chat"), 2) + "\n", translation)

    def arguments(self, task: ExportTask) -> CallArguments:
        """For the openai client's `chat.completions.create`."""
        translation = task.translate_call(self.tool, (*ALWAYS, "samplers"))
        return task.finish_call(client_arguments(self.spell(translation, "chat")), translation)

    def reader(self) -> ReplyReader:
        return _Reader()

    async def read_models(self, look_up: LookUp) -> list[str]:
        return listed_names((await look_up("/v1/models", None)).get("data"), "id")


def _thought(message: object) -> object:
    return isinstance(message, dict) and thought_of(message)


def client_arguments(body: Json) -> Json:
    """The client takes only OpenAI's own keys by name, and biases only as a map."""
    named = {k: v for k, v in body.items() if k in _CLIENT_KEYS}
    if not isinstance(named.get("logit_bias", {}), dict):
        del named["logit_bias"]
    others = {key: value for key, value in body.items() if key not in named}
    return named | ({"extra_body": others} if others else {})


def response_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}


def logprobs(count: int, form: Form) -> Json:
    if not count:
        return {}
    return {"logprobs": True, "top_logprobs": count} if form == "chat" else {"logprobs": count}


class _Reader(ReplyReader):
    def __init__(self) -> None:
        self._end = End("stop")

    def whole(self, content: bytes) -> Iterator[Event]:
        yield self._delta(read_object(content))
        yield self._end

    def line(self, line: bytes) -> Iterator[Event]:
        name, _, data = line.partition(b":")
        if name == b"data":
            yield self._end if data.strip() == b"[DONE]" else self._delta(read_object(data))

    def _delta(self, data: Json) -> Delta:
        try:
            if error := data.get("error"):
                raise HTTPError(502, f"the upstream failed: {without_folders(error['message'])}")
            choice = (data.get("choices") or [{}])[0]
            if choice.get("finish_reason") or data.get("usage"):
                self._note_ending(data, choice)
            message = choice.get("message") or choice.get("delta") or {}
            text = message.get("content") or choice.get("text") or message.get("refusal")
            calls = message.get("tool_calls")
            return Delta(
                checked(text, str),
                _entries(choice["logprobs"]) if choice.get("logprobs") else (),
                checked(thought_of(message), str),
                [_piece(*numbered) for numbered in enumerate(calls)] if calls else (),
            )
        except (AttributeError, LookupError, TypeError, ValueError):
            raise HTTPError(502, "the upstream's reply is not in OpenAI's shape") from None

    def _note_ending(self, data: Json, choice: Json) -> None:
        """A stream tells the reason in one event, and the counts in the next."""
        end, usage = self._end, data.get("usage") or {}
        read, written = (usage.get(f"{x}_tokens_details") or {} for x in ("prompt", "completion"))
        word = choice.get("stop_reason")  # vLLM's, which may also be a token's id.
        timings = checked(data.get("timings"), dict).items()
        self._end = End(
            checked(choice.get("finish_reason"), str) or end.finish_reason,
            checked(usage.get("prompt_tokens"), int) or end.prompt_tokens,
            checked(usage.get("completion_tokens"), int) or end.completion_tokens,
            checked(read.get("cached_tokens"), int) or end.cached_tokens,
            stop_word=word if isinstance(word, str) else end.stop_word,
            timings={k: v for k, v in timings if isinstance(v, int | float)} or end.timings,
            reasoning_tokens=checked(written.get("reasoning_tokens"), int) or end.reasoning_tokens,
        )


def _piece(position: int, call: Json) -> Json:
    """Of a tool call. Those of a whole reply have no index."""
    function = {k: checked(v, str) for k, v in checked(call.get("function"), dict).items() if v}
    return call | {"index": checked(call.get("index", position), int), "function": function}


def _entries(logprobs: Json) -> list[Json]:
    """A chat has one for each token, and the text route has columns."""
    if "tokens" not in logprobs:
        return checked(logprobs.get("content"), list)
    tops = logprobs.get("top_logprobs") or [None] * len(logprobs["tokens"])
    return [
        _entry(token, logprob) | {"top_logprobs": [_entry(*x) for x in (top or {}).items()]}
        for token, logprob, top in zip(
            logprobs["tokens"], logprobs["token_logprobs"], tops, strict=True
        )
    ]


def _entry(token: str, logprob: float) -> Json:
    return {"token": token, "logprob": logprob, "bytes": list(token.encode())}
