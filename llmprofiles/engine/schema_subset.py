"""A JSON Schema, written again in the keywords that llguidance knows, with some of them relaxed.

To relax a keyword only ever allows more. Each `$ref` is followed here, so the result has one flat
`$defs`, and nothing that a client wrote can set llguidance's own options.
"""

import collections
import contextlib
import math
from collections.abc import Collection
from typing import Any, NamedTuple

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from llmprofiles.base.errors import ConfigError, Problem, quote
from llmprofiles.settings.scalars import words

BESIDE_REF = "the keywords beside $ref"
RELAXABLE = (
    *("$ref", BESIDE_REF, "allOf", "properties", "patternProperties", "oneOf"),
    *("minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("pattern", "format", "minLength", "maxLength", "minProperties", "maxProperties"),
)
"""Keywords that llguidance enforces in most cases. Of two that clash, the earlier is kept."""

_ALWAYS_ENFORCED = words("type const enum required")
_ONE_SCHEMA = words("items additionalItems additionalProperties")
_LISTS = words("allOf anyOf oneOf prefixItems items")
_MAPS = words("properties patternProperties")
_NESTING = _ONE_SCHEMA | _LISTS | _MAPS
_IN_PLACE = words("$ref $dynamicRef $recursiveRef allOf anyOf oneOf if dependentSchemas enum const")
_NEVER_ENFORCED = words("""
    not if $dynamicRef $recursiveRef propertyNames dependentRequired dependentSchemas dependencies
    unevaluatedProperties uniqueItems contains unevaluatedItems extends disallow divisibleBy
""")
_ONLY_FOR = {
    "string": words("format"),
    "array": words("items prefixItems additionalItems contains uniqueItems unevaluatedItems"),
    "object": words("properties patternProperties additionalProperties unevaluatedProperties"),
}
_FORMATS = words("date time date-time duration email hostname ipv4 ipv6 uuid uri")
_COUNTS = words("minItems maxItems minProperties maxProperties")
_MOST_COUNTED = 10_000  # llguidance writes a rule for each item that it counts.
_FEW_PROPERTIES = 1000  # Their cost grows as the square.
_LARGEST_EXACT = 2**53  # llguidance reads every number as a 64-bit float.
_INWARDS = {"minimum": 1, "exclusiveMinimum": 1, "maximum": -1, "exclusiveMaximum": -1}
_UNCRAWLABLE = (ValueError, AttributeError)
"""An id that is no address, or `dependencies` that hold both schemas and lists."""
_IMPLIED_TYPES = {
    "properties": "object",
    "required": "object",
    "items": "array",
    "prefixItems": "array",
}


class Site(NamedTuple):
    """One keyword of one schema."""

    keyword: str
    node: int


class _Scope(NamedTuple):
    """What a schema takes from those around it."""

    resolver: Any
    place: str
    part: str | None = None
    """The entry of `$defs` that it stands in, while that describes the same value."""

    def inside(self, step: str) -> "_Scope":
        return self._replace(place=(self.place + step)[-100:], part=None)


def refusal(message: str, hint: str) -> ConfigError:
    return ConfigError(Problem(f"json_schema {message}", field="json_schema", hint=hint))


class Subset:
    def __init__(self, root: dict[str, Any], relaxed: Collection[Site] = ()) -> None:
        self.relaxable: list[Site] = []
        """The keywords that `schema` enforces, and that could be relaxed."""
        self.unenforced: list[tuple[str, str]] = []
        """The keywords that it does not enforce, each with its place."""
        self._relaxed = relaxed
        self._referrers: list[dict[str, Any]] = []
        self._names: dict[int, str] = {}
        self._pending: list[tuple[Any, _Scope]] = []
        self._leads_to = collections.defaultdict[str, set[str]](set)
        """For each entry of `$defs`, those that it applies to the same value."""
        try:
            self._draft = DRAFT202012.detect(root)
            resource = self._draft.create_resource(root)
            self._root = _resolver_of(resource)
            self._plain_root = Registry[Any]().with_resource("", resource).resolver()
            self.schema = self._whole(root)
        except (AttributeError, LookupError, TypeError):
            # The metaschema has checked every schema but one that only a $ref leads to.
            raise refusal(
                "has a $ref to something that is no schema", "move it under $defs"
            ) from None

    def rule_out(self, name: str) -> bool:
        """Put `false` for each `$ref` to a part that allows no value. False if there was none."""
        found = [node for node in self._referrers if node.get("$ref") == name]
        for node in found:
            del node["$ref"]
            node["allOf"] = [False]
        return bool(found)

    def _whole(self, root: dict[str, Any]) -> dict[str, Any]:
        whole: dict[str, Any] = {"$ref": self._name(root, _Scope(self._root, "$")), "$defs": {}}
        for index, (node, scope) in enumerate(self._pending):  # It grows meanwhile.
            whole["$defs"][str(index)] = self._write(node, scope, is_entered=True)
        # Strictly, `properties` alone also allows a number, but nobody who writes it wants one.
        implied = {kind for keyword, kind in _IMPLIED_TYPES.items() if keyword in root}
        if len(implied) == 1 and "type" not in root and _IN_PLACE.isdisjoint(root):
            whole["type"] = implied.pop()
        return whole

    def _name(self, node: Any, scope: _Scope) -> str:
        if id(node) not in self._names:
            self._names[id(node)] = name = f"#/$defs/{len(self._pending)}"
            self._pending.append((node, scope._replace(part=name)))
        return self._names[id(node)]

    def _follow(self, reference: str, scope: _Scope) -> str | None:
        """The entry of `$defs` that stands for `reference`. None if that must be relaxed."""
        # Many schemas give their parts ids, and still mean the whole by `#`.
        for base in (scope.resolver, self._plain_root):
            with contextlib.suppress(Unresolvable, *_UNCRAWLABLE):
                found = base.lookup(reference)
                name = self._name(found.contents, scope._replace(resolver=found.resolver))
                return name if scope.part is None or self._link(scope.part, name) else None
        if reference.startswith("#"):
            raise refusal(f"has no schema at {quote(reference)}", "check the $ref")
        message = f"refers to {quote(reference)}, and nothing is ever fetched"
        raise refusal(message, "put that schema under $defs")

    def _link(self, part: str, target: str) -> bool:
        """False if `target` leads back to `part`, so that the two would define nothing."""
        seen, fresh = set[str](), {target}
        while fresh and part not in fresh:
            seen |= fresh
            fresh = {name for known in fresh for name in self._leads_to[known]} - seen
        if not fresh:
            self._leads_to[part].add(target)
        return not fresh

    def _write(self, node: Any, scope: _Scope, *, is_entered: bool = False) -> Any:
        if isinstance(node, bool):
            return node
        if not is_entered:
            with contextlib.suppress(ValueError):  # An id that is no address.
                resource = self._draft.create_resource(node)
                scope = scope._replace(resolver=scope.resolver.in_subresource(resource))
        written: dict[str, Any] = {}
        for keyword, value in _simplified(node).items():
            if _is_unenforceable(keyword, node):
                name = f"format {quote(value)}" if keyword == "format" else keyword
                self.unenforced.append((name, scope.place))
            elif keyword == "$ref":
                if target := self._follow(value, scope):
                    written[keyword] = target
                else:
                    self.unenforced.append((keyword, scope.place))
            elif keyword in _ALWAYS_ENFORCED or keyword in RELAXABLE or keyword in _NESTING:
                written[keyword] = self._write_value(keyword, value, scope)
        written = self._relax(written, id(node), scope.place)
        if "$ref" in written:
            self._referrers.append(written)
        return written

    def _write_value(self, keyword: str, value: Any, scope: _Scope) -> Any:
        if keyword in _MAPS:
            return {key: self._write(part, scope.inside(f".{key}")) for key, part in value.items()}
        if keyword in _LISTS and isinstance(value, list):
            inner = scope if keyword in _IN_PLACE else scope.inside("[]")
            return [self._write(part, inner) for part in value]
        if keyword in _ONE_SCHEMA:
            step = ".*" if keyword == "additionalProperties" else "[]"
            return self._write(value, scope.inside(step))
        if keyword in ("const", "enum"):
            _check_constant(value, scope.place)
        if keyword in _INWARDS:
            return _rounded_inwards(value, _INWARDS[keyword])
        return value

    def _relax(self, written: dict[str, Any], node: int, place: str) -> dict[str, Any]:
        keywords = [keyword for keyword in written if keyword in RELAXABLE]
        if len(written.get("properties", ())) <= _FEW_PROPERTIES:
            keywords = [keyword for keyword in keywords if keyword != "properties"]
        if "$ref" in written and len(written) > 1:
            keywords.append(BESIDE_REF)
        for keyword in keywords:
            if (site := Site(keyword, node)) in self._relaxed:
                self.unenforced.append((keyword, place))
                written = _without(keyword, written)
            else:
                self.relaxable.append(site)
        return written


def _resolver_of(root: Resource[Any]) -> Any:
    registry = Registry[Any]()
    with contextlib.suppress(*_UNCRAWLABLE):  # Crawled once here, or else again for each anchor.
        uri = root.id() or ""
        return registry.with_resource(uri, root).crawl().resolver(uri)
    return registry.with_resource("", root).resolver()


def _simplified(node: dict[str, Any]) -> dict[str, Any]:
    """`node` without the keywords that ask for nothing, and in the simplest words."""
    # The order of keywords decides that of keys, and a choice must not change a schema's own.
    simple = dict(sorted(node.items(), key=lambda pair: pair[0] in ("anyOf", "oneOf")))
    kinds = node.get("type", list(_ONLY_FOR))
    for kind, keywords in _ONLY_FOR.items():
        if kind not in (kinds if isinstance(kinds, list) else [kinds]):
            simple = {key: value for key, value in simple.items() if key not in keywords}
    if not isinstance(node.get("items"), list):
        simple.pop("additionalItems", None)
    if not node.get("uniqueItems"):
        simple.pop("uniqueItems", None)
    if "then" not in node and "else" not in node:
        simple.pop("if", None)
    if isinstance(node.get("required"), bool):  # Draft 3, where the final check enforces it.
        del simple["required"]
    if "unevaluatedProperties" in simple and _IN_PLACE.isdisjoint(node):
        simple.setdefault("additionalProperties", simple.pop("unevaluatedProperties"))
    return simple


def _check_constant(value: Any, place: str) -> None:
    """Refuse a constant that holds an integer which could come out as another."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _check_constant(item, place)
    elif isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        message = f"has the constant {quote(value)} at {quote(place)}, which would be rounded"
        raise refusal(message, "give an integer beyond 2^53 as a string")


def _rounded_inwards(bound: Any, direction: int) -> Any:
    """Move a bound that no float equals to the next one that allows nothing more."""
    if not isinstance(bound, int) or abs(bound) >= 2**63:  # llguidance takes none that large.
        return bound
    nearest = float(bound)
    if (int(nearest) - bound) * direction >= 0:
        return bound
    return int(math.nextafter(nearest, direction * math.inf))


def _has_constants(node: dict[str, Any]) -> bool:
    return "enum" in node or "const" in node


def _is_unenforceable(keyword: str, node: dict[str, Any]) -> bool:
    if keyword == "format":  # By the standard it only describes, so it rules out no constant.
        return node[keyword] not in _FORMATS or _has_constants(node)
    return keyword in _NEVER_ENFORCED or (keyword in _COUNTS and node[keyword] > _MOST_COUNTED)


def _without(keyword: str, written: dict[str, Any]) -> dict[str, Any]:
    if keyword == BESIDE_REF:
        return {"$ref": written["$ref"]} if "$ref" in written else written
    if keyword == "oneOf" and "anyOf" not in written:
        return {"anyOf" if key == keyword else key: value for key, value in written.items()}
    gone = (
        ("properties", "required", "additionalProperties")
        if keyword == "properties"
        else (keyword,)
    )
    rest = {key: value for key, value in written.items() if key not in gone}
    if keyword == "patternProperties" and "additionalProperties" in rest:
        choices = [*written[keyword].values(), rest["additionalProperties"]]
        rest["additionalProperties"] = {"anyOf": choices}
    return rest
