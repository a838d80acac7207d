"""The `request` layer: a llama-server or OpenAI body, of which only sampling keys are read."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from llmprofiles.base.errors import ConfigError, Problem, closest, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.blocks import Blocks
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.resolution import Resolution
from llmprofiles.parsing.builder import NEEDS_MORE, LayerBuilder
from llmprofiles.settings import thinking
from llmprofiles.settings.fields import OTHER_IN_SLOT, FieldTable
from llmprofiles.settings.foreign_names import (
    FOREIGN_SAMPLERS,
    FOREIGN_SPELLINGS,
    NESTS,
    foreign_is_off,
)
from llmprofiles.settings.scalars import (
    Invalid,
    expected,
    is_blank,
    is_false,
    normal,
    read_integer,
    words,
)

MAX_KEYS = 1000
MAX_TEXT = 1 << 17
"""Characters in one sampling field, but for a grammar or a schema. The engine works on each."""

_MAPPINGS = (dict, Mapping)

_OPENAI_KEYS = {"response_format": "json_schema", "logprobs": "n_probs"}

# Keys of the common APIs, listed so that none is taken for a slip of the pen.
_NOT_SAMPLING = words("""
    echo grammar_lazy grammar_triggers id_slot include input max_context_length
    messages metadata modalities model n n_cache_reuse n_cmpl n_indent parallel_tool_calls
    prediction profile prompt return_tokens store stream stream_options suffix
    system t_max_predict_ms template tool_choice tools top_logprobs user
""")


def check_shape(body: object) -> None:
    if not isinstance(body, _MAPPINGS) or len(body) > MAX_KEYS:
        shape = f"a JSON object of at most {MAX_KEYS} keys"
        raise ConfigError(
            Problem(f"a request must be {shape}, not {quote(body)}", code="too_large")
        )


class RequestReader:
    def __init__(self, fields: FieldTable) -> None:
        self._fields = fields
        own = {key: field for key, field in fields.spellings.items() if field in fields.sampling}
        self._field_of = own | _OPENAI_KEYS
        self._skipped = _NOT_SAMPLING - own.keys()
        ranked = [key for key in self._field_of if key not in thinking.PLACES]
        self._rank = {key: rank for rank, key in enumerate((*ranked, *thinking.PLACES))}
        self._numbers = {
            key: (field, fields.specs[field].validate, Origin("request", key))
            for key, field in own.items()
            if fields.specs[field].numeric
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return request_reader, (self._fields,)

    def reads(self, key: str) -> bool:
        """Whether `key` is a setting, so that a gateway must not pass it on as it came."""
        name = key.replace("-", "_")
        return name in self._field_of or name in thinking.KEYS or key == "top_logprobs"

    def layer(self, body: Mapping[str, Any]) -> Layer:
        check_shape(body)
        return self._only_numbers(body) or self._anything(body)

    def _only_numbers(self, body: Mapping[str, Any]) -> Layer | None:
        """The usual request, at half the cost. None if there may be anything to report."""
        settings = {}
        for key, raw in body.items():
            if number := self._numbers.get(key):
                field, validate, origin = number
                if field in settings:
                    return None
                try:
                    settings[field] = Setting(validate(raw), origin)
                except Invalid:
                    return None
                if field in NEEDS_MORE and settings[field].value != raw:  # A seed was folded.
                    return None
            elif key not in self._skipped or key == "top_logprobs":
                return None
        return Layer(settings)

    def _anything(self, body: Mapping[str, Any]) -> Layer:
        builder = LayerBuilder(self._fields)
        for key, raw in body.items():
            if raw is None or key in self._skipped:
                continue
            if (name := str(key).replace("-", "_")) in thinking.KEYS:
                self._set_thinking(builder, name, raw)
            elif name in self._field_of:
                self._set(builder, name, raw, Origin("request", key), body)
            else:
                self._not_ours(builder, name, raw, Origin("request", str(key)))
        if body.get("top_logprobs") and body.get("logprobs") is not True:
            message = "top_logprobs has no effect without logprobs: true"
            builder.notice("no_effect", "n_probs", message, Origin("request", "top_logprobs"))
        if effort := builder.settings.get("reasoning_effort"):
            builder.settings.setdefault("reasoning", Setting("on", effort.origin))
        return builder.build()

    def _set_thinking(self, builder: LayerBuilder, key: str, value: Any) -> None:
        if isinstance(value, _MAPPINGS):
            check_shape(value)
        for place, field, raw in thinking.spelt_under(key, value):
            origin = Origin("request", place)
            if field:
                if setting := builder.read(field, raw, origin):
                    self._keep(builder, field, setting)
            elif place != key and key == thinking.TEMPLATE_KEY:
                builder.template_arguments[place.partition(".")[2]] = raw
            elif place == key and not is_blank(raw):
                builder.fail(f"{key} must be a JSON object, not {quote(raw)}", origin, key)
            elif not is_blank(raw) and raw is not False:
                message = f"{_ignored(origin)}: there is no such setting"
                builder.notice("unsupported", key, message, origin)

    def _set(
        self, builder: LayerBuilder, name: str, raw: Any, origin: Origin, body: Mapping[str, Any]
    ) -> None:
        field = self._field_of[name]
        if name in _OPENAI_KEYS:
            value = None
            with builder.reading(name, origin):
                value = _schema_of(raw) if field == "json_schema" else _n_probs_of(raw, body)
            if (raw := value) is None:
                return
        clearable = self._fields.specs[field].clearable
        if clearable and (
            is_blank(raw) or (field != "stop" and isinstance(raw, str) and raw.isspace())
        ):
            return
        if field == "samplers":
            raw = builder.known_stages(raw, origin)
        setting = builder.read(field, raw, origin)
        if setting is None or (clearable and not setting.value and not is_false(raw)):
            return  # `[""]` is as blank as `[]`.
        if field not in OTHER_IN_SLOT and (size := _characters(setting.value)) > MAX_TEXT:
            message = f"{field} has {size:,} characters, and the limit is {MAX_TEXT:,}"
            builder.problems.append(Problem(message, origin, field, "shorten it", "too_large"))
            return
        self._keep(builder, field, setting)

    def _keep(self, builder: LayerBuilder, field: str, setting: Setting) -> None:
        """Of two spellings of one field, the earlier in rank wins."""
        other = builder.settings.setdefault(field, setting)
        if other is not setting:
            pair = (other, setting)
            winner, loser = sorted(pair, key=lambda s: self._rank[normal(s.origin.source)])
            builder.settings[field] = winner
            if winner.value != loser.value:
                builder.overruled(field, loser, winner)

    def _not_ours(self, builder: LayerBuilder, name: str, raw: Any, origin: Origin) -> None:
        fields = self._fields
        if field := fields.file_keys.get(normal(name)):
            builder.fail("a request cannot name a file", origin, name, f"send the text as {field}")
        elif (field := fields.spellings.get(name)) in fields.runtime:
            message = f"{_ignored(origin)}: only the operator sets {field}"
            builder.notice("unsupported", field, message, origin)
        elif name in NESTS:
            if not is_blank(raw):
                message = f"{_ignored(origin)}; put its settings at the top of the body"
                builder.notice("unsupported", name, message, origin)
        elif name in FOREIGN_SAMPLERS:
            if not foreign_is_off(name, raw):
                message = f"{_ignored(origin)}: it is another engine's sampler"
                builder.notice("unsupported", name, message, origin)
        elif len(name) < 40 and not is_blank(raw) and (match := self._near(name)):
            builder.notice(
                "unknown_key", name, _ignored(origin), origin, f"did you mean {quote(match)}?"
            )

    @lru_cache(maxsize=4096)  # noqa: B019  # A client sends the same odd keys with every request.
    def _near(self, name: str) -> str | None:
        if normal(name) in _NOT_SAMPLING:
            return None
        return FOREIGN_SPELLINGS.get(name) or closest(normal(name), self._field_of, cutoff=0.78)


@cache
def request_reader(fields: FieldTable) -> RequestReader:
    return RequestReader(fields)


def _ignored(origin: Origin) -> str:
    return f"{quote(origin.source)} is ignored"


def _characters(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(_characters(item) for item in value if type(item) is not int)
    return len(value) if isinstance(value, str) else 0


def _schema_of(response_format: Any) -> Any:
    if is_blank(response_format):
        return None
    kind = response_format.get("type") if isinstance(response_format, Mapping) else None
    if kind == "text":
        return None
    wrapper = response_format.get("json_schema", response_format) if kind else None
    if kind not in ("json_object", "json_schema") or not isinstance(wrapper, Mapping):
        raise expected("an object of type text, json_object or json_schema", response_format)
    if "schema" not in wrapper and wrapper is not response_format and "type" in wrapper:
        raise Invalid("holds a bare schema", 'wrap it: "json_schema": {"schema": …}')
    return wrapper.get("schema") or {"type": "object"}


def _n_probs_of(logprobs: Any, body: Mapping[str, Any]) -> Any:
    if logprobs is not True:
        return 0 if logprobs is False else logprobs
    top = body.get("top_logprobs")
    count = 1 if top is None else read_integer(top)
    return count or 1


def resolve_request(blocks: Blocks, body: Mapping[str, Any]) -> Resolution:
    """Put a request's body on top of the operator's layers. Raises `ConfigError`."""
    layer = request_reader(blocks.stack.fields).layer(body)
    return blocks.resolve(layer, body.get("model"))
