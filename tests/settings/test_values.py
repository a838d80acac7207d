import math

import pytest

from llmprofiles import ConfigError, Resolver

RESOLVER = Resolver.load(env={})


@pytest.mark.parametrize(
    ("field", "given", "held"),
    [
        ("top_k", 40.0, 40),
        ("top_k", "40", 40),
        ("top_k", -1, 0),
        ("n_predict", -2, -1),
        ("temperature", 1, 1.0),
        ("min_p", "1e-3", 0.001),
        ("seed", 2**32 - 1, -1),
        ("ignore_eos", "true", True),
        ("stop", ["a", "", "b", "a"], ("a", "b")),
        ("stop", "\\n", ("\\n",)),
        ("stop", "false", ("false",)),
        ("stop", " ", (" ",)),
        ("samplers", ["typical_p", "temp", "typ_p"], ("typ_p", "temperature")),
        ("samplers", "top_k;min_p", ("top_k", "min_p")),
        ("samplers", [], ()),
        ("dry_sequence_breakers", '["\\n", ":"]', ("\n", ":")),
        ("dry_sequence_breakers", [], ()),
        ("logit_bias", {"15": -100, "Hi": 2}, ((15, -100.0), ("Hi", 2.0))),
        ("logit_bias", [[15, False], ["15", 1]], ((15, False), ("15", 1.0))),
        ("penalty_prompt", [1, 2], (1, 2)),
        ("json_schema", '{"type": "array"}', {"type": "array"}),
    ],
)
def test_every_spelling_of_a_value_reads_to_one_form(field, given, held):
    value = RESOLVER.resolve({field: given}).value(field)
    assert value == held
    assert isinstance(value, type(held))


@pytest.mark.parametrize(
    ("field", "given", "says"),
    [
        ("temperature", True, "a number"),
        ("temperature", math.nan, "finite"),
        ("temperature", math.inf, "finite"),
        ("temperature", "nan", "a number"),
        ("temperature", 1e39, "32 bits"),
        ("temperature", 10**400, "32 bits"),
        ("temperature", -0.1, "0 or more"),
        ("temperature", "0,7", "0.7"),
        ("temperature", "٣", "a number"),
        ("top_p", 1.01, "from 0 to 1"),
        ("top_p", "90%", "0.9"),
        ("top_k", 40.5, "whole number"),
        ("top_k", 2**32 + 1, "2147483647"),
        ("top_k", -2, "0 or more"),
        ("n_predict", "4,096", "4096"),
        ("mirostat", True, "whole number"),
        ("mirostat", 3, "from 0 to 2"),
        ("repeat_penalty", 0, "above 0"),
        ("seed", math.inf, "whole number"),
        ("ignore_eos", 1, "true or false"),
        ("stop", [1], "text"),
        ("stop", [None], "without a value"),
        ("stop", "a\0b", "NUL"),
        ("stop", "\ud800", "Unicode"),
        ("stop", ["x"] * 1025, "limit is 1024"),
        ("logit_bias", {"1": -math.inf}, "false to ban"),
        ("logit_bias", [[-1, 1]], "token id"),
        ("logit_bias", [[1, True]], "a number"),
        ("logit_bias", [1], "pairs"),
        ("grammar", "root ::= missing", "missing"),
        ("grammar", True, "text"),
        ("json_schema", {"type": "strnig"}, "strnig"),
        ("json_schema", {"pattern": "("}, "regex"),
        ("json_schema", {"minimum": math.nan}, "not a JSON value"),
        ("json_schema", "{", "not valid JSON"),
        ("json_schema", [1], "JSON object"),
    ],
)
def test_a_bad_value_is_one_error_that_names_the_field_and_the_cause(field, given, says):
    with pytest.raises(ConfigError) as caught:
        RESOLVER.resolve({field: given})
    (problem,) = caught.value.problems
    assert problem.field == problem.origin.source == field
    assert says in str(problem)
    assert len(str(problem).encode()) < 400


@pytest.mark.parametrize(
    ("seed", "folded"), [(2**32 + 5, 5), (-2, 2**32 - 2), (2**63 - 1, 2**32 - 2)]
)
def test_a_wide_seed_folds_to_a_fixed_one_with_a_notice(seed, folded):
    result = RESOLVER.resolve({"seed": seed})
    assert result.config.seed == folded
    assert [(n.kind, n.field) for n in result.notices] == [("adjusted", "seed")]


def test_a_schema_that_holds_itself_is_refused():
    schema = {}
    schema["not"] = schema
    with pytest.raises(ConfigError, match="64 levels"):
        RESOLVER.resolve({"json_schema": schema})
