"""What a back end gives for a request: `Start`, then deltas and an `End`, or else relayed bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from llmprofiles.base.errors import Notice
from llmprofiles.core.content import Json

UNLIKELY = -9999.0
"""The `logprob` of a probability of 0, as OpenAI gives it."""


class Start(NamedTuple):
    """The request is accepted. Any failure after this comes inside a stream."""

    notices: Sequence[Notice] = ()
    prompt_tokens: int = 0
    headers: Sequence[tuple[bytes, bytes]] = ()
    """Those of an upstream's that the client should see."""


class Delta(NamedTuple):
    """Some or all of a reply."""

    text: str = ""
    logprobs: Sequence[Json] = ()
    """For each token, `token`, `logprob`, `bytes` and `top_logprobs`."""
    thinking: str = ""
    tool_calls: Sequence[Json] = ()
    """As in OpenAI's chat stream. Each has an `index` and a `function`."""
    token_ids: Sequence[int] = ()
    is_end_token: bool = False

    @property
    def has_text(self) -> bool:
        return bool(self.text or self.thinking or self.tool_calls)


class End(NamedTuple):
    finish_reason: str
    """`stop`, `length`, `tool_calls`, or an upstream's own word such as `content_filter`."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    notices: Sequence[Notice] = ()
    stop_word: str | None = None
    truncated: bool = False
    seed: int | None = None
    timings: Json | None = None
    """As llama-server has them."""
    reasoning_tokens: int = 0
    """Those of `completion_tokens` that were thinking, if the back end tells."""


class Relayed(NamedTuple):
    """A whole reply, or whole events of a stream, from an upstream that speaks the client's API."""

    data: bytes


Event = Start | Delta | End | Relayed
