"""SillyTavern's presets: for text completion, alone or in a master export, and for chat."""

from typing import Any

from llmprofiles.base.errors import printable
from llmprofiles.core.layer import Layer
from llmprofiles.parsing.table import Table
from llmprofiles.settings.foreign_names import FOREIGN_SAMPLERS
from llmprofiles.settings.scalars import expected, read_json_text, read_text, words
from llmprofiles.tools import kobold, textgen
from llmprofiles.tools.common.preset import (
    LONGEST_KEY,
    MAX_UNKNOWN_KEYS,
    Entry,
    Preset,
    description_in,
    entries,
    filled_entries,
    read_list,
)
from llmprofiles.tools.common.source import Format, Source, one_preset
from llmprofiles.tools.common.tool import DRY_AND_XTC, NEUTRAL, Tool, same

TOOL = Tool(
    title="SillyTavern",
    keys={
        "temperature": "temp",
        **same("top_k top_p min_p typical_p min_keep dynatemp_exponent seed json_schema"),
        **same(f"{DRY_AND_XTC} mirostat_tau mirostat_eta adaptive_target adaptive_decay"),
        "tfs_z": "tfs",
        "top_n_sigma": "nsigma",
        "repeat_penalty": "rep_pen",
        "presence_penalty": "presence_pen",
        "frequency_penalty": "freq_pen",
        "mirostat": "mirostat_mode",
        "ignore_eos": "ban_eos_token",
        "grammar": "grammar_string",
        "stop": "stopping_strings",
        "n_predict": "genamt",
        "n_ctx": "max_length",
    },
    defaults={**textgen.TOOL.defaults, "repeat_last_n": -1, "dry_penalty_last_n": -1},
)

SPECIAL_KEYS = words("""
    do_sample samplers sampler_priority sampler_order temperature_last dynatemp min_temp max_temp
    rep_pen_range dry_penalty_last_n dry_sequence_breakers logit_bias ignore_eos_token
    json_schema_allow_empty banned_tokens global_banned_tokens send_banned_tokens n name
""")
"""These keys need converting."""

_IGNORED_KEYS = words("""
    samplers_priorities rep_pen_size max_tokens_second add_bos_token skip_special_tokens
    spaces_between_special_tokens speculative_ngram include_reasoning streaming streaming_url
    truncation_length preset type extensions legacy_api bypass_status_check server_urls
    openrouter_allow_fallbacks openrouter_providers openrouter_quantizations
""")

# A preset for text completion has `temp`, and a key from each of these two sets.
_KEYS_THAT_KOBOLD_LACKS = words("""
    do_sample typical_p mirostat_mode freq_pen presence_pen encoder_rep_pen temperature_last
    samplers sampler_priority dynatemp grammar_string ban_eos_token
""")
_SHORTENED_KEYS = words("rep_pen freq_pen min_temp nsigma")

_CHAT_TOOL = Tool(
    title=TOOL.title,
    keys={
        **same("temperature top_k top_p min_p seed frequency_penalty presence_penalty"),
        "repeat_penalty": "repetition_penalty",
        "n_predict": "openai_max_tokens",
    },
    defaults=NEUTRAL,
)
_CHAT_TELLTALE_KEYS = words("openai_max_tokens chat_completion_source prompt_order")
_CHAT_SAMPLING_KEYS = {*_CHAT_TOOL.names, *FOREIGN_SAMPLERS}
_CHAT_EFFORTS = {"auto": None, "min": "minimal"}
"""This maps the levels of effort that SillyTavern spells differently to ours."""


def detect(source: Source) -> bool:
    """Tell whether a file is one of SillyTavern's three kinds of preset."""
    if source.is_surely_ours:
        return False
    if source.has_any_key(_CHAT_TELLTALE_KEYS) or _preset_in_master_export(source) is not None:
        return True
    if not source.is_json or "temp" not in source.keys:
        return False
    if not source.has_any_key(_KEYS_THAT_KOBOLD_LACKS) or not source.has_any_key(_SHORTENED_KEYS):
        return False
    # A whole preset has dozens of keys, and a new one may resemble ours by chance.
    if len(source.keys) > 20:
        return True
    return not source.leans_our_way({*TOOL.names, *SPECIAL_KEYS})


def read(source: Source) -> Layer:
    """Read any of SillyTavern's three kinds of preset."""
    if source.has_any_key(_CHAT_TELLTALE_KEYS):
        return _read_chat_preset(source)
    preset = Preset(TOOL, source, saves_every_box=True)
    table = _preset_in_master_export(source)
    if table is None:
        table = source.table
    else:
        templates = [entry for entry in entries(source.table) if entry.name != "preset"]
        _report_prompts(preset, templates)
    return _read_text_preset(preset, table)


def _preset_in_master_export(source: Source) -> Table | None:
    """Return the preset inside a master export, which also holds prompt templates."""
    if "preset" not in source.keys:
        return None
    table = source.table.get("preset")
    if isinstance(table, Table) and "temp" in table:
        return table
    return None


def _read_chat_preset(source: Source) -> Layer:
    preset = Preset(_CHAT_TOOL, source, saves_every_box=True)
    sampling_entries = []
    other_entries = []
    for entry in entries(source.table):
        if entry.name == "reasoning_effort":
            if isinstance(entry.value, str):
                effort = _CHAT_EFFORTS.get(entry.value, entry.value)
                preset.take("reasoning_effort", entry.with_value(effort))
        elif entry.name in _CHAT_SAMPLING_KEYS:
            sampling_entries.append(entry)
        else:
            other_entries.append(entry)
    preset.take_plain_keys(sampling_entries)
    _report_prompts(preset, other_entries)
    return preset.finish()


def _report_prompts(preset: Preset, left_out: list[Entry]) -> None:
    """Give one notice for the dozens of keys that build prompts and set up connections."""
    if not left_out:
        return
    keys = ", ".join(entry.key[:LONGEST_KEY] for entry in left_out[:MAX_UNKNOWN_KEYS])
    message = (
        f"{preset.origin.short} also holds prompts and connections, which are left out: "
        f"{printable(keys)}"
    )
    preset.notice("unsupported", None, message, left_out[0].key_origin, code="holds_prompts")


def _read_text_preset(preset: Preset, table: Table) -> Layer:
    all_entries = [entry for entry in entries(table) if not entry.name.endswith("_model")]
    preset.take_plain_keys(all_entries, special=SPECIAL_KEYS, ignored=_IGNORED_KEYS)
    special = filled_entries(all_entries, SPECIAL_KEYS)

    has_empty_schema = preset.value("json_schema") == {}
    if has_empty_schema and not preset.is_true(special.get("json_schema_allow_empty")):
        del preset.settings["json_schema"]
    if preset.is_true(special.get("ignore_eos_token")):
        preset.settings.pop("ignore_eos", None)
        preset.take("ignore_eos", special["ignore_eos_token"])
    preset.report_missing_sampler(special.get("n"), off=(1,))

    _set_window(preset, "repeat_last_n", special.get("rep_pen_range"), stage="penalties")
    _set_window(preset, "dry_penalty_last_n", special.get("dry_penalty_last_n"), stage="dry")
    textgen.set_breakers(preset, special.get("dry_sequence_breakers"))

    _add_biases(preset, special.get("logit_bias"))
    if not preset.is_false(special.get("send_banned_tokens")):
        _add_bans(preset, special.get("banned_tokens"))
        _add_bans(preset, special.get("global_banned_tokens"))

    if preset.is_true(special.get("dynatemp")):
        textgen.set_dynamic_temperature(
            preset,
            switch=special["dynatemp"],
            low=special.get("min_temp"),
            high=special.get("max_temp"),
            default_low=0,
            default_high=2,
        )
    preset.settle_adaptive_p()
    _set_order(preset, special)
    if preset.is_false(special.get("do_sample")):
        preset.make_greedy(special["do_sample"])
    return preset.finish(description_in(special.get("name")))


def _set_window(preset: Preset, field: str, entry: Entry | None, *, stage: str) -> None:
    """Set the window of a penalty.

    What 0 means depends on the back end. Whoever turned the penalty on meant it to act.
    """
    if entry is None:
        return
    textgen.set_window(preset, field, entry)
    if field not in preset.settings or preset.value(field) != -1:
        return
    if not preset.is_on(stage):
        del preset.settings[field]
    elif entry.value not in (-1, "-1"):
        message = f"{entry.label} is 0, read as the whole context; llama.cpp takes 0 as off"
        preset.notice("info", field, message, entry.origin, code="zero_window")


def _set_order(preset: Preset, special: dict[str, Entry]) -> None:
    """Set `samplers`. A preset holds an order for each kind of back end, and llama.cpp's wins."""
    if "samplers" in special:
        entry = special["samplers"]
        stages = preset.known_stages(entry.value, entry.origin)
        preset.replace("samplers", stages, entry.origin)
    elif "sampler_order" in special and "sampler_priority" not in special:
        kobold.set_order(preset, special["sampler_order"])
    else:
        textgen.set_order(
            preset,
            priority=special.get("sampler_priority"),
            temperature_last=special.get("temperature_last"),
        )


def _add_biases(preset: Preset, entry: Entry | None) -> None:
    if entry is None:
        return
    with preset.reading(entry.name, entry.origin):
        pairs = []
        for item in read_list(entry.value):
            if not isinstance(item, dict) or "text" not in item or "value" not in item:
                raise expected('made of entries with a "text" and a "value"', item)
            text = read_text(item["text"]).strip()
            pairs += [(token, item["value"]) for token in _read_tokens(text, prefix=" ")]
        preset.add_biases(pairs, entry)


def _add_bans(preset: Preset, entry: Entry | None) -> None:
    """Ban the tokens on each line of an entry. A line in quotes is a phrase, and is reported."""
    if entry is None:
        return
    with preset.reading(entry.name, entry.origin):
        lines = [line.strip() for line in read_text(entry.value).split("\n")]
        tokens = []
        has_phrases = False
        for line in lines:
            if line.startswith('"'):
                has_phrases = True
            else:
                tokens += _read_tokens(line)
        preset.add_biases([(token, False) for token in tokens], entry)
        if has_phrases:
            message = f"the phrases in {entry.label} are left out: llama.cpp bans only tokens"
            preset.notice("unsupported", entry.name, message, entry.origin, code="bias_on_sequence")


def _read_tokens(text: str, *, prefix: str = "") -> list[Any]:
    """Read `[1, 2]` as token ids, and `{a}` as text as it stands. Other text follows `prefix`."""
    if not text:
        return []
    if text.startswith("[") and text.endswith("]"):
        return read_list(read_json_text(text))
    if text.startswith("{") and text.endswith("}"):
        return [text[1:-1]]
    return [prefix + text]


PROVIDES = (
    Format(
        name="sillytavern", title="a SillyTavern preset", detect=detect, presets=one_preset(read)
    ),
)
