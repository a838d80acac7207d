"""Fuzzes the GGUF header reader: any bytes are read, or refused with a message.

pip install atheris && python fuzz/gguf.py -max_total_time=300 -timeout=5
"""

import struct
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["llmprofiles.parsing"]):
    from llmprofiles.parsing.gguf import BadFile, HeaderReader


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value)) + value.encode()


def seed() -> bytes:
    """A header with a value of each kind, a vocabulary long enough to be batched, and a tensor."""
    vocabulary = b"".join(text("ab"[: n % 3]) for n in range(70))
    entries = [
        text("general.architecture") + struct.pack("<I", 8) + text("llama"),
        text("llama.context_length") + struct.pack("<II", 4, 2048),
        text("general.alignment") + struct.pack("<II", 4, 32),
        text("general.sampling.temp") + struct.pack("<If", 6, 0.6),
        text("scores") + struct.pack("<IIQ2f", 9, 6, 2, 0.5, 1.5),
        text("tokens") + struct.pack("<IIQ", 9, 8, 70) + vocabulary,
    ]
    tensor = text("weight") + struct.pack("<I2QIQ", 2, 32, 2, 8, 0)
    return b"GGUF" + struct.pack("<IQQ", 3, 1, len(entries)) + b"".join(entries) + tensor


def check(data: bytes) -> None:
    try:
        reader = HeaderReader(data)
        header = reader.read_metadata()
        assert header.context_length is None or header.context_length > 0
        assert header.chat_template != ""
        assert reader.read_file_size(header) >= 24
    except BadFile as error:
        if not error.fault.isprintable():
            raise


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        Path(corpus, "seed").write_bytes(seed())
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
