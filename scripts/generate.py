"""Writes the files that derive from the fields. A test fails when they are stale."""

import json
from pathlib import Path

from llmprofiles import schemas
from llmprofiles.base.files import write_atomically
from llmprofiles.engine.receipt import Receipt
from llmprofiles.server.config_schema import server_schema
from llmprofiles.settings.fields import fields_of

ROOT = Path(__file__).resolve().parent.parent

INTRODUCTION = """\
# Fields

<!-- Written by `make generate` from llmprofiles/settings/config.py. -->

Look up a setting's default, range and other names here. They are llama.cpp's. Each field can be
set in four places, and so can each alias in the last column:

| Place | Example |
|---|---|
| A profile | `top_k: 20` |
| A variable | `LLMPROF_TOP_K=20` |
| A flag | `--top-k 20`; a switch is turned off as in `--no-ignore-eos` |
| A request | `{"top_k": 20}`, except for the [runtime fields](#runtime) |

[Layers](layers.md) says how values are spelt and which wins.
"""


def code(value: object) -> str:
    return f"`{value}`"


def row(name: str) -> str:
    spec = fields_of().specs[name]
    default = (
        "unset"
        if fields_of().defaults[name] is None
        else code(json.dumps(fields_of().defaults[name]))
    )
    if name == "n_threads":
        default = "the usable cores"
    others = [*spec.aliases, *spec.flags, *([f"{name}_file"] if spec.from_file else [])]
    cells = [code(name), default, spec.valid, spec.help, ", ".join(map(code, others))]
    return f"| {' | '.join(cells)} |"


def field_reference() -> str:
    lines = [INTRODUCTION]
    for group in dict.fromkeys(spec.group for spec in fields_of().specs.values()):
        lines += [f"## {group.capitalize()}", ""]
        lines += ["| Field | Default | Range | Meaning | Also |", "|---|---|---|---|---|"]
        lines += [row(name) for name, spec in fields_of().specs.items() if spec.group == group]
        lines.append("")
    return "\n".join(lines)


def generated() -> dict[Path, str]:
    files = {ROOT / "docs" / "fields.md": field_reference()}
    published = {name: schemas.published(name, fields_of()) for name in schemas.GENERATORS}
    published["server"] = schemas.titled("server", server_schema(fields_of()))
    published["receipt"] = schemas.titled("receipt", Receipt.model_json_schema())
    for name, schema in published.items():
        text = json.dumps(schema, indent=2, ensure_ascii=False)
        files[ROOT / "schemas" / f"{name}.schema.json"] = text + "\n"
    return files


if __name__ == "__main__":
    for path, content in generated().items():
        write_atomically(path, content)
