"""Reads the parts of a broken YAML or JSON file that are whole in themselves."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from llmprofiles.base.errors import ConfigError
from llmprofiles.parsing.text import Text
from llmprofiles.parsing.yaml_file import load_document, load_yaml

_SAYS_NOTHING = re.compile(r"\s*(#.*|---|\{)?\s*")
_CLOSES = re.compile(r"\s*[]}],?\s*")
_OPENS_A_MAP = re.compile(r"""\s*["']?([\w-]+)["']?\s*:\s*\{?\s*(#.*)?""")


def salvage(text: Text) -> dict[str, Any]:
    """Return the file's top-level entries, less those that cannot be read.

    A broken file is split by its indentation. A broken top-level map keeps those of its own
    entries that are whole. An entry is never returned in part, nor one that is there twice.
    """
    try:
        document = load_document(text)
    except ConfigError:
        lines = [line.expandtabs() for line in text.lines if not _SAYS_NOTHING.fullmatch(line)]
        return _whole_entries(lines, is_top=True)
    if isinstance(document, dict):
        return document
    return {}


def _whole_entries(lines: list[str], is_top: bool) -> dict[str, Any]:
    entries: list[tuple[str, Any]] = []
    for block in _blocks(lines):
        if parsed := _parse(block):
            entries.extend(parsed.items())
        elif is_top and (head := _OPENS_A_MAP.fullmatch(block[0])):
            entries.append((head[1], _whole_entries(block[1:], is_top=False)))
    counts = Counter(name for name, _ in entries)
    return {name: value for name, value in entries if counts[name] == 1}


def _blocks(lines: list[str]) -> Iterator[list[str]]:
    """Yield each line of the outermost level together with the lines that belong to it."""
    if not lines:
        return
    block = [lines[0]]
    for line in lines[1:]:
        level = _indentation(block[0])
        depth = _indentation(line)
        if _CLOSES.fullmatch(line):
            if depth >= level:  # Further out, it closes the map around these entries.
                block.append(line)
        elif depth > level or line.lstrip().startswith("- "):
            block.append(line)
        else:
            yield block
            block = [line]
    yield block


def _parse(block: list[str]) -> dict[str, Any] | None:
    content = textwrap.dedent("\n".join(block))
    content = content.rstrip().removesuffix(",")  # JSON has one between its entries.
    try:
        parsed = load_yaml(Text("", content))
    except ConfigError:
        return None
    if isinstance(parsed, dict):
        return parsed
    return None


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
