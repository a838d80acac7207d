"""Counts the tokens of an upstream's reply, also of one that ends before it tells them."""

from collections import Counter
from dataclasses import dataclass

from llmprofiles.base.errors import Notice
from llmprofiles.core.content import Json

BYTES_PER_TOKEN = 4
ESTIMATED = Notice(
    kind="info",
    field="usage",
    message="the reply ended without its token counts, so they are an estimate",
    code="usage_estimated",
)

_TEXT_IN_A_DELTA = ("content", "reasoning_content", "reasoning", "tool_calls")


@dataclass(frozen=True)
class TokenCount:
    """The tokens that a request has used."""

    prompt: int
    completion: int


class TokenCounter:
    """Follows one reply, and keeps the counts that it tells and the pieces of text that pass."""

    def __init__(self, *, choices_per_prompt: int = 1, counts_each_choice: bool = False) -> None:
        """With `counts_each_choice`, the server tells a count for each choice and no total."""
        self._choices_per_prompt = choices_per_prompt
        self._counts_each_choice = counts_each_choice
        self._told: dict[int, TokenCount] = {}
        self._pieces: Counter[int] = Counter()
        self._choice = 0

    def add_piece(self) -> None:
        """Note a piece of streamed text, which is a token or more."""
        self._pieces[self._choice] += 1

    def read(self, reply: Json) -> None:
        """Take in a whole reply or an event, in OpenAI's shape or in llama-server's own."""
        for choice in _choices(reply):
            # An event that has only counts belongs to the choice of the event before it.
            if self._counts_each_choice and type(choice.get("index")) is int:
                self._choice = choice["index"]
            if _has_text(choice):
                self.add_piece()
        if count := _count_in(reply):
            self._told[self._choice] = count

    def exact(self) -> TokenCount | None:
        """Return what the server has told, unless it left a choice uncounted."""
        if not self._told or not self._pieces.keys() <= self._told.keys():
            return None
        completion = sum(count.completion for count in self._told.values())
        return TokenCount(prompt=self._prompt_tokens(), completion=completion)

    def estimate(self, request_bytes: int) -> TokenCount:
        """Return the least that was generated, with the prompt judged by its size if need be."""
        completion = self._pieces.copy()
        for choice, count in self._told.items():
            completion[choice] = max(completion[choice], count.completion)
        prompt = self._prompt_tokens() or request_bytes // BYTES_PER_TOKEN
        return TokenCount(prompt=prompt, completion=completion.total())

    def _prompt_tokens(self) -> int:
        """A prompt counts once, however many choices it gets."""
        by_prompt = {
            choice // self._choices_per_prompt: count.prompt for choice, count in self._told.items()
        }
        return sum(by_prompt.values())


def _choices(reply: Json) -> list[Json]:
    """In llama-server's own shape, the reply is its one choice."""
    choices = reply.get("choices", [reply])
    if not isinstance(choices, list):
        return []
    return [choice for choice in choices if isinstance(choice, dict)]


def _has_text(choice: Json) -> bool:
    delta = choice.get("delta")
    if isinstance(delta, dict):
        return any(delta.get(key) for key in _TEXT_IN_A_DELTA)
    return bool(choice.get("text") or choice.get("content"))


def _count_in(reply: Json) -> TokenCount | None:
    usage = reply.get("usage")
    timings = reply.get("timings")
    if isinstance(usage, dict):
        prompt = _number(usage, "prompt_tokens")
        return TokenCount(prompt=prompt, completion=_number(usage, "completion_tokens"))
    if "tokens_predicted" in reply:
        prompt = _number(reply, "tokens_evaluated")
        return TokenCount(prompt=prompt, completion=_number(reply, "tokens_predicted"))
    if isinstance(timings, dict):
        prompt = _number(timings, "prompt_n") + _number(timings, "cache_n")
        return TokenCount(prompt=prompt, completion=_number(timings, "predicted_n"))
    return None


def _number(holder: Json, key: str) -> int:
    value = holder.get(key)
    return max(value, 0) if type(value) is int else 0
