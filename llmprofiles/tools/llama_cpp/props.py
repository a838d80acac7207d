"""llama-server's `/props`, in today's shape or in that of 2024."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llmprofiles.base.errors import ConfigError, Problem
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.parsing.gguf import shortest_float32
from llmprofiles.settings import thinking
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.scalars import Bare, json_scalar, words
from llmprofiles.tools.common.preset import (
    Entry,
    Preset,
    bans_as_false,
    by_name,
    entries,
    filled_entries,
)
from llmprofiles.tools.common.source import Source
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.llama_cpp.tool import TOOL

_SETTINGS_KEY = "default_generation_settings"
_SPECIAL_KEYS = words("samplers max_tokens penalty_prompt_tokens use_penalty_prompt_tokens")
_IGNORED_KEYS = words("""
    stream model seed_cur chat_format reasoning_format reasoning_in_content generation_prompt
    thinking_forced_open timings_per_token backend_sampling lora grammar_lazy grammar_triggers
    grammar_trigger_words grammar_trigger_tokens preserved_tokens id id_task is_processing
    non_causal prompt next_token
""")

_MAY_BE_HIDDEN = (
    "n_predict",
    "stop",
    "logit_bias",
    "grammar",
    "json_schema",
    "dry_sequence_breakers",
    "adaptive_target",
    "adaptive_decay",
    *thinking.FIELDS,
    "n_keep",
    "cache_prompt",
)
"""A flag can set these fields without `/props` showing it."""

_PLACEHOLDERS = {"n_predict": -1, "n_keep": 0}
"""llama-server shows these values whatever `-n` and `--keep` were."""


@dataclass(frozen=True, kw_only=True)
class ServerProps:
    """The settings of a running llama-server."""

    layer: Layer
    hidden: tuple[str, ...]
    """The server may have set these fields, but does not show them."""


def detect(source: Source) -> bool:
    """Tell whether a file is a saved reply to `GET /props`."""
    return _SETTINGS_KEY in source.keys


def read(source: Source) -> Layer:
    """Read a reply to `GET /props` as a profile."""
    preset = Preset(_props_tool(source.fields), source, saves_every_box=True)
    reader = _PropsReader(preset, source.table)
    reader.take_settings()
    hidden = reader.hidden_fields()
    if hidden:
        message = (
            f"{preset.origin.short} does not show these, so add any that the server sets: "
            f"{', '.join(hidden)}"
        )
        preset.notice("info", None, message, preset.origin, code="hidden_by_server")
    for entry in entries(source.table):
        if entry.name == "limits" and entry.value:
            reason = "take limits from the profiles that set them"
            preset.unsupported(entry, reason, code="limits_not_imported")
    return preset.finish()


def unshown_fields(source: Source) -> set[str]:
    """Return the fields of which this `/props` does not tell the server's value."""
    preset = Preset(_props_tool(source.fields), source)
    reader = _PropsReader(preset, source.table)
    reader.take_settings()
    unshown = set(reader.hidden_fields())
    for field, spec in source.fields.specs.items():
        # A sampler that a server does not list is one that it lacks, and so is known to be off.
        if field not in reader.shown and spec.stage is None:
            unshown.add(field)
    return unshown


def read_server_props(props: Mapping[str, Any], fields: FieldTable) -> ServerProps:
    """Read a running server's `/props` as the `model` layer. A bad value is only a notice."""
    preset = Preset(_props_tool(fields), Source.of_server("upstream", fields))
    reader = _PropsReader(preset, props)
    reader.take_settings()
    preset.turn_problems_into_notices()
    preset.settings.pop("system_prompt", None)  # The server adds its own.
    return ServerProps(layer=preset.build(), hidden=reader.hidden_fields())


def _props_tool(fields: FieldTable) -> Tool:
    """Return a tool with all of our fields, since older servers and our own show more of them."""
    shown_fields = (*fields.sampling, "n_ctx", "system_prompt")
    return Tool(title=TOOL.title, keys={field: field for field in shown_fields})


class _PropsReader:
    """Takes the settings of one `/props` into a preset."""

    def __init__(self, preset: Preset, props: Mapping[str, Any]) -> None:
        self._preset = preset
        self._is_from_llmprofiles = "provenance" in props
        self.shown = _shown_settings(preset, props)
        """This maps the name of each setting that the reply shows to its entry."""

    def take_settings(self) -> None:
        """Set the preset's fields from all that the reply shows."""
        preset = self._preset
        preset.take_plain_keys(self.shown.values(), special=_SPECIAL_KEYS, ignored=_IGNORED_KEYS)
        special = filled_entries(self.shown.values(), _SPECIAL_KEYS)

        if "max_tokens" in special and preset.value("n_predict") == -1:
            preset.settings.pop("n_predict", None)
            preset.take("n_predict", special["max_tokens"])
        uses_penalty_prompt = preset.is_true(special.get("use_penalty_prompt_tokens"))
        if uses_penalty_prompt and "penalty_prompt_tokens" in special:
            preset.take("penalty_prompt", special["penalty_prompt_tokens"])
        self._take_samplers()

    def hidden_fields(self) -> tuple[str, ...]:
        """Return the fields that the server may have set unseen. Take the settings first."""
        shown = set(self.shown)
        if not self._is_from_llmprofiles:
            for field, placeholder in _PLACEHOLDERS.items():
                if self._preset.value(field) == placeholder:
                    shown.discard(field)
        return tuple(field for field in _MAY_BE_HIDDEN if field not in shown)

    def _take_samplers(self) -> None:
        preset = self._preset
        entry = self.shown.get("samplers")
        if entry is None or entry.value is None:  # An empty list is an order too.
            return
        preset.replace("samplers", preset.known_stages(entry.value, entry.origin), entry.origin)

        # Servers that are old enough to show penalize_nl ran the penalties first, unlisted.
        is_old_server = "penalize_nl" in self.shown and not self._is_from_llmprofiles
        listed = preset.settings.get("samplers")
        if is_old_server and listed:
            others = [stage for stage in listed.value if stage != "penalties"]
            preset.settings["samplers"] = Setting(("penalties", *others), listed.origin)


def _shown_settings(preset: Preset, props: Mapping[str, Any]) -> dict[str, Entry]:
    """Return the settings by name, from wherever the reply's shape has them."""
    top_level = by_name(entries(props, preset.origin))
    defaults = top_level.get(_SETTINGS_KEY)
    if defaults is None or not isinstance(defaults.value, Mapping):
        problem = Problem(
            message=f"there is no {_SETTINGS_KEY} object",
            origin=preset.origin,
            hint="give the reply to llama-server's GET /props",
            code="wrong_format",
        )
        raise ConfigError(problem)

    settings = by_name(entries(defaults.value, preset.origin))
    params = settings.pop("params", None)
    if params and isinstance(params.value, Mapping):
        settings.update(by_name(entries(params.value, preset.origin)))
    if "system_prompt" in top_level:
        settings["system_prompt"] = top_level["system_prompt"]
    return {
        name: entry.with_value(_meant_value(entry, preset.fields))
        for name, entry in settings.items()
        if not name.startswith("speculative")
    }


def _meant_value(entry: Entry, fields: FieldTable) -> Any:
    """Return the value that was set, where the server shows it as text or as a 32-bit float."""
    value = entry.value
    if entry.name == "logit_bias":
        return _round_floats(bans_as_false(value))
    spec = fields.sampling.get(entry.name)
    if spec and spec.numeric and isinstance(value, str):
        value = json_scalar(Bare(value))
    if isinstance(value, float):
        return shortest_float32(value)
    return value


def _round_floats(value: Any) -> Any:
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, float):
        return shortest_float32(value)
    return value
