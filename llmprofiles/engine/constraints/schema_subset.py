"""A JSON Schema, written again in the keywords that llguidance knows, with some of them relaxed.

To relax a keyword only ever allows more. Each `$ref` is followed here, so the result has one flat
`$defs`, and nothing that a client wrote can set llguidance's own options.
"""

import collections
import contextlib
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from llmprofiles.base.errors import ConfigError, Problem, quote

_BESIDE_REF = "the keywords beside $ref"
RELAXABLE = (
    "$ref",
    _BESIDE_REF,
    "allOf",
    "properties",
    "patternProperties",
    "oneOf",
    "minItems",
    "maxItems",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "pattern",
    "format",
    "minLength",
    "maxLength",
    "minProperties",
    "maxProperties",
)
"""llguidance enforces these keywords in most cases. Of two that clash, the earlier is kept."""

_ALWAYS_ENFORCED = {"type", "const", "enum", "required"}
_NEVER_ENFORCED = {
    "not",
    "if",
    "$dynamicRef",
    "$recursiveRef",
    "propertyNames",
    "dependentRequired",
    "dependentSchemas",
    "dependencies",
    "unevaluatedProperties",
    "uniqueItems",
    "contains",
    "unevaluatedItems",
    "extends",
    "disallow",
    "divisibleBy",
}
_HOLD_ONE_SCHEMA = {"items", "additionalItems", "additionalProperties"}
_HOLD_A_LIST = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
_HOLD_A_MAP = {"properties", "patternProperties"}
_WRITTEN = {*_ALWAYS_ENFORCED, *RELAXABLE, *_HOLD_ONE_SCHEMA, *_HOLD_A_LIST, *_HOLD_A_MAP}
# These say more about the very value that their schema describes.
_IN_PLACE = {
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
    "dependentSchemas",
    "enum",
    "const",
}
_KEYWORDS_OF_TYPE = {
    "string": {"format"},
    "array": {
        "items",
        "prefixItems",
        "additionalItems",
        "contains",
        "uniqueItems",
        "unevaluatedItems",
    },
    "object": {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"},
}
_IMPLIED_TYPES = {
    "properties": "object",
    "required": "object",
    "items": "array",
    "prefixItems": "array",
}
_KNOWN_FORMATS = {
    "date",
    "time",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
    "uri",
}
_COUNTS = {"minItems", "maxItems", "minProperties", "maxProperties"}
_INWARD_DIRECTION = {"minimum": 1, "exclusiveMinimum": 1, "maximum": -1, "exclusiveMaximum": -1}

_LARGEST_COUNT = 10_000  # llguidance writes a rule for each item that it counts.
_MOST_CHEAP_PROPERTIES = 1000  # Their cost grows as the square of their number.
_LARGEST_EXACT_INTEGER = 2**53  # llguidance reads every number as a 64-bit float.
_LONGEST_PATH = 100

# These come from an id that is no address, or `dependencies` that hold both schemas and lists.
_CRAWL_ERRORS = (ValueError, AttributeError)


@dataclass(frozen=True, kw_only=True)
class KeywordUse:
    """One keyword in one subschema."""

    keyword: str
    node_id: int
    """This is the `id()` of the subschema."""


@dataclass(frozen=True, kw_only=True)
class UnenforcedKeyword:
    """A keyword that the output may break, and the JSON path at which it may."""

    keyword: str
    path: str


@dataclass(frozen=True, kw_only=True)
class _SchemaScope:
    """What a subschema takes from those around it."""

    resolver: Any
    path: str
    definition: str | None = None
    """The subschema stands in this entry of `$defs`, and describes the same value as that."""

    def inside(self, step: str) -> "_SchemaScope":
        path = self.path + step
        return _SchemaScope(resolver=self.resolver, path=path[-_LONGEST_PATH:])

    def with_resolver(self, resolver: Any) -> "_SchemaScope":
        return _SchemaScope(resolver=resolver, path=self.path, definition=self.definition)


def schema_error(fault: str, hint: str) -> ConfigError:
    return ConfigError(Problem(message=f"json_schema {fault}", field="json_schema", hint=hint))


class SchemaSubset:
    """The `schema` that llguidance gets for `root`, without the keywords in `relaxed`."""

    def __init__(self, root: dict[str, Any], relaxed: Collection[KeywordUse] = ()) -> None:
        self.relaxable: list[KeywordUse] = []
        """`schema` enforces these keywords, and they could be relaxed."""
        self.unenforced: list[UnenforcedKeyword] = []
        self._relaxed = relaxed
        self._nodes_with_ref: list[dict[str, Any]] = []
        self._definition_of_node: dict[int, str] = {}
        self._unwritten: collections.deque[tuple[Any, _SchemaScope]] = collections.deque()
        self._refs_in_place: dict[str, set[str]] = collections.defaultdict(set)
        """Each entry of `$defs` applies these others to the same value."""
        try:
            self._draft = DRAFT202012.detect(root)
            resource = self._draft.create_resource(root)
            self._resolver_without_ids = Registry[Any]().with_resource("", resource).resolver()
            self.schema = self._write_root(root, _resolver_of(resource))
        except (AttributeError, LookupError, TypeError):
            # The metaschema has checked every subschema but one that only a $ref leads to.
            fault = "has a $ref to something that is no schema"
            raise schema_error(fault, "move it under $defs") from None

    def rule_out(self, definition: str) -> bool:
        """Put `false` for each `$ref` to a definition. Return whether there was any."""
        nodes = [node for node in self._nodes_with_ref if node.get("$ref") == definition]
        for node in nodes:
            del node["$ref"]
            node["allOf"] = [False]
        return bool(nodes)

    def _write_root(self, root: dict[str, Any], resolver: Any) -> dict[str, Any]:
        root_definition = self._define(root, resolver=resolver, path="$")
        definitions: dict[str, Any] = {}
        while self._unwritten:  # Writing one definition may add more.
            node, scope = self._unwritten.popleft()
            definitions[str(len(definitions))] = self._write(node, scope)
        schema: dict[str, Any] = {"$ref": root_definition, "$defs": definitions}

        # Strictly, `properties` alone also allows a number, but nobody who writes it wants one.
        implied_types = {_IMPLIED_TYPES[keyword] for keyword in root if keyword in _IMPLIED_TYPES}
        if len(implied_types) == 1 and "type" not in root and _IN_PLACE.isdisjoint(root):
            schema["type"] = implied_types.pop()
        return schema

    def _define(self, node: Any, *, resolver: Any, path: str) -> str:
        """Return the `$ref` that stands for `node`, which is queued for `$defs` the first time."""
        if id(node) not in self._definition_of_node:
            definition = f"#/$defs/{len(self._definition_of_node)}"
            self._definition_of_node[id(node)] = definition
            scope = _SchemaScope(resolver=resolver, path=path, definition=definition)
            self._unwritten.append((node, scope))
        return self._definition_of_node[id(node)]

    def _follow(self, reference: str, scope: _SchemaScope) -> str | None:
        """Return the `$ref` that stands for `reference`, or None if that must be relaxed."""
        target = self._look_up(reference, scope)
        definition = self._define(target.contents, resolver=target.resolver, path=scope.path)
        if scope.definition is not None:
            if self._leads_to(definition, scope.definition):  # The two would define nothing.
                return None
            self._refs_in_place[scope.definition].add(definition)
        return definition

    def _look_up(self, reference: str, scope: _SchemaScope) -> Any:
        # Many schemas give their parts ids, and still mean the whole by `#`.
        for resolver in (scope.resolver, self._resolver_without_ids):
            with contextlib.suppress(Unresolvable, *_CRAWL_ERRORS):
                return resolver.lookup(reference)
        if reference.startswith("#"):
            raise schema_error(f"has no schema at {quote(reference)}", "check the $ref")
        fault = f"refers to {quote(reference)}, and nothing is ever fetched"
        raise schema_error(fault, "put that schema under $defs")

    def _leads_to(self, start: str, goal: str) -> bool:
        seen = {start}
        to_visit = [start]
        while to_visit:
            definition = to_visit.pop()
            if definition == goal:
                return True
            unseen = self._refs_in_place[definition] - seen
            seen |= unseen
            to_visit += unseen
        return False

    def _write_nested(self, node: Any, scope: _SchemaScope) -> Any:
        """Write a subschema that stands inside another, and may have an id of its own."""
        if not isinstance(node, bool):
            with contextlib.suppress(ValueError):  # Its id is no address.
                resource = self._draft.create_resource(node)
                scope = scope.with_resolver(scope.resolver.in_subresource(resource))
        return self._write(node, scope)

    def _write(self, node: Any, scope: _SchemaScope) -> Any:
        if isinstance(node, bool):
            return node
        written: dict[str, Any] = {}
        for keyword, value in _simplified(node).items():
            if _is_unenforceable(keyword, node):
                name = f"format {quote(value)}" if keyword == "format" else keyword
                self.unenforced.append(UnenforcedKeyword(keyword=name, path=scope.path))
            elif keyword == "$ref":
                definition = self._follow(value, scope)
                if definition is None:
                    self.unenforced.append(UnenforcedKeyword(keyword=keyword, path=scope.path))
                else:
                    written[keyword] = definition
            elif keyword in _WRITTEN:
                written[keyword] = self._write_value(keyword, value, scope)
        written = self._relax(written, id(node), scope.path)
        if "$ref" in written:
            self._nodes_with_ref.append(written)
        return written

    def _write_value(self, keyword: str, value: Any, scope: _SchemaScope) -> Any:
        if keyword in _HOLD_A_MAP:
            return {
                key: self._write_nested(subschema, scope.inside(f".{key}"))
                for key, subschema in value.items()
            }
        if keyword in _HOLD_A_LIST and isinstance(value, list):
            if keyword not in _IN_PLACE:
                scope = scope.inside("[]")
            return [self._write_nested(subschema, scope) for subschema in value]
        if keyword == "additionalProperties":
            return self._write_nested(value, scope.inside(".*"))
        if keyword in _HOLD_ONE_SCHEMA:
            return self._write_nested(value, scope.inside("[]"))
        if keyword in _INWARD_DIRECTION:
            return _rounded_inwards(value, _INWARD_DIRECTION[keyword])
        if keyword in ("const", "enum"):
            _check_constant(value, scope.path)
        return value

    def _relax(self, written: dict[str, Any], node_id: int, path: str) -> dict[str, Any]:
        keywords = [keyword for keyword in written if keyword in RELAXABLE]
        if "properties" in written and len(written["properties"]) <= _MOST_CHEAP_PROPERTIES:
            keywords.remove("properties")
        if "$ref" in written and len(written) > 1:
            keywords.append(_BESIDE_REF)
        for keyword in keywords:
            use = KeywordUse(keyword=keyword, node_id=node_id)
            if use in self._relaxed:
                self.unenforced.append(UnenforcedKeyword(keyword=keyword, path=path))
                written = _with_keyword_relaxed(written, keyword)
            else:
                self.relaxable.append(use)
        return written


def _resolver_of(root: Resource[Any]) -> Any:
    registry = Registry[Any]()
    try:
        uri = root.id() or ""
        # Unless it is crawled once here, it is crawled again for each anchor.
        return registry.with_resource(uri, root).crawl().resolver(uri)
    except _CRAWL_ERRORS:
        return registry.with_resource("", root).resolver()


def _simplified(node: dict[str, Any]) -> dict[str, Any]:
    """Return `node` without the keywords that ask for nothing, and in the simplest words."""
    # Keywords set the order of an object's keys, and a choice must not change the schema's own.
    choices_last = sorted(node.keys(), key=lambda keyword: keyword in ("anyOf", "oneOf"))
    idle = _idle_keywords(node)
    simple = {keyword: node[keyword] for keyword in choices_last if keyword not in idle}
    if "unevaluatedProperties" in simple and _IN_PLACE.isdisjoint(node):
        other_properties = simple.pop("unevaluatedProperties")
        simple.setdefault("additionalProperties", other_properties)
    return simple


def _idle_keywords(node: dict[str, Any]) -> set[str]:
    idle = set()
    if "type" in node:
        types = node["type"]
        if not isinstance(types, list):
            types = [types]
        for type_name, keywords in _KEYWORDS_OF_TYPE.items():
            if type_name not in types:
                idle |= keywords
    if not isinstance(node.get("items"), list):
        idle.add("additionalItems")
    if not node.get("uniqueItems"):
        idle.add("uniqueItems")
    if "then" not in node and "else" not in node:
        idle.add("if")
    if isinstance(node.get("required"), bool):  # This is draft 3. The final check enforces it.
        idle.add("required")
    return idle


def _check_constant(value: Any, path: str) -> None:
    """Refuse a constant that holds an integer which could come out as another."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _check_constant(item, path)
    elif isinstance(value, int) and abs(value) > _LARGEST_EXACT_INTEGER:
        fault = f"has the constant {quote(value)} at {quote(path)}, which would be rounded"
        raise schema_error(fault, "give an integer beyond 2^53 as a string")


def _rounded_inwards(bound: Any, direction: int) -> Any:
    """Move a bound that no float equals to the next one that allows nothing more."""
    if not isinstance(bound, int) or abs(bound) >= 2**63:  # llguidance takes none that large.
        return bound
    nearest = float(bound)
    rounds_inwards = (int(nearest) - bound) * direction >= 0
    if rounds_inwards:
        return bound
    return int(math.nextafter(nearest, direction * math.inf))


def _is_unenforceable(keyword: str, node: dict[str, Any]) -> bool:
    if keyword == "format":
        # By the standard a format only describes, so it must rule out no constant.
        return node[keyword] not in _KNOWN_FORMATS or "enum" in node or "const" in node
    if keyword in _COUNTS:
        return bool(node[keyword] > _LARGEST_COUNT)
    return keyword in _NEVER_ENFORCED


def _with_keyword_relaxed(node: dict[str, Any], keyword: str) -> dict[str, Any]:
    if keyword == _BESIDE_REF:
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        return node
    if keyword == "oneOf" and "anyOf" not in node:
        return {"anyOf" if key == "oneOf" else key: value for key, value in node.items()}

    dropped = {keyword}
    if keyword == "properties":
        dropped |= {"required", "additionalProperties"}
    relaxed = {key: value for key, value in node.items() if key not in dropped}
    if keyword == "patternProperties" and "additionalProperties" in relaxed:
        choices = [*node[keyword].values(), relaxed["additionalProperties"]]
        relaxed["additionalProperties"] = {"anyOf": choices}
    return relaxed
