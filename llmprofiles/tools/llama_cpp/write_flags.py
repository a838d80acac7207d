"""llama-server's flags, quoted for a POSIX shell."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from llmprofiles.models.store import find_model
from llmprofiles.settings import value_types
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.settings.thinking import template_arguments
from llmprofiles.tools.common.export import Export, ExportTask, json_text, number_text
from llmprofiles.tools.common.translation import IN_FORMAT, Translation
from llmprofiles.tools.llama_cpp.tool import FLAG_OF, MACHINE_FLAG_OF, REQUEST_ONLY, TOOL

Option = tuple[str, str | bool]
"""A flag without its dashes, and its value. A switch has a boolean."""

_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_LONGEST_ARGUMENT = 128 * 1024 - 1  # Linux's.

FILE_SUFFIXES = {"grammar": ".gbnf", "json-schema": ".schema.json", "chat-template": ".jinja"}


def export(task: ExportTask) -> Export:
    translation = translate_for_flags(task)
    words: list[str] = []
    for key, value in options(task, translation):
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        elif key not in FILE_SUFFIXES or len(value.encode()) <= _LONGEST_ARGUMENT:
            words += [f"--{key}", value]
        elif option := in_a_file(
            task, translation, key, value, "it is too long for a command line"
        ):
            words += [f"--{option[0]}", option[1]]
    if not words:
        task.remark(None, "no flag is needed, so llama-server keeps its own values and the model's")
    return task.finish(shlex.join(words) + "\n", translation)


def translate_for_flags(task: ExportTask) -> Translation:
    # Our defaults are llama-server's, so to write one would only replace a GGUF's own value.
    always = ["n_ctx"]
    if task.resolution.effect("dry_penalty_last_n").acts:
        always.append("dry_penalty_last_n")  # Builds disagree on this default.
    translation = task.translate(TOOL, always)
    fields = task.resolution.fields
    translation.fit(also=("model", *FLAG_OF, *MACHINE_FLAG_OF))
    for field in REQUEST_ONLY:
        translation.drop(
            field, "llama-server has no flag for it; send it with each request", IN_FORMAT
        )
    for field in ("logit_bias", "dry_sequence_breakers"):
        if translation.values.get(field, fields.defaults[field]) != fields.defaults[field]:
            translation.gap(
                field, "some builds ignore its flag, so send it with each request too", IN_FORMAT
            )
    if translation.values.get("json_schema") is not None:
        advice = "some builds refuse chats under --json-schema; send those a response_format"
        task.remark("json_schema", advice)
    return translation


def options(task: ExportTask, translation: Translation) -> Iterator[Option]:
    if "model" in translation.values:
        yield _model(task, translation)
    for field, value in translation.values.items():
        if field == "logit_bias":
            yield from _biases(translation, value)
        elif field != "model" and value is not None:
            yield from _options_of(task.resolution.fields, field, value)


def in_a_file(
    task: ExportTask, translation: Translation, key: str, text: str, why: str
) -> tuple[str, str] | None:
    """The option that reads `text` from a file, if there is or can be such a file."""
    if path := task.file_holding(text, FILE_SUFFIXES[key]):
        return f"{key}-file", path
    advice = "remove its carriage returns" if "\r" in text else "with -o it gets a file of its own"
    translation.gap(key.replace("-", "_"), f"{why}; {advice}", IN_FORMAT)
    return None


def escaped(text: str) -> str:
    """`text` as llama-server reads a stop string or a DRY breaker: with escapes."""
    return re.sub(r"[\\\x00-\x1f\x7f]", lambda m: _ESCAPES.get(m[0]) or hex_escape(m), text)


def hex_escape(found: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in found[0].encode())


def _options_of(fields: FieldTable, field: str, value: Any) -> Iterator[Option]:
    key, kind = FLAG_OF.get(field) or MACHINE_FLAG_OF[field], fields.specs[field].type
    if kind is value_types.SWITCH:
        if value or field != "ignore_eos":  # There is no --no-ignore-eos.
            yield key, value
    elif kind is value_types.STOP:
        yield from ((key, escaped(text)) for text in value)
    elif kind is value_types.BREAKERS:
        if (
            value != fields.defaults[field]
        ):  # The word "none" clears the list, unless it is escaped.
            texts = ["\\x6eone" if text == "none" else escaped(text) for text in value]
            yield from ((key, text) for text in texts or ["none"])
    elif kind is value_types.ORDER:
        yield key, ";".join(value)
    elif kind is value_types.SCHEMA:
        yield key, json_text(value)
    elif field == "chat_template":
        yield from (("jinja", True), (key, value))
    elif field == "reasoning_effort":
        yield key, json_text(template_arguments(None, value))
    elif field == "n_gpu_layers" and value == -1:
        yield key, "all"
    else:
        yield key, value if isinstance(value, str) else number_text(value)


def _biases(translation: Translation, biases: Any) -> Iterator[Option]:
    if any(isinstance(token, str) for token, _ in biases):
        translation.gap(
            "logit_bias", "--logit-bias takes only token ids, so text is left out", IN_FORMAT
        )
    for token, bias in biases:
        if isinstance(token, int):
            size = "-inf" if bias is False else number_text(bias)
            yield "logit-bias", f"{token}{size if size.startswith('-') else '+' + size}"


def _model(task: ExportTask, translation: Translation) -> Option:
    model = ModelRef.of(translation.values["model"])
    cache = task.resolution.runtime.cache
    if model.kind == "name" and (path := find_model(model, cache)):
        return "model", str(path)
    if not (repo := model.repo):
        return "model-url" if model.kind == "url" else "model", model.name
    if "gguf" not in repo.id.lower():
        if path := find_model(
            model, cache
        ):  # We may have converted it, which llama-server cannot do.
            return "model", str(path)
        task.remark("model", f"llama-server can fetch {repo.id} only if it holds a GGUF file")
    return "hf-repo", str(repo)
