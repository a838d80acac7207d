"""The back end that runs the model in this process."""

import asyncio
import math
import threading
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, get_args

from llmprofiles.base.errors import ConfigError, HTTPError, Notice, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core import content
from llmprofiles.core.content import Form, Json
from llmprofiles.core.events import UNLIKELY, Delta, End, Event, Start
from llmprofiles.core.layer import Layer
from llmprofiles.core.resolution import Resolution
from llmprofiles.core.stack import Stack
from llmprofiles.resolver import Resolver
from llmprofiles.server.backends.backend import Backend, Events, Located, Planners
from llmprofiles.server.backends.worker import Worker
from llmprofiles.server.calls import Call, Outline, Plan
from llmprofiles.server.config import EMBEDDED
from llmprofiles.server.metrics import Metrics
from llmprofiles.server.router import Offer
from llmprofiles.server.wire import Report
from llmprofiles.settings.fields import FIXED_AT_LOAD
from llmprofiles.settings.model_ref import show_model
from llmprofiles.settings.scalars import is_blank, words
from llmprofiles.settings.thinking import MODES
from llmprofiles.tools.ollama.server import ONLY_OLLAMAS

if TYPE_CHECKING:
    from llmprofiles.engine import Candidate, Generation, Preview, Runner, Token

_TRIAL_PROMPTS: tuple[Any, ...] = ([{"role": "user", "content": "Hi"}], "Hi")
_REFUSED = {
    "audio": "make audio",
    "echo": "echo the prompt",
    "grammar_lazy": "wait for a trigger before a grammar",
    "image_data": "read images",
    "images": "read images",
    "lora": "apply adapters",
    "suffix": "fill in before a suffix",
}
_IGNORED = words("n_cache_reuse n_indent prediction response_fields t_max_predict_ms")


class _Planner:
    def __init__(self, offer: Offer, runner: "Runner") -> None:
        self.offer, self._runner = offer, runner

    def plan(self, settings: Json, outline: Outline) -> Plan:
        resolution = self.offer.resolver.resolve(settings)
        notices = [*resolution.notices, *self._runner.notices, *self._runner.check(resolution)]
        ollamas = (key for key in ONLY_OLLAMAS if not is_blank(settings.get(key)))
        for key in sorted([*filter(settings.get, _IGNORED), *ollamas]):
            message = f"{quote(key)} is ignored: the embedded engine has no such setting"
            notices.append(Notice("unsupported", key, message, Origin("request", key)))
        return Plan(resolution, resolution.config, Report.of(notices))


class Embedded(Backend):
    name, forms = EMBEDDED, get_args(Form)

    def __init__(self, runner: "Runner", loaded: Stack, metrics: Metrics, max_queue: int) -> None:
        self.worker = Worker(runner, max_queue)
        self._loaded = loaded
        self._metrics = metrics
        self._model = show_model(runner.runtime.model, folders=False)
        self._planner = Planners(lambda offer, _: _Planner(offer, runner)).get

    @property
    def in_flight(self) -> int:  # type: ignore[override]
        return self.worker.tasks

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await asyncio.to_thread(self.worker.close)

    async def locate(self, form: Form, body: Json, offer: Offer) -> Located:
        return Located(self._planner(offer), self._model, offer.name or self._model)

    async def props(self, call: Call) -> Json:
        return {"n_ctx": self.worker.runner.n_ctx}

    @property
    def listed(self) -> list[str]:
        return [self._model]

    async def preview(self, call: Call, top: int, steps: int) -> "Preview":
        prompt = _prompt(call, self.worker.runner.n_ctx)

        def task(runner: "Runner", cancel: threading.Event) -> "Preview":
            return runner.preview(
                prompt,
                call.resolution,
                top=top,
                steps=steps,
                cancel=cancel,
                reply_start=_start(call),
            )

        with self.worker.submit(task) as future:
            return await future

    async def generate(self, call: Call) -> Events:
        prompt = _prompt(call, self.worker.runner.n_ctx)
        # Unbounded, so that a slow reader cannot hold the engine. The context bounds a reply.
        outbox: asyncio.Queue[Event | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        begun: list[Generation] = []

        def task(runner: "Runner", cancel: threading.Event) -> None:
            with runner.generate(
                prompt, call.resolution, cancel=cancel, reply_start=_start(call)
            ) as generation:
                begun.append(generation)
                events = _events(generation, call)
                for event in events if call.streamed else list(events):
                    loop.call_soon_threadsafe(outbox.put_nowait, event)
                self._metrics.count_tokens(len(generation.prompt_tokens), len(generation.details))

        with self.worker.submit(task) as future:
            future.add_done_callback(lambda _: outbox.put_nowait(None))
            try:
                while (event := await outbox.get()) is not None:
                    yield event
                future.result()
            finally:
                for generation in begun:  # A reply that ends early has used tokens too.
                    call.tally.tokens = (len(generation.prompt_tokens), len(generation.details))

    def check(self, offer: Offer) -> None:
        """Raise what only the model can tell, such as a token id outside its vocabulary."""
        resolver, request = offer.resolver, {"model": self._model}
        self._try(resolver.resolve(request))
        for mode in MODES if resolver.stack.blocks else ():
            try:
                resolution = resolver.resolve(request | {"reasoning": mode})
            except ConfigError:  # A limit refuses the mode, so no request runs in it.
                continue
            self._try(resolution)

    def adapt(self, stack: Stack) -> Stack:
        """`stack`, with what was fixed when the model loaded in place of what it now asks for."""
        then, now = self._load_settings(self._loaded), self._load_settings(stack)
        stack = stack._replace(model=self._loaded.model)
        runtime, notices = self.worker.runner.runtime, []
        for field, (value, origin) in now.items():
            if value != getattr(runtime, field) and (field not in then or value != then[field][0]):
                message = f"{field} ({origin.short}) has no effect: it is fixed at the start"
                notices.append(Notice("no_effect", field, message, origin))
        if then == now:
            return stack
        stack = stack.without(FIXED_AT_LOAD)
        return stack._replace(profiles=(Layer(then, notices=tuple(notices)), *stack.profiles))

    def _try(self, resolution: Resolution) -> None:
        for prompt in _TRIAL_PROMPTS:
            try:  # Nothing is decoded, so a generation that is running goes on undisturbed.
                return self.worker.runner.generate(prompt, resolution).close()
            except ConfigError as error:
                if error.problems[0].field not in ("messages", "prompt"):
                    raise
        return None

    def _load_settings(self, stack: Stack) -> dict[str, Any]:
        if stack.blocks:  # They go by the model that runs, even if the stack now names another.
            applied = Resolver(stack.without(["model"])).resolve({"model": self._model}).stack
            stack = stack.only({condition for block in applied.blocks for condition in block})
        layers = (*stack.profiles, *stack.env, stack.cli)
        return {f: x.settings[f] for x in layers for f in FIXED_AT_LOAD if f in x.settings}


def _events(generation: "Generation", call: Call) -> Iterator[Event]:
    from llmprofiles.engine.token_by_token import token_by_token

    early, prompt_tokens = tuple(generation.notices), len(generation.prompt_tokens)
    yield Start([notice for notice in early if notice not in call.notices], prompt_tokens)
    for chunk in token_by_token(generation) if call.plan.config.n_probs else generation:
        text, (token,) = chunk
        top = {"top_logprobs": list(map(_logprob, _rivals(token, call.form)))}
        logprobs = [] if token.prob is None else [_logprob(token) | top]
        yield Delta(
            text, logprobs, chunk.reasoning, token_ids=[token.id], is_end_token=token.is_end
        )
    yield End(
        "stop" if generation.finish_reason == "stop" else "length",
        prompt_tokens,
        len(generation.details),
        generation.cached_tokens,
        generation.notices[len(early) :],
        generation.stop_word,
        generation.truncated,
        generation.seed,
        generation.timings,
    )


def _rivals(token: "Token", form: Form) -> "Iterable[Candidate]":
    if form != "text":
        return token.top
    # That route maps a text to its chance, so of tokens that read alike the likeliest stands.
    by_text: dict[str, Candidate] = {}
    for rival in token.top:
        by_text.setdefault(rival.text, rival)
    return by_text.values()


def _logprob(token: "Token | Candidate") -> Json:
    logprob = math.log(token.prob) if token.prob else UNLIKELY
    return {"id": token.id, "token": token.text, "bytes": list(token.bytes), "logprob": logprob}


def _prompt(call: Call, n_ctx: int) -> Any:
    body = call.body
    for key, task in _beyond_the_engine(call):
        hint = "leave it out, or put this server in front of another with --upstream"
        raise HTTPError(400, f"{key}: the embedded engine cannot {task}; {hint}", key)
    key = "messages" if call.form == "chat" else "prompt"
    prompt = content.messages_of(body) if key == "messages" else content.prompts(body.get(key))[0]
    parts = prompt if isinstance(prompt, list) else [prompt]
    if len(parts) >= n_ctx:  # The engine would find out, but hold up the queue for it.
        size = f"{len(parts):,} parts, which leaves no room in a context of {n_ctx:,} tokens"
        raise HTTPError(400, f"the prompt has {size}; shorten it, or raise n_ctx (-c)", key)
    if key == "prompt" and (type(prompt) is int or not {*map(type, parts)} <= {str, int}):
        raise HTTPError(400, f"prompt must be text or token ids, not {quote(prompt)}", "prompt")
    return prompt


def _start(call: Call) -> Any:
    start = call.body.get("reply_start")
    return "" if start is None else start


def _beyond_the_engine(call: Call) -> Iterator[tuple[str, str]]:
    body = call.body
    if tools := content.tools_key(body):
        yield tools, "call tools"
    key, count = content.choices(body)
    if count > 1:
        yield key, f"give more than one reply, and {key} is {count}"
    if call.form != "chat" and len(content.prompts(body.get("prompt"))) > 1:
        yield "prompt", "take more than one prompt"
    yield from ((key, task) for key, task in _REFUSED.items() if body.get(key))
