"""llama-server's `/props`, in today's shape or in that of 2024."""

from collections.abc import Iterator, Mapping
from typing import Any

from llmprofiles.base.errors import ConfigError, Problem
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.parsing.gguf import as_meant
from llmprofiles.settings import thinking
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.scalars import Bare, json_scalar, words
from llmprofiles.tools.common.preset import Entry, Preset, bans_as_false, entries
from llmprofiles.tools.common.source import Source
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.llama_cpp.tool import TOOL

_SETTINGS = "default_generation_settings"
_OWN = words("samplers max_tokens penalty_prompt_tokens use_penalty_prompt_tokens")
_IGNORED = words("""
    stream model seed_cur chat_format reasoning_format reasoning_in_content generation_prompt
    thinking_forced_open timings_per_token backend_sampling lora grammar_lazy grammar_triggers
    grammar_trigger_words grammar_trigger_tokens preserved_tokens id id_task is_processing
    non_causal prompt next_token
""")
_MAY_HIDE = (
    *("n_predict", "stop", "logit_bias", "grammar", "json_schema"),
    *("dry_sequence_breakers", "adaptive_target", "adaptive_decay"),
    *thinking.FIELDS,
    *("n_keep", "cache_prompt"),
)
"""What a flag can set without `/props` showing it."""


def detect(source: Source) -> bool:
    return _SETTINGS in source.keys


def read(source: Source) -> Layer:
    preset = Preset(_printer(source.fields), source, form=True)
    if hidden := _add(preset, source.table):
        message = f"{preset.origin.short} does not show these, so add any that the server sets"
        preset.notice("info", None, f"{message}: {', '.join(hidden)}", preset.origin)
    for entry in entries(source.table):
        if entry.name == "limits" and entry.value:
            preset.unsupported(entry, "take limits from the profiles that set them")
    return preset.finish()


def unshown_fields(source: Source) -> set[str]:
    """Name the fields of which this `/props` does not tell the server's value."""
    preset = Preset(_printer(source.fields), source)
    unshown = set(_add(preset, source.table))
    shown = {entry.name for entry in _entries(source.table, preset.origin, source.fields)}
    for field, spec in source.fields.specs.items():
        # A sampler that a server does not list is one that it lacks, and so is known to be off.
        if field not in shown and spec.stage is None:
            unshown.add(field)
    return unshown


def upstream_layer(props: Mapping[str, Any], fields: FieldTable) -> tuple[Layer, tuple[str, ...]]:
    """A running server's settings, and the fields that it may have set but does not show."""
    preset = Preset(_printer(fields), Source.of_server("upstream", fields))
    hidden = _add(preset, props)
    preset.forgive()
    preset.settings.pop("system_prompt", None)  # The server adds its own.
    return preset.build(), hidden


def _printer(fields: FieldTable) -> Tool:
    """Older servers print fields that today's lack, and we print all of ours."""
    return Tool(
        TOOL.title, {field: field for field in (*fields.sampling, "n_ctx", "system_prompt")}
    )


def _add(preset: Preset, props: Mapping[str, Any]) -> tuple[str, ...]:
    found = list(_entries(props, preset.origin, preset.fields))
    own = preset.sort(found, _OWN, _IGNORED)
    shown = {entry.name for entry in found}
    ours = "provenance" in props
    if "max_tokens" in own and preset.value("n_predict") == -1:
        preset.settings.pop("n_predict", None)
        preset.take("n_predict", own["max_tokens"])
    if preset.switch(own.get("use_penalty_prompt_tokens")) and "penalty_prompt_tokens" in own:
        preset.take("penalty_prompt", own["penalty_prompt_tokens"])
    for entry in found:
        if entry.name == "samplers" and entry.value is not None:
            preset.replace("samplers", preset.known_stages(entry.value, entry.origin), entry.origin)
    if "penalize_nl" in shown and not ours and "samplers" in preset.settings:
        # Servers of that age ran the penalties first, without listing them.
        stages, origin = preset.settings["samplers"]
        preset.settings["samplers"] = Setting(tuple(dict.fromkeys(("penalties", *stages))), origin)
    if preset.value("n_predict") == -1 and not ours:
        shown.discard("n_predict")  # It reads -1 whatever `-n` was.
    if preset.value("n_keep") == 0 and not ours:
        shown.discard("n_keep")  # It reads 0 whatever `--keep` was.
    return tuple(field for field in _MAY_HIDE if field not in shown)


def _entries(props: Mapping[str, Any], origin: Origin, fields: FieldTable) -> Iterator[Entry]:
    top = {entry.name: entry for entry in entries(props, origin)}
    if _SETTINGS not in top or not isinstance(settings := top[_SETTINGS].value, Mapping):
        hint = "give the reply to llama-server's GET /props"
        raise ConfigError(Problem(f"there is no {_SETTINGS} object", origin, hint=hint))
    found = {entry.name: entry for entry in entries(settings, origin)}
    if (params := found.pop("params", None)) and isinstance(params.value, Mapping):
        found |= {entry.name: entry for entry in entries(params.value, origin)}
    if "system_prompt" in top:
        found["system_prompt"] = top["system_prompt"]
    for name, entry in found.items():
        if name == "logit_bias":
            yield entry._replace(value=_as_meant(bans_as_false(entry.value)))
        elif (
            isinstance(entry.value, str)
            and name in fields.sampling
            and fields.sampling[name].numeric
        ):
            yield entry._replace(value=_as_meant(json_scalar(Bare(entry.value))))
        elif not name.startswith("speculative"):
            yield entry._replace(value=_as_meant(entry.value, deep=False))


def _as_meant(value: Any, *, deep: bool = True) -> Any:
    if isinstance(value, list) and deep:
        return [_as_meant(item) for item in value]
    if isinstance(value, dict) and deep:
        return {key: _as_meant(item) for key, item in value.items()}
    return as_meant(value) if isinstance(value, float) else value
