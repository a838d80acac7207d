"""The decode loop: one request's stream of tokens."""

import copy
import json
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, Literal, Self

import numpy as np

from llmprofiles.base.errors import EngineError, Notice, quote
from llmprofiles.core.resolution import Resolution
from llmprofiles.engine.cache import Slot
from llmprofiles.engine.candidates import Logits, highest, softmax
from llmprofiles.engine.context import Context
from llmprofiles.engine.prompt import Prompt
from llmprofiles.engine.sampler import Sampler
from llmprofiles.engine.text_stream import TextStream
from llmprofiles.engine.thinking import Thinking
from llmprofiles.engine.tokens import Candidate, Chunk, ThinkingChunk, Token
from llmprofiles.settings.config import MOST_PROBS
from llmprofiles.settings.thinking import CUT_SHORT

FinishReason = Literal["stop", "length", "cancelled", "error"]
StopType = Literal["eos", "word", "limit", "none"]
Observer = Callable[[Sampler, Logits], None]
"""Called before each pick. The logits stay valid until the token's chunk has been consumed."""

_NO_ANSWER = Notice(
    "info", "reasoning", "the model ended its reply while it was thinking, so there is no answer"
)


class Generation:
    """An iterator of chunks, made by `Runner.generate`. Its attributes fill in as it runs."""

    def __init__(
        self,
        context: Context,
        sampler: Sampler,
        prompt: Prompt,
        prompt_tokens: tuple[int, ...],
        resolution: Resolution,
        cancel: threading.Event | None = None,
        observe: Observer | None = None,
        reply_start: str = "",
    ) -> None:
        self.resolution = resolution
        self.prompt = copy.copy(prompt)  # The caller may add turns.
        self.prompt_tokens = prompt_tokens
        self.reply_start = reply_start
        """The part of the answer that the prompt holds, and that the grammar has read."""
        self.seed = sampler.factory.seed
        self.notices = sampler.factory.notices
        self.details: list[Token] = []
        self.cached_tokens = 0
        self.reasoning_tokens = 0
        """How many of the tokens came before the answer: the thinking and its marks."""
        self.thought_plan = sampler.thinking.plan if sampler.thinking else None
        self.finish_reason: FinishReason | None = None
        self.stop_type: StopType = "none"
        self.stop_word: str | None = None
        self.truncated = False
        self.error: EngineError | None = None
        """Why it failed, if it was one of many. Alone, it raises the error."""
        self.is_batched = False
        self.reuses_prompt = sampler.config.cache_prompt
        self._context = context
        self._sampler = sampler
        self._config = sampler.config
        self._observe = observe
        self._cancel = threading.Event()
        self._outer_cancel = cancel or self._cancel
        self._shifts = resolution.runtime.context_shift and context.can_shift
        self._parts: list[str] = []
        self._thoughts: list[str] = []
        self._stream = TextStream(self._config.stop)
        self._prompt_seconds = self._predict_seconds = self._text_started = 0.0
        self._steps = self._run()

    @property
    def text(self) -> str:
        return "".join(self._parts)

    @property
    def reasoning(self) -> str:
        return "".join(self._thoughts)

    @property
    def tokens(self) -> list[int]:
        """The ids generated, with the end-of-text token if there was one."""
        return [token.id for token in self.details]

    @property
    def timings(self) -> dict[str, float]:
        """Counts and times, under llama-server's names."""
        evaluated = len(self.prompt_tokens) - self.cached_tokens
        return {
            "cache_n": self.cached_tokens,
            **_rates("prompt", evaluated, self._prompt_seconds),
            **_rates("predicted", len(self.details), self._predict_seconds),
        }

    @property
    def characters_begun(self) -> int:
        """How far the tokens have taken the answer, which may be past the end of `text`."""
        return self._stream.characters_begun

    @property
    def most_tokens(self) -> int:
        """The room that it may come to need in a cache."""
        length, n_ctx = self._config.n_predict, self._context.n_ctx
        return n_ctx if length < 0 else min(n_ctx, len(self.prompt_tokens) + length)

    def cancel(self) -> None:
        """End the generation soon. Any thread may call this."""
        self._cancel.set()

    def wait(self) -> Self:
        """Run to the end."""
        for _ in self:
            pass
        return self

    def close(self) -> None:
        """End the generation now, and free its samplers."""
        self.cancel()
        with self._context.lock:
            self._steps.close()
            self._sampler.close()
            self.finish_reason = self.finish_reason or "cancelled"

    def to_dict(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "text": self.text,
            "reasoning": self.reasoning,
            "tokens": self.tokens,
            "finish_reason": self.finish_reason,
            "seed": self.seed,
            "timings": self.timings,
            "resolution": self.resolution.to_dict(),
            "notices": [notice.to_dict() for notice in self.notices],
        }
        if self._config.n_probs:
            result["probabilities"] = [[c.to_dict() for c in token.top] for token in self.details]
        return result

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        with self._context.lock:
            return next(self._steps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The next four are for whoever decodes: `_run` below, or a `Batch`.

    def start_text(self, prompt_started: float) -> None:
        self._text_started = time.perf_counter()
        self._prompt_seconds = self._text_started - prompt_started
        if self._config.n_predict == 0:
            self.finish_reason, self.stop_type = "length", "limit"

    def next_input(self, slot: Slot) -> int:
        """The token to decode next, for which this makes room in `slot`."""
        if not self.details:
            return self.prompt_tokens[-1]
        config, n_ctx = self._config, self._context.n_ctx
        if len(slot.tokens) + 1 >= n_ctx:
            n_keep = len(self.prompt_tokens) if config.n_keep < 0 else config.n_keep
            slot.shift(n_ctx, n_keep, config.n_discard)
            self.truncated = True
        return self.details[-1].id

    def step(self, logits: Logits) -> Chunk:
        """Pick one token, and see whether it ends the text."""
        token, stream = self._pick(logits), self._stream
        self.details.append(token)
        if thinking := self._sampler.thinking:
            chunk = self._split(token, stream, thinking)
        else:
            text = self._answer(token, token.bytes, stream)
            chunk = Chunk(text + stream.finish() if self.finish_reason else text, (token,))
        self._parts.append(chunk.text)
        self._predict_seconds = time.perf_counter() - self._text_started
        if self.finish_reason == "stop" and (grammar := self._sampler.grammar):
            self.notices += grammar.check_reply(self.reply_start + self.text)
        return chunk

    def fail(self, error: EngineError) -> None:
        self.finish_reason, self.error = "error", error.with_traceback(None)

    def _cancelled(self) -> bool:
        return self._cancel.is_set() or self._outer_cancel.is_set()

    def _run(self) -> Generator[Chunk, None, None]:
        context = self._context
        try:
            if not self._cancelled() and (logits := self._evaluate_prompt()) is not None:
                while not self.finish_reason and not self._cancelled():
                    if self.details:
                        logits = context.advance(self.next_input(context.slot))
                    yield self.step(logits)
            self.finish_reason = self.finish_reason or "cancelled"
        finally:
            self._sampler.close()

    def _evaluate_prompt(self) -> Logits | None:
        self._context.claim(self._cancel)
        started = time.perf_counter()
        logits, self.cached_tokens = self._context.evaluate(
            self.prompt_tokens, reuse=self.reuses_prompt, cancelled=self._cancelled
        )
        if logits is not None:
            self.start_text(started)
        return logits

    def _answer(self, token: Token, data: bytes, stream: TextStream) -> str:
        text = stream.feed(data)
        self._check_end(token, stream.stop_word, text)
        return text

    def _split(self, token: Token, stream: TextStream, thinking: Thinking) -> Chunk:
        thought, answer = thinking.read(token.id, token.bytes)
        if not answer and self.reasoning_tokens == len(self.details) - 1:
            self.reasoning_tokens += 1
        text = self._answer(token, answer, stream)
        if self.finish_reason and stream.stop_word is None:
            last_thought, last_answer = thinking.finish(is_whole=token.is_end)
            thought, text = (
                thought + last_thought,
                text + stream.feed(last_answer) + stream.finish(),
            )
            if thinking.has_thought and self.reasoning_tokens == len(self.details):
                if not token.is_end:
                    self.notices.append(CUT_SHORT)
                elif thinking.is_in_thought:
                    self.notices.append(_NO_ANSWER)
        self._thoughts.append(thought)
        return ThinkingChunk.of(text, token, thought)

    def _pick(self, logits: Logits) -> Token:
        if self._observe:
            self._observe(self._sampler, logits)
        token = self._sampler.pick(logits)
        prob, top = self._probabilities(token, logits) if self._config.n_probs else (None, ())
        self._sampler.accept(token)
        if token in self._context.vocabulary.end_tokens:
            return Token(token, b"", prob, top, is_end=True)
        return Token(token, self._shown(token), prob, top)

    def _shown(self, token: int) -> bytes:
        """A control token stays out of the text, unless a grammar or a stop string matched it."""
        vocabulary = self._context.vocabulary
        if piece := vocabulary.piece(token, special=self._sampler.grammar is not None):
            return piece
        piece = vocabulary.piece(token)
        return piece if piece.decode(errors="replace") in self._config.stop else b""

    def _probabilities(self, token: int, logits: Logits) -> tuple[float, tuple[Candidate, ...]]:
        if self._config.post_sampling_probs:
            ids, probs = self._sampler.last_distribution()
            ids, probs = ids[probs > 0], probs[probs > 0]
            own = probs[ids == token].sum()
        else:
            ids, probs = np.arange(len(logits)), softmax(logits)
            own = probs[token]
        best = highest(probs, min(self._config.n_probs, MOST_PROBS))
        piece = self._context.vocabulary.shown
        pairs = zip(ids[best].tolist(), probs[best].tolist(), strict=True)
        return float(own), tuple(Candidate(id_, piece(id_), prob) for id_, prob in pairs)

    def _check_end(self, token: Token, stop_word: str | None, text: str) -> None:
        room = self._context.n_ctx_train if self._shifts else self._context.n_ctx
        if token.is_end:
            self.finish_reason, self.stop_type = "stop", "eos"
        elif stop_word is not None:
            self.finish_reason, self.stop_type, self.stop_word = "stop", "word", stop_word
            if self._config.json_schema is not None and not _is_json(
                self.reply_start + self.text + text
            ):
                self.finish_reason = "length"
                message = f"the stop string {quote(stop_word)} cut the JSON short"
                self.notices.append(Notice("conflict", "stop", message))
        elif len(self.details) == self._config.n_predict:
            self.finish_reason, self.stop_type = "length", "limit"
        elif len(self.prompt_tokens) + len(self.details) >= room:
            self.finish_reason, self.stop_type, self.truncated = "length", "limit", True


def _is_json(text: str) -> bool:
    """Whether `text` is a whole value. A bare number may have lost digits, so it never is."""
    try:
        return type(json.loads(text)) not in (int, float)
    except (ValueError, RecursionError):
        return False


def _rates(name: str, count: int, seconds: float) -> dict[str, float]:
    return {
        f"{name}_n": count,
        f"{name}_ms": round(seconds * 1000, 3),
        f"{name}_per_token_ms": round(seconds * 1000 / count, 3) if count else 0,
        f"{name}_per_second": round(count / seconds, 3) if seconds else 0,
    }
