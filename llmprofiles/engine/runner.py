"""The Runner: one loaded model that generates with any resolution."""

import contextlib
import functools
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from llmprofiles.base.errors import HOSTS_OWN, ConfigError, EngineError, Notice, Problem
from llmprofiles.core.resolution import Resolution
from llmprofiles.engine import chat, native
from llmprofiles.engine.batch import Batch
from llmprofiles.engine.bounds import CACHE_MIB, PARALLEL
from llmprofiles.engine.chat_prompt import chat_prompt
from llmprofiles.engine.context import Context
from llmprofiles.engine.gbnf_matcher import GbnfMatcher, GrammarProcess
from llmprofiles.engine.generation import Generation, Observer
from llmprofiles.engine.grammar import Grammar
from llmprofiles.engine.native import lib
from llmprofiles.engine.preview import Preview, Tracer
from llmprofiles.engine.prompt import Prompt, as_text, encode_prompt, is_chat
from llmprofiles.engine.receipt import (
    VERSION,
    Receipt,
    StoredEngine,
    StoredModel,
    StoredPrompt,
    StoredResolution,
    StoredThinking,
    hash_model,
)
from llmprofiles.engine.reply_start import carry, check_start
from llmprofiles.engine.sampler import Sampler
from llmprofiles.engine.stages import StageFactory, check_ids
from llmprofiles.engine.thinking import Thinking
from llmprofiles.engine.thought_formats import ThoughtPlan
from llmprofiles.models.fetch import fetch_model
from llmprofiles.settings.config import MOST_PROBS, RuntimeConfig, SamplingConfig
from llmprofiles.settings.fields import FIXED_AT_LOAD
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.settings.thinking import TEMPLATE_KEY, only_in_chats

if TYPE_CHECKING:
    from llmprofiles.engine.schema_matcher import SchemaMatchers


def model_path(runtime: RuntimeConfig) -> Path:
    """The GGUF file of `runtime.model`, which is fetched first if need be."""
    return fetch_model(runtime.model, cache=runtime.cache)


class Runner:
    """Loads `runtime.model`, fetching it first if need be. Close it to free the model.

    It runs one generation at a time: starting another cancels one that is unfinished.
    `f32_cache` trades speed and memory for logits that agree closely between llama.cpp builds.
    """

    def __init__(self, runtime: RuntimeConfig, *, f32_cache: bool = False) -> None:
        self.runtime, self._f32_cache = runtime, f32_cache
        self.model_path = model_path(runtime)
        self._context = context = Context(self.model_path, runtime, f32_cache=f32_cache)
        self._grammars = GrammarProcess(self.model_path)
        self._schemas: SchemaMatchers | None = None
        self._own_template = context.chat_template
        self.chat_template = runtime.chat_template or self._own_template
        self.n_ctx = context.n_ctx
        self.n_vocab = context.vocabulary.size
        self.notices = tuple(_load_notices(runtime, context))
        if runtime.chat_template:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._template(runtime).check()
                on_failure.pop_all()

    def generate(
        self,
        prompt: Prompt,
        resolution: Resolution,
        *,
        cancel: threading.Event | None = None,
        reply_start: str = "",
    ) -> Generation:
        """Start a stream for raw text, token ids or chat messages.

        Bad input raises ConfigError here, and decoding begins with the first chunk.
        `reply_start` is an end of the prompt that a grammar or schema reads as part of the reply.
        """
        check_start(reply_start, prompt)
        return self.begin(prompt, resolution, cancel=cancel, reply_start=reply_start)

    def generate_many(
        self,
        jobs: Iterable[tuple[Prompt, Resolution]],
        *,
        parallel: int = PARALLEL,
        cache_mib: int = CACHE_MIB,
        cancel: threading.Event | None = None,
    ) -> Batch:
        """Decode up to `parallel` jobs at once, and give each finished generation in order.

        `jobs` is read as slots come free. Batches round differently, so only a `parallel` of 1
        gives exactly the text of a single run.
        """
        begun = (self.begin(prompt, resolution, cancel=cancel) for prompt, resolution in jobs)
        return self.batch(begun, parallel, cache_mib, cancel)

    def preview(
        self,
        prompt: Prompt,
        resolution: Resolution,
        *,
        top: int = 10,
        steps: int = 0,
        cancel: threading.Event | None = None,
        reply_start: str = "",
    ) -> Preview:
        """The next token's distribution after each stage, and over `steps` tokens what each did.

        The prompt's logits are kept, so a preview of the same prompt decodes nothing.
        """
        check_start(reply_start, prompt)
        tracer = Tracer(self._context.vocabulary, top)
        n_predict = resolution.config.n_predict
        length = max(1, steps if n_predict < 0 else min(steps, n_predict))
        changes = {"n_predict": length, "n_probs": 0, "cache_prompt": True}
        with self.begin(
            prompt, resolution, changes, cancel, tracer.observe, reply_start=reply_start
        ) as generation:
            generation.wait()
        if generation.finish_reason == "cancelled":
            raise EngineError("the preview was cancelled")
        return tracer.result(generation, followed=steps > 0)

    def receipt(self, generation: Generation) -> Receipt:
        """All that `replay` needs to repeat a generation that has ended."""
        if generation.finish_reason not in ("stop", "length"):
            hint = "run it to its end first, as wait() does"
            raise ConfigError(Problem("an unfinished generation has no receipt", hint=hint))
        if generation.is_batched:
            message = "a generation from a batch has no receipt, as a replay rounds differently"
            raise ConfigError(Problem(message, hint="run it alone, or with parallel=1"))
        resolution, prompt = generation.resolution.to_dict(), generation.prompt
        model = ModelRef.of(self.runtime.model)
        name = str(self.model_path.absolute()) if self.model_path == model.path else model.shown
        resolution["runtime"] |= {
            f: getattr(self.runtime, f) for f in FIXED_AT_LOAD if f != "model"
        }
        plan = generation.thought_plan
        has_schema = generation.resolution.config.json_schema is not None
        return Receipt(
            version=VERSION,
            resolution=StoredResolution(**resolution),
            seed=generation.seed,
            prompt=StoredPrompt(
                text=as_text(prompt, self.detokenize),
                raw=not is_chat(generation.prompt),
                tokens=list(generation.prompt_tokens),
                reply_start=generation.reply_start,
            ),
            model=StoredModel(name=name, sha256=self.model_hash),
            engine=StoredEngine(
                version=native.version(),
                features=native.features(),
                schema_matcher=self._schemas.name if self._schemas and has_schema else None,
            ),
            tokens=generation.tokens,
            text=generation.text,
            finish_reason=generation.finish_reason,
            own_fields=list(generation.resolution.fields.added),
            cached_tokens=generation.cached_tokens,
            f32_cache=self._f32_cache,
            thinking=StoredThinking(**plan._asdict()) if plan else None,
            reasoning=generation.reasoning,
        )

    def tokenize(self, text: str) -> list[int]:
        self._context.check_open()
        return self._context.vocabulary.tokenize(text)

    def detokenize(self, tokens: Sequence[int]) -> str:
        self._context.check_open()
        check_ids(tokens, self._context.vocabulary, "tokens")
        return self._context.vocabulary.detokenize(tokens)

    def close(self) -> None:
        """Cancel any generation, and free the model."""
        self._context.close()
        self._grammars.close()
        if self._schemas:
            self._schemas.process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def begin(
        self,
        prompt: Prompt,
        resolution: Resolution,
        changes: dict[str, Any] | None = None,
        cancel: threading.Event | None = None,
        observe: Observer | None = None,
        plan: ThoughtPlan | None = None,
        reply_start: str = "",
    ) -> Generation:
        """`generate`, for this package's own tools. `changes` must leave the chain as it is.

        `plan` is for the tokens of a chat that was rendered earlier.
        """
        context = self._context
        config = resolution.config.model_copy(update=changes) if changes else resolution.config
        with context.lock, _placed(resolution):
            context.check_open()
            notices = list(self._request_notices(prompt, resolution, config))
            tokens, plan, told = self.encode(prompt, resolution, plan)
            notices += told
            factory = StageFactory(config, context, notices)
            grammar = self._grammar(factory)
            start = carry(grammar, reply_start, context.vocabulary, plan) if grammar else ""
            thinking = Thinking(plan, context.vocabulary, grammar) if plan else None
            sampler = Sampler(resolution.chain, factory, tokens, grammar, thinking)
            return Generation(context, sampler, prompt, tokens, resolution, cancel, observe, start)

    def check(self, resolution: Resolution) -> list[Notice]:
        """What this model makes of the settings alone. It waits for no generation."""
        with _placed(resolution):
            self._context.check_open()
            factory = StageFactory(resolution.config, self._context, [])
            _check_can_finish(factory)
            return factory.notices

    def batch(
        self,
        begun: Iterator[Generation],
        parallel: int,
        cache_mib: int,
        cancel: threading.Event | None = None,
    ) -> Batch:
        """`generate_many`, for what `begin` makes."""
        return Batch(self._context, begun, parallel, cache_mib, cancel)

    def encode(
        self, prompt: Prompt, resolution: Resolution, plan: ThoughtPlan | None = None
    ) -> tuple[tuple[int, ...], ThoughtPlan | None, list[Notice]]:
        """The part of `begin` that depends on the prompt."""
        context = self._context
        context.check_open()
        if not is_chat(prompt):
            tokens = encode_prompt(prompt, context.vocabulary, context.n_ctx)
            return tokens, plan, [] if plan else list(_raw_notices(resolution))
        text, plan, notices = chat_prompt(self._template(resolution.runtime), prompt, resolution)
        return encode_prompt(text, context.vocabulary, context.n_ctx, "messages"), plan, notices

    @functools.cached_property
    def model_hash(self) -> str:
        return hash_model(self.model_path)

    def _template(self, runtime: RuntimeConfig) -> chat.ChatTemplate:
        source = runtime.chat_template or self._own_template or chat.FALLBACK
        return chat.ChatTemplate(source, self._context.vocabulary, runtime.system_prompt)

    def _grammar(self, factory: StageFactory) -> Grammar | None:
        config = factory.config
        _check_can_finish(factory)
        if config.json_schema is not None:
            if self._schemas is None:  # Its libraries load only for those who use a schema.
                from llmprofiles.engine.schema_matcher import SchemaMatchers

                self._schemas = SchemaMatchers(self._context.vocabulary)
            matcher = self._schemas.start(config.json_schema)
            factory.notices += matcher.notices
            return matcher
        return None if config.grammar is None else GbnfMatcher(self._grammars, config.grammar)

    def _request_notices(
        self, prompt: Prompt, resolution: Resolution, config: SamplingConfig
    ) -> Iterator[Notice]:
        runtime = resolution.runtime
        for field in FIXED_AT_LOAD:
            differs = getattr(runtime, field) != getattr(self.runtime, field)
            if differs and resolution.provenance[field].layer != "default":
                yield Notice("no_effect", field, f"{field} takes effect when a model is loaded")
        for field in resolution.fields.added:
            if (origin := resolution.origin(field)).chosen:
                message = f"{field} is no setting of this engine, so it is left to the application"
                yield Notice("unsupported", field, message, origin, code=HOSTS_OWN)
        if config.n_probs > MOST_PROBS:
            yield Notice("adjusted", "n_probs", f"n_probs reports at most {MOST_PROBS} tokens")
        if is_chat(prompt) and not (runtime.chat_template or self._own_template):
            message = f"the model has no chat template, so {chat.FALLBACK} is used"
            yield Notice("info", "chat_template", message)


def _check_can_finish(factory: StageFactory) -> None:
    config = factory.config
    if config.json_schema is None and config.grammar is None:
        return
    ends = factory.vocabulary.end_tokens.difference(factory.vocabulary.suppressed)
    if any(factory.biases.get(token) == -math.inf for token in ends):
        field = "grammar" if config.json_schema is None else "json_schema"
        ban = "ignore_eos" if config.ignore_eos else "logit_bias"
        message = f"{ban} bans the end of text, so the {field} could never finish"
        raise ConfigError(Problem(message, field=ban, hint="drop one of the two"))


def _raw_notices(resolution: Resolution) -> Iterator[Notice]:
    yield from only_in_chats(resolution.config)
    if resolution.template_arguments:
        message = f"{TEMPLATE_KEY} has no effect: only a chat has a template"
        yield Notice("no_effect", TEMPLATE_KEY, message)


def _load_notices(runtime: RuntimeConfig, context: Context) -> Iterator[Notice]:
    if runtime.n_gpu_layers > 0 and not lib.llama_supports_gpu_offload():
        message = "n_gpu_layers has no effect: this build of llama-cpp-python has no GPU to use"
        yield Notice("no_effect", "n_gpu_layers", message)
    if context.n_ctx < runtime.n_ctx != RuntimeConfig.model_fields["n_ctx"].default:
        message = f"n_ctx is {context.n_ctx}, not {runtime.n_ctx}: the model was trained on no more"
        yield Notice("adjusted", "n_ctx", message)
    if runtime.context_shift and not context.can_shift:
        message = "context_shift has no effect: this model's cache cannot be shifted"
        yield Notice("no_effect", "context_shift", message)
    elif runtime.context_shift and context.n_ctx == context.n_ctx_train:
        message = "context_shift has no effect: n_ctx already covers the model's training context"
        yield Notice("no_effect", "context_shift", message)


@contextlib.contextmanager
def _placed(resolution: Resolution) -> Iterator[None]:
    """Point each problem with a setting at the place where it was set."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(*(_place(problem, resolution) for problem in error.problems)) from None


def _place(problem: Problem, resolution: Resolution) -> Problem:
    if problem.origin or problem.field is None or problem.field not in resolution.provenance:
        return problem
    origin = resolution.provenance[problem.field].origin
    return problem if origin.layer == "default" else problem._replace(origin=origin)
