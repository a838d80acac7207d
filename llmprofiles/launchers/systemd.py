"""systemd's services, and Podman's Quadlet units. No shell reads their lines."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from llmprofiles.launchers.lines import whole_lines
from llmprofiles.launchers.scripts.lexer import unescaped
from llmprofiles.launchers.starts import Start, Starter, assigned, neighbours
from llmprofiles.parsing.words import DOUBT, Word
from llmprofiles.tools.common.source import Source

_MARK = re.compile(r"^[ \t]*+(?:ExecStart *+=|\[(?:Service|Container)\]\s*?\n)", re.MULTILINE)
_BETWEEN = re.compile(r"^[ \t]*+[#;][^\n]*+\n?|\\[ \t]*+\n", re.MULTILINE)
_WORD = re.compile(r"""(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|\\.|[^\s"'\\]++)++|\S++""")
_QUOTED = re.compile(r"""(\\.)|"((?:[^"\\]++|\\.)*+)"|'((?:[^'\\]++|\\.)*+)'""")
_SPECIFIER = re.compile(r"%[%A-Za-z]")
_REFERENCE = re.compile(r"\$\$|\$\{(\w++)\}")

_KEYS = ("Exec", "Environment", "UnsetEnvironment", "Image", "Entrypoint", "Podman")

_Unit = dict[tuple[str, str], list[list[Word]]]


def detect(source: Source) -> bool:
    if source.is_named(".service", ".container"):
        return True
    starts_as_one = source.first_line.startswith(("[", "ExecStart", "Environment"))
    return starts_as_one and not source.is_named(".ini") and bool(_MARK.search(source.text.content))


def starts(source: Source) -> Iterator[Start]:
    starter = Starter(source.text)
    unit = _read(source, starter)
    environment, files = assigned(_all(unit, "Service", "Environment")), _files(unit, "Service")
    for name in _all(unit, "Service", "UnsetEnvironment"):
        environment.pop(name.text, None)
    if files:  # They win over Environment=.
        environment = {name: word.doubted() for name, word in environment.items()}
    files += neighbours(source, source.text.span(1), f"{Path(source.text.name).name}.d")
    for line in unit.get(("Service", "ExecStart"), ()):
        program = line[0]._replace(marked=line[0].marked.lstrip("-@:+!|"))
        renames = "@" in line[0].marked.removesuffix(program.marked)  # The next word is argv[0].
        words = _filled(starter, [program, *line[1 + renames :]], environment)
        yield from starter.starts(words, environment, files)
    if image := _all(unit, "Container", "Image"):
        written = _all(unit, "Container", "Entrypoint") + _all(unit, "Container", "Exec")
        own = assigned(_filled(starter, _all(unit, "Container", "Environment"), environment))
        files += _files(unit, "Container")
        files += [
            Word("PodmanArgs", word.span)
            for word in _all(unit, "Container", "PodmanArgs")
            if "LLAMA_ARG_" in word.text or "--env-file" in word.text
        ][:1]
        words = _filled(starter, written, environment)
        yield from starter.starts(words, own, files, image[-1])


def _read(source: Source, starter: Starter) -> _Unit:
    unit: _Unit = {}
    section = "Service"
    for offset, line in whole_lines(source.text, _BETWEEN):
        key, equals, _ = line.partition("=")
        if line.startswith("["):
            section = line.strip("[]")
        elif equals and key.startswith(_KEYS):
            words = [
                starter.allowance.spend(
                    Word(_unquoted(x[0]), source.text.span_at(offset + x.start(), offset + x.end()))
                )
                for x in _WORD.finditer(line, len(key) + 1)
            ]
            lines = unit.setdefault((section, key.strip()), [])
            if words:
                lines.append(words)
            else:  # An empty value starts the list afresh.
                lines.clear()
    return unit


def _unquoted(written: str) -> str:
    text = unescaped(_QUOTED.sub(lambda found: found[1] or found[2] or found[3] or "", written))
    return _SPECIFIER.sub(lambda found: "%" if found[0] == "%%" else found[0] + DOUBT, text)


def _all(unit: _Unit, section: str, key: str) -> list[Word]:
    return [word for line in unit.get((section, key), ()) for word in line]


def _files(unit: _Unit, section: str) -> list[Word]:
    return [w._replace(marked=w.text.lstrip("-")) for w in _all(unit, section, "EnvironmentFile")]


def _filled(starter: Starter, words: list[Word], environment: Mapping[str, Word]) -> list[Word]:
    """`${NAME}` stays in its word, and a `$NAME` that stands alone is split."""
    filled = []
    for word in words:
        if not re.fullmatch(r"\$\w++", word.marked):
            filled.append(starter.replaced(word, _REFERENCE, environment))
        elif given := environment.get(word.marked[1:]):
            filled += map(starter.allowance.spend, starter.split(given))
        else:
            filled.append(word._replace(marked=word.marked + DOUBT))
    return filled
