"""The thinking in a reply: telling it from the answer, and closing it when its budget is spent."""

import codecs
import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from llmprofiles.parsing.chat_template import ThoughtFormat

# Receipts import this module, and reading one must not load llama.cpp.
if TYPE_CHECKING:
    from llmprofiles.engine.constraints.constraint import Constraint
    from llmprofiles.engine.tokens import Vocabulary

Phase = Literal["start", "thought", "after_thought", "answer"]
"""A reply is in one of these. At `start` and `after_thought`, a thought or the answer follows."""

_MOST_TOKENS_TO_END_A_CHARACTER = 3
_MOST_BLANK_TOKENS = 2  # White space may put a constraint off for this long.


@dataclass(frozen=True, kw_only=True)
class ThoughtPlan:
    """All that a generation must know of thinking, besides its prompt's tokens."""

    format: ThoughtFormat
    phase: Phase
    """The prompt leaves the reply in this phase."""
    budget: int


@dataclass(frozen=True, kw_only=True)
class SplitBytes:
    """A stretch of a reply, parted into thinking and answer."""

    thought: bytes = b""
    answer: bytes = b""


class ThoughtSplitter:
    """Parts a reply's bytes into thinking and answer, wherever its tokens happen to end.

    It drops the marks, and the white space next to them.
    """

    def __init__(self, thought_format: ThoughtFormat, phase: Phase) -> None:
        self.phase = phase
        self.held = b""
        """These bytes may yet turn out to be a mark, or white space before one."""
        self._closing = thought_format.closing.encode()
        self._has_headers = bool(thought_format.headers)
        self._phase_after_mark = _marks_of(thought_format)
        self._has_thought_words = False

    def feed(self, data: bytes) -> SplitBytes:
        """Return the thinking and the answer that `data` makes certain."""
        thought = b""
        answer = b""
        while data:
            if self.phase == "thought":
                words, data = self._read_thought(data)
                thought += words
            elif self.phase != "answer":
                data = self._read_marks(data)
            elif self._has_headers:  # Such an answer is a message, and another may follow it.
                words, data = self._read_to_closing(data)
                answer += words
            else:
                answer += data
                break
        return SplitBytes(thought=thought, answer=answer)

    def finish(self, *, is_whole: bool) -> SplitBytes:
        """Return what was held. In a reply that was cut short, half a mark is no answer."""
        held = self.held
        self.held = b""
        if self.phase == "thought":
            return SplitBytes(thought=held.rstrip())
        if is_whole or self.phase == "answer":
            return SplitBytes(answer=held)
        return SplitBytes()

    def begin_answer(self) -> None:
        self.phase = "answer"
        self.held = b""

    def is_part_of_a_mark(self, piece: bytes) -> bool:
        return any(piece in mark for mark in self._phase_after_mark)

    def rest_of_mark(self) -> bytes:
        """Return what would complete the mark that is held, which in a thought is the closing."""
        start = _without_spaces(self.held)
        if self.phase == "thought":
            return self._closing.removeprefix(start)
        mark = next(mark for mark in self._phase_after_mark if mark.startswith(start))
        return mark.removeprefix(start)

    def _read_thought(self, data: bytes) -> tuple[bytes, bytes]:
        """Return the words of the thought that are certain, and the data after its end."""
        text, rest = self._read_to_closing(data)
        if not self._has_thought_words:
            text = text.lstrip()
        words = text.rstrip()
        if self.phase == "thought":
            trailing_space = text[len(words) :]
            self.held = trailing_space + self.held
        if words:
            self._has_thought_words = True
        return words, rest

    def _read_to_closing(self, data: bytes) -> tuple[bytes, bytes]:
        """Return the text that is certain to stand before the closing, and the data after it."""
        text, closing, rest = (self.held + data).partition(self._closing)
        self.held = b""
        if closing:
            self.phase = "after_thought"
            return text, rest
        earliest_start = max(0, len(text) - len(self._closing))
        for start in range(earliest_start, len(text)):
            if self._closing.startswith(text[start:]):
                self.held = text[start:]
                return text[:start], b""
        return text, b""

    def _read_marks(self, data: bytes) -> bytes:
        """Read a mark outside any thought or answer, and return the data that is left."""
        text = (self.held + data).lstrip()
        self.held = b""
        for end in range(1, len(text) + 1):
            start_of_text = _without_spaces(text[:end])
            if start_of_text in self._phase_after_mark:
                self._pass_mark(start_of_text)
                return text[end:]
            if not any(mark.startswith(start_of_text) for mark in self._phase_after_mark):
                self.phase = "answer"
                return text
        self.held = text
        return b""

    def _pass_mark(self, mark: bytes) -> None:
        next_phase = self._phase_after_mark[mark]
        if next_phase is not None:
            self.phase = next_phase
        if self.phase == "thought" and self._has_thought_words:
            self.held = b"\n"  # This keeps a second thought from running into the first.


def _marks_of(thought_format: ThoughtFormat) -> dict[bytes, Phase | None]:
    """Return each mark with the phase that it starts, or with None if it starts none."""
    phases: dict[str, Phase | None] = {thought_format.opening: "thought"}
    for header in thought_format.headers:
        phases[header] = "answer"
    if thought_format.gap.strip():
        phases[thought_format.gap] = None
    phases[thought_format.closing] = None
    return {_without_spaces(mark.encode()): phase for mark, phase in phases.items()}


def _without_spaces(text: bytes) -> bytes:
    # Some tokenizers put a space after each control token, so marks are matched without any.
    return b"".join(text.split())


@dataclass(frozen=True, kw_only=True)
class ReplyPiece:
    """What one token adds to a reply. The answer is bytes, as stop strings are yet to be cut."""

    thought: str = ""
    answer: bytes = b""


class ThinkingTracker:
    """Follows a reply's thinking: closes it at the budget, and keeps a constraint to the answer."""

    def __init__(
        self, plan: ThoughtPlan, vocabulary: "Vocabulary", constraint: "Constraint | None"
    ) -> None:
        self.plan = plan
        self.forced: list[int] = []
        """These tokens come next, whatever the model would choose."""
        self.has_thought = plan.phase == "thought"
        self._vocabulary = vocabulary
        self._constraint = constraint
        self._format = plan.format
        self._splitter = ThoughtSplitter(plan.format, plan.phase)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._tokens_spent = 0
        self._blank_tokens = 0
        self._ambiguous_text: bytes | None = b""
        """This text starts both a mark and a valid answer. It is None once the latter fails."""

    @property
    def is_in_thought(self) -> bool:
        return self._splitter.phase == "thought"

    @property
    def is_before_answer(self) -> bool:
        return self._splitter.phase != "answer"

    @property
    def is_budget_spent(self) -> bool:
        return 0 <= self.plan.budget <= self._tokens_spent

    def take(self, drawn: int) -> int | None:
        """Return the token that runs for `drawn`, or None if the constraint is to judge it."""
        tokens = self.tokens_for(drawn)
        if not tokens:
            self._splitter.begin_answer()
            return None
        if tokens != [drawn]:
            self.forced = tokens
        return tokens[0]

    def tokens_for(self, drawn: int) -> list[int]:
        """Return the tokens that `take` would run, without changing anything.

        No text may reach the answer without passing the constraint. So a token that is part of
        the answer gives none, and is left to the constraint.
        """
        if self._constraint is None:
            return [drawn]
        if not self.is_before_answer:
            return []

        is_end = drawn in self._vocabulary.end_tokens
        piece = self._piece(drawn)
        lookahead = copy.copy(self._splitter)
        answer = lookahead.feed(piece).answer
        if self.is_in_thought:
            runs_past_closing = lookahead.phase != "thought" and bool(answer or lookahead.held)
            if is_end or runs_past_closing:
                return self._closing_tokens()
            return [drawn]

        if not is_end and self._may_precede_answer(piece, answer):
            return [drawn]
        if self._ambiguous_text is None and self._format.headers:
            return self._vocabulary.tokenize(self._splitter.rest_of_mark().decode())
        return []

    def read(self, token: int, answer_piece: bytes) -> ReplyPiece:
        """Return what `token` adds to the reply. `answer_piece` is its text in an answer."""
        if self._constraint and not self.is_before_answer:
            ambiguous_text = self._ambiguous_text or b""
            self._ambiguous_text = b""
            if self.forced:
                del self.forced[0]
            return ReplyPiece(answer=ambiguous_text + answer_piece)

        was_in_thought = self.is_in_thought
        was_budget_spent = self.is_budget_spent
        piece = self._piece_to_split(token, answer_piece)
        split = self._splitter.feed(piece)
        if self.forced:
            del self.forced[0]
        elif was_in_thought or split.thought:
            self._tokens_spent += 1
        if self.is_in_thought:
            self.has_thought = True

        thought = ""
        # The opening's last token may hold a word too, which a spent budget has no room for.
        if was_in_thought or not was_budget_spent:
            thought = self._decoder.decode(split.thought)
        if self._constraint and not was_in_thought:
            self._follow_both_readings(token, piece, self._constraint)
        if self.is_in_thought and not self.forced and self._must_close():
            self._decoder.reset()
            self.forced = self._closing_tokens()
        return ReplyPiece(thought=thought, answer=split.answer)

    def finish(self, *, is_whole: bool) -> ReplyPiece:
        """Return what was held back when the reply ended."""
        if self.forced:
            return ReplyPiece()
        split = self._splitter.finish(is_whole=is_whole)
        return ReplyPiece(thought=self._decoder.decode(split.thought), answer=split.answer)

    def _may_precede_answer(self, piece: bytes, answer: bytes) -> bool:
        if not piece.strip():
            return self._blank_tokens < _MOST_BLANK_TOKENS
        may_be_a_mark = bool(self._format.headers) or self._splitter.phase == "start"
        return may_be_a_mark and not answer

    def _piece(self, token: int) -> bytes:
        """Return a token's bytes. A control token has some only if it belongs to a mark."""
        if token in self._vocabulary.end_tokens:
            return b""
        piece = self._vocabulary.piece(token, special=False)
        if piece:
            return piece
        control_piece = self._vocabulary.piece(token)
        if self._splitter.is_part_of_a_mark(control_piece):
            return control_piece
        return b""

    def _piece_to_split(self, token: int, answer_piece: bytes) -> bytes:
        if not self.is_before_answer and not self._format.headers:
            return answer_piece
        piece = self._piece(token)
        if piece or self.is_in_thought or self._constraint:
            return piece
        return answer_piece  # A stop string may name a control token.

    def _follow_both_readings(self, token: int, piece: bytes, constraint: "Constraint") -> None:
        """Follow text as a mark and as an answer until one fails: `<` starts `<think>` or `<p>`."""
        if self.is_in_thought:
            self._blank_tokens = 0
        elif not piece.strip():
            self._blank_tokens += 1

        if self.is_in_thought or not self._splitter.held:
            self._ambiguous_text = b""
            constraint.restart()
        elif self._ambiguous_text is not None and constraint.allows(token):
            self._ambiguous_text += self._vocabulary.piece(token)
            constraint.accept(token)
        else:
            self._ambiguous_text = None
            constraint.restart()

    def _must_close(self) -> bool:
        if not self.is_budget_spent:
            return False
        half_a_character, _flags = self._decoder.getstate()
        if half_a_character:
            return self._tokens_spent >= self.plan.budget + _MOST_TOKENS_TO_END_A_CHARACTER
        return True

    def _closing_tokens(self) -> list[int]:
        vocabulary = self._vocabulary
        text = self._splitter.rest_of_mark().decode()
        # Some tokenizers put a space first, which would break a closing that has begun.
        if vocabulary.detokenize(vocabulary.tokenize(text)) != text:
            text = self._format.closing
        if self._format.headers:
            text += self._format.gap + self._format.header
        return vocabulary.tokenize(text)
