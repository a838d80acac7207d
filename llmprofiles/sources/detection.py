"""How a file's format is detected, and how a section of a file is picked."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from llmprofiles.base.errors import ConfigError, Notice, Problem, did_you_mean, printable, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer
from llmprofiles.launchers import formats as launchers
from llmprofiles.parsing.gguf import is_gguf
from llmprofiles.parsing.text import Text, read_file, shown_path
from llmprofiles.settings.fields import FieldTable
from llmprofiles.tools.common.source import Sections, Source
from llmprofiles.tools.registry import TOOL_FORMATS

# Detection goes in this order. A Modelfile may quote a command, so it is tried before launchers.
FORMATS = {
    "ollama": TOOL_FORMATS["ollama"],
    **{format.name: format for format in launchers.PROVIDES},
    **TOOL_FORMATS,
}

MAX_SECTIONS = 1000
_MOST_TWINS = 8


def open_source(
    path: Path, fields: FieldTable, origin: Origin | None = None, name: str | None = None
) -> Source:
    """Read `path`, which `origin` named. A model is far too large for that, so it gets no text."""
    name = name or shown_path(path)
    if os.path.isfile(path) and (path.suffix.lower() == ".gguf" or is_gguf(path)):
        return Source(Text(name, ""), fields, path, is_model=True)
    return Source(read_file(path, "profile", origin, name=name), fields, path)


def detect(source: Source, section: str | None = None) -> str | None:
    """The name of the format, or None for what can only be one of our own profiles."""
    names = source.once(_detected)
    holders = (name for name in names[1:] if section in _presets(source, name))
    return next(holders, names[0] if names else None)


def _detected(source: Source) -> list[str]:
    for name, format in FORMATS.items():
        if format.detect(source):
            other = format.beside
            return [name, other] if other and FORMATS[other].detect(source) else [name]
    return []


def read_source(source: Source, format: str | None, section: str | None) -> Layer | None:
    """One preset of `source`. None if no format is named, and none is detected."""
    if not (presets := _all_presets(source, format)):
        return None
    layer = _pick(source, presets, section)()
    if format or (name := detect(source, section)) is None:
        return layer
    origin = source.origin
    message = f"{printable(origin.short)} is read as {FORMATS[name].title} (format {name})"
    return layer._replace(notices=(Notice("info", None, message, origin), *layer.notices))


def several_presets(source: Source, format: str | None) -> Sections:
    """The presets that `FILE#section` picks among, if the file holds more than one."""
    presets = _all_presets(source, format)
    return presets if len(presets) > 1 else {}


def _all_presets(source: Source, format: str | None) -> Sections:
    names = [format] if format else source.once(_detected)
    return {key: read for name in names for key, read in _presets(source, name).items()}


def _presets(source: Source, format: str) -> Sections:
    origin = source.origin
    if source.is_model and format != "gguf":
        message = f"this is a model, not {FORMATS[format].title}"
        raise ConfigError(Problem(message, origin, hint="its format is gguf"))
    presets = FORMATS[format].presets(source)
    if len(presets) > MAX_SECTIONS:
        message = f"this holds {len(presets)} presets, and the limit is {MAX_SECTIONS}"
        raise ConfigError(Problem(message, origin, hint="split the file"))
    return presets


def _are_twins(presets: Sections) -> bool:
    """Whether they differ only in number, as when each arm of an `if` starts the same server."""
    first, *others = presets
    stem = "" if first.isdigit() else re.escape(f"{first}-")
    if len(presets) > _MOST_TWINS or not all(re.fullmatch(rf"{stem}\d+", x) for x in others):
        return False
    try:
        gists = [_gist(read()) for read in presets.values()]
    except ConfigError:
        return False
    return all(gist == gists[0] for gist in gists)


def _gist(layer: Layer) -> object:
    values = {field: setting.value for field, setting in layer.settings.items()}
    return values, {(notice.kind, notice.field) for notice in layer.notices}


def _pick(source: Source, presets: Sections, section: str | None) -> Callable[[], Layer]:
    if section is None and (len(presets) == 1 or _are_twins(presets)):
        return next(iter(presets.values()))
    if section is not None and section in presets:
        return presets[section]
    file, names = source.text.name, ", ".join(name[:80] for name in presets)
    if section is None:
        message = f"this holds {len(presets)} presets: {names}"
        hint = f"pick one, as in {file}#{next(iter(presets))[:80]}"
    elif not names:
        message, hint = "this holds one preset, and no sections", f"leave out #{section}"
    else:
        message = f"there is no preset {quote(section)} among {names}"
        hint = did_you_mean(section, presets) or "pick one of them"
    raise ConfigError(Problem(message, Origin("profile", file), hint=hint))
