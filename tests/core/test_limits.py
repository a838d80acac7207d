import pytest

from llmprofiles import ConfigError, Resolver
from tests.sources.problems import problem_of

NO_E = "root ::= [^eE]*"


def load(limits=None, cli=None, profile=None, env=None, **options):
    return Resolver.load(profile, env=env or {}, cli=cli, limits=limits, **options)


def limited(result):
    return [notice.field for notice in result.notices if notice.kind == "limited"]


@pytest.mark.parametrize(
    "key", ["n_predict", "max_tokens", "max_completion_tokens", "max_new_tokens", "num-predict"]
)
@pytest.mark.parametrize(
    "layers", [{"cli": {"max_tokens": 64}}, {"env": {"LLMPROF_N_PREDICT": "64"}}]
)
def test_the_flag_and_the_variable_cap_every_spelling(key, layers):
    result = load(**layers).resolve({key: 500})
    assert (result.config.n_predict, limited(result)) == (64, ["n_predict"])
    assert result.provenance["n_predict"].source == key
    assert result.provenance["n_predict"].limited.requested == 500


def test_a_request_below_the_cap_is_untouched():
    result = load(cli={"n_predict": 64}).resolve({"max_tokens": 5})
    assert (result.config.n_predict, result.notices) == (5, ())


@pytest.mark.parametrize("policy", ["clamp", "reject"])
def test_a_request_for_no_bound_gets_the_cap(policy):
    resolver = load(cli={"n_predict": 64}, on_limit=policy)
    assert resolver.resolve({"n_predict": -1}).config.n_predict == 64


def test_the_flag_replaces_the_variable_s_cap():
    resolver = load(cli={"n_predict": 64}, env={"LLMPROF_N_PREDICT": "32"})
    assert resolver.resolve({"max_tokens": 99}).config.n_predict == 64


def test_a_profile_s_n_predict_is_only_a_default(write):
    resolver = load(profile=write("p.yaml", "n_predict: 512"))
    assert resolver.resolve({"max_tokens": 4096}).config.n_predict == 4096


@pytest.mark.parametrize(
    ("field", "rules", "asked", "given"),
    [
        ("top_k", {"max": 50}, 0, 50),
        ("top_k", {"max": 50}, -1, 50),
        ("top_k", {"min": 5}, 0, 0),
        ("top_k", {"min": 5}, 1, 5),
        ("repeat_last_n", {"max": 128}, -1, 128),
        ("top_n_sigma", {"max": 2}, -1, 2),
        ("temperature", {"min": 0.5}, 0, 0.5),
        ("temperature", {"allowed": [0, 0.8]}, 0.3, 0),
        ("top_k", {"allowed": [10, 40]}, 0, 40),
        ("ignore_eos", {"allowed": [False]}, True, False),
        ("temperature", "locked", 1, 0.8),
        ("stop", "locked", "x", ()),
    ],
)
def test_a_request_is_brought_to_the_nearest_value_within_the_limit(field, rules, asked, given):
    assert load({field: rules}).resolve({field: asked}).value(field) == given


def test_a_locked_field_keeps_the_operator_s_origin_and_an_equal_value_is_quiet():
    resolver = load({"temp": "locked"}, {"temperature": 0.6})
    provenance = resolver.resolve({"temperature": 1}).provenance["temperature"]
    assert (provenance.layer, provenance.limited.source) == ("cli", "--lock")
    assert resolver.resolve({"temperature": 0.6}).notices == ()


def test_reject_names_every_broken_limit_and_only_where_it_is_asked_for():
    limits = {"top_k": {"max": 50}, "temperature": {"max": 1, "on_violation": "reject"}}
    assert load(limits).resolve({"top_k": 99}).config.top_k == 50
    problem = problem_of(load(limits).resolve, {"temp": 2})
    assert problem.code == "over_limit"
    assert str(problem).startswith("temp: temperature 2.0 breaks a limit")
    with pytest.raises(ConfigError) as caught:
        load(limits, env={"LLMPROF_ON_LIMIT": "reject"}).resolve({"temp": 2, "top_k": 99})
    assert [problem.field for problem in caught.value.problems] == ["temperature", "top_k"]


def test_extends_can_only_tighten(write):
    write("base.yaml", "limits: {top_k: {max: 50}}")
    resolver = load(profile=write("child.yaml", "extends: base.yaml\nlimits: {top_k: {max: 99}}"))
    result = resolver.resolve({"top_k": 200})
    assert (result.config.top_k, result.provenance["top_k"].limited.source) == (50, "base.yaml:1")


def test_a_default_outside_a_limit_is_clamped_without_a_notice():
    result = load({"n_predict": {"max": 100}}).resolve({})
    assert (result.config.n_predict, result.notices) == (100, ())
    assert result.provenance["n_predict"].limited.requested == -1


def test_only_the_operator_s_winning_value_must_keep_the_limit(write):
    path = write("p.yaml", "temperature: 2\nlimits:\n  temperature: {max: 1}\n")
    assert load(profile=path, cli={"temp": 0.5}).resolve().config.temperature == 0.5
    problem = problem_of(load, profile=path, cli={"temp": 1.5})
    assert (problem.code, problem.origin.source) == ("breaks_limit", "--temp")
    assert "p.yaml:3" in problem.message


@pytest.mark.parametrize(
    ("limits", "cli", "body", "field"),
    [
        ({"temperature": {"max": 1}}, {}, {"dynatemp_range": 0.5}, "dynatemp_range"),
        ({"temperature": {"min": 0.5}}, {}, {"dynatemp_range": 0.5}, "dynatemp_range"),
        ({"temperature": "locked"}, {}, {"dynatemp_range": 0.1}, "dynatemp_range"),
        ({"temperature": "locked"}, {}, {"samplers": ["top_k"]}, "samplers"),
        ({"top_k": {"max": 50}}, {}, {"samplers": ["temperature"]}, "samplers"),
        ({"top_k": {"max": 50}}, {}, {"mirostat": 2}, "mirostat"),
        ({"samplers": "locked"}, {}, {"mirostat": 1}, "mirostat"),
        ({"mirostat_tau": "locked"}, {"mirostat": 2}, {"mirostat": 0}, "mirostat"),
        ({"min_p": {"min": 0.05}}, {}, {"min_keep": 999}, "min_keep"),
        (
            {"repeat_penalty": "locked"},
            {"repeat_penalty": 2},
            {"repeat_last_n": 0},
            "repeat_last_n",
        ),
        (
            {"grammar": "locked"},
            {"grammar": NO_E},
            {"json_schema": {"type": "null"}},
            "json_schema",
        ),
        ({"grammar": "locked"}, {"grammar": NO_E}, {"grammar": False}, "grammar"),
        (
            {"json_schema": "locked"},
            {"json_schema": {"type": "null"}},
            {"grammar": NO_E},
            "grammar",
        ),
    ],
)
def test_a_value_that_would_void_a_limit_is_dropped_or_refused(limits, cli, body, field):
    resolver = load(limits, cli)
    result = resolver.resolve(body)
    assert result.config == resolver.resolve().config
    assert limited(result) == [field]
    problem = problem_of(load(limits, cli, on_limit="reject").resolve, body)
    assert (problem.code, problem.field) == ("over_limit", field)


@pytest.mark.parametrize(
    ("limits", "body"),
    [
        ({"temperature": {"max": 0.8}}, {"temperature": 0.7, "dynatemp_range": 0.1}),
        ({"temperature": {"max": 1}}, {"mirostat": 2}),
        ({"top_k": {"max": 50}}, {"samplers": ["temperature", "top_k"], "min_keep": 5}),
        ({"xtc_probability": {"max": 0.5}}, {"samplers": ["top_k"]}),
        ({"repeat_penalty": {"max": 1.3}}, {"repeat_penalty": 1.2, "repeat_last_n": 0}),
    ],
)
def test_a_value_that_voids_nothing_passes(limits, body):
    assert limited(load(limits).resolve(body)) == []


def test_the_temperature_leaves_room_for_the_operator_s_range():
    limits = {"temperature": {"max": 1}}
    resolver = load(limits, {"temperature": 0.5, "dynatemp_range": 0.3})
    assert resolver.resolve({"temperature": 1}).config.temperature == 0.7
    problem = problem_of(load, limits, {"dynatemp_range": 0.3})
    assert (problem.code, problem.origin.source) == ("voids_limit", "--dynatemp-range")


def test_a_limit_on_a_stage_that_the_operator_left_out_gets_a_notice():
    (notice,) = load({"top_k": {"max": 50}}, {"mirostat": 2}).resolve().notices
    assert (notice.kind, notice.field) == ("no_effect", "top_k")


@pytest.mark.parametrize(
    ("limits", "code"),
    [
        ({"temprature": "locked"}, "unknown_field"),
        ({"top_k": {"maximum": 5}}, "unknown_rule"),
        ({"top_k": 5}, "malformed_limit"),
        ({"top_k": {}}, "limits_nothing"),
        ({"top_k": {"max": 0}}, "limits_nothing"),
        ({"top_k": {"min": 9, "max": 5}}, "limits_conflict"),
        ({"top_k": {"allowed": [1, 2], "min": 5}}, "limits_conflict"),
        ({"top_k": {"max": 5, "on_violation": "warn"}}, "invalid"),
        ({"top_p": {"max": 2}}, "invalid"),
        ({"stop": {"max": 2}}, "bound_on_unordered_field"),
        ({"n_ctx": {"max": 2}}, "limit_on_n_ctx"),
        ({"n_batch": {"max": 2}}, "limit_on_runtime_field"),
    ],
)
def test_a_limit_that_makes_no_sense_is_an_error(limits, code):
    assert problem_of(load, limits).code == code
