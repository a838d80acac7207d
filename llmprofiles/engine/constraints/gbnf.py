"""The GBNF grammar of a generation, matched by llama.cpp in a process that may die without harm."""

import math
import struct
import weakref
from pathlib import Path

import numpy as np

from llmprofiles.base.errors import ConfigError, EngineError, Problem, printable
from llmprofiles.engine.constraints.constraint import Constraint
from llmprofiles.engine.constraints.process import TooCostlyError, WorkerProcess
from llmprofiles.engine.constraints.worker import GBNF_BYTES, GBNF_SECONDS
from llmprofiles.engine.tokens import TOKEN_DATA, CandidateArray, Indices

_ONE_CANDIDATE = struct.Struct("iff")  # For one token, this is quicker than numpy.
_TOO_COSTLY = (
    f"is so ambiguous that one step took more than {GBNF_SECONDS} s or {GBNF_BYTES >> 30} GB"
)
_HOW_TO_SIMPLIFY = "rewrite it so that alternatives and repeats do not match the same text"


class GbnfProcess(WorkerProcess):
    """The worker that matches all the grammars of one model, each in a numbered sampler."""

    def __init__(self, model_path: Path) -> None:
        super().__init__(
            ["gbnf", str(model_path.absolute())],
            purpose="matches grammars",
            hint="check whether the system is out of memory, "
            f"and that {model_path.name} has not been moved",
        )
        # The number of a constraint that is dropped unclosed comes free by itself.
        self._numbers: weakref.WeakKeyDictionary[Constraint, int] = weakref.WeakKeyDictionary()

    def sampler_number(self, constraint: Constraint) -> int:
        """Return the number of the constraint's sampler, reserving the lowest free one at first."""
        if constraint not in self._numbers:
            taken = set(self._numbers.values())
            self._numbers[constraint] = min(set(range(len(taken) + 1)) - taken)
        return self._numbers[constraint]

    def release(self, constraint: Constraint) -> None:
        self._numbers.pop(constraint, None)


class GbnfConstraint(Constraint):
    field = "grammar"

    def __init__(self, process: GbnfProcess, grammar: str) -> None:
        super().__init__()
        self._process = process
        self._grammar = grammar
        self._tokens_sent: int | None = None
        """The worker's sampler has accepted this many tokens. It is None if there is no sampler."""
        try:
            reply = self._ask(candidates=b"")
        except TooCostlyError:
            message = f"{self.field} {_TOO_COSTLY}"
            problem = Problem(message=message, field=self.field, hint=_HOW_TO_SIMPLIFY)
            raise ConfigError(problem) from None
        if isinstance(reply, str):
            reason = printable(reply.rpartition("error parsing grammar: ")[2])
            message = f"llama.cpp refused the {self.field}: {reason}"
            raise ConfigError(Problem(message=message, field=self.field))

    def allows(self, token: int) -> bool:
        masked = self._masked(_ONE_CANDIDATE.pack(token, 0, 0))
        _token, logit, _prob = _ONE_CANDIDATE.unpack(masked)
        return bool(logit != -math.inf)

    def allowed_among(self, ids: Indices) -> Indices:
        candidates = np.zeros(len(ids), TOKEN_DATA)
        candidates["id"] = ids
        masked = np.frombuffer(self._masked(candidates.tobytes()), TOKEN_DATA)
        allowed: Indices = ids[masked["logit"] == 0]
        return allowed

    def mask(self, candidates: CandidateArray) -> int:
        remaining = candidates.remaining
        masked = np.frombuffer(self._masked(remaining.tobytes()), TOKEN_DATA)
        remaining["logit"] = masked["logit"]
        return int(np.count_nonzero(masked["logit"] > -np.inf))

    def accept(self, token: int) -> None:
        # The token travels with the next request, which saves a round trip.
        self._accepted.append(token)

    def restart(self) -> None:
        if self._accepted:
            self._accepted = []
            self._tokens_sent = None

    def close(self) -> None:
        self._tokens_sent = None
        self._process.release(self)

    def _masked(self, candidates: bytes) -> bytes:
        try:
            reply = self._ask(candidates)
        except TooCostlyError:
            message = f"the {self.field} {_TOO_COSTLY}; {_HOW_TO_SIMPLIFY}"
            raise EngineError(message, code="constraint_too_costly") from None
        assert isinstance(reply, bytes)
        return reply

    def _ask(self, candidates: bytes) -> bytes | str:
        number = self._process.sampler_number(self)
        reply: bytes | str | None = None
        if self._tokens_sent is not None:
            new_tokens = self._accepted[self._tokens_sent :]
            reply = self._process.ask(
                number=number, grammar=None, tokens=new_tokens, candidates=candidates
            )
        if reply is None:  # This is the first request, or the worker is a new one.
            reply = self._process.ask(
                number=number, grammar=self._grammar, tokens=self._accepted, candidates=candidates
            )
        assert reply is not None
        self._tokens_sent = len(self._accepted)
        return reply
