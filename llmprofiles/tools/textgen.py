"""Presets of text-generation-webui, which hold only the keys that were changed.

SillyTavern and TabbyAPI spell several settings as this tool does, and use its conversions.
"""

from llmprofiles.core.layer import Layer
from llmprofiles.settings.foreign_names import FOREIGN_STAGES
from llmprofiles.settings.scalars import normal, read_integer, read_number, words
from llmprofiles.settings.value_types import split_stages
from llmprofiles.tools.common.preset import Entry, Preset, entries, filled_entries
from llmprofiles.tools.common.source import Format, Source, one_preset
from llmprofiles.tools.common.tool import DRY_AND_XTC, NEUTRAL, Tool, order, same

TOOL = Tool(
    title="text-generation-webui",
    keys={
        **same("temperature top_k top_p min_p typical_p top_n_sigma dynatemp_exponent seed"),
        **same(f"presence_penalty frequency_penalty {DRY_AND_XTC} mirostat_tau mirostat_eta"),
        **same("adaptive_target adaptive_decay"),
        "tfs_z": "tfs",
        "repeat_penalty": "repetition_penalty",
        "mirostat": "mirostat_mode",
        "n_predict": "max_new_tokens",
        "ignore_eos": "ban_eos_token",
        "grammar": "grammar_string",
        "n_ctx": "truncation_length",
    },
    defaults={
        **NEUTRAL,
        "repeat_last_n": 1024,
        "dry_penalty_last_n": 1024,
        "samplers": order(
            "penalties dry top_n_sigma temperature top_k top_p typ_p tfs_z min_p xtc"
        ),
    },
)

SPECIAL_KEYS = words("""
    do_sample temperature_last sampler_priority dynamic_temperature dynatemp dynatemp_low
    dynatemp_high repetition_penalty_range dry_sequence_breakers custom_token_bans
""")
"""These keys need converting."""

_IGNORED_KEYS = words("add_bos_token skip_special_tokens stream auto_max_new_tokens static_cache")

_TELLTALE_KEYS = (SPECIAL_KEYS - {"dry_sequence_breakers"}) | words("""
    top_a epsilon_cutoff eta_cutoff penalty_alpha smoothing_factor smoothing_curve guidance_scale
    encoder_repetition_penalty no_repeat_ngram_size
""")
"""None of our profiles has these keys. Without one of them, a preset passes for a profile."""

_PENALTY_SAMPLERS = ("repetition_penalty", "presence_penalty", "frequency_penalty")


def detect(source: Source) -> bool:
    """Tell whether a file is a preset of text-generation-webui."""
    if not source.has_any_key(_TELLTALE_KEYS):
        return False
    return not source.leans_our_way({*TOOL.names, *SPECIAL_KEYS, *_IGNORED_KEYS})


def read(source: Source) -> Layer:
    """Read a preset of text-generation-webui."""
    preset = Preset(TOOL, source)
    all_entries = entries(source.table)
    preset.take_plain_keys(all_entries, special=SPECIAL_KEYS, ignored=_IGNORED_KEYS)
    special = filled_entries(all_entries, SPECIAL_KEYS)

    window = special.get("repetition_penalty_range")
    set_window(preset, "repeat_last_n", window)
    if preset.is_on("dry") and not preset.problems:  # One window serves both.
        set_window(preset, "dry_penalty_last_n", window)
    set_breakers(preset, special.get("dry_sequence_breakers"))
    preset.ban_token_ids(special.get("custom_token_bans"))

    if "dynatemp" in special:  # The older form is a range, as ours is.
        preset.take("dynatemp_range", special["dynatemp"])
    if preset.is_true(special.get("dynamic_temperature")):
        set_dynamic_temperature(
            preset,
            switch=special["dynamic_temperature"],
            low=special.get("dynatemp_low"),
            high=special.get("dynatemp_high"),
        )

    preset.settle_adaptive_p()
    set_order(
        preset,
        priority=special.get("sampler_priority"),
        temperature_last=special.get("temperature_last"),
    )
    if preset.is_false(special.get("do_sample")):
        preset.make_greedy(special["do_sample"])
    return preset.finish()


def set_window(preset: Preset, field: str, entry: Entry | None) -> None:
    """Set a penalty's window from an entry in which 0 means every token. To us, 0 means none."""
    if entry is None:
        return
    with preset.reading(entry.name, entry.origin):
        size = read_integer(entry.value)
        if size == 0:
            size = -1
        preset.replace(field, size, entry.origin)


def set_breakers(preset: Preset, entry: Entry | None) -> None:
    """Set DRY's breakers from JSON inside a string, which may lack its brackets."""
    if entry is None:
        return
    if isinstance(entry.value, str) and entry.value.lstrip().startswith('"'):
        entry = entry.with_value(f"[{entry.value}]")
    preset.take("dry_sequence_breakers", entry)


def set_dynamic_temperature(
    preset: Preset,
    *,
    switch: Entry,
    low: Entry | None,
    high: Entry | None,
    default_low: float = 1,
    default_high: float = 1,
) -> None:
    """Turn a lowest and a highest temperature into their middle and half their distance."""
    lowest = _read_temperature(preset, low, default_low)
    highest = _read_temperature(preset, high, default_high)
    if lowest is None or highest is None:
        return
    if not 0 <= lowest <= highest:
        message = f"dynamic temperature cannot run from {lowest:g} to {highest:g}"
        hint = "give the lower end first, and none below 0"
        culprit = low or high or switch
        preset.fail(message, culprit.origin, "dynatemp_range", hint)
        return

    middle = round((lowest + highest) / 2, 12)
    half_distance = round(highest - middle, 12)
    fixed_temperature = preset.settings.pop("temperature", None)
    if fixed_temperature and fixed_temperature.value not in (1, middle):
        preset.report_no_effect("temperature", fixed_temperature, f"{switch.key} is on")
    preset.replace("temperature", middle, (low or switch).origin)
    preset.replace("dynatemp_range", half_distance, (high or switch).origin)


def _read_temperature(preset: Preset, entry: Entry | None, default: float) -> float | None:
    """Return an entry's number, or None if a problem with it was recorded."""
    if entry is None:
        return default
    with preset.reading(entry.name, entry.origin):
        return read_number(entry.value)
    return None


def set_order(
    preset: Preset, *, priority: Entry | None = None, temperature_last: Entry | None = None
) -> None:
    """Set `samplers` from `sampler_priority` and `temperature_last`, if either changes it."""
    stages = list(preset.defaults["samplers"])
    cause = None
    if priority is not None:
        with preset.reading(priority.name, priority.origin):
            stages = _stages_by_priority(preset, priority)
            cause = priority
    if preset.is_true(temperature_last):
        if "temperature" in stages:
            stages.remove("temperature")
            stages.append("temperature")
        cause = cause or temperature_last
    if cause is not None:
        preset.set_order(stages, cause)


def _stages_by_priority(preset: Preset, priority: Entry) -> list[str]:
    samplers = [normal(name) for name in split_stages(priority.value)]
    names = []
    for sampler in samplers:
        if sampler in _PENALTY_SAMPLERS:
            names.append("penalties")
        elif sampler == "dynamic_temperature" and "temperature" not in samplers:
            names.append("temperature")
        elif sampler not in FOREIGN_STAGES and sampler != "mirostat":
            # Samplers that we lack are reported by their values, and mirostat needs no place.
            names.append(sampler)

    stages: list[str] = preset.known_stages(names, priority.origin)
    if "penalties" in stages:
        return stages
    # In older releases these two ran first, and the list had no place for them.
    unlisted = [name for name in ("penalties", "dry") if preset.is_on(name) and name not in stages]
    return unlisted + stages


PROVIDES = (
    Format(
        name="textgen",
        title="a text-generation-webui preset",
        detect=detect,
        presets=one_preset(read),
    ),
)
