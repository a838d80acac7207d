"""What a wire API is: how its requests read, and how events become its replies."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from llmprofiles.base.errors import HTTPError, Notice
from llmprofiles.core.content import Form, Json
from llmprofiles.core.events import Delta, End, Start
from llmprofiles.server.apis.client_body import ClientBody
from llmprofiles.server.calls import Call, Reading
from llmprofiles.server.faults import error_body
from llmprofiles.server.wire import event
from llmprofiles.settings.schema_parts import record, ref


class ReplyWriter(ABC):
    """Writes one reply: `whole`, or else the other three in turn."""

    def __init__(self, call: Call, start: Start) -> None:
        self.call, self.start = call, start
        self.model = call.shown_model
        self.notices: list[Notice] = []
        """Those that arise as the reply is written."""

    @abstractmethod
    def whole(self, deltas: list[Delta], end: End) -> Json: ...

    def opening(self) -> bytes:
        return b""

    @abstractmethod
    def delta(self, delta: Delta) -> bytes: ...

    @abstractmethod
    def closing(self, end: End) -> bytes: ...


class WireApi:
    paths: tuple[str, ...]
    """The first is the one that the OpenAPI description lists."""
    other_paths: tuple[str, ...] = ()
    """Routes that generate nothing, and whose errors have this API's shape."""
    form: Form
    writer: type[ReplyWriter]
    relayable = False
    """Its bodies and replies are those of `form`, so an upstream's bytes can be relayed."""
    stream_type = b"text/event-stream; charset=utf-8"

    summary: str
    schema_names: tuple[str, str]
    """Of the two below, in the OpenAPI description."""
    request_schema: Json = {"type": "object"}
    reply_schema: Json = {"type": "object"}
    error_schema: Json = ref("Error")

    def read(self, body: Json) -> Reading:
        """It leaves `body` as it is. Raises `HTTPError`."""
        return Reading(body, self.form, relayable=self.relayable)

    def error(self, refusal: HTTPError) -> Json:
        return error_body(refusal)

    def error_event(self, refusal: HTTPError) -> bytes:
        """For a failure after a stream has begun."""
        return event(self.error(refusal))


class TranslatedApi(WireApi, ABC):
    """An API with keys of its own for some of our fields."""

    own_keys: Mapping[str, str] = {}
    """From the key that the resolver reads to the API's own, for errors."""

    @abstractmethod
    def lift_settings(self, given: ClientBody) -> None:
        """Move the settings to where the resolver reads them. The middleware does no more."""

    def error(self, refusal: HTTPError) -> Json:
        return error_body(self.respelt(refusal))

    def respelt(self, refusal: HTTPError) -> HTTPError:
        if (own := self.own_keys.get(refusal.param or "")) is None:
            return refusal
        message = f"{refusal} (this API has {refusal.param} as {own})"
        return HTTPError(refusal.status, message, own, kind=refusal.kind, code=refusal.code)


def request_with(optional: Json | None = None, **content: Json) -> Json:
    """The schema of our settings, beside some content."""
    return {"allOf": [ref("Request"), record(content, optional)]}


def late_notices(end: End) -> Json:
    """For a stream's last event, since its headers have long gone."""
    return as_member(end.notices)


def as_member(notices: Sequence[Notice]) -> Json:
    return {"notices": [notice.to_dict() for notice in notices]} if notices else {}
