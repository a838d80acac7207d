"""llama-server's settings, in a command line, a script, a preset INI or a llama-swap config."""

from llmprofiles.importers import llama_command, llama_ini, llama_swap
from llmprofiles.importers.preset import Sections, Source


def detect(source: Source) -> bool:
    if source.is_document:
        return llama_swap.detect(source)
    return llama_ini.detect(source) or llama_command.detect(source)


def presets(source: Source) -> Sections:
    if source.is_document:
        return llama_swap.presets(source)
    return llama_ini.presets(source) if llama_ini.is_ini(source) else llama_command.presets(source)
