"""What the fuzzers of other tools' formats share: any bytes give presets, or a clear error."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["llmprofiles.parsing", "llmprofiles.tools"]):
    from llmprofiles.base.errors import ConfigError
    from llmprofiles.parsing.text import decode
    from llmprofiles.settings.fields import fields_of
    from llmprofiles.sources import detection
    from llmprofiles.sources.detection import FORMATS
    from llmprofiles.tools.common.source import Source


def check(data: bytes, name: str, format: str | None, folder: Path) -> None:
    if b"file" in data.lower() or b"jf" in data or b"sysf" in data:
        data = data.replace(b"/", b"_").replace(b"~", b"_")  # Keep named files inside `folder`.
    try:
        source = Source(decode(data, name), fields_of(), folder / name)
        detected = detection.detect(source)
        presets = FORMATS[format or detected or "llama-server"].presets(source)
        layers = [read() for read in presets.values()]
    except ConfigError as error:
        origins = [problem.origin for problem in error.problems]
    else:
        origins = [setting.origin for layer in layers for setting in layer.settings.values()]
        origins += [notice.origin for layer in layers for notice in layer.notices]
    for origin in origins:
        if origin and origin.span and origin.span.file == name:
            assert 1 <= origin.span.column <= len(origin.span.text) + 1, origin


def fuzz(format: str | None, seeds: list[tuple[str, str]]) -> None:
    """`seeds` are file names with contents. An input's first byte picks the name.

    Without a `format`, the detected one is read.
    """
    names = sorted({name for name, _ in seeds})
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as empty:
        for number, (name, content) in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(bytes([names.index(name)]) + content.encode())

        def run(data: bytes) -> None:
            if data:
                check(data[1:], names[data[0] % len(names)], format, Path(empty))

        atheris.Setup([*sys.argv, corpus], run)
        atheris.Fuzz()
