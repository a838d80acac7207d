"""Requests to Ollama, and what it tells of each model."""

from collections.abc import Mapping
from typing import Any

from llmprofiles.base.errors import Notice
from llmprofiles.core.content import Form, Json
from llmprofiles.core.layer import Setting
from llmprofiles.core.resolution import CallArguments
from llmprofiles.core.stack import ModelInfo
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.scalars import words
from llmprofiles.tools.common.export import ExportTask
from llmprofiles.tools.common.openai_compatible import logprobs
from llmprofiles.tools.common.server import (
    GRAMMAR_SLOT,
    LookUp,
    OtherKeys,
    ServerKind,
    ServerSettings,
    ThoughtClash,
    listed_names,
    look_up_or_nothing,
)
from llmprofiles.tools.common.tool import Tool, Version, read_version, version_text
from llmprofiles.tools.common.translation import Translation
from llmprofiles.tools.ollama import embeddings
from llmprofiles.tools.ollama.messages import OllamaReader, translated
from llmprofiles.tools.ollama.model_names import names_of, plain_name
from llmprofiles.tools.ollama.read_modelfile import upstream_layer
from llmprofiles.tools.ollama.tool import TOOL

ONLY_OLLAMAS = words("keep_alive truncate shift")
"""Its clients send them to any server, and only Ollama reads them."""
_CARD = ("capabilities", "details", "license", "model_info", "modified_at", "template")
"""Not its Modelfile, which holds other settings than those that run, and names folders."""
_HOLDS_BACK = ThoughtClash(
    "json_schema",
    "Ollama applies json_schema only to a reply that thinks first",
    (*GRAMMAR_SLOT, "n_predict"),
)
_GGUF_DEFAULTS_FROM = (0, 33, 1)
_GGUF_DEFAULTS = {
    "general.sampling.temp": "temperature",
    "general.sampling.top_k": "top_k",
    "general.sampling.top_p": "top_p",
    "general.sampling.min_p": "min_p",
    "general.sampling.typ_p": "typical_p",
    "general.sampling.penalty_last_n": "repeat_last_n",
    "general.sampling.penalty_repeat": "repeat_penalty",
    "general.sampling.penalty_present": "presence_penalty",
    "general.sampling.penalty_freq": "frequency_penalty",
}
"""Newer releases apply these keys of a GGUF beneath the Modelfile, each as this option."""
_TRUNCATE_FROM = (0, 12, 6)
"""From this release on, a request can forbid Ollama to cut its prompt."""
_REQUEST_TOOL = TOOL._replace(keys={**TOOL.keys, "context_shift": "shift"})
"""Only a request over HTTP can say whether to shift. A Modelfile and the Python client cannot."""


class Ollama(ServerKind):
    name = "ollama"
    tool = _REQUEST_TOOL
    routes = {"chat": "/api/chat", "text": "/api/generate"}
    unread_routes = tuple(routes.values())
    # As Ollama 0.33 reads them, with those of OpenAI's that `messages` translates.
    other_keys = OtherKeys(
        words("model messages prompt suffix system template images context tools tool_choice"),
        words("stream raw _debug_render_only") | ONLY_OLLAMAS,
        {"format": GRAMMAR_SLOT},
        own_grammar=("format",),
        on_by_default=("parallel_tool_calls",),
        skipped={"parallel_tool_calls": "Ollama cannot hold a model to one call"},
        is_all=True,
    )
    signs_of_a_full_context = ("exceeds the context length", "exceeds the available context")
    can_be_host = relayable = forces_a_call = False
    picks_a_model = one_reply = True

    def spell(self, translation: Translation, form: Form) -> Json:
        translation.fit()
        values = dict(translation.values)
        mode, effort = values.pop("reasoning", None), values.pop("reasoning_effort", None)
        options = {self.tool.keys[field]: thaw(value) for field, value in values.items()}
        body: Json = {"options": options} | (
            {"think": effort or mode == "on"} if mode or effort else {}
        )
        if (schema := options.pop("format", None)) is not None:
            body["format"] = schema
        if "shift" in options:
            body["shift"] = options.pop("shift")
        return body | logprobs(options.pop("top_logprobs", 0), "chat")

    def arguments(self, task: ExportTask) -> CallArguments:
        """For the ollama client's `chat`. Every field is stated, since a Modelfile may set any."""
        stated = task.resolution.fields.sampling.keys() - {"n_keep"}
        translation = task.translate_call(TOOL.at(None), stated)
        return task.finish_call(self.spell(translation, "chat"), translation)

    def content(self, form: Form, body: Json, may_truncate: bool = False) -> Json:
        """Unless it is told otherwise, Ollama cuts a prompt that does not fit, and answers 200."""
        request = translated(form, body)
        if request.get("truncate") is None:
            request["truncate"] = may_truncate
        return request

    def embedding_request(self, body: Json, runtime: Mapping[str, Any]) -> tuple[str, Json]:
        return embeddings.ROUTE, embeddings.native_request(body, runtime)

    def embedding_reply(self, body: Json, reply: Json) -> Json:
        return embeddings.openai_reply(body, reply)

    def plain_name(self, model: str) -> str:
        return plain_name(model)

    def reader(self) -> OllamaReader:
        return OllamaReader()

    def assumed(self, fields: FieldTable, model_defaults: bool) -> ServerSettings:
        return _settings("", fields, model_defaults, self.tool)._replace(by_model=True)

    async def read_settings(
        self, look_up: LookUp, model: str, fields: FieldTable, model_defaults: bool
    ) -> ServerSettings:
        if not model:
            return self.assumed(fields, model_defaults)
        shown = await look_up("/api/show", {"model": model})
        version = read_version((await look_up_or_nothing(look_up, "/api/version")).get("version"))
        tags = await look_up_or_nothing(look_up, "/api/tags")
        tool = _for_model(self.tool.at(version), shown)
        found = _settings(_parameters(shown, version), fields, model_defaults, tool)
        layer = found.model.layer
        info = ModelInfo(
            layer=layer._replace(notices=layer.notices + _cannot_refuse_long_prompts(version)),
            context_length=_context_length(shown),
            names=names_of(model, tags),
        )
        return found._replace(model=info, thought_clash=_HOLDS_BACK if tool.thinks else None)

    async def read_card(self, look_up: LookUp, model: str | None) -> Json:
        shown = await look_up("/api/show", {"model": model})
        return {key: shown[key] for key in _CARD if key in shown}

    async def read_models(self, look_up: LookUp) -> list[str]:
        return listed_names((await look_up("/api/tags", None)).get("models"), "name")


def _model_info(shown: Json) -> Json:
    info = shown.get("model_info")
    return info if isinstance(info, dict) else {}


def _context_length(shown: Json) -> int | None:
    info = _model_info(shown)
    length = info.get(f"{info.get('general.architecture')}.context_length")
    return length if type(length) is int and length > 0 else None


def _parameters(shown: Json, version: Version | None) -> str:
    """Return the Modelfile's parameters, with those that newer releases take from the GGUF."""
    lines = str(shown.get("parameters") or "").split("\n")
    if version is None or version >= _GGUF_DEFAULTS_FROM:
        in_modelfile = {line.strip().partition(" ")[0] for line in lines}
        for key, value in _model_info(shown).items():
            option = _GGUF_DEFAULTS.get(key)
            if option and option not in in_modelfile:
                lines.append(f"{option} {value}")
    return "\n".join(lines)


def _cannot_refuse_long_prompts(version: Version | None) -> tuple[Notice, ...]:
    if version is None or version >= _TRUNCATE_FROM:
        return ()
    message = (
        f"Ollama {version_text(version)} cuts a prompt that does not fit, and cannot be told not "
        f"to; upgrade it to {version_text(_TRUNCATE_FROM)} or later"
    )
    return (Notice(kind="unsupported", field="context_shift", message=message),)


def _for_model(tool: Tool, shown: Json) -> Tool:
    """What `/api/show` tells of a model's thinking."""
    if not isinstance(able := shown.get("capabilities"), list):
        return tool
    if "thinking" not in able:
        return tool.unable_to_think("to Ollama, this model cannot think")
    lacks, template, details = {}, str(shown.get("template")), shown.get("details")
    if isinstance(details, dict) and details.get("family") in ("gptoss", "gpt-oss"):
        lacks["reasoning"] = "gpt-oss always thinks"
        tool = tool._replace(efforts=tuple(level for level in tool.efforts if level != "max"))
    elif ".Messages" in template and ".ThinkLevel" not in template:  # Else its own code renders.
        lacks["reasoning_effort"] = "the model's template has no levels of effort"
    return tool.lacking(lacks)._replace(thinks=True)


def _settings(
    parameters: str, fields: FieldTable, model_defaults: bool, tool: Tool
) -> ServerSettings:
    layer = upstream_layer(parameters, fields, tool)
    settings = {
        field: Setting(value, origin._replace(source="Ollama") if origin.implied else origin)
        for field, (value, origin) in layer.settings.items()
        if model_defaults or field == "n_ctx"
    }
    hidden = {"n_keep", "n_ctx"} - settings.keys()
    if "repeat_last_n" in settings and settings["repeat_last_n"].value == -1:
        hidden.add("repeat_last_n")  # Some releases read it as off, and some as the whole context.
    return ServerSettings(
        tool=tool,
        model=ModelInfo(layer._replace(settings=settings)),
        hidden=frozenset(hidden),
        applies_its_own=model_defaults,
    )
