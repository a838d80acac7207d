"""The JSON Schema of a server's file. `make generate` writes it."""

from collections.abc import Mapping

from llmprofiles.schemas import profile_schema
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.schema_parts import Schema, record
from llmprofiles.sources.server_options import (
    REQUIRED_KEYS,
    SECTIONS,
    TOP_KEYS,
    ServerOption,
    allowed_profile_keys,
)


def server_schema(fields: FieldTable) -> Schema:
    """Return the schema of the file of `llmprof serve --config`."""
    profile = profile_schema(fields)
    # In a profile's own schema, a block refers to the root, which here is the server's file.
    block = profile["properties"]["when"]["items"]
    block["properties"]["then"] = {"$ref": "#/$defs/profile"}

    top = _entry_schema(TOP_KEYS, profile)
    for section, own_keys in SECTIONS.items():
        entry = _entry_schema(own_keys, profile, REQUIRED_KEYS.get(section))
        top["properties"][section] = {"type": "object", "additionalProperties": entry}
    return {
        "description": "The file of `llmprof serve --config`.",
        **top,
        "$defs": {"profile": profile},
    }


def _entry_schema(
    own_keys: Mapping[str, ServerOption], profile: Schema, required_key: str | None = None
) -> Schema:
    properties: Schema = {}
    for key in allowed_profile_keys(profile["properties"], own_keys):
        properties[key] = {"$ref": f"#/$defs/profile/properties/{key}"}
    for key, option in own_keys.items():
        spellings = [option.spec.json_schema(), *option.type.spellings]
        properties[key] = {"description": option.help, "anyOf": spellings}
    required = {}
    if required_key:
        required[required_key] = properties.pop(required_key)
    return record(required, properties, additionalProperties=False)
