"""The values in a GGUF's `general.sampling.*` keys, which llama-server and Ollama apply."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from llmprofiles.base.errors import ConfigError, Problem, did_you_mean, printable
from llmprofiles.base.origin import LayerName, Origin
from llmprofiles.core.layer import Layer
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.gguf import Header, read_header
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.scalars import normal
from llmprofiles.settings.value_types import LISTABLE

if TYPE_CHECKING:  # `resolve --model` comes here, and needs none of the other readers.
    from llmprofiles.tools.common.source import Source

GgufReader = Literal["llama.cpp", "ollama"]


@dataclass(frozen=True, kw_only=True)
class _SamplingKey:
    """One of the keys under `general.sampling.`."""

    name: str
    field: str
    only_in: GgufReader | None = None
    """Only this program reads the key. None means that both do."""


_PREFIX = "general.sampling."
_SAMPLING_KEYS = (
    _SamplingKey(name="temp", field="temperature"),
    _SamplingKey(name="top_k", field="top_k"),
    _SamplingKey(name="top_p", field="top_p"),
    _SamplingKey(name="min_p", field="min_p"),
    _SamplingKey(name="penalty_last_n", field="repeat_last_n"),
    _SamplingKey(name="penalty_repeat", field="repeat_penalty"),
    _SamplingKey(name="sequence", field="samplers", only_in="llama.cpp"),
    _SamplingKey(name="xtc_probability", field="xtc_probability", only_in="llama.cpp"),
    _SamplingKey(name="xtc_threshold", field="xtc_threshold", only_in="llama.cpp"),
    _SamplingKey(name="mirostat", field="mirostat", only_in="llama.cpp"),
    _SamplingKey(name="mirostat_tau", field="mirostat_tau", only_in="llama.cpp"),
    _SamplingKey(name="mirostat_eta", field="mirostat_eta", only_in="llama.cpp"),
    _SamplingKey(name="typ_p", field="typical_p", only_in="ollama"),
    _SamplingKey(name="penalty_present", field="presence_penalty", only_in="ollama"),
    _SamplingKey(name="penalty_freq", field="frequency_penalty", only_in="ollama"),
)

_STAGE_WITHOUT_UNDERSCORES = {stage.replace("_", ""): stage for stage in LISTABLE}
"""llama.cpp also takes a stage's name in this spelling."""


def sampling_keys(reader: GgufReader) -> dict[str, str]:
    """Map each `general.sampling.*` key that `reader` applies, written in full, to its field."""
    return {
        _PREFIX + key.name: key.field for key in _SAMPLING_KEYS if key.only_in in (None, reader)
    }


def detect(source: "Source") -> bool:
    """Tell whether a file is a GGUF."""
    return source.is_model


def read(source: "Source") -> Layer:
    """Read the GGUF that `source` stands for as a profile."""
    if source.path is None:
        problem = Problem(
            message="a GGUF cannot come from standard input",
            hint="give its path",
            code="model_on_stdin",
        )
        raise ConfigError(problem)
    return read_gguf(source.path, source.fields)


def read_gguf(path: Path, fields: FieldTable) -> Layer:
    """Read the GGUF at `path` as a profile."""
    builder = LayerBuilder(fields)
    add_sampling(builder, read_header(path), str(path), "profile")
    if not builder.settings:
        message = f"{printable(path.name)} holds no sampling values, so the defaults apply"
        origin = Origin("profile", str(path))
        builder.notice("info", None, message, origin, code="no_sampling_values")
    builder.files.append(path)
    return builder.build()


def add_sampling(builder: LayerBuilder, header: Header, file: str, layer: LayerName) -> None:
    """Set the values that llama-server would take from a header, and report its other ones."""
    field_of_key = sampling_keys("llama.cpp")
    for key in (*header.metadata, *header.arrays):
        if not key.startswith(_PREFIX):
            continue
        origin = Origin(layer, f"{file}:{printable(key[:80])}")
        if key in field_of_key:
            _set_field(builder, field_of_key[key], header.metadata.get(key), origin)
            continue
        known_names = [known_key.removeprefix(_PREFIX) for known_key in field_of_key]
        suggestion = did_you_mean(key.removeprefix(_PREFIX), known_names)
        hint = suggestion or "llama.cpp does not read it either"
        message = f"{origin.short} is left out"
        builder.notice("unknown_key", None, message, origin, hint, code="unknown_key")


def _set_field(builder: LayerBuilder, field: str, value: Any, origin: Origin) -> None:
    """Set a field from a header's value, which is None for an array."""
    if value is None:
        message = f"{origin.short} is left out: it is an array, which llama.cpp does not read"
        builder.notice("unsupported", field, message, origin, code="ignored_by_tool")
    elif value == "":
        message = f"{origin.short} is empty, so it sets nothing"
        builder.notice("unset", field, message, origin, code="blank_value")
    elif field == "samplers" and isinstance(value, str):
        names = [_STAGE_WITHOUT_UNDERSCORES.get(normal(name), name) for name in value.split(";")]
        builder.set(field, builder.known_stages(";".join(names), origin), origin)
    else:
        builder.set(field, value, origin)
