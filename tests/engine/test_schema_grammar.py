"""Whatever llama.cpp's matcher lets through under a schema's grammar, jsonschema calls valid."""

import json
import random
from decimal import Decimal

import jsonschema
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmprofiles import ConfigError
from llmprofiles.engine.grammar import Grammar
from llmprofiles.engine.schema_grammar import schema_to_grammar

END = 2
CHARACTERS = [*map(chr, range(32, 127)), "\n", "\t", "é"]
CLOSERS = '"]}'


class Matcher:
    def __init__(self, runner):
        self.runner = runner
        self.ids = {char: runner.tokenize(char)[0] for char in CHARACTERS} | {"": END}
        self.characters = {token: char for char, token in self.ids.items()}

    def start(self, text):
        return Grammar(self.runner._grammars, text, "json_schema")

    def accepts(self, text, document):
        grammar = self.start(text)
        for char in [*document, ""]:
            if not grammar.allows(self.ids[char]):
                return False
            grammar.accept(self.ids[char])
        return True

    def wander(self, text, dice):
        """A random sentence of the grammar, or None if it goes on for too long."""
        grammar, document = self.start(text), ""
        while len(document) < 300:
            allowed = grammar.allowed_among(np.array(list(self.characters)))
            options = [self.characters[token] for token in allowed.tolist()]
            assert options, f"a dead end after {document!r}"
            eager = 3 + len(options) / 4
            weights = [eager if char in CLOSERS + "\\" else 1 for char in options]
            if not (char := dice.choices(options, weights)[0]):
                return document
            grammar.accept(self.ids[char])
            document += char
        return None


@pytest.fixture(scope="module")
def matcher(runner):
    return Matcher(runner)


def check_sentences(matcher, schema, count):
    text, notices = schema_to_grammar(schema)
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    dice = random.Random(0)
    documents = [document for _ in range(count) if (document := matcher.wander(text, dice))]
    for document in documents:
        value = json.loads(document)
        assert notices or validator.is_valid(value), document
    return documents, notices


class Cat(pydantic.BaseModel):
    kind: pydantic.constr(pattern=r"^cat-\d{2}$")
    lives: pydantic.conint(gt=0, le=9) = 9
    kittens: list["Cat"] | None = None


def tagged(tag):
    return {"type": "object", "properties": {"t": {"const": tag}}, "required": ["t"]}


def string(**keywords):
    return {"type": "string", **keywords}


ENFORCED = [
    ({"type": "object"}, ['{"a": [1, -2.5e3, "x\\n", null, {"b": true}]}', "{}"]),
    ({"description": "anything"}, ["1", '"a"', "[]", "null"]),
    ({"type": ["string", "null"], "maxLength": 2}, ['"ab"', '"\\u00e9"', "null"]),
    ({"enum": ['q"\\', "é\n", 1.5, None, {"a": [1]}]}, ['"q\\"\\\\"', '"é\\n"', '{"a": [1]}']),
    ({"type": "integer", "enum": [1, 2.5, "3", True, 40], "maximum": 9}, ["1"]),
    ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, ["1", "1.0", "0.000001", "0.5"]),
    ({"type": "number", "minimum": 1e15, "exclusiveMaximum": 1e15 + 1}, ["1000000000000000.5"]),
    ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, [str(2**63 - 1)]),
    (string(pattern=r"^[A-Z]\w{1,3}(-\d+)?$"), ['"Ab_-12"', '"Xy"']),
    (string(pattern=r'^(a|"|\\)\s[^a-y]\S.$'), ['"\\"\\tz!é"']),
    (string(pattern="^ab"), ['"ab"', '"abc"']),
    (string(pattern="^a$|b"), ['"a"', '"b"']),
    (string(format="date"), ['"2024-02-29"', '"1999-12-31"']),
    (string(format="date-time"), ['"2024-01-31T23:59:00.5+01:00"']),
    (string(format="uuid"), ['"123e4567-e89b-12d3-a456-426614174000"']),
    (string(format="ipv4"), ['"192.0.2.255"']),
    (string(format="email"), ['"first.last@mail.example.org"']),
    ({"items": {"type": "null"}, "minItems": 2, "maxItems": 3}, ["[null, null,null]"]),
    (
        {"prefixItems": [{"const": 1}, {"const": 2}], "items": False, "minItems": 1},
        ["[1]", "[1,2]"],
    ),
    ({"prefixItems": [{"const": 1}], "items": {"const": 2}, "maxItems": 3}, ["[]", "[1, 2, 2]"]),
    (
        {"properties": {"a": {"const": 1}, "b": {"const": 2}, "c": False}, "required": ["b", "d"]},
        ['{"b": 2, "d": 0}', '{"b": 2, "d": [], "a": 1}'],
    ),
    (
        {
            "properties": {"": {"const": 1}, "ab": {"const": 1}},
            "additionalProperties": {"const": 2},
        },
        ['{"ab": 1, "a": 2, "abc": 2}', '{"x": 2}', '{"": 1}'],
    ),
    ({"properties": {f"p{i}": {"const": i} for i in range(400)}}, ['{"p7": 7, "p399": 399}']),
    ({"allOf": [{"type": "number", "minimum": 3}, {"type": "integer", "maximum": 4}]}, ["3", "4"]),
    ({"type": "integer", "anyOf": [{"const": 1}, {"minimum": 8}], "maximum": 8}, ["1", "8"]),
    ({"oneOf": [tagged("a"), tagged("b"), {"type": "null"}]}, ['{"t": "b"}', "null"]),
    ({"$ref": "#/$defs/a~1b", "maximum": 1, "$defs": {"a/b": {"enum": [1, 2]}}}, ["1"]),
    ({"type": "array", "items": {"$ref": "#"}, "maxItems": 1}, ["[[[]]]"]),
    (Cat.model_json_schema(), ['{"kind": "cat-01", "kittens": [{"kind": "cat-02", "lives": 1}]}']),
]


@pytest.mark.parametrize(("schema", "valid"), ENFORCED, ids=lambda value: str(value)[:40])
def test_the_grammar_allows_valid_documents_and_only_those(matcher, schema, valid):
    documents, notices = check_sentences(matcher, schema, 12)
    assert documents
    assert notices == []
    for document in valid:
        assert matcher.accepts(schema_to_grammar(schema)[0], document), document


def test_another_key_cannot_repeat_a_declared_one(matcher):
    schema = {"properties": {"a": {"const": 1}}, "additionalProperties": {"const": 2}}
    text, _ = schema_to_grammar(schema)
    assert not any(matcher.accepts(text, f'{{"{key}": 2}}') for key in ("a", "\\u0061"))


BOUND = st.sampled_from([-120, -10, -1.25, -0.5, 0, 0.05, 0.3, 1, 9, 10, 10.5, 99, 101])
KEYWORD = st.sampled_from(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
BOUNDS = st.builds(lambda *pairs: dict(pairs), st.tuples(KEYWORD, BOUND), st.tuples(KEYWORD, BOUND))


@settings(max_examples=60)
@given(st.sampled_from(["integer", "number"]), BOUNDS)
def test_numeric_bounds_are_exact(matcher, kind, bounds):
    schema = {"type": kind, **bounds}
    steps = ["0", "1", "-1", "0.001", "-0.001", "10", "-10"]
    near = {Decimal(str(bound)) + Decimal(step) for bound in bounds.values() for step in steps}
    documents = {f"{number.normalize():f}" for number in near} | {"0", "-7", "100"}
    valid = set(
        filter(lambda d: jsonschema.Draft202012Validator(schema).is_valid(json.loads(d)), documents)
    )
    try:
        text, _ = schema_to_grammar(schema)
    except ConfigError:
        assert not valid
    else:
        assert {document for document in documents if matcher.accepts(text, document)} == valid


def keywords(inner):
    name, size = st.sampled_from(["a", "ab", 'q"']), st.integers(0, 3)
    kind = st.sampled_from(["object", "array", "string", "number", "integer", "boolean", "null"])
    constant = st.sampled_from([0, 1, 1.0, True, "a", "abcd", None, [], {"a": 1}])
    several = st.lists(inner, min_size=1, max_size=3)
    options = {
        "type": kind | st.lists(kind, min_size=1, max_size=3, unique=True),
        "const": constant,
        "enum": st.lists(constant, min_size=1),
        "pattern": st.sampled_from(["^a+$", "b?c", r"^\d{2}$"]),
        "required": st.lists(name, unique=True),
        "properties": st.dictionaries(name, inner),
        **dict.fromkeys(["items", "additionalProperties"], inner),
        **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], several),
        **dict.fromkeys(["minimum", "exclusiveMaximum"], BOUND),
        **dict.fromkeys(["minItems", "maxItems", "minLength", "maxLength"], size),
        **dict.fromkeys(["minProperties", "maxProperties"], size),
    }
    pair = st.one_of(st.tuples(st.just(key), value) for key, value in options.items())
    return st.lists(pair, min_size=1, max_size=4).map(dict)


SCHEMAS = keywords(st.recursive(st.booleans(), keywords, max_leaves=6))


@settings(max_examples=200)
@given(SCHEMAS)
def test_any_schema_gives_valid_output_or_a_notice_or_allows_nothing(matcher, schema):
    try:
        check_sentences(matcher, schema, 3)
    except ConfigError as error:
        if "allows no value" not in str(error):
            raise
        samples = [None, True, 0, 1, 0.5, -200, 200, "", "a", "abcd", [], {}]
        assert not any(map(jsonschema.Draft202012Validator(schema).is_valid, samples))


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("not", {"not": {"const": 1}}),
        ("if", {"if": {"const": 1}, "then": False}),
        ("multipleOf", {"type": "integer", "multipleOf": 3}),
        ("uniqueItems", {"type": "array", "uniqueItems": True}),
        ("contains", {"type": "array", "contains": {}}),
        ("patternProperties", {"type": "object", "patternProperties": {"a": False}}),
        ("minProperties", {"type": "object", "minProperties": 1}),
        ("oneOf", {"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        ("pattern", string(pattern="^(?=a)a$")),
        ("pattern", string(pattern="^(a*)*$")),
        ("format", string(format="ipv6")),
        ("minLength", string(minLength=10**9)),
        ("maxLength", string(pattern="^a+$", maxLength=3)),
        ("minimum", {"type": "number", "minimum": 1e300}),
    ],
)
def test_a_keyword_that_cannot_be_enforced_gets_a_notice_with_its_place(runner, keyword, schema):
    text, (notice,) = schema_to_grammar({"properties": {"x": schema}})
    assert keyword in notice.message
    assert "$.x" in notice.message
    Grammar(runner._grammars, text, "json_schema")


def chained(length, link):
    links = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {"type": "null"}}}


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ({"$ref": "https://example.invalid/schema.json"}, "nothing is ever fetched"),
        ({"$ref": "other.json"}, "nothing is ever fetched"),
        ({"$ref": "#/$defs/missing"}, "has no schema at"),
        ({"$ref": "#/x", "x": {"type": 5}}, "no schema"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "allows no value"),
        ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]}, "too large"),
        ({"anyOf": [string(pattern=f"{i}" + "." * 1900) for i in range(900)]}, "too large"),
        (chained(2000, lambda ref: {"items": ref}), "nests too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_schema_that_cannot_become_a_grammar_is_refused(schema, complaint):
    with pytest.raises(ConfigError, match=complaint):
        schema_to_grammar(schema)


def test_shared_definitions_are_written_once():
    schema = chained(40, lambda ref: {"properties": {"left": ref, "right": dict(ref)}})
    assert len(schema_to_grammar(schema)[0]) < 30_000
