"""A subclass of `SamplingConfig` gets all that our own fields have."""

import pickle
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import AfterValidator, Field, create_model, field_validator

from llmprofiles import ConfigError, Resolver, RuntimeConfig, SamplingConfig
from tests.sources.problems import problem_of, problems_of


class HouseConfig(SamplingConfig):
    top_a: float = Field(0.0, ge=0, lt=1, description="Drops tokens.")
    watermark: bool = False
    voice: Literal["calm", "loud"] = "calm"
    tags: list[str] = Field(default_factory=list, max_length=2)
    layers: tuple[int, ...] = (1,)
    quota: int | None = Field(None, alias="credit")
    label: Annotated[str, Field(pattern="^[A-Za-z]*$"), AfterValidator(str.lower)] = ""
    temperature: float = Field(0.3, le=1)
    n_predict: int = Field(64, le=128)
    presence_penalty: float = 0.5


def load(*profiles, env=None, **more):
    return Resolver.load(profiles, env=env or {}, config=HouseConfig, env_prefix="HOUSE_", **more)


def test_a_field_has_every_layer_and_limits(write):
    write("p.yaml", "top_a: 0.1\nlimits: {top_a: {max: 0.5}}")
    house = load("p.yaml", {"top_a": 0.15}, env={"HOUSE_TOP_A": "0.2"}, cli={"top_a": 0.3})
    house = pickle.loads(pickle.dumps(house))
    result = house.resolve({"top_a": 0.9})
    assert (type(result.config), result.config.top_a) == (HouseConfig, 0.5)
    assert [(x.source, x.value) for x in result.provenance["top_a"].shadowed] == [
        *(("--top-a", 0.3), ("HOUSE_TOP_A", 0.2), ("profile dict 2", 0.15)),
        *(("p.yaml:1", 0.1), ("HouseConfig", 0.0)),
    ]
    assert [notice.kind for notice in result.notices] == ["limited"]
    assert house.props()["default_generation_settings"]["params"]["top_a"] == 0.3
    problems = problems_of(Resolver.load, "p.yaml", env={})
    assert (problems[0].code, problems[0].field) == ("unknown_field", "top_a")


def test_each_type_reads_alike_in_each_layer(write):
    values = {"watermark": True, "voice": "loud", "tags": ["010", "b"], "layers": (2, 3)}
    values |= {"quota": 2**40, "label": "ab"}
    text = "watermark: on\nvoice: LOUD\ntags: [010, b]\nlayers: [2, 3]\nlabel: AB\n"
    env = {"WATERMARK": "1", "VOICE": "loud", "TAGS": '["010", "b"]', "LAYERS": "2,3"}
    env |= {"CREDIT": str(2**40), "LABEL": "Ab"}
    for result in (
        load(write("p.yaml", f"{text}credit: {2**40}")).resolve(),
        load(env={f"HOUSE_{name}": text for name, text in env.items()}).resolve(),
        load(values).resolve(),
        load(cli=values).resolve(),
        load().resolve(values),
    ):
        assert {field: result.value(field) for field in values} == values
        assert result.notices == ()
        with pytest.raises(TypeError):
            result.config.tags.append("shared")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"top_a": 1}, "top_a must be 0 or more and below 1, not 1"),
        ({"voice": "lout"}, 'must be one of calm, loud, not "lout"; did you mean "loud"'),
        ({"tags": ["a", "b", "c"]}, "tags cannot be .* at most 2 items"),
        ({"layers": [1.5]}, "layers has an entry that must be a whole number"),
        ({"label": "a b"}, "label cannot be .* should match pattern"),
        ({"temp": 1.5}, "temperature must be from 0 to 1, not 1.5"),
        ({"max_tokens": -1}, "n_predict must be above -1 and at most 128"),
    ],
)
def test_a_bad_value_is_named(body, message):
    with pytest.raises(ConfigError, match=message):
        load().resolve(body)


def test_limits_hold_on_choices_and_on_what_may_be_unset():
    house = load(
        limits={"voice": {"allowed": ["calm"]}, "quota": {"max": 5}, "watermark": "locked"}
    )
    assert house.resolve().config.quota is None
    config = house.resolve({"voice": "loud", "quota": 9, "watermark": True}).config
    assert (config.voice, config.quota, config.watermark) == ("calm", 5, False)


@pytest.mark.parametrize(
    ("name", "definition", "code", "words"),
    [
        ("table", (dict[str, int], {}), "unreadable_field_type", "has a type that cannot be read"),
        ("either", (int | str, 1), "unreadable_field_type", ""),
        ("grid", (list[list[int]], []), "unreadable_field_type", ""),
        ("needed", (int, ...), "no_default", "has no default"),
        ("odd", (int, Field(9, le=1)), "invalid", "has a default that must be at most 1"),
        ("topA", (float, 0.0), "bad_field_name", "is spelt"),
        ("max_tokens", (int, 1), "field_name_taken", "takes the name max_tokens"),
        ("n_ctx", (int, 1), "field_name_taken", ""),
        ("profile", (str, ""), "field_name_taken", ""),
        ("top_k", (str, "1"), "field_type_changed", "changes the type int to str"),
        ("top_p", (float, Field(1, le=2)), "field_range_widened", "widens its range"),
        ("repeat_penalty", (float, Field(1, ge=0)), "field_range_widened", ""),
        ("top_k", (int, Field(0, le=50)), "invalid", "has a default that must be above 0"),
    ],
)
def test_a_field_that_cannot_work_is_refused_at_load(name, definition, code, words):
    config = create_model("Bad", __base__=SamplingConfig, **{name: definition})
    problem = problem_of(Resolver.load, env={}, config=config)
    assert (problem.code, problem.field) == (code, name)
    assert problem.message.startswith(f"Bad.{name} {words}")


def test_a_validator_that_would_not_run_is_refused():
    class Checked(SamplingConfig):
        @field_validator("top_k")
        @classmethod
        def even(cls, value):
            return value

    with pytest.raises(ConfigError, match=r"Checked\.even is a validator method"):
        Resolver.load(env={}, config=Checked)


def test_the_schemas_cover_its_fields():
    house = load()
    profile = house.schema("profile")
    assert profile["properties"]["top_a"]["description"] == "Drops tokens."
    validator = jsonschema.Draft202012Validator(profile)
    assert validator.is_valid({"voice": "loud", "credit": 1, "limits": {"top_a": "locked"}})
    assert not any(map(validator.is_valid, [{"top_a": 1}, {"temp": 1.1}, {"voice": "x"}]))
    jsonschema.validate(house.resolve().to_dict(), house.schema("resolve"))
    jsonschema.validate(house.props(), house.schema("props"))
    assert "voice" not in Resolver.load(env={}).schema("request")["properties"]


def test_its_defaults_carry_over_and_its_fields_are_told_not_to():
    export = load().resolve({"top_a": 0.1}).export("vllm")
    assert (export.arguments["presence_penalty"], export.arguments["max_tokens"]) == (0.5, 64)
    assert "top_a" in [notice.field for notice in export.notices]


def test_the_prefix_replaces_ours_in_every_variable_and_message(write, folder):
    write("mine/calm.yaml", "top_k: 3")
    env = {"HOUSE_PATH": "mine", "HOUSE_PROFILE": "calm", "HOUSE_CACHE": "models"}
    env |= {"HOUSE_WATERMAK": "1", "HOUSE_DATABASE": "x", "LLMPROF_TOP_K": "9"}
    result = load(env=env, env_file=write("a.env", "HOUSE_TOP_P=0.5\nLLMPROF_MIN_P=1")).resolve()
    assert (result.config.top_k, result.config.top_p, result.config.min_p) == (3, 0.5, 0.05)
    assert [notice.hint for notice in result.notices] == ["did you mean HOUSE_WATERMARK?"]
    assert result.runtime.cache == ("HOUSE_CACHE", "models")
    assert problem_of(Resolver.load, env_prefix="").code == "bad_argument"


def test_a_dict_is_a_whole_profile():
    profile = {"extends": "creative", "top_k": 5, "limits": {"temp": "locked"}, "description": "x"}
    result = Resolver.load(profile, env={}).resolve({"temperature": 0})
    assert (result.config.temperature, result.provenance["top_k"].layer) == (1.2, "profile")
    problem = problem_of(Resolver.load, ["precise", {"temprature": 1}], env={})
    assert (problem.code, problem.origin.source) == ("unknown_field", "profile dict 2")
    problem = problem_of(Resolver.load, {"version": 2}, env={})
    assert (problem.code, problem.origin.source) == ("unknown_version", "profile dict 1")


def test_every_field_has_its_description():
    for config in (SamplingConfig, RuntimeConfig):
        config()
        assert all(field.description for field in config.model_fields.values())
    assert HouseConfig.model_fields["top_k"].description.startswith("Keeps")


@pytest.mark.parametrize("key", ["options", "extra_body"])
def test_settings_under_another_key_get_a_notice(key):
    (notice,) = Resolver.load(env={}).resolve({key: {"top_k": 1}}).notices
    assert notice.message == f'"{key}" is ignored; put its settings at the top of the body'


@pytest.mark.parametrize("body", [{"tags": ["a", "b", "c"]}, {"label": "1"}, {"n_predict": -2}])
def test_the_schema_refuses_what_the_hosts_constraints_do(body):
    with pytest.raises(ConfigError):
        load().resolve(body)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(body, load().schema("request"))


def test_a_literal_may_hold_floats():
    config = create_model("C", __base__=SamplingConfig, step=(Literal[0.5, 1.0], 0.5))
    resolver = Resolver.load(env={"LLMPROF_STEP": "1"}, config=config)
    assert (resolver.resolve().config.step, resolver.resolve({"step": 0.5}).config.step) == (1, 0.5)


def test_a_prefix_ends_in_an_underscore():
    with pytest.raises(ConfigError, match="ends in _"):
        Resolver.load(env={}, env_prefix="HOUSE")
