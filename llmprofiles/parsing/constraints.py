"""Checks a grammar or a JSON Schema before any engine sees it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from llmprofiles.base.errors import Problem, printable, quote
from llmprofiles.base.origin import Origin
from llmprofiles.parsing.text import MAX_SETTINGS_BYTES, Text
from llmprofiles.settings.frozen import thaw


def check_constraint(
    field: str, value: Any, origin: Origin, file: Text | None = None
) -> Problem | None:
    """What is wrong with a `grammar` or a `json_schema`, which may have come from a `file`."""
    if field == "json_schema":
        fault = _schema_fault(_SameText(value))
        message = f"json_schema is not a valid JSON Schema: {fault}"
        return Problem(message, origin, field) if fault else None
    if len(value) > MAX_SETTINGS_BYTES:
        return Problem("grammar is larger than the limit of 1 MiB", origin, field, "shorten it")
    from llmprofiles.parsing.gbnf import GrammarError, check_grammar

    try:
        check_grammar(value)
    except GrammarError as error:
        if file:
            place = Origin.at(file.span(error.line, error.column), origin.layer)
            return Problem(f"bad grammar: {error.message}", place, field, error.hint)
        message = f"bad grammar at its line {error.line}, column {error.column}: {error.message}"
        return Problem(message, origin, field, error.hint)
    return None


def dead_references(schema: Mapping[str, Any]) -> list[str]:
    """List each `$ref` that leads to no schema within `schema`. Nothing is ever fetched."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    contents = thaw(schema)
    draft = specification_with(contents.get("$schema", ""), default=DRAFT202012)
    root = draft.create_resource(contents)
    # Many schemas give their parts ids, and still mean the whole by `#`.
    whole = Registry[Any]().with_resource("", root).resolver()
    # referencing trips on some valid parts of old drafts, and on ids that are no addresses.
    unreadable = (AttributeError, TypeError, ValueError)
    pending = [(contents, whole)]
    with suppress(*unreadable):
        pending = [(contents, Registry[Any]().resolver_with_root(root))]
    seen: set[int] = set()
    dead: dict[str, None] = {}
    for node, resolver in pending:  # It grows meanwhile.
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        with suppress(*unreadable):
            for part in draft.subresources_of(node):
                inner = resolver
                with suppress(*unreadable):
                    inner = resolver.in_subresource(draft.create_resource(part))
                pending.append((part, inner))
        reference = node.get("$ref")
        if not isinstance(reference, str):
            continue
        for base in (resolver, whole):
            with suppress(Unresolvable, *unreadable):
                target = base.lookup(reference)
                if isinstance(target.contents, dict | bool):
                    pending.append((target.contents, target.resolver))
                    break
        else:
            dead[reference] = None
    return list(dead)


class _SameText:
    """A cache key for a schema. Its text tells 1 from true, which equality does not."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = schema
        self.text = repr(schema)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameText) and self.text == other.text


@lru_cache(maxsize=16)  # Clients send one schema again and again, and the check takes milliseconds.
def _schema_fault(key: _SameText) -> str | None:
    import jsonschema

    schema = thaw(key.schema)
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema must be text"
    try:
        default = jsonschema.Draft202012Validator
        jsonschema.validators.validator_for(schema, default).check_schema(schema)
    except jsonschema.SchemaError as error:
        detail = error.message if len(error.message) < 160 else f"{quote(error.instance)} is wrong"
        return printable(f"at {error.json_path[:160]}, {detail}")
    except (RecursionError, OverflowError, ValueError, re.error):
        return "it nests too deeply, or holds an address or a pattern that cannot be read"
    return None
