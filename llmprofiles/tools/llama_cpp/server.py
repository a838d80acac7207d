"""Requests to llama-server, and what its `/props` tells."""

import contextlib
import os
from typing import Any
from urllib.parse import urlencode

from llmprofiles.base.errors import ConfigError, HTTPError, Notice
from llmprofiles.core.content import Form, Json, with_chosen_tool
from llmprofiles.core.layer import Layer
from llmprofiles.core.resolution import CallArguments
from llmprofiles.core.stack import ModelInfo
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.scalars import words
from llmprofiles.tools.common.export import ExportTask
from llmprofiles.tools.common.openai_compatible import (
    CONTENT,
    HARMLESS,
    PROMPT_ENDINGS,
    OpenAICompatible,
    client_arguments,
    response_format,
)
from llmprofiles.tools.common.server import (
    ANY_FIELD,
    GRAMMAR_SLOT,
    LookUp,
    OtherKeys,
    RawBudget,
    ServerSettings,
    ThoughtClash,
    look_up_or_nothing,
    tokens_in,
)
from llmprofiles.tools.common.translation import Translation
from llmprofiles.tools.llama_cpp.read_props import upstream_layer
from llmprofiles.tools.llama_cpp.template_thinking import with_template
from llmprofiles.tools.llama_cpp.tool import TOOL

_NEVER_WRITTEN = "\uffff"  # Unicode keeps this code point out of text.
_ANY_TEXT = "root ::= .*"
_FORCE_TEXT = tuple(
    f"reasoning_budget_{part}" for part in ("start_tag", "end_tag", "end_tags", "message")
)
_READ_A_THOUGHT = ("reasoning_format", "reasoning_in_content", "chat_format", "chat_parser")
_BINDS_THINKING = ThoughtClash(
    "grammar",
    "llama-server binds the thinking with a grammar too",
    (*GRAMMAR_SLOT, "reasoning_budget"),
)


class LlamaServer(OpenAICompatible):
    name, tool = "llama.cpp", TOOL
    routes = {**OpenAICompatible.routes, "native": "/completion"}
    relayed_routes = ("/v1/embeddings", "/tokenize", "/detokenize")
    unread_routes = ("/responses", "/infill", "/v1/systemone")
    # As llama.cpp reads them in llama-cpp-python 0.3.38, and in build 9222.
    other_keys = OtherKeys(
        CONTENT - {"suffix"} | words("input_prefix input_suffix input_extra"),
        HARMLESS
        | words("""
            backend_sampling id_slot lora n_cache_reuse parse_tool_calls preserved_tokens
            response_fields return_progress
            return_tokens speculative.n_max speculative.n_min speculative.ngram_min_hits
            speculative.ngram_size_m speculative.ngram_size_n speculative.p_min speculative.type
            sse_ping_interval t_max_prompt_ms timings_per_token verbose
        """),
        {
            **dict.fromkeys((*_FORCE_TEXT, "extra_params"), ANY_FIELD),
            "reasoning_control": GRAMMAR_SLOT,
            **dict.fromkeys(_READ_A_THOUGHT, ("reasoning_budget",)),
            **dict.fromkeys(PROMPT_ENDINGS, ("reasoning", "reasoning_budget")),
            **dict.fromkeys(("grammar_lazy", "grammar_triggers", "grammar_type"), GRAMMAR_SLOT),
            "generation_prompt": (*GRAMMAR_SLOT, "reasoning_budget"),
            "echo": GRAMMAR_SLOT,
            **dict.fromkeys(("n_indent", "t_max_predict_ms"), ("ignore_eos",)),
        },
        fatal_with_grammar=(*_FORCE_TEXT, "reasoning_control"),
        on_by_default=("add_generation_prompt",),
        skipped={"suffix": "llama-server fills in before a suffix only on its own /infill"},
    )
    thought_keys = ("reasoning_content",)
    signs_of_bad_input = (
        *("Failed to parse messages", "Failed to parse tools", "json.exception.type_error"),
        *("Invalid tool_choice", "input is not supported"),
    )
    advice_on_stops = (
        "a request's stop strings replace any that llama-server was given with -r, which cannot be "
        "read from here; if it has some, set them here as stop, which a request only adds to"
    )
    raw_budget = RawBudget("reasoning_budget_start_tag", "reasoning_budget_tokens")
    counts_each_choice = drops_streamed_connections = clears_by_stand_in = loads_when_asked = True
    runs_its_own_model = True

    def spell(self, translation: Translation, form: Form) -> Json:
        translation.fit()
        about_thinking = self.spell_thinking(translation) if form == "chat" else {}
        body = translation.values | about_thinking
        # A blank does not clear what the server was started with, and an empty list is refused.
        for field in ("stop", "dry_sequence_breakers"):
            if body.get(field) == ():
                body[field] = [_NEVER_WRITTEN]
        if (schema := body.pop("json_schema", None)) is not None:
            body.pop("grammar", None)
            is_chat = form == "chat"
            body |= (
                {"response_format": response_format(schema)} if is_chat else {"json_schema": schema}
            )
        elif "grammar" in body:
            body["grammar"] = body["grammar"] or _ANY_TEXT
        return body

    def content(self, form: Form, body: Json, may_truncate: bool = False) -> Json:
        is_named = isinstance(choice := body.get("tool_choice"), dict) and "function" in choice
        return super().content(form, with_chosen_tool(body) if is_named else body)

    def spell_thinking(self, translation: Translation) -> Json:
        """In the spellings that old builds and new ones both read."""
        values = translation.values
        if values.get("grammar") and values.get("reasoning_budget") != -1:
            translation.drop("reasoning_budget", "together with a grammar, it aborts llama-server")
        mode, effort = values.pop("reasoning", None), values.pop("reasoning_effort", None)
        if (budget := values.pop("reasoning_budget", -1)) == 0:
            mode, budget = "off", 1  # With 0, some builds never close the thought.
            if "reasoning" not in translation.tool.keys:
                translation.replaced["reasoning_budget"] = budget
                translation.gap("reasoning_budget", "llama-server lets this model think one token")
        found = translation.take_template_arguments(mode, effort)
        return found | ({"thinking_budget_tokens": budget} if budget > 0 else {})

    def arguments(self, task: ExportTask) -> CallArguments:
        """Every field is stated, since the server's flags and its model may set any."""
        translation = task.translate_call(TOOL, task.resolution.fields.sampling)
        body = thaw(self.spell(translation, "chat"))
        if body["n_predict"] > 0:
            body["max_tokens"] = body.pop("n_predict")
        return task.finish_call(client_arguments(body), translation)

    async def read_tokens(self, look_up: LookUp, chat: Json) -> list[Any]:
        text = (await look_up("/apply-template", chat)).get("prompt")
        model = {"model": chat["model"]} if "model" in chat else {}
        return tokens_in(await look_up("/tokenize", model | {"content": text, "add_special": True}))

    def assumed(self, fields: FieldTable, model_defaults: bool) -> ServerSettings:
        """Its own defaults are ours, so those are the best stand-ins for what it hides."""
        hidden = TOOL.keys if model_defaults else (*GRAMMAR_SLOT, "stop")
        return ServerSettings(self.tool_for(fields), hidden=frozenset({*hidden, "n_ctx"}))

    async def read_settings(
        self, look_up: LookUp, model: str, fields: FieldTable, model_defaults: bool
    ) -> ServerSettings:
        assumed = self.assumed(fields, model_defaults)
        if model:
            props = await look_up(f"/props?{urlencode({'model': model})}", None)
        else:
            props = await look_up_or_nothing(look_up, "/props")
        if props.get("role") == "router":  # What it shows without a model is a dummy.
            return assumed._replace(by_model=True)
        try:
            layer, hidden = upstream_layer(props, fields)
        except ConfigError:
            layer = Layer()
        if "temperature" not in layer.settings:
            message = "the upstream's /props shows no settings; is --upstream-kind llama.cpp right?"
            return assumed._replace(
                model=ModelInfo(Layer(notices=(Notice("info", None, message),)))
            )
        # What it prints for a hidden field says nothing: `-n 64` shows as -1.
        layer = layer._replace(
            settings={f: s for f, s in layer.settings.items() if f not in hidden}
        )
        if not model_defaults:
            layer = Layer({field: s for field, s in layer.settings.items() if field == "n_ctx"})
            hidden = (*hidden, *assumed.hidden - {"n_ctx"})
        template, path = props.get("chat_template"), props.get("model_path")
        repeated = {"model_path": os.path.basename(path)} if isinstance(path, str) else {}
        repeated |= {key: props[key] for key in ("total_slots", "modalities") if key in props}
        listing = {}
        with contextlib.suppress(HTTPError):  # Without it, the file still names the model.
            listing = await look_up("/v1/models", None)
        info = ModelInfo(
            layer=layer,
            chat_template=template if isinstance(template, str) else None,
            names=_names(props, listing, model),
        )
        unknown = frozenset({*hidden, *({"n_ctx"} - layer.settings.keys())})
        tool = with_template(TOOL, info.chat_template) if info.chat_template else TOOL
        clash = _BINDS_THINKING if tool.thinks else None
        unknown -= TOOL.keys.keys() - tool.keys.keys()
        return ServerSettings(
            tool=tool,
            model=info,
            hidden=unknown,
            props=repeated,
            thought_clash=clash,
            applies_its_own=model_defaults,
        )


def _names(props: Json, listing: Json, asked: str) -> tuple[str, ...]:
    """Return the file of the model that `props` describes, and each alias that it is served as."""
    names = [props.get("model_path"), props.get("model_alias")]
    entries = listing.get("data")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict):
            listed = [entry.get("id"), *(entry.get("aliases") or ())]
            if (asked or props.get("model_alias")) in listed:
                names += listed
    return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))
