"""The formats `llama-server` and `vllm`. One file may start both programs."""

import re
from functools import partial

from llmprofiles.base.errors import ConfigError, Problem
from llmprofiles.core.layer import Layer
from llmprofiles.launchers import kubernetes, read_llama, read_vllm, swap, systemd
from llmprofiles.launchers.launches import Launch, find_launches, is_for_containers
from llmprofiles.launchers.programs import Program
from llmprofiles.tools.common.preset import Preset
from llmprofiles.tools.common.source import Format, Sections, Source
from llmprofiles.tools.llama_cpp import read_ini
from llmprofiles.tools.llama_cpp.read_flags import is_known_flag

_MENTION = re.compile(
    r"llama-(?:server|cli)|llama[.-]?cpp|\bllama(?:\.exe)? (?:serve|cli)\b|LLAMA_ARG_"
    r"|(?<!\S)--(?:temp|top[-_][kp]|ctx[-_]size)"
)
_EXAMPLES = {"llama-server": "llama-server --temp 0.7, or just the flags", "vllm": "vllm serve"}


def _is_swap(source: Source) -> bool:
    return not kubernetes.detect(source) and swap.detect(source)


def _is_ini(source: Source) -> bool:
    return not source.is_document and not systemd.detect(source) and read_ini.is_ini(source)


def _preset(source: Source, launch: Launch) -> Preset:
    read = read_vllm.preset_of if launch.program == "vllm" else read_llama.preset_of
    return read(source, launch)


def _read(source: Source, launch: Launch) -> Layer:
    return _preset(source, launch).finish()


def _sections(source: Source, program: Program) -> Sections:
    if _is_swap(source):
        return swap.presets(source, program, _preset)
    launches = source.once(find_launches).items()
    return {name: partial(_read, source, x) for name, x in launches if x.program == program}


def _detect_llama(source: Source) -> bool:
    if _is_ini(source):
        return read_ini.detect(source)
    if not (_is_swap(source) or is_for_containers(source) or systemd.detect(source)):
        first = source.first_line.split(maxsplit=1)
        is_hinted = _MENTION.search(source.text.content) or (first and is_known_flag(first[0]))
        if source.is_document or not is_hinted:
            return False
    return not _detect_vllm(source) or bool(_sections(source, "llama-server"))


def _detect_vllm(source: Source) -> bool:
    if not kubernetes.detect(source) and read_vllm.is_config(source):
        return True
    return "vllm" in source.text.content and not _is_ini(source) and bool(_sections(source, "vllm"))


def _presets(program: Program, source: Source) -> Sections:
    if program == "llama-server" and _is_ini(source):
        return read_ini.presets(source)
    if found := _sections(source, program):
        return found
    if program == "vllm" and source.is_document and not is_for_containers(source):
        return {"": partial(read_vllm.read_config, source)}
    message = f"this holds no {program} command"
    hint = f"it needs a line such as {_EXAMPLES[program]}"
    if is_for_containers(source) or systemd.detect(source):
        hint = "if a script starts it, import that script"
    elif not source.is_document and "<<" in source.text.content:
        hint = "if a here-document holds it, import the file that this script writes"
    elif source.is_document:
        hint = "YAML or JSON must be for llama-swap, compose or Kubernetes; /props is format props"
    raise ConfigError(Problem(message, source.origin, hint=hint))


PROVIDES = (
    Format(
        "llama-server",
        "llama-server's settings",
        _detect_llama,
        partial(_presets, "llama-server"),
        beside="vllm",
    ),
    Format("vllm", "vLLM's settings", _detect_vllm, partial(_presets, "vllm")),
)
