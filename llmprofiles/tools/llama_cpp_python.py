"""llama-cpp-python: a module with the arguments for its `Llama`, and requests to its server."""

import math
import os
from typing import Any

from llmprofiles.base.extras import missing_extra
from llmprofiles.core.content import Form, Json
from llmprofiles.core.resolution import CallArguments
from llmprofiles.models.store import find_model
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.tools.common.export import ALWAYS, Export, ExportTask, Target, json_text
from llmprofiles.tools.common.openai_compatible import CONTENT, HARMLESS, OpenAICompatible, logprobs
from llmprofiles.tools.common.server import (
    GRAMMAR_SLOT,
    OtherKeys,
)
from llmprofiles.tools.common.tool import Tool, order, same
from llmprofiles.tools.common.translation import Translation

_LOAD = (
    {"model": "model_path"}
    | same("n_ctx n_threads n_gpu_layers n_batch")
    | {"repeat_last_n": "last_n_tokens_size"}
)
_IN_BOTH = (
    same("temperature top_k top_p min_p repeat_penalty presence_penalty frequency_penalty")
    | same("mirostat_tau mirostat_eta seed stop")
    | {"mirostat": "mirostat_mode", "n_predict": "max_tokens"}
)
_SAMPLING = _IN_BOTH | same("typical_p")
_RESHAPED = same("logit_bias grammar json_schema n_probs")
"""Fields that it takes in a shape of its own."""

LIBRARY = Tool(
    "llama-cpp-python",
    _LOAD | _SAMPLING | _RESHAPED,
    order=order("penalties top_k typ_p top_p min_p temperature mirostat"),
    lacks={"tfs_z": "llama-cpp-python accepts it, but does nothing with it"},
)
_CALL = LIBRARY._replace(
    keys=_SAMPLING | _RESHAPED,
    lacks={**LIBRARY.lacks, "repeat_last_n": "give it to Llama(), as last_n_tokens_size"},
)
# Without a seed of -1, each new Llama repeats the same draws.
_ALWAYS = (*ALWAYS, "repeat_penalty", "samplers", "seed", "n_predict", "n_ctx")
_BAN = "float('-inf')"
_USAGE = "# Llama(**LOAD).create_chat_completion(messages, **SAMPLING)\n"


def export(task: ExportTask) -> Export:
    translation = task.translate(LIBRARY, _ALWAYS)
    _fit(task, translation)
    biases, values = translation.biases_by_id(), thaw(translation.values)
    load = {key: repr(values[field]) for field, key in _LOAD.items() if field in values}
    sampling = {_SAMPLING[field]: repr(v) for field, v in values.items() if field in _SAMPLING}
    if biases:
        pairs = (f"{t}: {b if math.isfinite(b) else _BAN}" for t, b in biases.items())
        sampling["logit_bias"] = "{" + ", ".join(pairs) + "}"
    if values.get("n_probs"):
        load["logits_all"] = "True"
        sampling |= {"logprobs": "True", "top_logprobs": repr(values["n_probs"])}
    imports = ""
    if grammar := _grammar(values):
        sampling["grammar"] = grammar
        imports = "from llama_cpp import LlamaGrammar\n"
    text = _USAGE + imports + _mapping("LOAD", load) + _mapping("SAMPLING", sampling)
    return task.finish(text, translation)


def arguments(task: ExportTask) -> CallArguments:
    """For `Llama.create_chat_completion`."""
    translation = task.translate_call(_CALL, task.resolution.fields.sampling)
    _fit_library(translation)
    biases, values = translation.biases_by_id(), thaw(translation.values)
    found = {key: values[field] for field, key in _SAMPLING.items() if field in values}
    if biases:
        found["logit_bias"] = biases
    if values["n_probs"]:
        found |= logprobs(values["n_probs"], "chat")
        task.remark("n_probs", "n_probs needs a Llama that was made with logits_all=True")
    if values.get("json_schema") is not None:
        found["response_format"] = _response_format(values["json_schema"])
    elif values.get("grammar"):
        try:
            from llama_cpp.llama_grammar import LlamaGrammar
        except ModuleNotFoundError as error:
            raise missing_extra("a grammar for Llama", "run", error.name) from error
        found["grammar"] = LlamaGrammar.from_string(values["grammar"], verbose=False)
    return task.finish_call(found, translation)


def _response_format(schema: Json) -> Json:
    return {"type": "json_object", "schema": schema}


def _fit_library(translation: Translation) -> None:
    _fit_either(translation)
    if translation.values["temperature"] == 0:
        translation.drop("typical_p", f"{LIBRARY.title} skips it at temperature 0")


def _fit(task: ExportTask, translation: Translation) -> None:
    values = translation.values
    _fit_library(translation)
    if "model" in values and (model := ModelRef.of(task.resolution.runtime.model)).kind != "path":
        if path := find_model(model, task.resolution.runtime.cache):
            values["model"] = os.path.abspath(path)
        elif model.is_remote:
            translation.drop("model", "Llama takes a file, and this model is not downloaded yet")
    if "model" not in values:
        task.remark("model", "LOAD names no model; pass model_path too, or export with --model")
    if "n_ctx" not in values:
        message = "n_ctx is not set, so Llama takes its own 512 tokens; -c gives it another size"
        task.remark("n_ctx", message, code="own_context_size")


def _fit_either(translation: Translation) -> None:
    translation.fit()
    if translation.values.get("mirostat") and translation.values["temperature"] not in (0, 1):
        translation.gap("temperature", f"{translation.tool.title} skips it under mirostat")


def _grammar(values: dict[str, Any]) -> str | None:
    if values.get("json_schema") is not None:
        return f"LlamaGrammar.from_json_schema({json_text(values['json_schema'])!r})"
    return f"LlamaGrammar.from_string({values['grammar']!r})" if values.get("grammar") else None


def _mapping(name: str, code: dict[str, str]) -> str:
    items = "".join(f"    {key}={value},\n" for key, value in code.items())
    return f"\n{name} = dict(\n{items})\n"


class BindingServer(OpenAICompatible):
    name = "llama-cpp-python"
    tool = Tool(
        "llama_cpp.server",
        _IN_BOTH | _RESHAPED,
        ranges={"mirostat_tau": (0, 10), "mirostat_eta": (0.001, 1)}
        | dict.fromkeys(("presence_penalty", "frequency_penalty"), (-2, 2)),
        order=order("penalties top_k top_p min_p temperature mirostat"),
    )
    other_keys = OtherKeys(
        CONTENT,
        HARMLESS | {"best_of"},
        {"logit_bias_type": ("logit_bias",), "min_tokens": ("stop",), "echo": GRAMMAR_SLOT},
    )
    can_be_upstream = hides_settings = False
    one_reply = True

    def spell(self, translation: Translation, form: Form) -> Json:
        if form != "chat":
            translation.drop("json_schema", f"{self.tool.title} takes a schema only in a chat")
        _fit_either(translation)
        biases = {str(token): max(b, -1e30) for token, b in translation.biases_by_id().items()}
        body = {translation.tool.keys[field]: value for field, value in translation.values.items()}
        body["logit_bias"] = biases or None
        if body["max_tokens"] == -1:
            body["max_tokens"] = None
        if body["seed"] == -1:
            del body["seed"]
        if (schema := body.pop("json_schema", None)) is not None:
            body["response_format"] = _response_format(schema)
        count = body.pop("n_probs")
        return body | logprobs(count, form)


PROVIDES = (Target("llama-cpp-python", export, arguments), BindingServer())
