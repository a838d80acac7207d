"""The settings of `vllm serve`, from its flags or its `--config` file."""

import re
from collections.abc import Iterable
from typing import Any

from llmprofiles.base.errors import closest
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer
from llmprofiles.core.limits import Limit
from llmprofiles.launchers.launches import Launch, tell_gaps
from llmprofiles.parsing.words import OWN_ARGUMENTS, Word
from llmprofiles.settings.scalars import Bare, expected, read_json_text, words
from llmprofiles.settings.thinking import TEMPLATE_KEY
from llmprofiles.tools import vllm
from llmprofiles.tools.common.preset import Entry, Preset, entries
from llmprofiles.tools.common.source import MOST_SUGGESTIONS, Source
from llmprofiles.tools.common.tool import NEUTRAL, order, same

_LATE = same("presence_penalty frequency_penalty")
TOOL = vllm.TOOL._replace(
    keys=same("temperature top_k top_p min_p")
    | {"repeat_penalty": "repetition_penalty", "n_predict": "max_new_tokens"}
    | _LATE,
    defaults={
        **NEUTRAL,
        **vllm.TOOL.defaults,
        "samplers": order(
            "penalties dry temperature top_n_sigma min_p top_k top_p typ_p tfs_z xtc"
        ),
    },
)

_OVERRIDES, _TEMPLATE, _LENGTH = _TAKEN = (
    "override_generation_config",
    "default_chat_template_kwargs",
    "max_model_len",
)
_MARKS = {*_TAKEN, *words("tensor_parallel_size gpu_memory_utilization served_model_name")}
_LACKING = {
    "config": "import the file that it names",
    "logits_processors": "llama.cpp has no such sampler",
    "logits_processor_pattern": "llama.cpp has no such sampler",
}
_MODEL = words("model chat_template lora_modules seed")
_FLAG = re.compile(r"--([A-Za-z][\w-]*+)(?:\.([\w.-]++))?(?:=(.*))?", re.DOTALL)
_SWITCH = re.compile(r"(?:enable|disable|no|trust|enforce|async|skip|use)[-_]")
_SIZE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)([kKmM])")
_UNITS = {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}


def is_config(source: Source) -> bool:
    ours = {*source.fields.sampling} - {"seed"}
    is_marked = not source.keys.isdisjoint(_MARKS)
    return is_marked and source.keys.isdisjoint(ours) and not source.is_surely_ours


def read_config(source: Source) -> Layer:
    preset = Preset(TOOL, source)
    _add(preset, entries(source.table))
    return preset.finish()


def preset_of(source: Source, launch: Launch) -> Preset:
    preset = Preset(TOOL, source)
    tell_gaps(preset, source, launch)
    _add(preset, _flags(preset, launch.arguments))
    return preset


def _flags(preset: Preset, given: list[Word]) -> Iterable[Entry]:
    """A flag that is given again replaces the earlier one, also if that is a whole object."""
    last: dict[tuple[str, str | None], Entry] = {}
    at = 0
    while at < len(given):
        word, origin = given[at], Origin.at(given[at].span)
        at += 1
        if not (found := _FLAG.fullmatch(word.text)):
            is_a_value = at == 1 or re.fullmatch(r"-\w+", given[at - 2].text)
            if word.is_opaque and not is_a_value and not OWN_ARGUMENTS.fullmatch(word.text):
                preset.unknown_flags(Entry(word.text, None, origin, origin))
            continue
        value = word._replace(marked=found[3]) if found[3] is not None else None
        is_a_switch = _SWITCH.match(found[1])
        if not (value or is_a_switch) and at < len(given) and not given[at].text.startswith("--"):
            value, at = given[at], at + 1
        text: Any = value and Bare(value.text)
        entry = Entry(found[1], text, Origin.at(value.span) if value else origin, origin)
        earlier = last.pop(place := (entry.name, found[2]), None)
        if entry.name in _TAKEN and not (word.known and (value is None or value.known)):
            preset.only_known_later(entry._replace(key=f"--{entry.key}"))
            continue
        last[place] = entry._replace(value={found[2]: text}) if found[2] else entry
        if earlier and entry.name in _TAKEN and earlier.value != last[place].value:
            message = f"--{earlier.label} is left out: it is given again at {origin.short}"
            preset.notice("conflict", None, message, earlier.origin)
    return last.values()


def _add(preset: Preset, found: Iterable[Entry]) -> None:
    base = "auto"
    for count, entry in enumerate(found):
        with preset.reading(entry.key, entry.origin):
            if entry.name == "generation_config":
                base = str(entry.value)
                if base not in ("auto", "vllm"):
                    preset.unsupported(entry, "import the generation_config.json in that folder")
            elif entry.name == _OVERRIDES:
                for override in entries(_mapping(entry.value), entry.origin):
                    _override(preset, override)
            elif entry.name == _TEMPLATE:
                preset.take_thinking(entry._replace(key=TEMPLATE_KEY, value=_mapping(entry.value)))
            elif entry.name == _LENGTH:
                _set_length(preset, entry)
            elif entry.name in _LACKING:
                preset.unsupported(entry, _LACKING[entry.name])
            elif entry.name in _MODEL:
                preset.set_aside(entry.key, entry.key_origin)
            elif preset.fields.spellings.get(entry.name) in TOOL.keys:
                preset.unknown(entry, (), "vLLM takes it in --override-generation-config")
            elif whole := [x for x in _TAKEN if x.startswith(entry.name) and "_" in entry.name]:
                preset.unknown(entry, (), f"write it out as --{whole[0].replace('_', '-')}")
            elif count < 5 * MOST_SUGGESTIONS and closest(entry.name, _TAKEN, 0.9):
                preset.unknown(entry, [name.replace("_", "-") for name in _TAKEN])
    if (cap := preset.settings.get("n_predict")) and cap.value > 0:  # No request gets more.
        endless = preset.fields.specs["n_predict"].endless
        preset.limits.append(Limit("n_predict", cap.origin, max=cap.value, endless=endless))
    if base == "auto":
        message = (
            f"for what {preset.origin.short} leaves out, vLLM reads the model's "
            "generation_config.json; that is not read, so vLLM's own defaults are shown"
        )
        preset.notice("info", None, message, preset.origin)


def _mapping(value: Any) -> dict[str, Any]:
    value = read_json_text(value) if isinstance(value, str) else value
    if not isinstance(value, dict):
        raise expected("a JSON object", value, "put it in single quotes")
    return value


def _override(preset: Preset, entry: Entry) -> None:
    if (field := TOOL.names.get(entry.name)) is None:
        preset.unknown(entry, (), f"vLLM takes only {', '.join(TOOL.names)} from there")
        return
    preset.take(field, entry)
    if field in _LATE:
        message = f"{entry.label} is taken, though many releases of vLLM ignore it there"
        preset.notice("info", field, message, entry.key_origin)


def _set_length(preset: Preset, entry: Entry) -> None:
    text = str(entry.value)
    if text in ("auto", "-1"):
        preset.unsupported(entry, "vLLM picks the largest size that fits its memory")
    elif found := _SIZE.fullmatch(text):
        preset.take("n_ctx", entry._replace(value=int(float(found[1]) * _UNITS[found[2]])))
    else:
        preset.take("n_ctx", entry)
