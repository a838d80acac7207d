"""A resolution as a Modelfile."""

import re
from collections.abc import Collection

from llmprofiles.base.errors import quote
from llmprofiles.models.store import find_model
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.tools.common.export import Export, ExportTask, number_text
from llmprofiles.tools.common.tool import version_text
from llmprofiles.tools.common.translation import IN_FORMAT, Translation
from llmprofiles.tools.ollama.tool import BESIDE_OPTIONS, MACHINE_OPTIONS, OPTIONS, TOOL

# Ollama's defaults differ from ours only in these. Any other is left to the model in FROM.
_ALWAYS = ("top_p", "min_p", "repeat_penalty", "samplers", "n_ctx")
_DEFAULT_MODEL = "smollm2:360m"
_ENDS_A_BLOCK = re.compile(r'"""\s*[\r\n]')


def export(task: ExportTask) -> Export:
    translation = task.translate(TOOL, _ALWAYS)
    values = translation.values
    for field, key in BESIDE_OPTIONS.items():
        translation.drop(
            field, f"a Modelfile cannot hold it; send {key} with each request", IN_FORMAT
        )
    if values.get("n_ctx") == 0:
        translation.drop("n_ctx", "Ollama needs a size, and picks its own without one", IN_FORMAT)
    translation.fit(also=("model", "system_prompt"))
    for field in TOOL.refuses_from.values():
        if field in values and task.resolution.fields.is_off(field, values[field]):
            del values[field]
    lines = [f"FROM {_base(task, translation)}"]
    for field, key in (OPTIONS | MACHINE_OPTIONS).items():
        if field == "stop":
            lines += _texts(translation, field, "PARAMETER stop", values.get(field, ()))
        elif field in values:
            lines.append(f"PARAMETER {key} {number_text(values[field])}")
    if values.get("system_prompt") is not None:
        lines += _texts(translation, "system_prompt", "SYSTEM", [values["system_prompt"]])
    if values.get("stop"):
        task.remark("stop", "these stop strings replace the base model's, so list its own too")
    for release, field in TOOL.refuses_from.items():
        if field in values:
            task.remark(field, f"from {version_text(release)} on, Ollama refuses {field}")
    if {"penalties", "typ_p"} & set(task.resolution.chain):
        task.remark(None, "for some models, Ollama accepts penalties and typical_p but skips them")
    return task.finish("".join(f"{line}\n" for line in lines), translation)


def _base(task: ExportTask, translation: Translation) -> str:
    name: str | None = translation.values.get("model")
    if name is None:
        task.remark("model", f"FROM names {_DEFAULT_MODEL}; choose another model with --model")
        return _DEFAULT_MODEL
    model = ModelRef.of(task.resolution.runtime.model)
    if model.repo and "gguf" in model.repo.id.lower():
        return f"hf.co/{model.repo}"
    if model.is_remote and (path := find_model(model, task.resolution.runtime.cache)):
        name = str(path)
    if "://" in name or not name.isprintable() or name.startswith('"'):
        translation.gap(
            "model",
            f"FROM takes a file or a model's name, so {_DEFAULT_MODEL} stands in",
            IN_FORMAT,
        )
        return _DEFAULT_MODEL
    return name


def _texts(translation: Translation, field: str, command: str, texts: Collection[str]) -> list[str]:
    """One command for each text. A Modelfile has no escapes, so some texts cannot be written."""
    lines = []
    for text in texts:
        # Ollama drops what is not printable, and ends a block at a line that ends in quotes.
        if not re.sub(r"[\n\t]", "", text).isprintable() or _ENDS_A_BLOCK.search(text):
            translation.gap(field, f"a Modelfile has no way to write {quote(text)}", IN_FORMAT)
        else:
            marks = '"""' if '"' in text or "\n" in text else '"'
            lines.append(f"{command} {marks}{text}{marks}")
    return lines
