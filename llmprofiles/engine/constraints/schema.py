"""The JSON Schema of a generation, matched by llguidance.

`fit_schema` finds the most of a schema that llguidance can enforce, and names the rest.
"""

import collections
import functools
import json
import re
import time
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from llmprofiles.base.errors import EngineError, Notice, printable, quote
from llmprofiles.engine.constraints.constraint import Constraint
from llmprofiles.engine.constraints.process import SchemaProcess
from llmprofiles.engine.constraints.schema_subset import (
    RELAXABLE,
    KeywordUse,
    SchemaSubset,
    schema_error,
)
from llmprofiles.engine.constraints.worker import (
    PARSER_LIMITS,
    SCHEMA_BYTES,
    SCHEMA_SECONDS,
    UNCHECKED,
)
from llmprofiles.engine.tokens import CandidateArray, Indices, Vocabulary
from llmprofiles.settings.value_types import thaw

_GUIDANCE_OPTIONS = {
    "whitespace_pattern": r" |\n{1,2}[ \t]{0,20}",  # It is bounded, so no model can loop in it.
    "json_allow_general_unicode_escapes": True,
}
# With forcing, a mask allows one spelling of a key, though a drawn token may have any.
_GRAMMAR_START = '%llguidance {"no_forcing": true}\nstart: %json '
_SEARCH_SECONDS = 3
_MOST_NOTICES = 20
_CACHED_SCHEMAS = 16
_FAILED_DEFINITION = re.compile(r"while processing \S*(#/\$defs/\d+)")
_TOO_LARGE = (
    f"is too large, or nests too deeply, to compile within {SCHEMA_SECONDS:g} s "
    f"and {SCHEMA_BYTES >> 20} MB"
)


@dataclass(frozen=True, kw_only=True)
class FittedSchema:
    """As much of a schema as llguidance can enforce."""

    grammar: str
    """It is in llguidance's own language, and has compiled within the worker's limits."""
    notices: tuple[Notice, ...]


def fit_schema(schema: dict[str, Any], process: SchemaProcess) -> FittedSchema:
    """Relax as few keywords as it takes for the schema to compile, or raise `ConfigError`."""
    trial = _TrialCompiler(process)
    best = SchemaSubset(schema)
    relaxable = best.relaxable
    relaxed: set[KeywordUse] = set()
    fault = trial.fault_of(best)
    if fault:
        relaxed = {use for use in relaxable if use.keyword != "$ref"}
    if relaxed:
        best = SchemaSubset(schema, relaxed)
        fault = trial.fault_of(best)
    # A `$ref` to what encloses it cannot be merged with other keywords. It is given up last.
    if "circular" in fault or "intersection" in fault:
        relaxed = set(relaxable)
        best = SchemaSubset(schema, relaxed)
        fault = trial.fault_of(best)
    if fault:
        raise schema_error(fault, "simplify it")

    # llguidance's errors do not say which keyword it minds, so take them back by halves.
    suspects = [use for use in relaxable if use in relaxed]
    suspects.sort(key=lambda use: RELAXABLE.index(use.keyword))
    groups = _halves(suspects)
    while groups and trial.has_time():
        group = groups.pop()
        stricter = SchemaSubset(schema, relaxed.difference(group))
        if trial.fault_of(stricter):
            groups += _halves(group)
        else:
            best = stricter
            relaxed = relaxed.difference(group)
    return FittedSchema(grammar=_grammar_of(best), notices=_notices_of(best))


class _TrialCompiler:
    """Compiles subsets of one schema in the worker, within one allowance of CPU time."""

    def __init__(self, process: SchemaProcess) -> None:
        self._process = process
        self._deadline = self._cpu_seconds() + _SEARCH_SECONDS

    def has_time(self) -> bool:
        return self._cpu_seconds() < self._deadline

    def fault_of(self, subset: SchemaSubset) -> str:
        """Return why `subset` does not compile, or nothing if it does."""
        while True:
            error = self._process.ask("compile", _grammar_of(subset))
            if error is None:
                return _TOO_LARGE
            if not _proves_unsatisfiable(error, subset):
                return _describe_compile_error(error)
            # llguidance gives up on a `$ref` that allows nothing, even if that is only one choice.
            definition = _FAILED_DEFINITION.search(error)
            if definition is None or not subset.rule_out(definition[1]):
                hint = "look for keywords that contradict each other"
                raise schema_error("allows no value at all", hint)
            if not self.has_time():
                return _TOO_LARGE

    def _cpu_seconds(self) -> float:
        return self._process.seconds + time.thread_time()


def _proves_unsatisfiable(error: str, subset: SchemaSubset) -> bool:
    if "Unsatisfiable" not in error and "NoExtensionBias" not in error:
        return False
    # llguidance divides floats, and so finds no multiple of 0.01 that is 0.07.
    return all(use.keyword != "multipleOf" for use in subset.relaxable)


def _describe_compile_error(error: str) -> str:
    first_line = error.partition("\n")[0]
    reason = first_line.rpartition("compile JSON schema: ")[2]
    if not reason:
        return ""
    return f"cannot be compiled: {printable(reason[:200])}"


def _halves(uses: list[KeywordUse]) -> list[list[KeywordUse]]:
    """Return the second half and the first, so that a stack gives the first one first."""
    if len(uses) < 2:
        return []
    middle = len(uses) // 2
    return [uses[middle:], uses[:middle]]


def _grammar_of(subset: SchemaSubset) -> str:
    return _GRAMMAR_START + json.dumps(subset.schema | {"x-guidance": _GUIDANCE_OPTIONS})


def _notices_of(subset: SchemaSubset) -> tuple[Notice, ...]:
    paths_by_keyword = collections.defaultdict(list)
    for unenforced in subset.unenforced:
        paths_by_keyword[unenforced.keyword].append(unenforced.path)
    if len(paths_by_keyword) > _MOST_NOTICES:  # Only formats come in such numbers.
        for keyword in list(paths_by_keyword):
            if keyword.startswith("format "):
                paths_by_keyword["format"] += paths_by_keyword.pop(keyword)

    notices = []
    for keyword, paths in paths_by_keyword.items():
        where = quote(paths[0])
        if len(paths) > 1:
            where += f" and {len(paths) - 1} more"
        notice = Notice(
            kind="unsupported",
            field="json_schema",
            message=f"json_schema: the matcher cannot enforce {keyword} at {where}, "
            "so the output may break it",
            code="keyword_not_enforced",
        )
        notices.append(notice)
    return tuple(notices)


class _TokenSource:
    """A vocabulary as llguidance takes it. Its own reader of llama.cpp's warns for every token."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = vocabulary.all_pieces()
        self.eos_token_id = min(vocabulary.end_tokens, default=0)

    def __call__(self, text: bytes) -> list[int]:
        # Only forcing, which is off, turns text into tokens.
        return []


class SchemaCompiler:
    """Makes the constraints for one model's schemas, and holds what they share."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        process = SchemaProcess()
        self.process = process

        # Clients send one schema again and again. As text, it keeps the order of its keys.
        @functools.lru_cache(_CACHED_SCHEMAS)
        def fit(schema_text: str) -> FittedSchema:
            return fit_schema(json.loads(schema_text), process)

        self._fit = fit

    @functools.cached_property
    def library_version(self) -> str:
        return f"llguidance {metadata.version('llguidance')}"

    @functools.cached_property
    def tokenizer(self) -> LLTokenizer:
        source = _TokenSource(self.vocabulary)
        # Slices double its memory, and speed up only masks, which few steps need.
        tokenizer = LLTokenizer(TokenizerWrapper(source), slices=[])
        source.tokens.clear()  # The tokenizer has made its own copy.
        return tokenizer

    def constraint_for(self, frozen_schema: Any) -> "SchemaConstraint":
        """Return a new constraint, or raise `ConfigError` for a schema that cannot be matched."""
        schema = thaw(frozen_schema)
        return SchemaConstraint(self, schema, self._fit(json.dumps(schema)))


class SchemaConstraint(Constraint):
    field = "json_schema"

    def __init__(
        self, compiler: SchemaCompiler, schema: dict[str, Any], fitted: FittedSchema
    ) -> None:
        super().__init__()
        self.notices = fitted.notices
        self._compiler = compiler
        self._vocabulary = compiler.vocabulary
        self._schema = schema
        self._grammar = fitted.grammar
        self._matcher: LLMatcher | None = None
        self._current_matcher()  # A matcher that cannot be made should fail now.

    def allows(self, token: int) -> bool:
        matcher = self._current_matcher()
        if token in self._vocabulary.end_tokens:
            return matcher.is_accepting()
        if not self._vocabulary.piece(token, special=False):  # It could repeat for ever.
            return False
        is_allowed = matcher.validate_tokens([token]) == 1
        self._check_for_error(matcher)
        return is_allowed

    def allowed_among(self, ids: Indices) -> Indices:
        is_allowed = self._allowed_tokens()
        return ids[is_allowed[ids]]

    def mask(self, candidates: CandidateArray) -> int:
        # Dropping the others means that no later stage works on them.
        is_allowed = self._allowed_tokens()
        candidates.keep_where(is_allowed[candidates.remaining["id"]])
        return len(candidates.remaining)

    def accept(self, token: int) -> None:
        if token not in self._vocabulary.end_tokens:
            matcher = self._current_matcher()
            matcher.consume_token(token)
            self._check_for_error(matcher)
        self._accepted.append(token)

    def restart(self) -> None:
        if self._accepted:
            self._accepted = []
            self._matcher = None

    def close(self) -> None:
        self._matcher = None

    def check_reply(self, reply: str) -> list[Notice]:
        fault = self._compiler.process.ask("check", self._schema, reply)
        if fault is None:
            fault = f"{UNCHECKED} within {SCHEMA_SECONDS:g} s"
        if not fault:
            return []
        notice = Notice(
            kind="conflict",
            field=self.field,
            message=f"json_schema: the reply {printable(fault)}",
            code="reply_unchecked" if fault.startswith(UNCHECKED) else "reply_breaks_schema",
        )
        return [notice]

    def _current_matcher(self) -> LLMatcher:
        if self._matcher is None:
            limits = LLParserLimits(**PARSER_LIMITS)
            matcher = LLMatcher(self._compiler.tokenizer, self._grammar, log_level=0, limits=limits)
            self._check_for_error(matcher)
            self._matcher = matcher
        return self._matcher

    def _allowed_tokens(self) -> NDArray[np.bool_]:
        """Return a flag for each token of the vocabulary."""
        matcher = self._current_matcher()
        is_allowed: NDArray[np.bool_] = np.frombuffer(matcher.compute_logit_bias(), np.uint8) > 0
        self._check_for_error(matcher)
        is_allowed[list(self._vocabulary.end_tokens)] = matcher.is_accepting()
        return is_allowed

    def _check_for_error(self, matcher: LLMatcher) -> None:
        if not matcher.is_error():
            return
        error = matcher.get_error()
        if "NoExtension" in error:
            raise self.dead_end_error()
        reason = printable(error.partition("\n")[0][:200])
        message = f"the json_schema is too complex to match ({reason}); simplify it"
        raise EngineError(message, code="constraint_too_costly")
