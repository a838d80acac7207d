"""TabbyAPI's sampler overrides. Each is a default, and `force` makes it a lock."""

from dataclasses import dataclass
from typing import Any

from llmprofiles.core.layer import Layer
from llmprofiles.core.limits import Limit
from llmprofiles.parsing.table import Table
from llmprofiles.settings.scalars import Bare, is_blank, is_integer_text, json_scalar, words
from llmprofiles.tools import textgen
from llmprofiles.tools.common.file_names import holds_overrides
from llmprofiles.tools.common.preset import Entry, Preset, by_name, entries, filled_entries
from llmprofiles.tools.common.source import Format, Source, one_preset
from llmprofiles.tools.common.tool import DRY_AND_XTC, NEUTRAL, Tool, order, same

TOOL = Tool(
    title="TabbyAPI",
    keys={
        **same("temperature top_k top_p min_p presence_penalty frequency_penalty stop logit_bias"),
        **same(f"{DRY_AND_XTC} mirostat_tau mirostat_eta adaptive_decay json_schema"),
        "n_predict": "max_tokens",
        "typical_p": "typical",
        "tfs_z": "tfs",
        "dynatemp_exponent": "temp_exponent",
        "repeat_penalty": "repetition_penalty",
        "repeat_last_n": "penalty_range",
        "mirostat": "mirostat_mode",
        "ignore_eos": "ban_eos_token",
        "grammar": "grammar_string",
    },
    defaults={
        **NEUTRAL,
        "repeat_last_n": -1,
        "samplers": order(
            "penalties dry temperature top_n_sigma top_k top_p min_p tfs_z typ_p xtc"
        ),
    },
)

_CONVERTED_KEYS = {
    "temperature_last": "samplers",
    "min_temp": "dynatemp_range",
    "max_temp": "dynatemp_range",
    "dry_range": "dry_penalty_last_n",
    "dry_sequence_breakers": "dry_sequence_breakers",
    "banned_tokens": "logit_bias",
    "adaptive_target": "adaptive_target",
}
"""This maps each key that needs converting to the field that it ends up in."""

_MISSING_SAMPLERS = {
    "repetition_decay": (0,),
    "token_healing": (0,),
    "logprobs": (0,),
    "top_logprobs": (0,),
    "allowed_tokens": (),
    "regex_pattern": (),
    "loop_detect_window": (0, 1),
}
"""This maps each setting that only TabbyAPI has to the values that turn it off."""

_SPECIAL_KEYS = {*_CONVERTED_KEYS, *_MISSING_SAMPLERS}
_IGNORED_KEYS = words("add_bos_token skip_special_tokens generate_window speculative_ngram")
_RULE_KEYS = ("override", "force", "additive")

_RETIRED_FIELDS = words("typical_p tfs_z dry_multiplier mirostat ignore_eos dynatemp_range")
"""TabbyAPI's ExLlamaV3 back end lacks these fields."""

_MOST_CHOSEN_KEYS = 20
"""A file with more keys than this is a copy of TabbyAPI's sample, which lists them all."""


@dataclass(frozen=True, kw_only=True)
class _Override:
    """One key of the file, with the rules that stand under it."""

    entry: Entry
    """This is the key with the value of its `override`."""
    force: Entry | None
    additive: Entry | None


def detect(source: Source) -> bool:
    """Tell whether a file holds TabbyAPI's overrides."""
    return bool(source.keys) and holds_overrides(source.document)


def read(source: Source) -> Layer:
    """Read TabbyAPI's overrides."""
    preset = Preset(TOOL, source, saves_every_box=len(source.table) > _MOST_CHOSEN_KEYS)
    overrides = []
    for entry in entries(source.table):
        override = _read_override(preset, entry)
        if override is not None:
            overrides.append(override)

    all_entries = [override.entry for override in overrides]
    preset.take_plain_keys(all_entries, special=_SPECIAL_KEYS, ignored=_IGNORED_KEYS)
    special = filled_entries(all_entries, _SPECIAL_KEYS)
    for name, off in _MISSING_SAMPLERS.items():
        preset.report_missing_sampler(special.get(name), off=off)
    _convert(preset, special)

    for override in overrides:
        _apply_rules(preset, override)
    _report_retired_fields(preset)
    return preset.finish()


def _read_override(preset: Preset, entry: Entry) -> _Override | None:
    """Read one key of the file. Return None if it sets nothing."""
    if entry.value is None:
        return None
    if not isinstance(entry.value, Table):
        message = f"{entry.key} must hold override and force"
        hint = "write, for example, {override: 0.7}"
        preset.fail(message, entry.origin, hint=hint, code="wrong_format")
        return None

    rules = by_name(rule for rule in entries(entry.value) if rule.value is not None)
    for name in sorted(rules):
        if name not in _RULE_KEYS:
            preset.unknown(rules[name], _RULE_KEYS)
    if "override" not in rules:
        return None

    value = rules["override"].value
    if entry.name == "dry_base" and _typed(value) == 0:  # TabbyAPI's sample says "off" this way.
        return None
    if entry.name == "stop" and isinstance(value, list):
        value = _stop_strings(preset, entry, value)
    setting = Entry(
        key=entry.key, value=value, origin=rules["override"].origin, key_origin=entry.key_origin
    )
    return _Override(entry=setting, force=rules.get("force"), additive=rules.get("additive"))


def _stop_strings(preset: Preset, entry: Entry, stops: list[Any]) -> list[Any]:
    """Return the stops that are text, and report those that are token ids."""
    texts = [stop for stop in stops if not _is_token_id(stop)]
    if len(texts) < len(stops):
        token_ids = entry.with_key("a token id in stop")
        preset.unsupported(token_ids, "give its text", code="stop_by_token_id")
    return texts


def _is_token_id(stop: object) -> bool:
    if isinstance(stop, Bare):
        return is_integer_text(stop)
    return isinstance(stop, int)


def _typed(value: object) -> object:
    """Return an unquoted YAML scalar as the number or switch that it spells."""
    if isinstance(value, Bare):
        return json_scalar(value)
    return value


def _value_or_one(entry: Entry | None) -> object:
    """Return an entry's value, or TabbyAPI's default of 1 if the key is absent."""
    if entry is None:
        return 1
    return _typed(entry.value)


def _convert(preset: Preset, special: dict[str, Entry]) -> None:
    if preset.is_on("dry"):
        preset.defaults["dry_penalty_last_n"] = -1
        textgen.set_window(preset, "dry_penalty_last_n", special.get("dry_range"))
    textgen.set_breakers(preset, special.get("dry_sequence_breakers"))
    preset.ban_token_ids(special.get("banned_tokens"))

    # There is no switch for dynamic temperature. It is on if its two ends differ.
    low = special.get("min_temp")
    high = special.get("max_temp")
    first_end = low or high
    if first_end and _value_or_one(low) != _value_or_one(high):
        textgen.set_dynamic_temperature(preset, switch=first_end, low=low, high=high)

    if _value_or_one(special.get("adaptive_target")) != 1:
        preset.take("adaptive_target", special["adaptive_target"])
    preset.settle_adaptive_p()
    textgen.set_order(preset, temperature_last=special.get("temperature_last"))


def _apply_rules(preset: Preset, override: _Override) -> None:
    entry = override.entry
    field = TOOL.names.get(entry.name) or _CONVERTED_KEYS.get(entry.name)
    if field is None:
        return
    if override.force and preset.is_true(override.force):
        _lock(preset, field, entry, override.force)
    elif override.additive and preset.is_true(override.additive) and not is_blank(entry.value):
        reason = f"a request's {field} replaces a profile's"
        preset.unsupported(override.additive, reason, code="additive_override")


def _lock(preset: Preset, field: str, entry: Entry, force: Entry) -> None:
    if all(limit.field != field for limit in preset.limits):
        endless = preset.fields.specs[field].endless
        preset.limits.append(Limit(field=field, origin=force.origin, locked=True, endless=endless))
    if not _typed(entry.value):
        message = f"{entry.label} is locked, though TabbyAPI forces no value that is 0 or empty"
        preset.notice("info", field, message, force.origin, code="ignored_by_tool")


def _report_retired_fields(preset: Preset) -> None:
    for field, setting in preset.settings.items():
        if field in _RETIRED_FIELDS and setting.value != preset.fields.built_in_defaults[field]:
            message = (
                f"{field} ({setting.origin.short}) is imported, though today's TabbyAPI ignores it"
            )
            preset.notice("info", field, message, setting.origin, code="ignored_by_tool")


PROVIDES = (
    Format(
        name="tabby", title="TabbyAPI's sampler overrides", detect=detect, presets=one_preset(read)
    ),
)
