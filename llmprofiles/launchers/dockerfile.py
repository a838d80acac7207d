"""Dockerfiles: what the last stage runs."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from llmprofiles.launchers.lines import whole_lines
from llmprofiles.launchers.starts import Start, Starter, assigned
from llmprofiles.parsing.words import Finder, Word
from llmprofiles.tools.common.source import Source
from llmprofiles.tools.ollama.read_modelfile import is_dockerfile

_BETWEEN = re.compile(r"^[ \t]*+#[^\n]*+\n?|\\[ \t]*+\n++", re.MULTILINE)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?["']?([A-Za-z_]\w*+)""")


@dataclass
class _Stage:
    image: Word | None = None
    environment: dict[str, Word] = field(default_factory=dict)
    entrypoint: list[Word] = field(default_factory=list)
    arguments: list[Word] = field(default_factory=list)


def detect(source: Source) -> bool:
    return is_dockerfile(source)


def starts(source: Source) -> Iterator[Start]:
    starter, stage = Starter(source.text), _Stage()
    stages: dict[str, _Stage] = {}
    build_arguments: dict[str, Word] = {}
    inherits_arguments = False
    for instruction, rest in _instructions(source):
        known = build_arguments | stage.environment
        if instruction == "FROM":
            names = [n for n in starter.filled(rest, known).text.split() if not n.startswith("--")]
            image = Word("".join(names[:1]), rest.span)
            base = stages.get(names[0].lower(), _Stage(image)) if names else _Stage()
            stage = replace(base, environment=dict(base.environment))
            stages |= {name.lower(): stage for name in names[2:3]}
            inherits_arguments = True
        elif instruction == "ARG":
            words = [starter.filled(word, known) for word in starter.split(rest)]
            build_arguments |= assigned(word for word in words if "=" in word.text)
        elif instruction == "ENV":
            words = [starter.filled(word, known) for word in starter.split(rest)]
            if words and "=" not in words[0].text:  # The old form, ENV NAME value.
                value = " ".join(word.marked for word in words[1:])
                words = [rest._replace(marked=f"{words[0].text}={value}")]
            stage.environment |= assigned(map(starter.allowance.spend, words))
        elif instruction == "ENTRYPOINT":
            stage.entrypoint = _command(source, rest)
            stage.arguments = [] if inherits_arguments else stage.arguments
        elif instruction == "CMD":
            stage.arguments, inherits_arguments = _command(source, rest), False
    yield from starter.starts(
        stage.entrypoint + stage.arguments, stage.environment, (), stage.image
    )


def _instructions(source: Source) -> Iterator[tuple[str, Word]]:
    last_line = None
    for offset, line in whole_lines(source.text, _BETWEEN):
        if last_line:
            last_line = None if line == last_line else last_line
            continue
        last_line = found[1] if (found := _HERE_DOCUMENT.search(line)) else None
        name, *rest = line.split(maxsplit=1)
        for text in rest:
            end = offset + len(line)
            yield name.upper(), Word(text, source.text.span_at(end - len(text), end))


def _command(source: Source, written: Word) -> list[Word]:
    """A JSON array is the words themselves. Anything else goes to a shell."""
    try:
        texts = json.loads(written.marked)
    except (ValueError, RecursionError):
        texts = None
    if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
        return [Word("sh", written.span), Word("-c", written.span), written]
    finder = Finder(source.text, written.span)
    return [Word(text, finder.find(text[:40])) for text in texts]
