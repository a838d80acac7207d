"""A kind of server that the gateway stands in front of, or the middleware inside of."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import pydantic_core

from llmprofiles.base.errors import HTTPError
from llmprofiles.base.origin import Origin
from llmprofiles.core.content import Form, Json
from llmprofiles.core.events import Event
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.stack import ModelInfo
from llmprofiles.settings.fields import OTHER_IN_SLOT, FieldTable
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.common.translation import Translation

LookUp = Callable[[str, Json | None], Awaitable[Json]]
"""Asks the server for a route that generates nothing: a POST with a body, or else a GET."""

EMBEDDINGS = "/v1/embeddings"
ANY_FIELD = ("*",)
GRAMMAR_SLOT = tuple(OTHER_IN_SLOT)

_T = TypeVar("_T")
_NEUTRAL = Origin("default", "neutral")


class ThoughtClash(NamedTuple):
    """What goes wrong at a server if the model thinks under a grammar, or under a schema."""

    field: str
    reason: str
    voids: tuple[str, ...]
    """The fields whose limits would no longer hold."""


class RawBudget(NamedTuple):
    """The keys with which a request gives a raw prompt a budget for thinking."""

    mark: str
    key: str


class ServerSettings(NamedTuple):
    """What one running server does with a request that sets nothing."""

    tool: Tool
    model: ModelInfo = ModelInfo()
    hidden: frozenset[str] = frozenset()
    """Fields whose value there cannot be read. They are sent only if set or limited here."""
    props: Mapping[str, Any] = {}
    """What our `/props` repeats from its own."""
    by_model: bool = False
    """These say nothing, since each of its models has settings of its own."""
    thought_clash: ThoughtClash | None = None
    applies_its_own: bool = False
    """The values in `model` run there without being sent, so a misreading changes nothing."""


class OtherKeys(NamedTuple):
    """Every key that a server reads, and that is no field of ours."""

    content: frozenset[str]
    harmless: frozenset[str]
    voids: Mapping[str, Collection[str]] = {}
    """Each with the fields whose limits it can void."""
    own_grammar: Collection[str] = ()
    """Of `voids`, those that bring a grammar in place of ours."""
    fatal_with_grammar: Collection[str] = ()
    """Of `voids`, those that abort the server under any grammar, limited or not."""
    on_by_default: Collection[str] = ()
    """Of `voids` and `skipped`, the switches that ask for something by being false."""
    skipped: Mapping[str, str] = {}
    """Keys that clients expect it to read, and that it does not. Each with the reason."""
    is_all: bool = False
    """It skips any other key, so none is sent."""

    def reads(self, key: str) -> bool:
        return key in self.content or key in self.harmless or key in self.voids


class ReplyReader(ABC):
    """Turns one reply into events. Each method raises `HTTPError` for what it cannot read."""

    @abstractmethod
    def whole(self, content: bytes) -> Iterator[Event]: ...

    @abstractmethod
    def line(self, line: bytes) -> Iterator[Event]:
        """For each line of a stream that is not blank."""


class ServerKind(ABC):
    name: str
    """As `--upstream-kind` and the middleware's `kind` take it."""
    tool: Tool
    routes: Mapping[Form, str]
    relayed_routes: tuple[str, ...] = (EMBEDDINGS,)
    """They generate nothing, and so may pass as they are."""
    unread_routes: tuple[str, ...] = ()
    """They generate from bodies that we do not read. A leading `*` stands for any prefix."""
    other_keys: OtherKeys
    signs_of_bad_input: tuple[str, ...] = ()
    """Words in its answers of 500 which show that the fault is the client's."""

    signs_of_a_full_context: tuple[str, ...] = ()
    """Words in its errors which show that the prompt does not fit."""
    advice_on_stops: str | None = None
    """What its operator should know, if a request's stop strings replace some that it hides."""

    raw_budget: RawBudget | None = None

    can_be_upstream = True
    can_be_host = True
    has_keys_of_its_own = False
    """It reads keys that `other_keys` cannot list, so those pass even under a limit."""
    relayable = True
    """Its replies have the shape that goes with each form, so they can be relayed."""
    hides_settings = True
    defaults_are_off = False
    """A stage that a request does not name is off there, whatever the model."""
    keeps_response_format = False
    """It reads a chat's `response_format` as clients mean it, so that can pass as it came."""
    keeps_thinking_keys = False
    """A client's own spellings of thinking pass as they came, unless a limit has a say."""
    to_score_a_prompt: Mapping[str, Any] = {}
    """With `echo`, these keys give only the prompt back, with its log-probabilities."""
    must_be_asked = True
    """Until it has told its settings, no request can be planned."""
    loads_when_asked = False
    """To ask for one model's settings loads that model."""
    picks_a_model = False
    """A request that names no model gets the first by name."""
    needs_model = False
    runs_its_own_model = False
    """It mostly has one, which runs whatever a request calls it."""
    one_reply = False
    forces_a_call = True
    """It holds the model to a `tool_choice`."""
    takes_base_url = False
    """A path in its address stands for `/v1`."""
    drops_streamed_connections = False
    counts_each_choice = False
    """It tells the tokens of each choice in a stream, asked or not, and never their total."""
    clears_by_stand_in = False
    """To clear a field there takes a value that is not free to run."""

    @abstractmethod
    def spell(self, translation: Translation, form: Form) -> Json:
        """The keys of a request that hold the translation's values."""

    @abstractmethod
    def reader(self) -> ReplyReader: ...

    @abstractmethod
    async def read_models(self, look_up: LookUp) -> list[str]: ...

    async def read_tokens(self, look_up: LookUp, chat: Json) -> list[Any] | None:
        """The tokens of a chat's prompt. None if this kind cannot tell."""
        return None

    async def read_card(self, look_up: LookUp, model: str | None) -> Json:
        """What it knows of a model, in the keys of Ollama's `/api/show`."""
        return {}

    def content(self, form: Form, body: Json, may_truncate: bool = False) -> Json:
        """The rest of a request, from a body of `form` that holds no settings."""
        return body

    def amend(self, reply: Json) -> None:  # noqa: B027  # Few replies need it.
        """Change a whole reply, or one event, before it is relayed."""

    def embedding_request(self, body: Json, runtime: Mapping[str, Any]) -> tuple[str, Json]:
        """Return the route and the body for OpenAI's request, under the operator's `runtime`."""
        return EMBEDDINGS, body

    def embedding_reply(self, body: Json, reply: Json) -> Json:
        """Return its reply to `embedding_request` in OpenAI's shape."""
        return reply

    def plain_name(self, model: str) -> str:
        """Return a model's name without the parts that make no difference to this server."""
        return model

    def root_of(self, address: str) -> str:
        """An address or its path, less what each route brings itself."""
        address = address.rstrip("/")
        return address if self.takes_base_url else address.removesuffix("/v1")

    def route_under(self, root_path: str, route: str) -> str:
        return route.removeprefix("/v1") if self.takes_base_url and root_path else route

    def tool_for(self, fields: FieldTable) -> Tool:
        """Only the app behind the middleware has a host's fields, and it gets them all."""
        return self.tool._replace(keys={**self.tool.keys, **{name: name for name in fields.added}})

    def assumed(self, fields: FieldTable, model_defaults: bool) -> ServerSettings:
        """What holds for any server of this kind, before it has been asked or if it cannot be."""
        tool, hidden = self.tool_for(fields), set()
        if self.hides_settings and model_defaults:
            hidden = (tool.keys.keys() & fields.sampling.keys()) - {*GRAMMAR_SLOT}
        return ServerSettings(tool, neutral(tool, fields, hidden), frozenset({*hidden, "n_ctx"}))

    async def read_settings(
        self, look_up: LookUp, model: str, fields: FieldTable, model_defaults: bool
    ) -> ServerSettings:
        return self.assumed(fields, model_defaults)


def neutral(tool: Tool, fields: FieldTable, hidden: Collection[str]) -> ModelInfo:
    """Off values in place of our defaults, for the stages that are absent or unknown there."""
    values = {
        field: fields.off_value(field)
        for field, spec in fields.sampling.items()
        if spec.off is not None and (field in hidden or field not in tool.keys)
    } | dict(tool.defaults)
    changed = (
        field
        for field, value in values.items()
        if value != fields.defaults[field] and field not in fields.host_defaults
    )
    return ModelInfo(Layer({field: Setting(values[field], _NEUTRAL) for field in changed}))


async def look_up_or_nothing(look_up: LookUp, route: str) -> Json:
    """For a route that some releases, and some proxies in front of them, do not have."""
    try:
        return await look_up(route, None)
    except HTTPError as refusal:
        if refusal.status not in (400, 403, 404, 405):
            raise
        return {}


def read_json(content: bytes) -> object:
    """Return the value in a server's reply, or None if that is not JSON."""
    try:
        return pydantic_core.from_json(content, cache_strings="keys")
    except ValueError:
        return _read_leniently(content)


def read_object(content: bytes) -> Json:
    data = read_json(content)
    if not isinstance(data, dict):
        raise not_json()
    return data


def _read_leniently(content: bytes) -> object:
    """Half of a surrogate pair is valid JSON, but no text that could be sent on."""
    try:
        text = json.dumps(json.loads(content), ensure_ascii=False)
        return json.loads(text.encode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def checked(value: Any, kind: type[_T]) -> _T:
    """A part of a reply, or the empty value for a missing one. Raises `TypeError`."""
    if isinstance(value, kind):
        return value
    if value is None:
        return kind()
    raise TypeError


def listed_names(entries: Any, key: str) -> list[str]:
    if not isinstance(entries := entries or [], list):
        raise not_json()
    return [str(entry[key]) for entry in entries if isinstance(entry, dict) and key in entry]


def tokens_in(reply: Json) -> list[Any]:
    if not isinstance(tokens := reply.get("tokens"), list):
        raise HTTPError(502, "the upstream's reply holds no tokens")
    return tokens


def not_json() -> HTTPError:
    return HTTPError(502, "the upstream's reply is not a JSON object; is --upstream-kind right?")
