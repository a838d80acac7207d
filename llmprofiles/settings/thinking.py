"""The fields that steer a model's thinking, and the many ways in which clients spell them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from llmprofiles.base.errors import Notice, quote
from llmprofiles.settings.scalars import is_blank

FIELDS = ("reasoning", "reasoning_effort", "reasoning_budget")
LEFT_TO_THE_MODEL = ("auto", None, -1)
"""The values with which those fields ask for nothing."""
MODES = ("auto", "on", "off")
EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
USUAL_EFFORT = "medium"
"""Stands in for the model's own effort, which is not known, where a limit must bound it."""

TEMPLATE_KEY = "chat_template_kwargs"
TEMPLATE_SWITCHES = ("enable_thinking", "thinking")
"""The variables by which chat templates turn thinking on and off."""
TEMPLATE_EFFORT = "reasoning_effort"

CUT_SHORT = Notice(
    "info",
    "reasoning_budget",
    "the reply ran out of tokens while the model was still thinking, so it has no answer; "
    "set a reasoning_budget below n_predict, raise n_predict, or turn reasoning off",
    code="cut_in_thinking",
)

_SWITCH, _EFFORT, _BUDGET = FIELDS
_FIELD_AT = {
    "reasoning": _SWITCH,
    "reasoning.enabled": _SWITCH,
    "think": _SWITCH,
    "enable_thinking": _SWITCH,
    "thinking": _SWITCH,
    "thinking.type": _SWITCH,
    **{f"{TEMPLATE_KEY}.{switch}": _SWITCH for switch in TEMPLATE_SWITCHES},
    "reasoning_effort": _EFFORT,
    "reasoning.effort": _EFFORT,
    "output_config.effort": _EFFORT,
    f"{TEMPLATE_KEY}.{TEMPLATE_EFFORT}": _EFFORT,
    "thinking.budget_tokens": _BUDGET,
    "reasoning.max_tokens": _BUDGET,
}
"""In order of precedence. The budget's plain spellings are aliases of its field."""
PLACES = tuple(_FIELD_AT)
KEYS = frozenset(place.partition(".")[0] for place in PLACES)
"""The keys of a body under which they stand."""
_HOLDERS = frozenset(place.partition(".")[0] for place in PLACES if "." in place)
_ANTHROPICS = {"enabled": "on", "disabled": "off", "adaptive": "auto"}

_STEERS = re.compile("think|thought|reason|effort|^add_generation_prompt$|^messages$", re.I)
_ABOUT_EARLIER_TURNS = re.compile("preserve|clear|keep|history|drop", re.I)


class Spelt(NamedTuple):
    place: str
    """Such as `thinking.type`."""
    field: str | None
    """None for a member that is no field of ours."""
    value: Any


def spelt_under(key: str, value: Any) -> Iterator[Spelt]:
    """What one of `KEYS` holds. The values are not validated yet."""
    members = {key: value}
    if key in _HOLDERS and isinstance(value, Mapping):
        members = {f"{key}.{name}": member for name, member in value.items()}
    for place, raw in members.items():
        field, word = _FIELD_AT.get(place), raw.strip().lower() if isinstance(raw, str) else None
        is_switch = isinstance(raw, bool) or word in ("true", "false")
        is_ours = is_switch if field == _SWITCH else word in (*EFFORTS, "none")
        # A template may have words of its own.
        if field is None or (key == TEMPLATE_KEY and not is_ours):
            yield Spelt(place, None, raw)
        elif not is_blank(raw) and not (field == _EFFORT and word in ("default", "auto")):
            if place == "think" and word in (*EFFORTS, "none"):
                field = _EFFORT
            if place == "thinking.type":
                raw = _ANTHROPICS.get(word or "", raw)
            yield Spelt(place, *as_meant(field, raw))


def as_meant(field: str, raw: Any) -> tuple[str, Any]:
    """An effort of `none` is the switch, turned off."""
    is_none = field == _EFFORT and isinstance(raw, str) and raw.strip().lower() == "none"
    return (_SWITCH, "off") if is_none else (field, raw)


def thought_of(message: Mapping[str, Any]) -> Any:
    """An earlier turn's thinking, under either of its names."""
    return message.get("reasoning_content") or message.get("reasoning")


def only_in_chats(config: Any) -> Iterator[Notice]:
    """For a prompt that no chat template wraps."""
    for field in FIELDS:
        if (value := getattr(config, field)) not in LEFT_TO_THE_MODEL:
            message = f"{field} {quote(value)} has no effect: only a chat has thinking"
            yield Notice("no_effect", field, message)


def may_steer(argument: str) -> bool:
    """Whether a template's variable could start, stop or lengthen a thought."""
    return bool(_STEERS.search(argument)) and not _ABOUT_EARLIER_TURNS.search(argument)


def template_arguments(mode: str | None, effort: str | None) -> dict[str, Any]:
    """The switch and the effort, as variables of a chat template."""
    arguments: dict[str, Any] = {}
    if mode in ("on", "off"):
        arguments |= dict.fromkeys(TEMPLATE_SWITCHES, mode == "on")
    return arguments | ({TEMPLATE_EFFORT: effort} if effort and mode != "off" else {})
