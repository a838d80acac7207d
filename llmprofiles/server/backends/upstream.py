"""The back end that sends each request on to another server."""

import asyncio
import codecs
import logging
from collections.abc import AsyncIterator, Awaitable, Hashable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any

from llmprofiles.base.errors import ConfigError, HTTPError, Notice, printable, quote
from llmprofiles.core.content import Form, Json, choices
from llmprofiles.core.events import Delta, Relayed, Start
from llmprofiles.server.backends.backend import (
    Backend,
    Events,
    Located,
    Planners,
    no_tokens,
)
from llmprofiles.server.backends.client import Client, parse_url
from llmprofiles.server.backends.lookups import Lookups
from llmprofiles.server.backends.planner import SET_HERE, ServerPlanner, on_top_of, outgoing
from llmprofiles.server.backends.pool import FAILURES, Reply
from llmprofiles.server.backends.relay import Relay
from llmprofiles.server.backends.request_keys import UnknownKeys
from llmprofiles.server.backends.secrets import quotes
from llmprofiles.server.backends.thought_watch import ThoughtWatch
from llmprofiles.server.backends.token_counter import ESTIMATED, TokenCounter
from llmprofiles.server.backends.upstream_streams import joined, lines_of, relayed, translated
from llmprofiles.server.calls import Call
from llmprofiles.server.config import UpstreamConfig
from llmprofiles.server.faults import busy, public_text
from llmprofiles.server.router import Offer
from llmprofiles.server.timeouts import Within
from llmprofiles.server.wire import dumps
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.thinking import CUT_SHORT
from llmprofiles.tools.common.server import (
    EMBEDDINGS,
    ServerSettings,
    not_json,
    read_json,
    read_object,
)
from llmprofiles.tools.registry import SERVERS

log = logging.getLogger("llmprofiles.server")

_LONGEST_MODEL = 1024
_MOST_IN_FLIGHT = 1024
_PROBE_SECONDS, _SERVICE_SECONDS, _PATIENCE_SECONDS = 2, 30, 3


class Upstream(Backend):
    def __init__(self, place: UpstreamConfig, fields: FieldTable) -> None:
        """Raises `ConfigError` for a bad address. It contacts nobody yet."""
        self.server = server = SERVERS[place.kind]
        url = parse_url(place.url.join(""), place.origin)
        url = url.with_user(place.url.user or None).with_password(place.url.password or None)
        model_defaults = place.model_defaults
        self.client = client = Client(url, place.key, place.timeout, server)
        self.name, self.forms = server.name, server.routes
        self.can_truncate = server.other_keys.reads("truncate")
        self.relayed_routes = server.relayed_routes
        self._place, self._is_silent = place, False
        self._room = max(_MOST_IN_FLIGHT if place.max_queue is None else place.max_queue, 1)
        self._unknown_keys = UnknownKeys(
            left_out="always" if place.only_known_keys else "under a limit",
            passed=place.pass_keys,
            how_to_pass="--pass-key lets it through",
        )
        self._has_advised_on_stops = False
        self._assumed = server.assumed(fields, model_defaults)

        def read_settings(model: str) -> Awaitable[ServerSettings]:
            look_up = partial(client.look_up, may_load=bool(model) and server.loads_when_asked)
            return server.read_settings(look_up, model, fields, model_defaults)

        self._settings = Lookups(read_settings, None if server.must_be_asked else self._assumed)
        self._models = Lookups(lambda _: server.read_models(client.look_up))
        self._planners = Planners(self._new_planner)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watching.cancel()
            self._settings.close()
            self._models.close()
            await self.client.close()

    @property
    def is_up(self) -> bool:
        failure = self._models.failure if self._place.is_watched else None
        is_broken = failure is not None and failure.status >= 500
        return self.client.is_reachable and not (is_broken or self._is_silent)

    @property
    def listed(self) -> list[str]:
        return self._models.last() or []

    async def relist(self) -> None:
        await self._models.renew()

    async def _watch(self) -> None:
        # A service behind TLS is likely someone else's, and need not be asked as often.
        rest = _SERVICE_SECONDS if self.client.address.startswith("https") else _PROBE_SECONDS
        while self._place.is_watched:
            try:
                await asyncio.wait_for(self.relist(), _PATIENCE_SECONDS)
                self._is_silent = False
            except TimeoutError:
                self._is_silent = True
            await asyncio.sleep(rest if self.is_up else _PROBE_SECONDS)

    @property
    def check_basis(self) -> Hashable:
        return self.name, self._place.only_known_keys, self._place.model_defaults

    def check(self, offer: Offer) -> None:
        self._new_planner(offer, self._assumed).check()

    async def locate(self, form: Form, body: Json, offer: Offer) -> Located:
        server, asked = self.server, offer.asked_model(body)
        notices: tuple[Notice, ...] = ()
        if form not in server.routes:
            raise HTTPError(404, f"{server.tool.title} has no such route; use /v1/completions")
        if asked and len(asked) > _LONGEST_MODEL:
            message = f"model {quote(asked)} is longer than the limit of {_LONGEST_MODEL:,}"
            raise HTTPError(400, f"{message} characters", "model")
        model, shown = offer.model or asked, offer.shown_model or asked
        if asked and asked not in (model, shown):
            notices = (_replaced(asked, offer),)
        theirs, key = await self._settings.get(), ""
        if theirs.by_model and not model and server.picks_a_model:
            model, notices = await self._first_model()
            shown = model
        running = None if theirs.by_model else theirs.props.get("model_path")
        if offer.goes_by_model and not (model or running or theirs.by_model or server.needs_model):
            running = next(iter(await self._models.get()), None)  # It runs its first.
        if theirs.by_model and model:
            theirs = await self._settings.get(key := model)
            running = server.plain_name(model)
        elif not offer.model:
            shown = theirs.props.get("model_path") or shown  # It has one, whatever it is called.
        try:
            planner = self._planners.get(offer, theirs, key)
        except ConfigError as error:
            message = f"the upstream's settings do not fit the limits: {public_text(error)}"
            raise HTTPError(502, message) from None
        return Located(planner, model, shown or offer.name or "", notices, running)

    async def would_load(self, offer: Offer, model: str | None) -> bool:
        is_named = bool(offer.model or model) and self.server.loads_when_asked
        return is_named and (await self._settings.get()).by_model

    async def props(self, call: Call) -> Json:
        theirs = await self._settings.get()
        if theirs.by_model and call.model:
            theirs = await self._settings.get(call.model)
        path = call.shown_model if call.model else ""
        return {"total_slots": None, "model_path": path, **theirs.props}

    async def models(self, base: Offer) -> list[str]:
        if base.shown_model:
            return [base.shown_model]
        with suppress(TimeoutError):
            await asyncio.wait_for(self.relist(), _PATIENCE_SECONDS)
        if self._models.last() is None and self._models.failure:
            raise self._models.failure.with_traceback(None)
        return await self._models.get()

    def generate(self, call: Call) -> Events:
        server = self.server
        if call.plan.is_empty:
            return no_tokens()
        if server.needs_model and call.model is None:
            raise HTTPError(400, "model is missing; name one, or start with --model", "model")
        self._advise_on_stops(call)
        if call.reading.relayable and server.relayable:
            return _hiding_system_prompt(self._relayed(call), call)
        key, count = choices(call.body)
        if count > 1:
            raise HTTPError(400, f"{key}: this route gives one reply to a request", key)
        return _hiding_system_prompt(self._translated(call), call)

    async def relay(self, route: str, body: Json, offer: Offer) -> bytes:
        if route != EMBEDDINGS:
            return dumps(await self._ask(route, body))
        route, request = self.server.embedding_request(body, await self._runtime(body, offer))
        return dumps(self.server.embedding_reply(body, await self._ask(route, request)))

    async def _ask(self, route: str, body: Json) -> Json:
        async with self._exchange(route, dumps(body), streamed=False) as reply:
            answer = read_object(await self._whole(reply))
        if "error" in answer:
            self.client.secrets.mask_reply(answer)
        return answer

    async def _runtime(self, body: Json, offer: Offer) -> dict[str, Any]:
        """Return the runtime fields that the operator has set for the model that `body` names."""
        theirs = await self._settings.get()
        model = offer.asked_model(body)
        if theirs.by_model and model and offer.goes_by_model:
            theirs = await self._settings.get(model)
        stack = offer.stack.without(["model"])._replace(model=theirs.model)
        resolution = offer.on(stack).resolver.resolve({"model": model})
        return {
            field: resolution.value(field)
            for field in resolution.fields.runtime
            if resolution.origin(field).layer in SET_HERE
        }

    def _advise_on_stops(self, call: Call) -> None:
        advice = self.server.advice_on_stops
        if not advice or self._has_advised_on_stops or "stop" not in call.resolution.asked:
            return
        if call.resolution.base.origin("stop").layer not in SET_HERE:
            self._has_advised_on_stops = True
            log.warning("notice: %s: %s", self._place.name, advice)

    async def _relayed(self, call: Call) -> Events:
        """Give the client the upstream's own reply, since both speak one API."""
        server = self.server
        asks_usage = self._place.counts_streams and not server.counts_each_choice
        relay = Relay(call, server, self.client.secrets, asks_usage)
        data = outgoing(call._replace(body=relay.body), server)
        streamed = call.streamed or relay.joins_a_stream
        async with self._exchange(server.routes[call.form], data, streamed=streamed) as reply:
            if streamed and not reply.media_type.lower().startswith("text/event-stream"):
                message = "the upstream's reply is not a stream; is --upstream-kind right?"
                raise HTTPError(502, message)
            headers = self.client.passed_headers(reply)
            is_complete = False
            try:
                if call.streamed:
                    yield Start(headers=headers)
                    async for event in relayed(lines_of(self._parts(reply)), relay):
                        yield event
                else:
                    whole = await self._whole_relayed(reply, relay)
                    is_cut = isinstance(whole, dict) and relay.thought_watch.ends_in_thinking(whole)
                    yield Start(notices=[CUT_SHORT] if is_cut else (), headers=headers)
                    yield Relayed(dumps(whole))
                is_complete = True
            finally:
                count = relay.counter.exact()
                if is_complete and count:
                    call.tally.tokens = (count.prompt, count.completion)
                elif streamed:
                    _record_estimate(call, relay.counter, data)

    async def _whole_relayed(self, reply: Reply, relay: Relay) -> Json | list[Json | None]:
        if relay.joins_a_stream:
            return await joined(lines_of(self._parts(reply)), relay)
        whole = read_json((await self._whole(reply)).removeprefix(codecs.BOM_UTF8))
        if isinstance(whole, dict):
            return relay.edit(whole) or {}
        if isinstance(whole, list) and all(isinstance(choice, dict) for choice in whole):
            return [relay.edit(choice) for choice in whole]  # So llama-server lists its choices.
        raise not_json()

    async def _translated(self, call: Call) -> Events:
        """Turn the upstream's reply into events, from which the client's API writes its own."""
        server = self.server
        data = outgoing(call, server)
        watch = ThoughtWatch()
        async with self._exchange(server.routes[call.form], data, streamed=call.streamed) as reply:
            start = Start(headers=self.client.passed_headers(reply))
            if not call.streamed:
                events = list(server.reader().whole(await self._whole(reply)))
                for event in (start, *events):
                    yield watch.passing(event)
                return
            counter = TokenCounter()
            try:
                yield start
                async for event in translated(lines_of(self._parts(reply)), server.reader()):
                    if isinstance(event, Delta) and event.has_text:
                        counter.add_piece()
                    yield watch.passing(event)
            finally:
                if call.tally.tokens is None:
                    _record_estimate(call, counter, data)

    @asynccontextmanager
    async def _exchange(self, route: str, data: bytes, *, streamed: bool) -> AsyncIterator[Reply]:
        """Send a request, and turn each failure in reading its reply into a masked error."""
        if self.in_flight >= self._room:
            raise busy("too many requests are waiting for the upstream")
        client = self.client
        reuse = not (streamed and self.server.drops_streamed_connections)
        self.in_flight += 1
        try:
            with Within(client.timeout):
                reply = await client.send(route, data, reuse=reuse)
            try:
                yield reply
            except HTTPError as refusal:
                raise HTTPError(refusal.status, client.secrets.mask(str(refusal))) from None
            finally:
                reply.connection.release()  # If it is unread, this closes its connection.
        except FAILURES as error:
            raise client.failure(error) from None
        finally:
            self.in_flight -= 1

    async def _whole(self, reply: Reply) -> bytes:
        with Within(self.client.timeout):
            return await self.client.read(reply)

    async def _parts(self, reply: Reply) -> AsyncIterator[bytes]:
        while not reply.content.at_eof():
            with Within(self.client.timeout):  # A slow client is no fault of the upstream's.
                data = await reply.content.readany()
            yield data

    def _new_planner(self, offer: Offer, theirs: ServerSettings) -> ServerPlanner:
        stack = on_top_of(theirs, offer.resolver)
        return ServerPlanner(offer.on(stack), self.server, theirs, self._unknown_keys)

    async def _first_model(self) -> tuple[str, tuple[Notice, ...]]:
        """The model for a request that names none."""
        if not (models := await self._models.get()):
            raise HTTPError(502, "the upstream has no models")
        model = min(models)  # The newest may be listed first, and a pull must not change ours.
        message = f"no model is named, so {quote(model)} runs, the first of {len(models)} by name"
        return model, (Notice("info", "model", message),) if len(models) > 1 else ()


def _replaced(asked: str, offer: Offer) -> Notice:
    origin = offer.resolver.resolve().origin("model")
    message = f"model {quote(asked)} gives way to {quote(offer.shown_model)} ({origin.short})"
    return Notice("adjusted", "model", message, origin)


async def _hiding_system_prompt(events: Events, call: Call) -> Events:
    """An upstream's error may quote the messages, among which is the operator's system prompt."""
    try:
        async with aclosing(events):
            async for event in events:
                yield event
    except HTTPError as refusal:
        system_prompt = call.resolution.runtime.system_prompt
        if not (system_prompt and quotes(str(refusal), system_prompt)):
            raise
        log.warning("%s", printable(str(refusal)))
        message = "the upstream refused the request; its words quote the system prompt"
        raise HTTPError(refusal.status, f"{message}, so they are in the server's log") from None


def _record_estimate(call: Call, counter: TokenCounter, request: bytes) -> None:
    count = counter.estimate(len(request))
    call.tally.tokens = (count.prompt, count.completion)
    call.tally.notices = (*call.tally.notices, ESTIMATED)
