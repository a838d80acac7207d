"""Each time that a file starts llama-server or vLLM."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from llmprofiles.base.origin import Origin
from llmprofiles.launchers import compose, dockerfile, kubernetes, markdown, systemd
from llmprofiles.launchers.programs import Program, is_official, program_of
from llmprofiles.launchers.scripts.script import read_commands
from llmprofiles.launchers.scripts.variables import Variables
from llmprofiles.launchers.scripts.wrappers import env_files, unknown_options
from llmprofiles.launchers.starts import Start
from llmprofiles.parsing.words import DOUBT, Word, joined
from llmprofiles.settings.scalars import words
from llmprofiles.tools.common.preset import Preset
from llmprofiles.tools.common.source import Source
from llmprofiles.tools.llama_cpp.read_flags import VARIABLES_START, is_flag, is_known_flag

_INQUIRIES = words("-h --help --version --list-devices")
_SPACED_JOIN = re.compile(r"[\\^`][ \t]++\Z")
_NAMING_FLAGS = ("--alias", "-a", "--served-model-name", "--model", "-m", "--hf-repo", "-hf")


class Launch(NamedTuple):
    program: Program
    arguments: list[Word]
    variables: dict[str, Word]
    """Those of llama-server's that reach it."""
    withheld: dict[str, Word]
    """Those that are set, but do not."""
    unread: list[Word]
    is_contained: bool
    strays: list[Word]
    """The first flag of each line that was joined on without a `\\`."""


def is_for_containers(source: Source) -> bool:
    return kubernetes.detect(source) or compose.detect(source) or dockerfile.detect(source)


def find_launches(source: Source) -> dict[str, Launch]:
    """By the name of the service or the container, else by alias or model, else by number."""
    found: dict[str, Launch] = {}
    for number, (start, launch) in enumerate(launches_in(_starts(source)), 1):
        name = start.name or _name(launch) or str(number)
        found[f"{name}-{number}" if name in found else name] = launch
    return found


def tell_gaps(preset: Preset, source: Source, launch: Launch) -> None:
    """Where what is read differs from what would run."""
    strays = [] if source.first_line.startswith("-") else launch.strays
    if not (source.is_document or dockerfile.detect(source)):
        lines = ["", "", *source.text.lines]  # So a line's number gives the one before it.
        flags = (word for word in launch.arguments if is_flag(word.text))
        strays = strays + [
            word for word in flags if _SPACED_JOIN.search(lines[word.span.line][-99:])
        ]
    if strays:
        origin = Origin.at(strays[0].span)
        message = f"the flags at {origin.short} are taken, but a shell would not pass them on"
        why = "the line before must end in \\, with no space after it"
        preset.notice("adjusted", None, f"{message}: {why}", origin)
    for word in launch.unread:
        preset.not_read(word.text, Origin.at(word.span))


def _starts(source: Source) -> Iterable[Start]:
    for kind in (kubernetes, compose) if source.is_document else (dockerfile, systemd, markdown):
        if kind.detect(source):
            return list(kind.starts(source))
    return () if source.is_document else map(Start, read_commands(source.text))


def launches_in(starts: Iterable[Start]) -> Iterator[tuple[Start, Launch]]:
    last = None
    for number, start in enumerate(starts):
        command = start.command.words
        if start.image is None and command and is_flag(command[0].text):
            if last:
                last.strays.append(command[0])
                last.arguments.extend(command)
                continue
            if number and not any(len(x.text) > 2 and is_known_flag(x.text) for x in command):
                continue
        last, found = None, program_of(start)
        if found and _INQUIRIES.isdisjoint(word.text for word in command[found[1] :]):
            last = _launch(start, *found)
            yield start, last


def _launch(start: Start, program: Program, at: int) -> Launch:
    command = start.command.words
    passed, withheld, is_contained = start.command.environment(at)
    unread = [*start.command.unread, *env_files(command[:at]), *unknown_options(command[:at])]
    if start.image is not None and (script := _entry_script(command[:at])):
        unread.append(script)
    elif start.image and not at and not unread and not is_official(start.image.text):
        unread.append(start.image._replace(marked=f"the entry point of {start.image.text}"))
    return Launch(program, command[at:], _ours(passed), _ours(withheld), unread, is_contained, [])


def _ours(variables: Variables) -> dict[str, Word]:
    return {
        name.replace(DOUBT, ""): joined(parts, parts[0].span)
        for name, (parts, _) in variables.items()
        if name.startswith(VARIABLES_START) and parts
    }


def _entry_script(before: list[Word]) -> Word | None:
    """A container's own script, which may pass on its arguments or add to them."""
    return next((word for word in before if word.text.endswith((".sh", ".py"))), None)


def _name(launch: Launch) -> str | None:
    given = launch.arguments
    values = {"--model": given[0]} if launch.program == "vllm" and given else {}
    for word, following in zip(given, [*given[1:], None], strict=False):
        flag, equals, value = word.marked.partition("=")
        if found := word._replace(marked=value) if equals else following:
            values[flag] = found
    for flag in _NAMING_FLAGS:
        if flag in values and not is_flag(values[flag].text):
            name = re.split(r"[/\\]", values[flag].marked)[-1].removesuffix(".gguf")
            if name and DOUBT not in name:
                return str(name)
    return None
