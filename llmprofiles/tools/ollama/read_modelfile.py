"""Ollama's Modelfile, and the parameters that `/api/show` lists."""

import codecs
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from llmprofiles.base.errors import printable, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer
from llmprofiles.parsing.json_file import load_json
from llmprofiles.parsing.text import read_file
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.scalars import words
from llmprofiles.tools.common.preset import Entry, Preset
from llmprofiles.tools.common.source import Source
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.ollama.modelfile_syntax import read_instructions
from llmprofiles.tools.ollama.tool import MACHINE_OPTIONS, OPTIONS, TOOL

_INSTRUCTIONS = ("FROM", "PARAMETER", "SYSTEM", "TEMPLATE", "MESSAGE", "ADAPTER", "LICENSE")
_MODEL = words("from template adapter draft renderer parser")
_MACHINE = {*MACHINE_OPTIONS.values()} | words("""
    num_gqa main_gpu low_vram f16_kv logits_all vocab_only use_mmap
    use_mlock numa draft_num_predict rope_frequency_base rope_frequency_scale embedding_only
""")
_NAMES = {key: field for field, key in OPTIONS.items()}
_RETIRED = {
    "mirostat": "mirostat",
    "mirostat_tau": "mirostat_tau",
    "mirostat_eta": "mirostat_eta",
    "tfs_z": "tfs_z",
    "penalize_newline": "penalize_nl",
}
_MARK = re.compile(r"^[ \t]*+(?:PARAMETER[ \t]++\w|SYSTEM[ \t]++\")", re.I | re.M)
_FROM = re.compile(r"^[ \t]*+FROM[ \t]++\S++(?! import )", re.I | re.M)
_PATH = re.compile(r"\A(?:[./~\\]|[A-Za-z]:[/\\])|\.(?:gguf|bin|safetensors)\Z|/\Z", re.I)
_RUNS_ON = re.compile(r'"[^\S\n]++#[^\n]{0,500}+\n|"""[^\n]{0,500}+\n')
_NAME = re.compile(r"(?:^|[/\\.])(?:docker|container)file(?:[.-][^/\\]*+)?\Z", re.IGNORECASE)
_FIRST = re.compile(r"(?:FROM|ARG)\s", re.IGNORECASE)
_OURS = re.compile(r"^[ \t]*+(?:RUN|CMD|ENTRYPOINT|ENV|COPY|EXPOSE|WORKDIR)[ \t]", re.MULTILINE)
_OLLAMAS = re.compile(r"^[ \t]*+(?:PARAMETER|TEMPLATE|SYSTEM)[ \t]", re.MULTILINE | re.IGNORECASE)
_GO_ESCAPE = re.compile(r'\\(?:[abfnrtv\\"]|x[0-7][0-9a-f]|u[0-9a-f]{4}|U00(?:0.|10)[0-9a-f]{4})')


def is_dockerfile(source: Source) -> bool:
    """A Dockerfile starts with FROM too."""
    content = source.text.content
    if source.is_document or source.is_named("modelfile") or not _FIRST.match(source.first_line):
        return False
    is_marked = _NAME.search(source.text.name) or _OURS.search(content)
    return bool(is_marked) and not _OLLAMAS.search(content)


def detect(source: Source) -> bool:
    content = source.text.content
    if source.is_document or content.startswith("#!") or is_dockerfile(source):
        return False
    is_first = source.first_line.upper().startswith(_INSTRUCTIONS)
    is_marked = _MARK.search(content) or (is_first and _FROM.search(content))
    return source.is_named("modelfile") or bool(is_marked)


def read(source: Source) -> Layer:
    preset, parameters, known = Preset(TOOL, source), [], False
    for word, name, value, name_span, value_span in read_instructions(source.text):
        entry = Entry(name, value, Origin.at(value_span), Origin.at(name_span))
        known = known or word.upper() in _INSTRUCTIONS
        if _RUNS_ON.search(value):
            message = f"the text of {entry.label} runs on past a closing quote"
            hint = "to Ollama, only quotes that end a line close it"
            preset.notice("adjusted", None, f"{message}: {hint}", entry.origin)
        if word.upper() == "PARAMETER":
            parameters.append(entry)
        elif word.upper() == "SYSTEM":
            preset.take("system_prompt", entry)
        elif word.upper() == "MESSAGE":
            preset.unsupported(entry._replace(key=word), "a profile holds no conversation")
        elif entry.name in _MODEL:
            preset.set_aside(word, entry.key_origin)
            if entry.name == "from" and value and not _PATH.search(value):
                message = (
                    f"{quote(value)} ({entry.origin.short}) hands down its own parameters, which "
                    "are not read; ollama show --modelfile lists them"
                )
                preset.notice("info", None, message, entry.origin)
        elif entry.name in _NAMES or entry.name in _RETIRED:
            hint = f"Ollama has no such instruction; write PARAMETER {entry.name}"
            preset.unknown(entry, (), hint)
        elif entry.name not in ("license", "requires"):
            preset.unknown(entry._replace(key=word.upper()), _INSTRUCTIONS)
    if preset.notices and not known:
        hint = "a Modelfile has lines such as PARAMETER temperature 0.7"
        preset.fail("this holds no instruction of Ollama's", preset.origin, hint=hint)
    _add_parameters(preset, parameters)
    return preset.finish()


def upstream_layer(parameters: str, fields: FieldTable, tool: Tool) -> Layer:
    """What a running Ollama uses for a model: its listed `parameters`, then Ollama's defaults."""
    preset, found = Preset(tool._replace(before={}), Source.of_server("Modelfile", fields)), []
    for line in parameters.split("\n"):
        name, _, value = line.strip().partition(" ")
        if (value := value.strip()).startswith('"'):
            value = _GO_ESCAPE.sub(_unescape, value[1:-1])
        if name in _NAMES:
            found.append(Entry(name, value, preset.origin, preset.origin))
    _add_parameters(preset, found)
    preset.forgive()
    return preset.finish()


def stored_layer(name: str, parts: Mapping[str, Path], fields: FieldTable) -> Layer:
    """What the Modelfile of a model in Ollama's store set. Ollama's own defaults play no part."""
    preset = Preset(TOOL._replace(defaults={}, before={}), Source.of_server(name, fields))
    if "params" in parts:
        with preset.reading("params", origin := preset.origin):
            stored = load_json(read_file(parts["params"], "parameters of the model"))
            for key, value in stored.items() if isinstance(stored, dict) else ():
                if field := _NAMES.get(key) or _RETIRED.get(key):
                    preset.take(field, Entry(key, value, origin, origin))
    if "system" in parts:
        text = read_file(parts["system"], "system prompt of the model").content
        preset.take("system_prompt", Entry("system", text, preset.origin, preset.origin))
    _read_no_limit(preset)
    preset.forgive()
    if "messages" in parts:
        message = f"the turns in the Modelfile of {printable(name)} will not be used"
        preset.notice("unsupported", "model", message, preset.origin)
    return preset.build()


def _unescape(found: re.Match[str]) -> str:
    try:
        return codecs.decode(found[0], "unicode_escape")
    except UnicodeError:
        return found[0]


def _add_parameters(preset: Preset, parameters: Iterable[Entry]) -> None:
    stops = []
    for entry in parameters:
        field = _NAMES.get(entry.name) or _RETIRED.get(entry.name)
        if field == "stop":
            stops.append(entry)
        elif field:
            preset.take(
                field, _without_comment(entry) if preset.fields.specs[field].numeric else entry
            )
        elif entry.name in _MACHINE:
            preset.set_aside(entry.name, entry.key_origin)
        else:
            preset.unknown(entry._replace(key=printable(entry.key[:80].lower())), _NAMES)
        if entry.name in _RETIRED:
            message = f"{entry.label} is taken, though today's Ollama ignores it"
            preset.notice("info", field, message, entry.key_origin)
    if stops:
        preset.take("stop", stops[0]._replace(value=[entry.value for entry in stops]))
    _read_no_limit(preset)


def _read_no_limit(preset: Preset) -> None:
    if (limit := preset.settings.get("n_predict")) and limit.value == 0:
        preset.settings["n_predict"] = limit._replace(value=-1)  # To Ollama, 0 is no limit.


def _without_comment(entry: Entry) -> Entry:
    return entry._replace(value=entry.value.partition("#")[0].rstrip())
