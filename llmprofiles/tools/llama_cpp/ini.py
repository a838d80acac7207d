"""The INI file of `llama-server --models-preset`, and files of llama-server's variables.

A key is a flag without its dashes. A value has no quotes, ends at `;` or `#`, and cannot repeat.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath

from llmprofiles.base.errors import closest, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer
from llmprofiles.parsing.ini import UNNAMED, Section, is_env_file, read_env_file, read_sections
from llmprofiles.settings.value_types import STAGE_LETTERS
from llmprofiles.tools.common.export import Export, ExportTask
from llmprofiles.tools.common.preset import Entry, Preset
from llmprofiles.tools.common.source import Sections, Source
from llmprofiles.tools.common.translation import IN_FORMAT, Translation
from llmprofiles.tools.llama_cpp.flags import (
    FILE_SUFFIXES,
    VARIABLES_START,
    ExportedFlag,
    Option,
    add_options,
    exported_flags,
    flag_for,
    hex_escape,
    is_known_flag,
    move_to_file,
    read_variables,
    translate_for_flags,
)
from llmprofiles.tools.llama_cpp.tool import FLAG_OF, TOOL, is_other_flag

_GLOBAL_SECTION = "*"
_KEYS_TO_JUDGE = 30

_HEADER = re.compile(r"^[^\S\n]*+\[[^\]\n]*+\][^\S\n]*+(?:[;#]|$)", re.MULTILINE)
_KEY = re.compile(r"^[^\S\n]*+([\w.-]++)[^\S\n]*+=", re.MULTILINE)
_LINE_THAT_IS_NOT_INI = re.compile(r"^[^\S\n]*+(?![\w.-]++[^\S\n]*+=)[^\s;#\[]", re.MULTILINE)
_COMMAND_AFTER_VARIABLES = re.compile(
    r"""^[^\S\n]*+\w++=(?:"[^"\n]*+"|'[^'\n]*+'|[^\s"']++)*+[^\S\n]++(?![#;])"""
    r"[^\n]*?(?:llama|vllm|(?<!\S)--\w)",
    re.MULTILINE,
)

_LETTER_OF_STAGE = {stage: letter for letter, stage in STAGE_LETTERS.items()}
_LOST_IN_A_VALUE = re.compile(r"[;#]|^\s|\s\Z")


# Detection


def is_ini(source: Source) -> bool:
    """Tell whether a file has the syntax of an INI file or of a file of variables."""
    content = source.text.content
    if source.is_named(".ini") or _HEADER.match(source.first_line):
        return True
    if _COMMAND_AFTER_VARIABLES.search(content):
        return False
    return _holds_variables(source) or not _LINE_THAT_IS_NOT_INI.search(content)


def detect(source: Source) -> bool:
    """Tell whether a file holds llama-server's presets or its variables."""
    content = source.text.content
    if not (source.is_named(".ini") or _HEADER.search(content) or VARIABLES_START in content):
        return False
    if not is_ini(source):
        return False
    return _holds_variables(source) or not _is_another_programs(source)


def _holds_variables(source: Source) -> bool:
    return VARIABLES_START in source.text.content and is_env_file(source.text)


def _is_another_programs(source: Source) -> bool:
    """Tell whether so few keys are llama-server's that this is another program's INI or TOML."""
    keys = _KEY.findall(source.text.content)[:_KEYS_TO_JUDGE]
    flags = {flag_for(key) for key in keys if key != "version"}
    if source.is_named(".ini") and len(flags) <= 2:
        return False
    familiar_flags = [flag for flag in flags if _is_familiar(flag)]
    return len(familiar_flags) < len(flags) / 3


def _is_familiar(flag: str) -> bool:
    """Tell whether a flag is llama-server's, or a slip for one of its sampling flags."""
    if is_known_flag(flag) or is_other_flag(flag):
        return True
    return closest(flag[2:], FLAG_OF.values(), 0.8) is not None


# Import


def presets(source: Source) -> Sections:
    """Return a preset for each section. Each lies over the section `[*]`."""
    if _holds_variables(source):
        return {UNNAMED: partial(_read_env_file, source)}

    sections_by_name: dict[str, list[Section]] = {}
    for section in read_sections(source.text):
        holds_only_version = all(pair.key == "version" for pair in section.pairs)
        if section.name != UNNAMED or not holds_only_version:
            sections_by_name.setdefault(section.name, []).append(section)

    shared = sections_by_name.pop(_GLOBAL_SECTION, [])
    if not sections_by_name:
        return {_GLOBAL_SECTION: partial(_read_preset, source, shared, [])}
    return {
        name: partial(_read_preset, source, shared, own) for name, own in sections_by_name.items()
    }


def _read_preset(source: Source, shared: list[Section], own: list[Section]) -> Layer:
    preset = Preset(TOOL, source)
    shared_options = _section_options(preset, shared)
    own_options = _section_options(preset, own)
    add_options(preset, shared_options, own_options, lists=False)
    return preset.finish()


def _section_options(preset: Preset, sections: list[Section]) -> Iterator[Option]:
    """Yield the options of the last of these sections, which share a name."""
    if not sections:
        return
    section = sections[-1]
    if len(sections) > 1:
        earlier = Origin.at(sections[-2].span)
        message = (
            f"the section {quote(section.name)} ({earlier.short}) is left out: "
            f"it is given again at {Origin.at(section.span).short}"
        )
        preset.notice("conflict", None, message, earlier, code="given_twice")

    for pair in section.pairs:
        entry = Entry(
            key=pair.key,
            value=pair.value,
            origin=Origin.at(pair.value_span),
            key_origin=Origin.at(pair.key_span),
        )
        option = Option(flag=flag_for(pair.key), entry=entry)
        if pair.cut and option.field and not preset.fields.specs[option.field].numeric:
            _report_cut_value(preset, option.field, entry)
        yield option


def _report_cut_value(preset: Preset, field: str, entry: Entry) -> None:
    message = f"{entry.label} reads as {quote(entry.value)}, since ; or # ends a value"
    hint = None
    if field == "samplers":
        hint = "sampler-seq takes letters"
    preset.notice("adjusted", field, message, entry.origin, hint, code="cut_at_comment")


def _read_env_file(source: Source) -> Layer:
    preset = Preset(TOOL, source)
    llama_variables = {}
    for name, word in read_env_file(source.text).items():
        if name.startswith(VARIABLES_START):
            llama_variables[name] = word
            continue
        # A launcher may turn a variable such as TEMP or EXTRA_ARGS into flags.
        option = Option(flag=flag_for(name), entry=Entry.at(Origin.at(word.span), name))
        if option.field or word.text.startswith("-"):
            preset.unknown(option.entry, (), "llama-server does not read it; import the launcher")
    add_options(preset, read_variables(preset, llama_variables))
    return preset.finish()


# Export


def export(task: ExportTask) -> Export:
    """Write one preset. Its section is named after the model, or is for all models."""
    translation = translate_for_flags(task)
    _keep_one_value_of_each_list(translation)
    section_name = _GLOBAL_SECTION
    lines = []
    for flag in exported_flags(task, translation):
        line = _line_for(task, translation, flag)
        if line is None:
            continue
        lines.append(line.rstrip(" ") + "\n")
        if flag.field == "model":
            section_name = _section_name(str(flag.value))
    return task.finish(f"[{section_name}]\n" + "".join(lines), translation)


def _section_name(model: str) -> str:
    name = re.sub(r"[^\w.-]+", "-", PurePath(model).name)
    return name.removesuffix(".gguf")


def _keep_one_value_of_each_list(translation: Translation) -> None:
    values = translation.values
    for field in ("stop", "logit_bias"):
        if len(values.get(field, ())) > 1:
            values[field] = values[field][:1]
            reason = "a preset holds one value for a key, so only the first is used"
            translation.gap(field, reason, IN_FORMAT)

    breakers = values.get("dry_sequence_breakers", ())
    default_breakers = translation.resolution.fields.defaults["dry_sequence_breakers"]
    if len(breakers) > 1 and breakers != default_breakers:
        reason = "a preset holds one value for a key, so llama-server's own breakers are used"
        translation.drop("dry_sequence_breakers", reason, IN_FORMAT)


def _line_for(task: ExportTask, translation: Translation, flag: ExportedFlag) -> str | None:
    """Return the line that gives a flag. If there can be none, record the gap and return None."""
    value = flag.value
    if isinstance(value, bool):
        return f"{flag.name} = {str(value).lower()}"
    if flag.field == "samplers":
        letters = [_LETTER_OF_STAGE[stage] for stage in value.split(";") if stage]
        return f"sampler-seq = {''.join(letters)}"
    if flag.field in ("stop", "dry_sequence_breakers"):
        escaped = _LOST_IN_A_VALUE.sub(lambda match: hex_escape(match[0]), value)
        return f"{flag.name} = {escaped}"
    if flag.field == "json_schema":  # In JSON, these two can only stand inside strings.
        escaped = value.replace(";", "\\u003b").replace("#", "\\u0023")
        return f"{flag.name} = {escaped}"
    if _fits_in_a_value(value):
        return f"{flag.name} = {value}"

    reason = "a preset's value cannot hold a line break, ; or #"
    if flag.field not in FILE_SUFFIXES:
        translation.gap(flag.field, reason, IN_FORMAT)
        return None
    path = move_to_file(task, translation, flag.field, value, reason)
    if path is None:
        return None
    if not _fits_in_a_value(path):
        reason = "the path of its file holds ; or #, which end a preset's value"
        translation.gap(flag.field, reason, IN_FORMAT)
        return None
    return f"{flag.name}-file = {path}"


def _fits_in_a_value(text: str) -> bool:
    return text == text.strip() and not re.search(r"[;#\r\n]", text)
