"""What the fuzzers of other tools' formats share: any bytes give presets, or a clear error."""

import sys
import tempfile
from pathlib import Path

import atheris

INSTRUMENTED = ["llmprofiles.launchers", "llmprofiles.parsing", "llmprofiles.tools"]

with atheris.instrument_imports(include=INSTRUMENTED):
    from llmprofiles.base.errors import ConfigError
    from llmprofiles.parsing.text import decode
    from llmprofiles.settings.fields import fields_of
    from llmprofiles.sources import detection
    from llmprofiles.sources.detection import FORMATS
    from llmprofiles.tools.common.source import Source


def check(data: bytes, name: str, format: str | None, folder: Path) -> None:
    """Read `data` as the file `name`, and check that each place it reports lies within its line."""
    if b"file" in data.lower() or b"jf" in data or b"sysf" in data:
        data = data.replace(b"/", b"_").replace(b"~", b"_")  # Keep named files inside `folder`.
    origins = []
    try:
        source = Source(decode(data, name), fields_of(), folder / name)
        detected = detection.detect(source)
        presets = FORMATS[format or detected or "llama-server"].presets(source)
        for read in presets.values():
            layer = read()
            origins += [setting.origin for setting in layer.settings.values()]
            origins += [notice.origin for notice in layer.notices]
    except ConfigError as error:
        origins += [problem.origin for problem in error.problems]
    for origin in origins:
        if origin and origin.span and origin.span.file == name:
            assert 1 <= origin.span.column <= len(origin.span.text) + 1, origin


def fuzz(format: str | None, seeds: list[tuple[str, str]]) -> None:
    """Fuzz the reader of `format`, or else that of the format which is detected.

    `seeds` are file names with their contents. An input's first byte picks the name.
    """
    names = sorted({name for name, _ in seeds})
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as empty_folder:
        for number, (name, content) in enumerate(seeds):
            first_byte = bytes([names.index(name)])
            Path(corpus, str(number)).write_bytes(first_byte + content.encode())

        def run(data: bytes) -> None:
            if data:
                name = names[data[0] % len(names)]
                check(data[1:], name, format, Path(empty_folder))

        atheris.Setup([*sys.argv, corpus], run)
        atheris.Fuzz()
