"""vLLM's server, which takes OpenAI's keys and a few of its own."""

import contextlib
from typing import Any

from llmprofiles.base.origin import Origin
from llmprofiles.core.content import Form, Json
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.scalars import words
from llmprofiles.settings.thinking import TEMPLATE_KEY
from llmprofiles.tools.common.export import Target
from llmprofiles.tools.common.openai_compatible import (
    CONTENT,
    HARMLESS,
    KEYS,
    NO_TOKENS,
    NO_WINDOW,
    PROMPT_ENDINGS,
    RANGES,
    OpenAICompatible,
)
from llmprofiles.tools.common.server import (
    ANY_FIELD,
    GRAMMAR_SLOT,
    LookUp,
    OtherKeys,
    ServerSettings,
    listed_names,
    tokens_in,
)
from llmprofiles.tools.common.tool import Tool, order, read_version, same
from llmprofiles.tools.common.translation import Translation

TOOL = Tool(
    "vLLM",
    KEYS
    | same("top_k min_p ignore_eos")
    | {"repeat_penalty": "repetition_penalty", "grammar": "structured_outputs"}
    | {"reasoning": TEMPLATE_KEY, "reasoning_budget": "thinking_token_budget"},
    NO_WINDOW,
    ranges=RANGES,
    most_stops=4,
    order=order("penalties temperature min_p top_k top_p"),
    takes_from={(0, 19, 0): "reasoning_budget"},
    efforts_before={(0, 21, 0): ("low", "medium", "high")},
)
_COLDEST = 0.01
_CUTS_A_LENGTH_TO_FIT = (0, 35, 0)
"""Earlier releases may refuse a length that leaves the prompt no room."""


class Vllm(OpenAICompatible):
    name, tool = "vllm", TOOL
    relayed_routes = ("/v1/embeddings", "/tokenize", "/detokenize")
    unread_routes = (
        *("*/v1/messages", "*/v1/generate", "*/completions/batch", "*/cohere/v2/chat"),
        *("/v1/decisions", "/v1/systemone", "/invocations"),
    )
    # As vLLM 0.35 reads them.
    other_keys = OtherKeys(
        CONTENT | words("prompt_embeds documents"),
        HARMLESS
        | words("""
            add_special_tokens cache_salt ec_transfer_params include_reasoning
            kv_transfer_params length_penalty media_io_kwargs mm_payload mm_processor_kwargs
            priority request_id return_mm_kwargs return_prompt_text
            return_token_ids return_token_offsets return_tokens_as_token_ids return_weight_versions
            routed_experts_prompt_start session_id skip_special_tokens
            spaces_between_special_tokens stream_interval truncate_prompt_tokens truncation_side
            watermarking
        """),
        {
            **dict.fromkeys(("use_beam_search", "logits_processors", "vllm_xargs"), ANY_FIELD),
            **dict.fromkeys(("logprob_token_ids", "prompt_logprobs"), ("n_probs",)),
            **dict.fromkeys(("min_tokens", "stop_token_ids"), ("stop", "ignore_eos")),
            "include_stop_str_in_output": ("stop",),
            "repetition_detection": ("ignore_eos", *GRAMMAR_SLOT),
            "allowed_token_ids": ("logit_bias", "ignore_eos", *GRAMMAR_SLOT),
            "bad_words": ("logit_bias",),
            "structured_outputs": GRAMMAR_SLOT,
            # These put text before the grammar's, or leave a thought open, which holds it off.
            "echo": GRAMMAR_SLOT,
            **dict.fromkeys(PROMPT_ENDINGS, (*GRAMMAR_SLOT, "reasoning", "reasoning_budget")),
        },
        own_grammar=("structured_outputs",),
        on_by_default=("add_generation_prompt",),
    )
    keeps_response_format, must_be_asked = True, False
    to_score_a_prompt = NO_TOKENS
    thought_keys = ("reasoning", "reasoning_content")

    def fit(self, translation: Translation) -> None:
        translation.fit()
        if translation.values.get("top_p") == 0:  # vLLM refuses it.
            translation.be_greedy("top_p")
        if translation.values.get("temperature"):
            translation.clamp("temperature", _COLDEST, 2)

    def spell(self, translation: Translation, form: Form) -> Json:
        body = super().spell(translation, form)
        if "structured_outputs" in body:
            body["structured_outputs"] = {"grammar": body["structured_outputs"]}
        if form == "text":
            _fit_text_route(translation, body)
        return body

    def spell_thinking(self, translation: Translation) -> Json:
        if translation.values.get("reasoning_budget") == -1:
            del translation.values["reasoning_budget"]
        return translation.take_template_arguments(translation.values.pop("reasoning", None))

    def amend(self, reply: Json) -> None:
        """It calls the thinking `reasoning`, and clients are promised `reasoning_content`."""
        with contextlib.suppress(AttributeError, LookupError, TypeError):
            for choice in reply["choices"]:
                message = choice.get("message") or choice["delta"]
                if message.get("reasoning") is not None:
                    message.setdefault("reasoning_content", message["reasoning"])

    async def read_tokens(self, look_up: LookUp, chat: Json) -> list[Any]:
        return tokens_in(await look_up("/tokenize", chat))

    async def read_settings(
        self, look_up: LookUp, model: str, fields: FieldTable, model_defaults: bool
    ) -> ServerSettings:
        """It tells only its release, the names of its model and the size of its context."""
        assumed = self.assumed(fields, model_defaults)
        try:
            version = read_version((await look_up("/version", None)).get("version"))
            if version:
                assumed = assumed._replace(tool=assumed.tool.at(version))
            models = (await look_up("/v1/models", None))["data"]
            assumed = assumed._replace(model=assumed.model._replace(names=_base_names(models)))
            size = min(
                int(entry["max_model_len"]) for entry in models if entry.get("max_model_len")
            )
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            return assumed
        if version and version < _CUTS_A_LENGTH_TO_FIT:
            return assumed
        settings = {
            **assumed.model.layer.settings,
            "n_ctx": Setting(size, Origin("model", "upstream")),
        }
        info = assumed.model._replace(layer=Layer(settings))
        return assumed._replace(model=info, hidden=assumed.hidden - {"n_ctx"})


def _base_names(models: list[Json]) -> tuple[str, ...]:
    """Return every name of the one model that it has loaded. An adapter has that as its parent."""
    bases = [entry for entry in models if not entry.get("parent")]
    roots = {entry.get("root") for entry in bases}
    if len(roots) != 1 or None in roots:  # A proxy lists the models of several servers.
        return ()
    return (*listed_names(bases, "id"), str(roots.pop()))


def _fit_text_route(translation: Translation, body: Json) -> None:
    resolution = translation.resolution
    if body.get("max_tokens", 0) is None:  # It reads null as 16.
        if resolution.origin("n_ctx").layer == "model":
            body["max_tokens"] = resolution.runtime.n_ctx
        else:
            translation.gap("n_predict", "vLLM may end a text at 16 tokens unless it has a length")
    for field in GRAMMAR_SLOT:
        if translation.values.get(field) is not None:
            reason = "with a reasoning parser, vLLM holds it off until a thought ends; use a chat"
            translation.gap(field, reason)


SERVER = Vllm()
PROVIDES = (SERVER, Target("vllm", SERVER.export, SERVER.arguments))
