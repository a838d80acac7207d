"""Hugging Face's `generation_config.json`."""

import math
from typing import Any

from llmprofiles.core.layer import Layer
from llmprofiles.core.resolution import CallArguments
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.scalars import expected, words
from llmprofiles.tools.common.conversions import add_biases, listed, make_greedy
from llmprofiles.tools.common.export import ALWAYS, Export, ExportTask, Target, json_text
from llmprofiles.tools.common.preset import Entry, Preset, bans_as_false, entries
from llmprofiles.tools.common.source import Format, Source, one_preset
from llmprofiles.tools.common.tool import NEUTRAL, Tool, order, same
from llmprofiles.tools.common.translation import Translation

TOOL = Tool(
    "transformers",
    {
        **same("temperature top_k top_p min_p typical_p"),
        "repeat_penalty": "repetition_penalty",
        "n_predict": "max_new_tokens",
        "stop": "stop_strings",
    },
    {
        **NEUTRAL,
        "top_k": 50,
        "repeat_last_n": -1,
        "samplers": order(
            "penalties dry temperature top_n_sigma top_k top_p min_p typ_p tfs_z xtc"
        ),
    },
    ranges={"typical_p": (1e-6, 1)},
    order=order("penalties temperature top_k top_p min_p typ_p"),
    lacks={"seed": "a generation config holds none; call transformers.set_seed"},
)

_MARKS = words("transformers_version _from_model_config bos_token_id eos_token_id pad_token_id")
_IGNORED = _MARKS | words("""
    _commit_hash _original_object_hash use_cache cache_implementation cache_config
    return_legacy_cache prefill_chunk_size output_attentions output_hidden_states output_scores
    output_logits return_dict_in_generate renormalize_logits remove_invalid_values low_memory
    compile_config disable_compile is_assistant num_assistant_tokens num_assistant_tokens_schedule
    assistant_confidence_threshold assistant_early_exit assistant_lookbehind target_lookbehind
    prompt_lookup_num_tokens max_matching_ngram_size generation_kwargs trust_remote_code chat_format
    max_window_size
""")
_LACKING = {
    "num_beam_groups": (1,),
    "num_return_sequences": (1,),
    "encoder_no_repeat_ngram_size": (0,),
    "token_healing": (False,),
    **dict.fromkeys(
        words("""
            max_time top_h begin_suppress_tokens force_words_ids constraints dola_layers
            forced_bos_token_id forced_eos_token_id forced_decoder_ids watermarking_config
            exponential_decay_length_penalty
        """),
        (),
    ),
}
"""What only transformers has, with the values, besides null, that mean off."""
_BIASES = ("suppress_tokens", "bad_words_ids", "sequence_bias")
_OWN = frozenset({"do_sample", "max_length", *_BIASES, *_LACKING})
_ALWAYS = (*ALWAYS, "samplers", "n_predict")
_SAMPLERS = ("temperature", "top_k", "top_p", "min_p", "typical_p")


def detect(source: Source) -> bool:
    if source.is_named("generation_config.json") or "transformers_version" in source.keys:
        return True
    marked = source.is_json and not source.keys.isdisjoint({"do_sample", *_MARKS})
    return marked and not source.leans_our_way({*TOOL.names, *_OWN, *_IGNORED})


def read(source: Source) -> Layer:
    preset, found = Preset(TOOL, source), []
    for entry in entries(source.table):
        if entry.value is None and entry.name == "top_k":
            preset.take("top_k", entry._replace(value=0))  # Absent is 50, but null is off.
        elif entry.value is not None and (
            entry.name in _OWN or not entry.name.endswith("_token_id")
        ):
            found.append(entry)
    own = preset.sort(found, _OWN, _IGNORED)
    for name, entry in own.items():
        if name in _LACKING:
            preset.unsupported_unless(entry, *_LACKING[name])
        elif name in _BIASES:
            with preset.reading(name, entry.origin):
                _add_biases(preset, entry)
    if "max_length" in own and "n_predict" not in preset.settings:
        preset.unsupported(own["max_length"], "it counts the prompt too; n_predict does not")
    _settle_sampling(preset, own.get("do_sample"))
    return preset.finish()


def _settle_sampling(preset: Preset, switch: Entry | None) -> None:
    if switch is not None:
        if preset.switch(switch) is False:
            make_greedy(preset, switch)
        return
    lead = f"{preset.origin.short} has no do_sample, so transformers takes the likeliest token"
    if any(field in preset.settings for field in _SAMPLERS):
        message = f"{lead}; its sampling values are taken all the same"
    else:
        preset.defaults["temperature"] = 0.0
        message = f"{lead}, which is temperature 0"
    preset.notice("info", "temperature", message, preset.origin)


def _add_biases(preset: Preset, entry: Entry) -> None:
    pairs: list[Any]
    if entry.name == "sequence_bias":
        pairs = bans_as_false(listed(entry.value))
    else:
        pairs = [[tokens, False] for tokens in listed(entry.value)]
    single = []
    for pair in pairs:
        if not isinstance(pair, list) or len(pair) != 2:
            raise expected("made of [token ids, bias] pairs", pair)
        tokens = pair[0] if isinstance(pair[0], list) else pair[:1]
        single += [(tokens[0], pair[1])] if len(tokens) == 1 else []
    add_biases(preset, single, entry)
    if len(single) < len(pairs):
        part = entry._replace(key=f"part of {entry.key}")
        message = f"{part.label} is left out: a bias is for one token, not for a sequence"
        preset.notice("unsupported", entry.name, message, entry.key_origin)


def export(task: ExportTask) -> Export:
    translation = task.translate(TOOL, _ALWAYS)
    translation.values.pop("model", None)  # The file belongs in the model's own folder.
    return task.finish(json_text(_generation_config(task, translation), 2) + "\n", translation)


def arguments(task: ExportTask) -> CallArguments:
    """For a model's `generate`."""
    translation = task.translate_call(TOOL, _ALWAYS)
    return task.finish_call(_generation_config(task, translation), translation)


def _generation_config(task: ExportTask, translation: Translation) -> dict[str, Any]:
    values = translation.values
    length = _whole_context(task, translation) if values["n_predict"] == -1 else {}
    translation.fit(also=["logit_bias"])
    biases = translation.biases_by_id()
    data: dict[str, Any] = {"do_sample": values["temperature"] > 0}
    if not data["do_sample"]:  # transformers refuses to save sampling values beside a greedy pick.
        translation.drop("typical_p", "transformers skips it when it picks greedily")
        for field in _SAMPLERS:
            values.pop(field, None)
    data |= {TOOL.keys[field]: thaw(value) for field, value in values.items() if value != ()}
    if shifts := [[[token], bias] for token, bias in biases.items() if math.isfinite(bias)]:
        data["sequence_bias"] = shifts
    if bans := [token for token, bias in biases.items() if not math.isfinite(bias)]:
        data["suppress_tokens"] = bans
    if values.get("stop"):
        task.remark("stop", "stop_strings needs the tokenizer: call generate(tokenizer=tokenizer)")
    return data | length


def _whole_context(task: ExportTask, translation: Translation) -> dict[str, int]:
    """Spell an `n_predict` of -1 as a `max_length`, which counts the prompt too."""
    del translation.values["n_predict"]
    if n_ctx := translation.values.pop("n_ctx", None):
        return {"max_length": n_ctx}
    reason = "transformers stops after 20 tokens unless the model or the call gives a length"
    if task.sets_context_size or task.resolution.origin("n_predict").chosen:
        translation.gap("n_predict", reason)
    else:
        task.remark("n_predict", f"no length is set, and {reason}", code="own_length")
    return {}


PROVIDES = (
    Target("hf", export, arguments),
    Format("hf", "a transformers generation config", detect, one_preset(read)),
)
