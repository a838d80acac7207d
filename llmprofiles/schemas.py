"""The published JSON Schemas, generated from the configs. `make generate` writes them."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, get_args

from llmprofiles.base.errors import NoticeKind, check_choice
from llmprofiles.base.origin import LayerName
from llmprofiles.settings import thinking
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.scalars import FLOAT32_MAX, Invalid
from llmprofiles.settings.schema_parts import COUNT, NAME, TEXT, Schema, array, record
from llmprofiles.settings.spec import Spec
from llmprofiles.settings.stages import PLAIN_PICKS, STAGES
from llmprofiles.settings.thinking import MODES
from llmprofiles.settings.value_types import NUMBER
from llmprofiles.sources.profile_file import VERSION

DIALECT = "https://json-schema.org/draft/2020-12/schema"

_NULL = {"type": "null"}
_POLICY = {"enum": ["clamp", "reject"], "description": "What happens to a request that breaks it."}


def _outputs(fields: FieldTable, names: Iterable[str]) -> Schema:
    """Each field as a resolution holds it. The default of `n_threads` is the machine's."""
    defaults = {f: {"default": thaw(x)} for f, x in fields.defaults.items() if f != "n_threads"}
    return {f: _sorted(fields.specs[f].json_schema() | defaults.get(f, {})) for f in names}


def _sorted(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {key: _sorted(schema[key]) for key in sorted(schema)}
    return list(map(_sorted, schema)) if isinstance(schema, list) else schema


def _spellings(fields: FieldTable, names: Iterable[str]) -> Schema:
    """Each field as a profile or a request may give it, under each of its names."""
    inputs = {}
    for name, held in _outputs(fields, names).items():
        spec = fields.specs[name]
        notes = {key: held.pop(key) for key in ("description", "default") if key in held}
        if spec.type is NUMBER:
            held = {"minimum": -FLOAT32_MAX, "maximum": FLOAT32_MAX} | held
        stand_in = (
            [{"const": spec.reads_as[0]}]
            if spec.reads_as and _takes(spec, spec.reads_as[0])
            else []
        )
        inputs[name] = notes | {"anyOf": [held, *spec.type.spellings, *stand_in, _NULL]}
    return {
        key: inputs[key]
        if key == name
        else {"description": f"Another name for {name}.", "anyOf": inputs[name]["anyOf"]}
        for key, name in fields.spellings.items()
        if name in inputs
    }


def _takes(spec: Spec, stand_in: int) -> bool:
    """A host's range may leave out the value that it stands for."""
    try:
        spec.validate(stand_in)
    except Invalid:
        return False
    return True


def _limit() -> Schema:
    return {
        "min": {"type": "number", "description": "The least that a request may set."},
        "max": {"type": "number", "description": "The most that a request may set."},
        "allowed": {"type": "array", "minItems": 1, "description": "The values to choose from."},
        "locked": {"type": "boolean", "description": "Requests cannot change the field."},
        "on_violation": _POLICY,
    }


def _one_or_more(item: Schema, description: str) -> Schema:
    return {"description": description, "anyOf": [item, array(item, minItems=1)]}


def profile_schema(fields: FieldTable) -> Schema:
    rules = {"type": "object", "properties": _limit(), "additionalProperties": False}
    limit = {"anyOf": [{"const": "locked"}, rules | {"minProperties": 1}]}
    tests = {
        "model": _one_or_more(TEXT, "Shell patterns for the last path part of the model's name."),
        "not_model": _one_or_more(TEXT, "Patterns that the model's name must not match."),
        "reasoning": _one_or_more({"enum": [*MODES, True, False]}, "The mode, after limits."),
    }
    condition = record({}, tests, minProperties=1, additionalProperties=False)
    block = record({"if": condition, "then": {"$ref": "#"}}, additionalProperties=False)
    own = {
        "$schema": TEXT | {"description": "For editors."},
        "version": {"const": VERSION, "description": "The version of the profile format."},
        "description": TEXT | {"description": "What the profile is for."},
        "extends": {
            "description": "Profiles to build on, by name or path. Later ones win.",
            "anyOf": [TEXT, array(TEXT)],
        },
        "limits": {
            "description": "What requests may set each field to.",
            "type": "object",
            "propertyNames": {
                "enum": [k for k, name in fields.spellings.items() if name in fields.sampling]
            },
            "additionalProperties": limit,
        },
        "when": array(block, description="Blocks for some models or modes. Later ones win."),
        "notice_unknown_model": {
            "type": "boolean",
            "description": "A model that no block of this file matches gets a notice.",
        },
    }
    files = {
        key: TEXT | {"description": f"Reads {name} from a file, relative to the profile."}
        for key, name in fields.file_keys.items()
    }
    return {
        "description": "A profile: sampling and runtime settings, and limits on requests.",
        "type": ["object", "null"],
        "properties": own | _spellings(fields, fields.specs) | files,
        "additionalProperties": False,
    }


def request_schema(fields: FieldTable) -> Schema:
    kinds = {"enum": ["text", "json_object", "json_schema"]}
    openai = {
        "response_format": {
            "description": "OpenAI's way to set json_schema.",
            "anyOf": [record({"type": kinds}), _NULL],
        },
        "logprobs": {
            "description": "true sets n_probs to top_logprobs, and a number sets it directly.",
            "type": ["boolean", "integer", "null"],
            "minimum": 0,
        },
        "top_logprobs": {
            "description": "How many candidates to report when logprobs is true.",
            "type": ["integer", "null"],
            "minimum": 0,
        },
    }
    files = {
        key: _NULL | {"description": "Refused: a request cannot name a file."}
        for key in fields.file_keys
    }
    own = _spellings(fields, fields.sampling)
    own["reasoning"]["anyOf"].append({"type": "object"})
    others = {
        key: {"description": "Another API's way to steer thinking."}
        for key in sorted(thinking.KEYS - own.keys())
    }
    return {
        "description": "The sampling keys of a request's body. Other keys pass through.",
        "type": "object",
        "properties": own | openai | others | files,
    }


def _provenance(fields: FieldTable) -> Schema:
    place = {
        "layer": {"enum": list(get_args(LayerName))},
        "source": TEXT | {"description": "A file and line, a variable, a flag or a request key."},
    }
    shadowed = array(record(place | {"value": {}}), description="Lower values, the highest first.")
    limited = record(
        {"requested": {}, "source": TEXT}, description="What a limit stopped, and that limit."
    )
    return {
        "description": "Where each field's value came from.",
        "type": "object",
        "required": list(fields.specs),
        "additionalProperties": record(place | {"shadowed": shadowed}, {"limited": limited}),
    }


def resolve_schema(fields: FieldTable) -> Schema:
    notice = {
        "kind": {"enum": list(get_args(NoticeKind))},
        "field": NAME,
        "message": TEXT,
        "code": NAME,
    }
    stage = {"enum": [*STAGES, *PLAIN_PICKS]}
    parts = {
        "sampling": record(_outputs(fields, fields.sampling), description="How tokens are picked."),
        "runtime": record(
            _outputs(fields, fields.runtime), description="Which model runs, and on what."
        ),
        "provenance": _provenance(fields),
        "chain": array(stage, minItems=1, description="The stages that act, then what picks."),
        "notices": array(record(notice), description="What did not happen as it was asked for."),
    }
    return record(parts, description="What `llmprof resolve --format json` prints.")


def props_schema(fields: FieldTable) -> Schema:
    params = _outputs(fields, fields.sampling)
    params["grammar"] = TEXT | {"description": params["grammar"]["description"]}
    params["max_tokens"] = params["n_predict"]
    n_ctx = _outputs(fields, fields.runtime)["n_ctx"]
    limit = record({"on_violation": _POLICY, "sources": array(TEXT)}, _limit())
    common = {
        "total_slots": {"type": "integer", "description": "How many requests run at once."},
        "chat_template": TEXT | {"description": "Blank if it is not known."},
        "provenance": _provenance(fields),
        "limits": {"type": "object", "additionalProperties": limit},
    }
    current = {
        "default_generation_settings": record({"params": record(params), "n_ctx": n_ctx}),
        "model_path": TEXT,
    }
    flat = params | {
        "n_ctx": n_ctx,
        "model": TEXT,
        "stream": {"type": "boolean"},
        "penalty_prompt_tokens": array(COUNT),
        "use_penalty_prompt_tokens": {"type": "boolean"},
    }
    old = {"default_generation_settings": record(flat), "system_prompt": TEXT}
    shapes = [record(current, title="current"), record(old, title="2024")]
    return record(common, description="The /props JSON, in either shape.", oneOf=shapes)


GENERATORS: dict[str, Callable[[FieldTable], Schema]] = {
    "profile": profile_schema,
    "request": request_schema,
    "resolve": resolve_schema,
    "props": props_schema,
}


def published(name: str, fields: FieldTable) -> Schema:
    check_choice("the schema", name, GENERATORS)
    return titled(name, copy.deepcopy(GENERATORS[name](fields)))


def titled(name: str, schema: Schema) -> Schema:
    return {"$schema": DIALECT, **schema, "title": f"llmprofiles {name}"}
