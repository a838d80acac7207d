"""The sampler chain has the stages that act under a config. The engine builds exactly these.

Whether a field has an effect, and if not then why, is read off the chain too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llmprofiles.base.errors import Notice, listed, quote
from llmprofiles.base.origin import Origin
from llmprofiles.settings.config import RuntimeConfig, SamplingConfig
from llmprofiles.settings.spec import Spec

PLAIN_PICKS = ("dist", "greedy")
"""One of these ends a chain in which no stage picks."""


# The stages


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage:
    """A stage is one sampler. A field's `Spec.stage` names the one that it belongs to."""

    name: str
    field: str
    """This field drives the stage."""
    is_on: Callable[[SamplingConfig], bool]
    """It tells whether the stage's own values ask for anything, wherever it stands."""
    leaves_one: Callable[[SamplingConfig], bool] | None = None
    """It tells whether the stage leaves a single token."""
    takes_min_keep: bool = False
    keeps_likeliest: bool = False
    picks: bool = False
    """The stage draws the token, so it runs last."""
    window: str | None = None
    """This field says how far back the stage looks."""
    when_off: str = "its stage is off"
    """It says why a field that only tunes the stage has no effect."""
    keeps: Callable[[Any, SamplingConfig], int] | None = None
    """For a cut that llama.cpp lacks, it counts how many of the falling probabilities stay.

    They come as a numpy array.
    """


def is_dynamic(config: SamplingConfig) -> bool:
    """Tell whether the temperature moves. Mirostat takes a fixed one."""
    return config.dynatemp_range > 0 and not config.mirostat


def _has_penalties(config: SamplingConfig) -> bool:
    if config.repeat_last_n == 0:
        return False
    return (
        config.repeat_penalty != 1 or config.presence_penalty != 0 or config.frequency_penalty != 0
    )


def _tail_free(probs: Any, config: SamplingConfig) -> int:
    """Count the tokens before the place where the curve has done `tfs_z` of its bending."""
    if len(probs) <= 2:
        return len(probs)
    slopes = probs[1:] - probs[:-1]
    bends = abs(slopes[1:] - slopes[:-1])
    if bends.sum() <= 1e-6:
        bends[:] = 1
    share_done = (bends / bends.sum()).cumsum()
    count = max(int((share_done <= config.tfs_z).sum()), config.min_keep, 1)
    if count < len(bends):
        return count
    return len(probs)


_STAGES = (
    Stage(
        name="penalties",
        field="repeat_penalty",
        is_on=_has_penalties,
        window="repeat_last_n",
        when_off="no penalty is on",
    ),
    Stage(
        name="dry",
        field="dry_multiplier",
        is_on=lambda config: config.dry_multiplier != 0 and config.dry_penalty_last_n != 0,
        window="dry_penalty_last_n",
        when_off="DRY is off (dry_multiplier is 0)",
    ),
    Stage(
        name="top_n_sigma",
        field="top_n_sigma",
        is_on=lambda config: config.top_n_sigma > 0,
        keeps_likeliest=True,
    ),
    Stage(
        name="top_k",
        field="top_k",
        is_on=lambda config: config.top_k > 0,
        leaves_one=lambda config: config.top_k == 1,
        keeps_likeliest=True,
    ),
    Stage(
        name="tfs_z",
        field="tfs_z",
        is_on=lambda config: config.tfs_z < 1,
        takes_min_keep=True,
        keeps_likeliest=True,
        keeps=_tail_free,
    ),
    Stage(
        name="typ_p",
        field="typical_p",
        is_on=lambda config: config.typical_p < 1,
        leaves_one=lambda config: config.typical_p == 0 and config.min_keep <= 1,
        takes_min_keep=True,
    ),
    Stage(
        name="top_p",
        field="top_p",
        is_on=lambda config: config.top_p < 1,
        leaves_one=lambda config: config.top_p == 0 and config.min_keep <= 1,
        takes_min_keep=True,
        keeps_likeliest=True,
    ),
    Stage(
        name="min_p",
        field="min_p",
        is_on=lambda config: config.min_p > 0,
        leaves_one=lambda config: config.min_p == 1 and config.min_keep <= 1,
        takes_min_keep=True,
        keeps_likeliest=True,
    ),
    Stage(
        name="xtc",
        field="xtc_probability",
        is_on=lambda config: config.xtc_probability > 0 and config.xtc_threshold <= 0.5,
        takes_min_keep=True,
        when_off="XTC is off (xtc_probability is 0)",
    ),
    Stage(
        name="temperature",
        field="temperature",
        is_on=lambda config: config.temperature != 1 or is_dynamic(config),
        leaves_one=lambda config: config.temperature == 0 and not is_dynamic(config),
        keeps_likeliest=True,
    ),
    Stage(
        name="adaptive_p",
        field="adaptive_target",
        is_on=lambda config: config.adaptive_target >= 0,
        picks=True,
        when_off="adaptive-p is off (adaptive_target is negative)",
    ),
    # `samplers` never lists these two.
    Stage(
        name="logit_bias",
        field="logit_bias",
        is_on=lambda config: bool(config.logit_bias) or config.ignore_eos,
    ),
    Stage(
        name="mirostat",
        field="mirostat",
        is_on=lambda config: config.mirostat != 0,
        picks=True,
        when_off="mirostat is off",
    ),
)
STAGES = {stage.name: stage for stage in _STAGES}


# The chain


@lru_cache(maxsize=256)
def _in_running_order(samplers: tuple[str, ...]) -> tuple[Stage, ...]:
    stages = [STAGES[name] for name in ("logit_bias", *samplers)]
    return tuple(sorted(stages, key=lambda stage: stage.picks))


def reached(config: SamplingConfig) -> list[Stage]:
    """List the stages that are on and that llama-server would run, whether or not they matter."""
    samplers = config.samplers
    if config.mirostat:
        samplers = ("temperature", "mirostat")
    return [stage for stage in _in_running_order(samplers) if stage.is_on(config)]


def deciding_stage(config: SamplingConfig) -> Stage | None:
    """Return the first stage that leaves a single token, which settles the pick."""
    for stage in reached(config):
        if stage.leaves_one and stage.leaves_one(config):
            return stage
    return None


def build_chain(config: SamplingConfig) -> tuple[str, ...]:
    """Name the stages that can change the pick, and then the one that picks."""
    names = []
    for stage in reached(config):
        names.append(stage.name)
        if stage.picks:
            return tuple(names)
        if stage.leaves_one and stage.leaves_one(config):
            # A greedy pick needs none of the last stages that keep the likeliest token on top.
            while names and STAGES[names[-1]].keeps_likeliest:
                names.pop()
            return (*names, "greedy")
    return (*names, "dist")


def stage_label(name: str, config: SamplingConfig) -> str:
    """Spell a stage of the chain with the value that drives it: `top_k 40`."""
    if name == "dist":
        return "draw"
    if name not in STAGES or name in ("logit_bias", "penalties"):
        return name  # No one number drives these.
    if name == "temperature" and is_dynamic(config):
        return f"temperature {config.temperature:g}±{config.dynatemp_range:g}"
    value = getattr(config, STAGES[name].field)
    return f"{name} {value}".removesuffix(".0")


def chain_text(config: SamplingConfig) -> str:
    """Spell the whole chain on one line."""
    text = " → ".join(stage_label(name, config) for name in build_chain(config))
    if config.grammar is not None:
        return f"{text}, within the grammar"
    if config.json_schema is not None:
        return f"{text}, within the JSON Schema"
    return text


# Whether a field has an effect

CONDITIONAL_FIELDS = frozenset(
    {
        "dynatemp_range",
        "dynatemp_exponent",
        "samplers",
        "seed",
        "min_keep",
        "post_sampling_probs",
        "n_keep",
        "n_discard",
        "reasoning_effort",
        "reasoning_budget",
    }
)
"""`_field_obstacle` knows these fields. Any other acts if its stage does, or if it has none."""


@dataclass(frozen=True, kw_only=True)
class Effect:
    """An effect says whether a field acts."""

    acts: bool
    reason: str | None = None
    """It says what keeps the field from acting, unless the field's own value turns it off."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Obstacle:
    """An obstacle keeps a field from acting."""

    reason: str
    hint: str
    code: str

    def notice(self, field: str, subject: str, origin: Origin) -> Notice:
        """Return the notice that `subject`, a value or a limit of `field`, has no effect."""
        return Notice(
            kind="no_effect",
            field=field,
            message=f"{subject} has no effect: {self.reason}",
            origin=origin,
            hint=self.hint,
            code=self.code,
        )


def asks_for_nothing(field: str, spec: Spec, config: SamplingConfig) -> bool:
    """Tell whether a field's own value turns it off."""
    value = getattr(config, field)
    if spec.is_off(value):
        return field != "temperature" or not is_dynamic(config)
    return value == 0 and spec.stage is not None and STAGES[spec.stage].window == field


def obstacle_to(
    field: str, spec: Spec, config: SamplingConfig, runtime: RuntimeConfig, chain: tuple[str, ...]
) -> Obstacle | None:
    """Return what keeps a sampling field from acting, if it asks for anything."""
    if asks_for_nothing(field, spec, config):
        return None
    if field in CONDITIONAL_FIELDS:
        obstacle = _field_obstacle(field, config, runtime, chain)
        if obstacle:
            return obstacle
    if spec.stage and spec.stage not in chain:
        return _stage_obstacle(STAGES[spec.stage], config)
    return None


def why_unreached(stage: Stage, config: SamplingConfig) -> Obstacle | None:
    """Return what keeps a stage that is on from running, if anything does."""
    if not stage.is_on(config) or stage in reached(config):
        return None
    if config.mirostat:
        return _because_of("mirostat", "mirostat replaces every stage but temperature")
    name = quote(stage.name)
    return Obstacle(
        reason=f"{name} is missing from samplers",
        hint=f"add {name} to samplers, or remove this",
        code="missing_from_samplers",
    )


def _field_obstacle(
    field: str, config: SamplingConfig, runtime: RuntimeConfig, chain: tuple[str, ...]
) -> Obstacle | None:
    match field:
        case "dynatemp_range" | "dynatemp_exponent" if config.mirostat:
            return _because_of("mirostat", "mirostat uses a fixed temperature")
        case "dynatemp_exponent" if not config.dynatemp_range:
            return _because_of("dynatemp_range", "dynatemp_range is 0")
        case "samplers" if config.mirostat:
            return _because_of("mirostat", "mirostat replaces the listed stages")
        case "seed" if config.seed != -1 and not _is_random(config, chain):
            return _because_one_token_is_left(config, "nothing is random, as {} leaves one token")
        case "min_keep":
            return _min_keep_obstacle(chain)
        case "post_sampling_probs" if not config.n_probs:
            return _because_of("n_probs", "n_probs is 0")
        case "n_keep" | "n_discard" if not runtime.context_shift:
            return _because_of("context_shift", "context_shift is off")
        case "reasoning_effort" if config.reasoning == "off":
            return _because_of("reasoning", "reasoning is off")
        case "reasoning_budget" if config.reasoning == "off" and config.reasoning_budget != -1:
            return _because_of("reasoning", "reasoning is off")
    return None


def _stage_obstacle(stage: Stage, config: SamplingConfig) -> Obstacle | None:
    """Return why a stage is not in the chain."""
    if not stage.is_on(config):
        return _why_off(stage, config)
    obstacle = why_unreached(stage, config)
    if obstacle:
        return obstacle
    if stage.keeps_likeliest and stage.leaves_one and stage.leaves_one(config):
        return None  # It asks for the likeliest token, and the greedy pick gives it.
    return _because_one_token_is_left(config, "the pick is settled by {}, which leaves one token")


def _why_off(stage: Stage, config: SamplingConfig) -> Obstacle:
    if stage.window and getattr(config, stage.window) == 0:
        return _because_of(stage.window, f"{stage.window} is 0")
    if stage.name == "xtc" and config.xtc_probability:
        return _because_of("xtc_threshold", "no two tokens can pass an xtc_threshold above 0.5")
    return _because_of(stage.field, stage.when_off)


def _min_keep_obstacle(chain: tuple[str, ...]) -> Obstacle | None:
    cuts = [stage for stage in _STAGES if stage.takes_min_keep]
    if any(stage.name in chain for stage in cuts):
        return None
    return Obstacle(
        reason=f"none of {listed([stage.field for stage in cuts])} acts",
        hint="turn one on, or remove this",
        code="no_stage_takes_min_keep",
    )


def _is_random(config: SamplingConfig, chain: tuple[str, ...]) -> bool:
    return chain[-1] != "greedy" or ("xtc" in chain and config.xtc_probability < 1)


def _because_of(field: str, reason: str) -> Obstacle:
    return Obstacle(
        reason=reason, hint=f"change {field}, or remove this", code=f"because_of_{field}"
    )


def _because_one_token_is_left(config: SamplingConfig, template: str) -> Obstacle:
    stage = deciding_stage(config)
    assert stage
    setting = f"{stage.field} {getattr(config, stage.field):g}"
    return _because_of(stage.field, template.format(setting))
