"""One start of llama-server: its flags, over its variables."""

from collections.abc import Iterator

from llmprofiles.base.errors import quote
from llmprofiles.launchers.launches import Launch, tell_gaps
from llmprofiles.tools.common.preset import Preset
from llmprofiles.tools.common.source import Source
from llmprofiles.tools.llama_cpp.read_flags import Option, add_options, read_options, read_variables
from llmprofiles.tools.llama_cpp.tool import TOOL


def preset_of(source: Source, launch: Launch) -> Preset:
    preset = Preset(TOOL, source)
    options = list(read_options(launch.arguments))
    for option in options:
        span = option.entry.origin.span
        if (
            option.flag == "--samplers"
            and span
            and _is_cut(span.text, span.column + span.width - 1)
        ):
            message = f"a shell ends the command at the ; after {quote(option.entry.value)}"
            preset.fail(message, option.entry.origin, "samplers", "put the list in quotes")
    tell_gaps(preset, source, launch)
    groups = [list(read_variables(preset, launch.variables)), options]
    add_options(preset, *(_without_files(preset, x) if launch.is_contained else x for x in groups))
    for option in read_variables(Preset(TOOL, source), launch.withheld):
        if option.field and option.field not in preset.settings:
            message = f"{option.entry.label} has no effect: it is not passed on to llama-server"
            hint = "export it, and name it with -e for a container"
            preset.notice("no_effect", option.field, message, option.entry.origin, hint)
    return preset


def _without_files(preset: Preset, options: list[Option]) -> Iterator[Option]:
    for option in options:
        if option.names_a_file:
            preset.unsupported(option.entry, "its file is inside the container")
        else:
            yield option


def _is_cut(line: str, end: int) -> bool:
    return line[end : end + 1] == ";" and line[end + 1 : end + 2].isalpha()
