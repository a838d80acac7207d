"""Answers from someone's own server. The gateway's planner makes the requests."""

import asyncio
import collections
import itertools
import json
import queue
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from llmprofiles.base.errors import ConfigError, EngineError, HTTPError, Notice, Problem, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.content import Form, Json
from llmprofiles.core.differences import acting_values
from llmprofiles.core.events import Delta, End
from llmprofiles.core.layer import Layer
from llmprofiles.core.resolution import Resolution
from llmprofiles.core.stack import Stack
from llmprofiles.engine.bounds import WAITING_PER_SLOT
from llmprofiles.evals.answerer import Answer, Config, Job, Preflight
from llmprofiles.evals.case_file import CaseFile, check_is_text
from llmprofiles.resolver import Resolver
from llmprofiles.server.backends.planner import ServerPlanner, on_top_of, outgoing
from llmprofiles.server.backends.thought_watch import ThoughtWatch
from llmprofiles.server.calls import Call, Outline, Plan, Reading, Tally
from llmprofiles.server.offers import Offer
from llmprofiles.tools.common.openai_compatible import CONTENT
from llmprofiles.tools.common.server import ServerKind, ServerSettings
from llmprofiles.upstream.client import BlockingClient, Reply, RequestFailed

PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0)
"""Seconds before each new try at a server that is busy."""
_BUSY = (429, 503)
_ABOUT_THE_CASE = (400, 413, 422)
_NOT_SETTINGS = CONTENT | {"stream", "stream_options", "n", "n_cmpl"}
_KEYED_AT_THEIR_DEFAULTS = {"llama.cpp": {"n_keep", "cache_prompt"}}
"""The server hides these, but the keys of version 1 of the results hold them all the same."""
_Task = tuple[Job, Future[Answer]]


def root_url(text: str, server: ServerKind) -> str:
    """As the gateway does, this takes an address without its scheme, or with `/v1`."""
    url = text.strip()
    return server.root_of(url if "://" in url else f"http://{url}")


class UpstreamAnswerer:
    def __init__(
        self, client: BlockingClient, server: ServerKind, parallel: int, request: Json, raw: bool
    ) -> None:
        self.notices: list[Notice] = []
        self.evaluated_tokens = None
        self._client, self._server, self._parallel = client, server, parallel
        self._request = {key: x for key, x in request.items() if key not in _NOT_SETTINGS}
        check_is_text(self._request, Origin("cli", "--request"))
        self._form: Form = "text" if raw else "chat"
        self._model: str | None = None
        self._running: str | None = None
        self._theirs = ServerSettings(server.tool)
        self._planners: dict[str, ServerPlanner] = {}
        self._job_planners: dict[str, ServerPlanner] = {}
        """A job's seed is no client's wish, so these hold it to no limit."""

    def ask_server(self, stack: Stack, model_defaults: bool) -> None:
        """Ask the server for the model that `stack` names, and for its own settings."""
        named = Resolver(stack).resolve()
        self._model = None if named.origin("model").layer == "default" else named.runtime.model
        asyncio.run(self._ask(stack, model_defaults))

    def resolve(self, name: str, stack: Stack) -> Resolution:
        """The config of this name. The server's own settings take the place of a model's."""
        stack = on_top_of(self._theirs, Resolver(stack))._replace(assumed_model=self._running)
        self._planners[name] = planner = self._planner(stack)
        self._job_planners[name] = self._planner(_with_any_seed(stack))
        planner.check()
        return self._plan(planner, {}).resolution

    def check(self, config: Config, cases: CaseFile) -> Preflight:
        resolution = config.resolution
        plan = self._plan(self._planners[config.name], config.changes)
        if plan.is_empty:
            message = "servers read n_predict 0 as one token, or as no limit"
            origin = resolution.origin("n_predict")
            raise ConfigError(Problem(message, origin, "n_predict", "give 1 or more"))
        return Preflight(list(plan.report.notices), self._fingerprints(config))

    def _fingerprints(self, config: Config) -> list[str]:
        """Spell out every value that runs, whether it is sent or the server applies it itself.

        A file of results is keyed by these texts, so they are part of its format.
        """
        resolution = config.resolution
        hidden = self._theirs.hidden - _KEYED_AT_THEIR_DEFAULTS.get(self._server.name, set())
        theirs = self._theirs._replace(applies_its_own=False, hidden=hidden)
        planner = ServerPlanner(self._planners[config.name].offer, self._server, theirs)
        plan = self._plan(planner, config.changes)
        # A value that is left to the server may be any, and so is like no value that is sent.
        acting = [acting_values(resolution, config.changes), sorted(plan.unknown)]
        sent = [plan.settings.decode(), resolution.config.seed, resolution.runtime.system_prompt]
        return [json.dumps(acting), json.dumps(sent)]

    def answer(self, jobs: Iterator[Job]) -> Generator[Answer, None, None]:
        tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        owed: collections.deque[Future[Answer]] = collections.deque()
        ended = threading.Event()
        # A pool's threads would hold up Ctrl-C until their replies came.
        for _ in range(self._parallel):
            threading.Thread(target=self._work, args=(tasks, ended), daemon=True).start()
        try:
            while True:
                for job in itertools.islice(jobs, self._parallel * WAITING_PER_SLOT - len(owed)):
                    owed.append(Future())
                    tasks.put((job, owed[-1]))
                if not owed:
                    return
                yield owed.popleft().result()
        finally:
            ended.set()
            for _ in range(self._parallel):
                tasks.put(None)

    def describe(self) -> dict[str, Any]:
        return {"name": self._running, "upstream": self._client.url, "kind": self._server.name}

    async def _ask(self, stack: Stack, model_defaults: bool) -> None:
        server, look_up = self._server, self._look_up
        theirs = await server.read_settings(look_up, "", stack.fields, model_defaults)
        if theirs.by_model and not self._model and server.picks_a_model:
            if not (models := await server.read_models(look_up)):
                raise EngineError(f"{self._client.url} has no models")
            self._model = min(models)
            if len(models) > 1:
                message = f"no model is named, so {quote(self._model)} runs, the first by name"
                self.notices.append(Notice("info", "model", message))
        if not self._model and (theirs.by_model or server.needs_model):
            raise ConfigError(Problem("the server needs a model's name", hint="give --model"))
        if theirs.by_model and self._model:
            theirs = await server.read_settings(look_up, self._model, stack.fields, model_defaults)
            self._running = self._model
        else:
            self._running = theirs.props.get("model_path") or self._model
        self._running = self._running or next(iter(await server.read_models(look_up)), None)
        self._theirs = theirs

    async def _look_up(self, route: str, body: Json | None) -> Json:
        try:
            return self._client.json(self._path(route), body)
        except RequestFailed as error:  # A kind of server tells a missing route by its status.
            raise HTTPError(error.status or 502, str(error)) from None

    def _path(self, route: str) -> str:
        return self._server.route_under(urlsplit(self._client.url).path, route)

    def _work(self, tasks: "queue.SimpleQueue[_Task | None]", ended: threading.Event) -> None:
        while not ended.is_set() and (task := tasks.get()):
            job, future = task
            try:
                future.set_result(self._answer(job, ended))
            except Exception as error:  # The reader meets it in its turn.
                future.set_exception(error)
                return

    def _answer(self, job: Job, ended: threading.Event) -> Answer:
        seed = job.seed if "seed" in self._theirs.tool.keys else None
        planner = self._job_planners[job.config.name]
        changes = job.config.changes | ({} if seed is None else {"seed": seed})
        try:
            reply = self._send(self._body(planner, job.case.prompt, changes), ended)
        except HTTPError as refusal:
            return Answer("", "", None, 0, seed, "error", error=str(refusal))
        if reply.status != 200:
            message = f"{self._client.url} answered {reply.status}: {reply.reason}"
            if reply.status in _ABOUT_THE_CASE or (
                reply.status == 500 and self._still_answers(job, ended)
            ):
                return Answer("", "", None, 0, seed, "error", error=message)
            raise RequestFailed(message, reply.status)
        events = list(self._server.reader().whole(reply.text.encode()))
        deltas = [event for event in events if isinstance(event, Delta)]
        if not all(
            isinstance(part, str) for delta in deltas for part in (delta.text, delta.thinking)
        ):
            raise RequestFailed(f"{self._client.url} did not answer in text; check --upstream-kind")
        text, thought = "".join(d.text for d in deltas), "".join(d.thinking for d in deltas)
        end = next(x for x in map(ThoughtWatch().passing, events) if isinstance(x, End))
        count = end.completion_tokens if isinstance(end.completion_tokens, int) else 0
        return Answer(text, thought, None, count, seed, end.finish_reason, notices=end.notices)

    def _still_answers(self, job: Job, ended: threading.Event) -> bool:
        """llama-server answers 500 to a draw with a broken character, and would again on resume."""
        planner = self._planner(Stack(job.config.resolution.fields, self._theirs.model))
        prompt = [{"role": "user", "content": "Hi"}] if self._form == "chat" else "Hi"
        plain = self._body(planner, prompt, {"temperature": 0, "n_predict": 1})
        return self._send(plain, ended).status == 200

    def _planner(self, stack: Stack) -> ServerPlanner:
        return ServerPlanner(Offer(None, stack, ()), self._server, self._theirs)

    def _plan(self, planner: ServerPlanner, changes: Json) -> Plan:
        return planner.plan(self._request | changes, Outline(self._form, None, 1))

    def _body(self, planner: ServerPlanner, prompt: Any, changes: Json) -> Json:
        form, plan = self._form, self._plan(planner, changes)
        body = self._request | {"messages" if form == "chat" else "prompt": prompt}
        call = Call(
            form, body, planner.offer, plan, self._model, "", Reading(body), None, "", Tally()
        )
        spelt: Json = json.loads(outgoing(call, self._server))
        return spelt

    def _send(self, body: Json, ended: threading.Event) -> Reply:
        path = self._path(self._server.routes[self._form])
        for pause in PAUSES:
            try:
                if (reply := self._client.send(path, body)).status not in _BUSY:
                    return reply
            except RequestFailed as error:
                if error.status not in _BUSY:
                    raise
            if ended.wait(pause):
                raise EngineError("the run has ended")
        return self._client.send(path, body)


def _with_any_seed(stack: Stack) -> Stack:
    def freed(layer: Layer) -> Layer:
        return layer._replace(limits=tuple(x for x in layer.limits if x.field != "seed"))

    profiles, env = tuple(map(freed, stack.profiles)), tuple(map(freed, stack.env))
    return stack._replace(profiles=profiles, env=env, cli=freed(stack.cli))
