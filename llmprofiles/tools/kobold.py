"""KoboldCpp's and KoboldAI's presets, also as SillyTavern saves them."""

from typing import Any

from llmprofiles.core.layer import Layer
from llmprofiles.settings.scalars import Bare, expected, read_integer, words
from llmprofiles.settings.value_types import split_stages
from llmprofiles.tools.common.preset import Entry, Preset, description_in, entries, filled_entries
from llmprofiles.tools.common.source import Format, Source, one_preset
from llmprofiles.tools.common.tool import DRY_AND_XTC, Tool, order, same

TOOL = Tool(
    title="KoboldCpp",
    keys={
        **same("temperature top_k top_p min_p dynatemp_range dynatemp_exponent presence_penalty"),
        **same(f"{DRY_AND_XTC} dry_penalty_last_n dry_sequence_breakers seed grammar logit_bias"),
        **same("mirostat mirostat_tau mirostat_eta adaptive_target adaptive_decay"),
        "typical_p": "typical",
        "tfs_z": "tfs",
        "top_n_sigma": "nsigma",
        "repeat_penalty": "rep_pen",
        "repeat_last_n": "rep_pen_range",
        "stop": "stop_sequence",
        "n_predict": "genamt",
        "n_ctx": "max_context_length",
    },
    defaults={
        "temperature": 0.75,
        "top_k": 100,
        "top_p": 0.92,
        "min_p": 0.0,
        "xtc_threshold": 0.2,
        "repeat_last_n": 320,
        "dry_penalty_last_n": 320,
        "dry_sequence_breakers": (),
        "samplers": order(
            "dry penalties top_k tfs_z typ_p top_p min_p temperature top_n_sigma xtc"
        ),
    },
    aliases={"temp": "temperature", "sampler_seed": "seed"},
)

_EOS_SWITCHES = ("use_default_badwordsids", "ban_eos_token", "bypass_eos")
"""Each of these switches bans the token that ends a reply."""

SPECIAL_KEYS = frozenset(
    ("sampler_order", "max_length", "custom_token_bans", "preset", "description", *_EOS_SWITCHES)
)
"""These keys need converting."""

_IGNORED_KEYS = words("""
    prompt memory genkey quiet streaming streaming_kobold trim_stop render_special
    grammar_retain_state preset_settings extensions api_server
""")
_TELLTALE_KEYS = words("""
    sampler_order typical use_default_badwordsids rep_pen rep_pen_range rep_pen_slope
""")

_STAGES_OF_NUMBER = {
    0: ("top_k",),
    1: (),  # We lack top_a.
    2: ("top_p", "min_p"),  # min_p has no number of its own.
    3: ("tfs_z",),
    4: ("typ_p",),
    5: ("temperature",),
    6: ("penalties",),
}
_PENALTIES_NUMBER = 6


def detect(source: Source) -> bool:
    """Tell whether a file is a Kobold preset."""
    telltale_count = len(source.keys & _TELLTALE_KEYS)
    if not source.is_json or telltale_count < 2 or source.is_surely_ours:
        return False
    if telltale_count > 2:
        return True
    return not source.leans_our_way({*TOOL.names, *SPECIAL_KEYS, *_IGNORED_KEYS})


def read(source: Source) -> Layer:
    """Read a Kobold preset."""
    preset = Preset(TOOL, source, saves_every_box=True)
    all_entries = entries(source.table)
    preset.take_plain_keys(all_entries, special=SPECIAL_KEYS, ignored=_IGNORED_KEYS)
    special = filled_entries(all_entries, SPECIAL_KEYS)

    if "max_length" in special:
        # Beside genamt it is the size of the context, and in a request that of the reply.
        field = "n_ctx" if "genamt" in source.keys else "n_predict"
        preset.take(field, special["max_length"])
    for name in _EOS_SWITCHES:
        if preset.is_true(special.get(name)):
            preset.take("ignore_eos", special[name].with_value(True))
    preset.ban_token_ids(special.get("custom_token_bans"))
    preset.settle_adaptive_p()
    if "sampler_order" in special:
        set_order(preset, special["sampler_order"])

    title = special.get("description") or special.get("preset")
    return preset.finish(description_in(title))


def set_order(preset: Preset, sampler_order: Entry) -> None:
    """Set `samplers` from `sampler_order`, which numbers only Kobold's oldest samplers."""
    with preset.reading(sampler_order.name, sampler_order.origin):
        stages: list[str] = []
        for number in _read_sampler_numbers(sampler_order.value):
            stages += _STAGES_OF_NUMBER[number]
        if "min_p" not in stages:
            position = 0
            if "temperature" in stages:
                position = stages.index("temperature")
            stages.insert(position, "min_p")
        preset.set_order(["dry", *stages, "top_n_sigma", "xtc"], sampler_order)


def _read_sampler_numbers(value: Any) -> list[int]:
    if not isinstance(value, list):
        value = [Bare(item) for item in split_stages(value)]
    numbers = [read_integer(item) for item in value]
    for number in numbers:
        if number not in _STAGES_OF_NUMBER:
            raise expected("made of the numbers 0 to 6", number, "the usual is [6,0,1,3,4,2,5]")
    # The oldest presets list only the other six, and ran the penalties first.
    if len(numbers) == 6 and _PENALTIES_NUMBER not in numbers:
        numbers.insert(0, _PENALTIES_NUMBER)
    return numbers


PROVIDES = (
    Format(name="kobold", title="a KoboldCpp preset", detect=detect, presets=one_preset(read)),
)
