"""The one way from a body to a call, for the embedded server, the gateway and the middleware."""

from collections.abc import Awaitable, Callable, Collection
from typing import Generic, NamedTuple, TypeVar

from llmprofiles.base.errors import HTTPError, Notice, quote
from llmprofiles.core import content
from llmprofiles.core.content import Form, Json
from llmprofiles.parsing.request import check_shape
from llmprofiles.server.calls import Call, Outline, Reading, Tally
from llmprofiles.server.config import ANYONE, ApiKey
from llmprofiles.server.plans import Plans
from llmprofiles.server.reload import ConfigWatcher
from llmprofiles.server.router import Candidate, D, Router
from llmprofiles.settings.scalars import normal

_CONTENT = frozenset({"messages", "prompt", "prompt_embeds", "tools", "functions", "user"})
_ANOTHER_MAY_ANSWER = (404, 429)
_KEEP_ALIVE = "keep_alive"
_ONLY_ADMINS_LOAD = Notice(
    kind="unsupported",
    field=_KEEP_ALIVE,
    message="keep_alive is ignored: only the operator loads and unloads models",
)
_NOT_TRUNCATED = Notice(
    kind="unsupported",
    field="truncation",
    message='"truncation" is ignored: this server shortens no prompt',
)
_T = TypeVar("_T")
_PLAIN_CHAT = Outline("chat", None, 1)


class Visit(NamedTuple, Generic[D]):
    """A caller, with the one config under which all of a request is answered."""

    router: Router[D]
    caller: ApiKey = ANYONE


class Pipeline(Generic[D]):
    def __init__(self, watcher: ConfigWatcher[Router[D]], passed: Collection[str] = ()) -> None:
        """`passed` are keys of a request that nothing reads."""
        self._content = _CONTENT.union(passed)
        self.watcher = watcher
        self._plans, self._version = Plans(), 1

    async def prepare(
        self, reading: Reading, visit: Visit[D] | None = None, *, wrong_profile_status: int = 400
    ) -> tuple[D, Call]:
        """For dry runs and the middleware: what the first place that answers would get."""

        async def pair(destination: D, call: Call) -> tuple[D, Call]:
            return destination, call

        visit = visit or Visit(self.watcher.current)
        return await self.attempt(reading, visit, pair, wrong_profile_status)

    async def attempt(
        self,
        reading: Reading,
        visit: Visit[D],
        begin: Callable[[D, Call], Awaitable[_T]],
        wrong_profile_status: int = 400,
    ) -> _T:
        """`begin` the call at each of its places in turn, until one does not fail."""
        router = visit.router
        if router.version > self._version:  # Old plans would keep their configs in memory.
            self._plans, self._version = Plans(), router.version
        check_shape(reading.body)
        body, notices = (
            _withhold(reading.body, router.withheld) if router.withheld else (reading.body, [])
        )
        if not visit.caller.admin and body.get(_KEEP_ALIVE) is not None:
            body = {key: value for key, value in body.items() if key != _KEEP_ALIVE}
            notices.append(_ONLY_ADMINS_LOAD)
        *others, last = await router.route(body, visit.caller, wrong_profile_status)
        for route in others:
            try:
                return await begin(
                    route.destination, await self._call(route, reading, body, notices)
                )
            except HTTPError as refusal:
                if refusal.status < 500 and refusal.status not in _ANOTHER_MAY_ANSWER:
                    raise
                message = f"{quote(route.label)} failed ({refusal.status}), so the next is used"
                notices.append(Notice("info", "model", message))
        return await begin(last.destination, await self._call(last, reading, body, notices))

    async def _call(
        self, route: Candidate[D], reading: Reading, body: Json, notices: list[Notice]
    ) -> Call:
        destination, offer, label, name, pinned, about_route = route
        form = reading.form or ("text" if "prompt" in body and "messages" not in body else "chat")
        if name:
            body = body | {"model": pinned or name}
        planner, model, shown_model, about_model, running = await destination.locate(
            form, body, offer
        )
        settings = body.copy()
        for key in self._content.intersection(body):
            del settings[key]
        if offer.goes_by_model:
            settings["model"] = pinned or running or model
        plan = await self._plans.get(planner, settings, _outline(form, body))
        if reading.may_truncate and not destination.can_truncate:
            notices = [*notices, _NOT_TRUNCATED]
        if reading.notices or notices or about_route or about_model:
            plan = plan.with_notices([*reading.notices, *notices, *about_route, *about_model])
        shown_model = name or shown_model
        return Call(
            form, body, planner.offer, plan, model, shown_model, reading, name, label, Tally()
        )


def _withhold(body: Json, keys: Collection[str]) -> tuple[Json, list[Notice]]:
    found = [key for key in body if normal(key.casefold()) in keys]
    notices = [
        Notice("unsupported", key[:64], f"{quote(key)} is ignored: this server withholds it")
        for key in found
        if body[key] is not None
    ]
    return {key: value for key, value in body.items() if key not in found}, notices


def _outline(form: Form, body: Json) -> Outline:
    if form == "chat":
        has_tools = "tools" in body or "functions" in body
        return Outline(form, content.tools_key(body), 1) if has_tools else _PLAIN_CHAT
    given = (body[key] for key in ("prompt", "prompt_embeds") if body.get(key) is not None)
    return Outline(form, None, max(1, sum(len(content.prompts(prompt)) for prompt in given)))
