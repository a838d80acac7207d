"""Whatever the matcher lets through, jsonschema calls valid, or a notice says why not."""

import json
import random

import jsonschema
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmprofiles import ConfigError
from llmprofiles.engine import Receipt, replay
from tests.engine.conftest import CHAT, codes, resolve

END = 2
CHARACTERS = [*map(chr, range(32, 127)), "\n", "\t", "é"]
CLOSERS = '"]}'


class Matcher:
    def __init__(self, runner):
        self.runner = runner
        self.ids = {char: runner.tokenize(char)[0] for char in CHARACTERS} | {"": END}
        self.characters = {token: char for char, token in self.ids.items()}

    def start(self, schema):
        return self.runner.generate("x", resolve(json_schema=schema))._sampler.constraint

    def accepts(self, schema, document):
        grammar = self.start(schema)
        for char in [*document, ""]:
            if not grammar.allows(self.ids[char]):
                return False
            grammar.accept(self.ids[char])
        return True

    def wander(self, grammar, dice):
        """A random sentence of the grammar, or None if it goes on for too long."""
        grammar.restart()
        document = ""
        while len(document) < 300:
            allowed = grammar.allowed_among(np.array(list(self.characters)))
            options = [self.characters[token] for token in allowed.tolist()]
            assert options, f"a dead end after {document!r}"
            assert options == [char for char, token in self.ids.items() if grammar.allows(token)]
            eager = 3 + len(options) / 4
            weights = [eager if char in CLOSERS + "\\" else 1 for char in options]
            char = dice.choices(options, weights)[0]
            if not char:
                return document
            grammar.accept(self.ids[char])
            document += char
        return None


@pytest.fixture(scope="module")
def matcher(runner):
    return Matcher(runner)


def check_sentences(matcher, schema, count):
    grammar = matcher.start(schema)
    notices = list(grammar.notices)
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    dice = random.Random(0)
    attempts = [matcher.wander(grammar, dice) for _ in range(count)]
    documents = [document for document in attempts if document]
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
    ({"type": "integer", "multipleOf": 3, "minimum": -9, "maximum": 2**31}, ["-6", "300"]),
    (string(pattern="^a+$", maxLength=3), ['"aaa"']),
    (string(format="ipv6"), ['"2001:db8::1"']),
    ({"type": "integer", "format": "int32"}, ["5"]),
    ({"type": "null", "uniqueItems": True, "properties": {"a": {"$ref": "a.json"}}}, ["null"]),
    (
        {
            "type": "object",
            "patternProperties": {"^x": {"const": 1}},
            "additionalProperties": False,
        },
        ['{"xa": 1, "xb": 1}'],
    ),
    ({"properties": {"a": {"const": 1}}, "unevaluatedProperties": False}, ['{"a": 1}']),
    ({"anyOf": [{"$ref": "#/$defs/no"}, {"const": 1}], "$defs": {"no": False}}, ["1"]),
    ({"$id": "urn:a", "$ref": "#/$defs/a", "$defs": {"a": {"$id": "urn:a", "const": 1}}}, ["1"]),
    ({"$ref": "#one", "$defs": {"a": {"$anchor": "one", "const": 1}}}, ["1"]),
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
        ['{"b": 2, "d": 0}', '{"a": 1, "b": 2, "d": []}'],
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
    documents, notices = check_sentences(matcher, schema, 8)
    assert documents
    assert notices == []
    for document in valid:
        assert matcher.accepts(schema, document), document


def test_keys_keep_the_schemas_order_whichever_are_required(matcher):
    schema = {"properties": {"reasoning": string(), "answer": string()}, "required": ["answer"]}
    assert matcher.accepts(schema, '{"reasoning": "r", "answer": "a"}')
    assert not matcher.accepts(schema, '{"answer": "a", "reasoning": "r"}')
    assert not matcher.accepts(schema, '"properties alone ask for an object"')
    choice = {"anyOf": [{"properties": {"answer": {"const": "a"}}}]}
    assert matcher.accepts(choice | schema, '{"reasoning": "r", "answer": "a"}')
    turned = schema | {"properties": dict(reversed(schema["properties"].items()))}
    assert matcher.accepts(turned, '{"answer": "a", "reasoning": "r"}')


@pytest.mark.parametrize("blank", [" ", "\n", "\n\n"])
def test_a_model_that_loves_white_space_still_ends(generate, blank):
    schema = {"const": {"a": [1]}, "x-guidance": {"whitespace_pattern": r"\s+"}}
    result = generate(CHAT, json_schema=schema, logit_bias={blank: 100}, n_predict=150)
    assert (result.finish_reason, json.loads(result.text)) == ("stop", {"a": [1]})


@pytest.mark.parametrize(
    "fields",
    [
        {"mirostat": 1},
        {"mirostat": 2},
        {"temperature": 0, "repeat_penalty": 1.3, "dry_multiplier": 1},
        {"top_k": 0, "typical_p": 0.5, "top_n_sigma": 1, "xtc_probability": 1, "min_keep": 5},
        {"dynatemp_range": 0.5, "logit_bias": {"q": 2}, "tfs_z": 0.9},
    ],
    ids=str,
)
def test_every_stage_takes_the_few_tokens_that_a_mask_leaves(runner, fields):
    resolution = resolve(json_schema={"const": ["q~7"]}, **fields)
    preview = runner.preview(CHAT, resolution, steps=60)
    assert json.loads(preview.text) == ["q~7"]
    assert sum(preview.stages[-1].probs) == pytest.approx(1)


def test_no_control_token_gets_into_a_string(generate):
    bias = {"<|im_start|>": 100, "<|im_end|>": 90}
    result = generate(CHAT, json_schema=string(minLength=3, maxLength=20), logit_bias=bias)
    assert not {1, END} & set(result.tokens[:-1])


@pytest.mark.parametrize("begun", ["", '{"na', '{"name": "', '{"name": "x"}'])
def test_a_mask_allows_the_tokens_that_a_draw_may_have(matcher, runner, begun):
    grammar = matcher.start({"properties": {"name": string()}, "required": ["name"]})
    for token in runner.tokenize(begun):
        grammar.accept(token)
    ids = np.arange(runner.n_vocab)
    assert grammar.allowed_among(ids).tolist() == list(filter(grammar.allows, ids.tolist()))


BOUND = st.sampled_from([-120, -10, -1.25, -0.5, 0, 0.05, 0.3, 1, 9, 10, 10.5, 99, 101])


def keywords(inner):
    name = st.sampled_from(["a", "ab", 'q"'])
    size = st.integers(0, 3)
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


@settings(max_examples=60)
@given(SCHEMAS)
def test_any_schema_gives_valid_output_or_a_notice_or_allows_nothing(matcher, schema):
    try:
        check_sentences(matcher, schema, 2)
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
        ("multipleOf", {"type": "number", "multipleOf": 1e-12}),
        ("uniqueItems", {"type": "array", "uniqueItems": True}),
        ("contains", {"type": "array", "contains": {}}),
        ("patternProperties", {"patternProperties": {"a": string(), "ab": {"maxLength": 1}}}),
        ("minProperties", {"properties": {"a": {}, "b": {}}, "minProperties": 2}),
        ("oneOf", {"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        ("pattern", string(pattern="^(?=a)a$")),
        ("format", string(format="colour")),
        ("format", {"enum": ["today"], "format": "date"}),
        ("maxItems", {"type": "array", "maxItems": 10**9}),
        ("$ref", {"anyOf": [{"$ref": "#"}, {"type": "null"}], "required": ["x"]}),
        ("$ref", {"allOf": [{"$ref": "#/properties/x"}], "type": "null"}),
        ("beside $ref", {"$ref": "#", "required": ["x"]}),
        ("minimum", {"type": "number", "minimum": 1e300}),
    ],
)
def test_only_the_keyword_that_cannot_be_enforced_is_relaxed_and_named(matcher, keyword, schema):
    whole = {"properties": {"w": string(pattern="^w$"), "x": schema, "y": {"maximum": 3}}}
    (notice,) = matcher.start(whole).notices
    assert notice.code == "keyword_not_enforced"
    assert keyword in notice.message
    assert '"$.x"' in notice.message
    assert matcher.accepts(whole, '{"w": "w", "y": 3}')
    assert not any(matcher.accepts(whole, text) for text in ('{"w": "v"}', '{"y": 4}'))


def test_dependencies_may_mix_schemas_and_lists(matcher):
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "id": "urn:mixed",
        "dependencies": {"a": {"type": "object"}, "b": ["a"]},
        "properties": {"a": {"$ref": "#/dependencies/a"}},
    }
    assert ["dependencies" in notice.message for notice in matcher.start(schema).notices] == [True]
    assert [matcher.accepts(schema, x) for x in ('{"a": {}}', '{"a": 1}')] == [True, False]


@pytest.mark.parametrize(
    ("schema", "document"),
    [
        ({"$ref": "#"}, "1"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#", "type": "integer"}}}, "1"),
    ],
    ids=str,
)
def test_a_ref_that_only_leads_back_to_itself_is_relaxed(matcher, schema, document):
    grammar = matcher.start(schema)
    assert codes(grammar.notices) == ["keyword_not_enforced"]
    assert "$ref" in grammar.notices[0].message
    assert codes(grammar.check_reply(document)) == ["reply_unchecked"]
    assert matcher.accepts(schema, document)


def test_a_bound_that_no_float_equals_lets_nothing_more_through(matcher):
    schema = {"type": "integer", "minimum": 2**53 + 1, "maximum": 2**53 + 3}
    accepted = [step for step in range(5) if matcher.accepts(schema, str(2**53 + step))]
    assert accepted == [2]


def test_a_reply_that_breaks_a_relaxed_keyword_is_told(runner):
    twins = {"items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    jobs = [(CHAT, resolve(json_schema=x)) for x in (twins, {"const": 0.07, "multipleOf": 0.01})]
    broken, whole = runner.generate_many(jobs, parallel=2)
    assert (json.loads(broken.text), broken.finish_reason) == ([1, 1], "stop")
    assert broken.notices[-1].code == "reply_breaks_schema"
    assert "breaks uniqueItems at $" in broken.notices[-1].message
    assert (float(whole.text), [notice.kind for notice in whole.notices]) == (0.07, ["unsupported"])


@pytest.mark.parametrize(
    "command",
    [
        ["run"],
        ["preview", "--steps", 9],
        ["compare", "--sweep", "top_k=1,2", "--seeds", 1],
        ["chat"],
    ],
    ids=lambda command: command[0],
)
def test_each_command_tells_of_a_reply_that_breaks_its_schema(engine_command, command):
    if command != ["chat"]:
        command = [*command, "--prompt", "Hi"]
    schema = '{"const": 7, "not": {"const": 7}}'
    result = engine_command(*command, "--json-schema", schema, input="Hi\n")
    assert result.exit_code == 0
    assert {"keyword_not_enforced", "reply_breaks_schema"} <= set(result.codes)


def test_a_check_that_would_never_end_is_given_up_and_the_next_one_works(matcher):
    grammar = matcher.start(string(pattern="^((a+)+b|a*)$"))
    (notice,) = grammar.check_reply(json.dumps("a" * 60))
    assert notice.code == "reply_unchecked"
    assert grammar.check_reply('"aa"') == []


def test_a_worker_that_is_killed_from_outside_is_not_blamed_on_the_schema(matcher, runner):
    grammar = matcher.start({"const": "killed"})
    runner._schema_compiler.process._worker._process.kill()
    assert grammar.check_reply('"killed"') == []


def test_replay_names_the_matcher_to_a_receipt_from_before_it(runner, generate):
    stored = runner.receipt(generate(CHAT, json_schema={"const": 7}, n_threads=1)).model_dump()
    assert stored["engine"].pop("schema_matcher").startswith("llguidance 1.")
    replayed = replay(Receipt.model_validate(stored | {"tokens": runner.tokenize("7 ")}))
    assert replayed.difference
    assert any("0.1.0, and is now llguidance" in change for change in replayed.changes)


def chained(length, link):
    links = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {"type": "null"}}}


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ({"$ref": "https://example.invalid/schema.json"}, "nothing is ever fetched"),
        ({"$ref": "other.json"}, "nothing is ever fetched"),
        ({"$ref": "#/$defs/missing"}, "has no schema at"),
        ({"patternProperties": {"a": {"$ref": "other.json"}}}, "nothing is ever fetched"),
        ({"enum": [{"a": 1}], "properties": {"a": {"$ref": "#/missing"}}}, "has no schema at"),
        ({"const": 2**53 + 1}, "would be rounded"),
        ({"enum": [1, {"id": [-(2**63) - 1]}]}, "would be rounded"),
        ({"$ref": "#/x", "x": {"type": 5}}, "type must be"),
        ({"$ref": "#/x", "x": 5}, "no schema"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "allows no value"),
        ({"$ref": "#/$defs/no", "$defs": {"no": False}}, "allows no value"),
        (chained(2000, lambda ref: {"items": ref}), "nests too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_schema_that_cannot_be_matched_is_refused(matcher, schema, complaint):
    with pytest.raises(ConfigError, match=complaint):
        matcher.start(schema)


@pytest.mark.parametrize(
    "schema",
    [
        chained(40, lambda ref: {"properties": {"left": ref, "right": dict(ref)}}),
        {"properties": {f"p{i}": {} for i in range(5000)}},
        {"enum": [f"v{i}" for i in range(5000)]},
        string(pattern="(a|b)*a(a|b){40}$"),
    ],
    ids=["shared definitions", "properties", "constants", "states"],
)
def test_a_huge_schema_runs(generate, schema):
    assert generate(CHAT, json_schema=schema, n_predict=3).tokens
