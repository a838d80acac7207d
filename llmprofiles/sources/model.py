"""The `model` layer: the defaults that a model file brings."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from llmprofiles.base.errors import ConfigError, Notice, printable
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.stack import ModelInfo, Stack
from llmprofiles.models.ollama_store import ollama_parts
from llmprofiles.models.store import find_model
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.model_ref import ModelRef

if TYPE_CHECKING:
    from llmprofiles.parsing.gguf import Header


def anchor_model(builder: LayerBuilder) -> None:
    """A path to a model that a file names starts from that file's folder."""
    model, folder = builder.settings.get("model"), builder.folder
    if model and folder is not None and ModelRef.of(model.value, folder).kind == "path":
        builder.settings["model"] = model._replace(value=os.path.normpath(folder / model.value))


def read_model(setting: Setting, stack: Stack, *, defaults: bool) -> ModelInfo:
    """Read a model's header, if it is at hand. `defaults` is off for --no-model-defaults."""
    model, origin = ModelRef.of(setting.value), setting.origin
    path = find_model(model, stack.cache)
    header = path and _header(path, model, origin)
    if not path or not header:
        named = origin.layer != "default"
        return ModelInfo(Layer(notices=(_not_at_hand(model, origin, defaults),) if named else ()))
    file = path.name if model.is_remote and path.suffix else model.name
    layer = _sampling(header, file, stack.fields) if defaults else Layer()
    if defaults and (parts := ollama_parts(model.name)).get("model") == path:
        from llmprofiles.tools.ollama.read_modelfile import stored_layer

        own = stored_layer(model.name, parts, stack.fields)
        layer = Layer({**layer.settings, **own.settings}, notices=layer.notices + own.notices)
    return ModelInfo(layer, header.context_length, header.chat_template)


def _header(path: Path, model: ModelRef, origin: Origin) -> "Header | None":
    from llmprofiles.parsing.gguf import read_header

    try:
        return read_header(path, origin=origin)
    except ConfigError:
        if model.is_remote:  # A damaged download is replaced by the next fetch.
            return None
        raise


def _sampling(header: "Header", file: str, fields: FieldTable) -> Layer:
    from llmprofiles.tools.llama_cpp.read_gguf import add_sampling

    builder = LayerBuilder(fields)
    add_sampling(builder, header, file, "model")
    hint = "--no-model-defaults leaves the model's values out"
    builder.problems = [problem._replace(hint=hint) for problem in builder.problems]
    return builder.build()


def _not_at_hand(model: ModelRef, origin: Origin, defaults: bool) -> Notice:
    if model.is_remote:
        state = f"{model.shown} ({origin.short}) is not downloaded yet"
    else:
        state = f"{os.path.basename(model.name)} ({origin.short}) does not exist"
    unknown = "sampling values and context length are" if defaults else "context length is"
    message = printable(f"the model {state}, so its own {unknown} left out")
    return Notice("info", "model", message, origin, code="model_not_at_hand")
