"""This measures how the cost of reading another tool's file grows with its size.

python benchmarks/importing.py
"""

import json
import tempfile
import timeit
from pathlib import Path

from _report import finish, ratio

from llmprofiles.settings.fields import fields_of
from llmprofiles.sources import detection

USUAL = 100

FILES = {
    "Modelfile": lambda n: "FROM x\n" + "".join(f"PARAMETER stop s{i}\n" for i in range(n)),
    "models.ini": lambda n: "[a]\n" + "port = 1\n" * n,
    "start.sh": lambda n: "llama-server" + "".join(f" -r 's{i}' \\\n" for i in range(n)),
    "swap.yaml": lambda n: "models:\n a:\n  cmd: >\n   llama-server\n" + "   -r s\n" * n,
    "generation_config.json": lambda n: json.dumps({"suppress_tokens": list(range(n))}, indent=1),
}


def seconds_to_read(path, content):
    path.write_text(content)

    def read():
        source = detection.open_source(path, fields_of())
        detection.read_source(source, format=None, section=None)

    return min(timeit.Timer(read).repeat(repeat=5, number=1))


def main():
    print(f"Reading {10 * USUAL} lines, against {USUAL}")
    with tempfile.TemporaryDirectory() as folder:
        for name, content_of in FILES.items():
            path = Path(folder, name)
            large = []
            usual = []
            for _ in range(7):
                large.append(seconds_to_read(path, content_of(10 * USUAL)))
                usual.append(seconds_to_read(path, content_of(USUAL)))
            ratio(name, large, usual, most=12)
    finish()


if __name__ == "__main__":
    main()
