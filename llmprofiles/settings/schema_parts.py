"""These are short ways to write the parts of a JSON Schema."""

from typing import Any

Schema = dict[str, Any]

TEXT = {"type": "string"}
NAME = {"type": ["string", "null"]}
COUNT = {"type": "integer"}


def record(required: Schema, optional: Schema | None = None, **keywords: Any) -> Schema:
    """Return the schema of an object with these properties."""
    properties = required | (optional or {})
    return {"type": "object", **keywords, "properties": properties, "required": list(required)}


def array(items: Schema, **keywords: Any) -> Schema:
    return {"type": "array", "items": items, **keywords}


def ref(name: str) -> Schema:
    """Return a reference to a schema of the OpenAPI description."""
    return {"$ref": f"#/components/schemas/{name}"}
