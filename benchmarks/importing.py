"""How the cost of reading another tool's file grows with its size.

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


def seconds(path, content):
    path.write_text(content)
    timer = timeit.Timer(
        lambda: detection.read_source(detection.open_source(path, fields_of()), None, None)
    )
    return min(timer.repeat(5, 1))


def main():
    print(f"Reading {10 * USUAL} lines, against {USUAL}")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in FILES.items():
            sizes = (10 * USUAL, USUAL)
            rounds = [[seconds(Path(folder, name), make(n)) for n in sizes] for _ in range(7)]
            ratio(name, *zip(*rounds, strict=True), most=12)
    finish()


if __name__ == "__main__":
    main()
