"""One sampler for each stage of a resolved chain. Nearly all are llama.cpp's."""

import ctypes
import math
import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llmprofiles.base.errors import ConfigError, Notice, Problem, quote
from llmprofiles.engine.bounds import SEEDS
from llmprofiles.engine.candidates import Candidates, softmax
from llmprofiles.engine.context import Context
from llmprofiles.engine.native import lib
from llmprofiles.engine.vocabulary import Vocabulary
from llmprofiles.settings.config import SamplingConfig
from llmprofiles.settings.stages import STAGES, is_dynamic

_MIROSTAT_SAMPLE = 100
_MOST_BREAKERS = 64
_LONGEST_BREAKER = 40
_NO_TOKEN = -1
_UNDERFLOW = 80  # A logit this far below the best may get a float32 probability of zero.


class StageSampler:
    """A sampler in C, which must be closed."""

    def __init__(self, name: str, sampler: Any) -> None:
        self.name = name
        self._sampler = sampler

    def apply(self, candidates: Candidates) -> None:
        lib.llama_sampler_apply(self._sampler, candidates.pointer)

    def accept(self, token: int) -> None:
        lib.llama_sampler_accept(self._sampler, token)

    def clone(self) -> "StageSampler":
        return StageSampler(self.name, lib.llama_sampler_clone(self._sampler))

    def close(self) -> None:
        sampler, self._sampler = self._sampler, None
        lib.llama_sampler_free(sampler)


class _Penalties(StageSampler):
    def __init__(self, sampler: Any, exempt: int) -> None:
        super().__init__("penalties", sampler)
        self._exempt = exempt

    def accept(self, token: int) -> None:
        # An exempt token still takes a place in the window, as an id that no candidate has.
        super().accept(_NO_TOKEN if token == self._exempt else token)


class _Typical(StageSampler):
    """This is llama.cpp's sampler, given only the tokens that still have a chance.

    Its entropy takes the logarithm of every probability. One zero would make that NaN, and it
    would then cut arbitrary tokens.
    """

    def apply(self, candidates: Candidates) -> None:
        logits = candidates.live["logit"]
        has_chance = logits >= logits.max() - _UNDERFLOW
        if has_chance.any() and not has_chance.all():
            candidates.keep_at(has_chance.nonzero()[0])
        super().apply(candidates)


class _OwnCut(StageSampler):
    """A stage that llama.cpp lacks, whose `keeps` says where to cut."""

    def __init__(self, name: str, keeps: Callable[[Any], int], n_vocab: int) -> None:
        super().__init__(name, lib.llama_sampler_init_top_k(n_vocab))  # only sorts
        self._keeps = keeps

    def apply(self, candidates: Candidates) -> None:
        super().apply(candidates)
        logits = candidates.live["logit"]
        if math.isfinite(logits[0]):
            candidates.array.size = max(1, min(self._keeps(softmax(logits)), len(logits)))


class StageFactory:
    """Fits a config to one model, refusing what llama.cpp would skip or abort on."""

    def __init__(self, config: SamplingConfig, context: Context, notices: list[Notice]) -> None:
        self.config = config
        self.vocabulary = context.vocabulary
        self._context = context
        self.seed = secrets.randbelow(SEEDS) if config.seed == -1 else config.seed
        self.notices = notices
        self.penalty_prompt = self._read_penalty_prompt()
        self.biases = self._read_biases()

    def build(self, name: str) -> StageSampler:
        config, n_vocab = self.config, self.vocabulary.size
        if name in STAGES and (keeps := STAGES[name].keeps):
            return _OwnCut(name, lambda probs: keeps(probs, config), n_vocab)
        if name == "typ_p":
            sampler = lib.llama_sampler_init_typical(config.typical_p, config.min_keep)
            return _Typical(name, sampler)
        if name == "penalties":
            sampler = lib.llama_sampler_init_penalties(
                n_vocab,
                self.window(config.repeat_last_n),
                config.repeat_penalty,
                config.frequency_penalty,
                config.presence_penalty,
            )
            exempt = _NO_TOKEN if config.penalize_nl else self.vocabulary.newline
            return _Penalties(sampler, exempt)
        return StageSampler(name, self._sampler(name))

    def certain_xtc(self) -> StageSampler:
        """XTC as it acts when its dice say so."""
        config = self.config
        sampler = lib.llama_sampler_init_xtc(1, config.xtc_threshold, config.min_keep, self.seed)
        return StageSampler("xtc", sampler)

    def window(self, last_n: int) -> int:
        """llama.cpp allocates a window as given, so it is no longer than any history can be."""
        longest = self._context.n_ctx_train + len(self.penalty_prompt or ())
        return self._context.n_ctx if last_n < 0 else min(last_n, longest)

    def _read_penalty_prompt(self) -> Sequence[int] | None:
        stand_in = self.config.penalty_prompt
        if isinstance(stand_in, str):
            return self.vocabulary.tokenize(stand_in, special=False)
        check_ids(stand_in or (), self.vocabulary, "penalty_prompt")
        return stand_in

    def _sampler(self, name: str) -> Any:
        config, seed = self.config, self.seed
        match name:
            case "logit_bias":
                pairs = (lib.llama_logit_bias * len(self.biases))(*self.biases.items())
                return lib.llama_sampler_init_logit_bias(self.vocabulary.size, len(pairs), pairs)
            case "dry":
                return self._dry()
            case "top_n_sigma":
                return lib.llama_sampler_init_top_n_sigma(config.top_n_sigma)
            case "top_k":
                return lib.llama_sampler_init_top_k(config.top_k)
            case "top_p":
                return lib.llama_sampler_init_top_p(config.top_p, config.min_keep)
            case "min_p":
                return lib.llama_sampler_init_min_p(config.min_p, config.min_keep)
            case "xtc":
                return lib.llama_sampler_init_xtc(
                    config.xtc_probability, config.xtc_threshold, config.min_keep, seed
                )
            case "temperature":
                spread = config.dynatemp_range if is_dynamic(config) else 0
                return lib.llama_sampler_init_temp_ext(
                    config.temperature, spread, config.dynatemp_exponent
                )
            case "dist":
                return lib.llama_sampler_init_dist(seed)
            case "greedy":
                return lib.llama_sampler_init_greedy()
            case "mirostat":
                return self._mirostat()
            case "adaptive_p":
                return lib.llama_sampler_init_adaptive_p(
                    config.adaptive_target, config.adaptive_decay, seed
                )
        raise NotImplementedError(f"the chain has a stage that the engine lacks: {name}")

    def _mirostat(self) -> Any:
        settings = (self.seed, self.config.mirostat_tau, self.config.mirostat_eta)
        if self.config.mirostat == 2:
            return lib.llama_sampler_init_mirostat_v2(*settings)
        return lib.llama_sampler_init_mirostat(self.vocabulary.size, *settings, _MIROSTAT_SAMPLE)

    def _dry(self) -> Any:
        config = self.config
        breakers = self._breakers()
        return lib.llama_sampler_init_dry(
            self.vocabulary.pointer,
            config.dry_multiplier,
            config.dry_base,
            config.dry_allowed_length,
            self.window(config.dry_penalty_last_n),
            (ctypes.c_char_p * len(breakers))(*breakers),
            len(breakers),
        )

    def _breakers(self) -> list[bytes]:
        given = list(self.config.dry_sequence_breakers)
        # llama.cpp would cut a long one inside a character.
        usable = [
            text.encode()[:_LONGEST_BREAKER].decode(errors="ignore")
            for text in given[:_MOST_BREAKERS]
        ]
        if usable != given:
            message = (
                f"llama.cpp uses the first {_MOST_BREAKERS} dry_sequence_breakers, "
                f"each up to {_LONGEST_BREAKER} bytes"
            )
            self.notices.append(Notice("adjusted", "dry_sequence_breakers", message))
        return [text.encode() for text in usable]

    def _read_biases(self) -> dict[int, float]:
        vocabulary = self.vocabulary
        biases: dict[int, float] = {}
        for key, bias in self.config.logit_bias:
            for token in self._biased_tokens(key):
                biases[token] = biases.get(token, 0) + (-math.inf if bias is False else bias)
        biases.update(dict.fromkeys(vocabulary.suppressed, -math.inf))
        if self.config.ignore_eos:
            biases.update(dict.fromkeys(vocabulary.end_tokens, -math.inf))
        if sum(bias == -math.inf for bias in biases.values()) == vocabulary.size:
            problem = Problem("every token is banned", field="logit_bias", hint="ban fewer")
            raise ConfigError(problem)
        return biases

    def _biased_tokens(self, key: int | str) -> list[int]:
        if isinstance(key, int):
            check_ids([key], self.vocabulary, "logit_bias")
            return [key]
        # The whole name of a control token means that token; llama-server would bias its letters.
        whole = self.vocabulary.tokenize(key)
        tokens = whole if len(whole) == 1 else self.vocabulary.tokenize(key, special=False)
        if len(tokens) != 1:
            message = f"logit_bias: {quote(key)} is {len(tokens)} tokens, and each gets the bias"
            self.notices.append(Notice("info", "logit_bias", message))
        return tokens


def check_ids(tokens: Iterable[int], vocabulary: Vocabulary, field: str) -> None:
    for token in tokens:
        if token not in vocabulary:
            message = f"{field}: this model has no token {quote(token)}"
            hint = f"its ids run from 0 to {vocabulary.size - 1}"
            raise ConfigError(Problem(message, field=field, hint=hint))
