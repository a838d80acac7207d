"""The resolver against a naive model of the layer rules, and against hostile requests."""

import json
import math
import tempfile
from pathlib import Path

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from llmprofiles import ConfigError, Resolver, SamplingConfig
from llmprofiles.settings import thinking
from llmprofiles.settings.value_types import LISTABLE
from tests.fields import SAMPLING, SPELLINGS

GRAMMARS = ['root ::= "a"', 'root ::= "b"']
SCHEMAS = [{"type": "null"}, {"type": "array"}]
TENTHS = st.integers(0, 10).map(lambda n: n / 10)
VALUES = {
    "temperature": st.integers(0, 20).map(lambda n: n / 10),
    "dynatemp_range": TENTHS,
    "top_k": st.sampled_from([0, 1, 20, 40, 100]),
    "top_p": TENTHS,
    "min_p": TENTHS,
    "min_keep": st.sampled_from([0, 1, 50]),
    "mirostat": st.integers(0, 2),
    "repeat_penalty": st.sampled_from([1.0, 1.1, 2.0]),
    "repeat_last_n": st.sampled_from([-1, 0, 64]),
    "n_predict": st.sampled_from([-1, 0, 16, 500]),
    "ignore_eos": st.booleans(),
    "samplers": st.lists(st.sampled_from(LISTABLE), unique=True),
    "stop": st.just(False) | st.lists(st.sampled_from("abc"), min_size=1, unique=True),
    "grammar": st.sampled_from([False, *GRAMMARS]),
    "json_schema": st.sampled_from([False, *SCHEMAS]),
}
LAYERS = st.fixed_dictionaries({}, optional=VALUES).filter(
    lambda layer: not (layer.get("grammar") and layer.get("json_schema"))
)


def respelt(layer, data):
    return {
        data.draw(st.sampled_from([field, *SAMPLING[field].aliases])): value
        for field, value in layer.items()
    }


def naive(layers):
    values, winners = SamplingConfig().model_dump(mode="json"), {}
    for name, layer in layers.items():
        for field, value in layer.items():
            if value is False and field != "ignore_eos":
                value = [] if field == "stop" else None
            elif field == "stop" and name == "request":
                value = values["stop"] + [stop for stop in value if stop not in values["stop"]]
            elif field in ("grammar", "json_schema"):
                other = "grammar" if field == "json_schema" else "json_schema"
                if values[other] is not None:
                    values[other], winners[other] = None, name
            values[field], winners[field] = value, name
    cap = layers["cli"].get("n_predict", layers["env"].get("n_predict", -1))
    if cap >= 0 and not 0 <= values["n_predict"] <= cap:
        values["n_predict"] = cap
    return values, winners


@settings(max_examples=150)
@given(
    st.fixed_dictionaries(dict.fromkeys(["profile", "env", "cli", "request"], LAYERS)), st.data()
)
def test_the_resolver_agrees_with_a_naive_model_of_the_layers(drawn, data):
    layers = {name: drawn[name] for name in ("profile", "env", "cli", "request")}
    env = {
        f"LLMPROF_{key.upper()}": value if isinstance(value, str) else json.dumps(value)
        for key, value in respelt(layers["env"], data).items()
    }
    blanks = {"grammar": "", "json_schema": {}, "stop": [], "top_k": None, "messages": []}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "p.yaml")
        lines = (f"{k}: {json.dumps(v)}\n" for k, v in respelt(layers["profile"], data).items())
        path.write_text("".join(lines))
        resolver = Resolver.load(path, env=env, cli=respelt(layers["cli"], data))
    result = resolver.resolve(blanks | respelt(layers["request"], data))
    values, winners = naive(layers)
    assert result.to_dict()["sampling"] == values
    layer_of = {f: result.provenance[f].layer for f in SAMPLING}
    assert {f: layer for f, layer in layer_of.items() if layer != "default"} == winners


LIMITS = st.fixed_dictionaries(
    {},
    optional={
        "temperature": st.sampled_from(
            ["locked", {"max": 1}, {"min": 0.4, "max": 0.9}, {"allowed": [0.2, 0.8]}]
        ),
        "top_k": st.sampled_from(["locked", {"max": 50}, {"min": 10, "max": 30}]),
        "top_p": st.sampled_from(["locked", {"max": 0.9}]),
        "min_p": st.sampled_from(["locked", {"min": 0.1}]),
        "repeat_penalty": st.just({"min": 1.1}),
        "n_predict": st.sampled_from([{"max": 100}, {"allowed": [16, 32]}]),
        "grammar": st.just("locked"),
        "json_schema": st.just("locked"),
    },
)


def in_force(config):
    """What llama.cpp would really run with: a stage that is skipped counts as turned off."""
    runs = {"temperature"} if config.mirostat else set(config.samplers)
    heat = config.temperature if "temperature" in runs else 1
    reach = config.dynatemp_range if "temperature" in runs and not config.mirostat else 0
    truncates = config.min_keep <= 1
    return {
        "temperature": {round(max(heat - reach, 0), 6), round(heat + reach, 6)},
        "top_k": {config.top_k if config.top_k and "top_k" in runs else math.inf},
        "top_p": {config.top_p if "top_p" in runs and truncates else 1},
        "min_p": {config.min_p if "min_p" in runs and truncates else 0},
        "repeat_penalty": {
            config.repeat_penalty if "penalties" in runs and config.repeat_last_n else 1
        },
        "n_predict": {math.inf if config.n_predict == -1 else config.n_predict},
        "grammar": {(config.grammar, config.json_schema)},
        "json_schema": {(config.grammar, config.json_schema)},
    }


@settings(max_examples=600)
@given(LIMITS, LAYERS, st.sampled_from([{}, {"grammar": GRAMMARS[0]}]), st.booleans(), st.data())
def test_no_request_gets_past_a_limit(limits, body, cli, reject, data):
    assume(not (cli and "json_schema" in limits and "grammar" not in limits))
    resolver = Resolver.load(env={}, cli=cli, limits=limits, on_limit="reject" if reject else None)
    try:
        result = resolver.resolve(respelt(body, data))
    except ConfigError:
        assert reject
        return
    operator, running = in_force(resolver.resolve().config), in_force(result.config)
    for field, rules in limits.items():
        if rules == "locked":
            assert running[field] == operator[field]
            continue
        for value in running[field]:
            assert rules.get("min", 0) <= value <= rules.get("max", math.inf)
            assert value in rules.get("allowed", [value])
    told = {notice.field for notice in result.notices if notice.kind == "limited"}
    shown = result.to_dict()["sampling"]
    assert {f for f, value in body.items() if (shown[f] or False) != (value or False)} == told


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "schema", "json_schema", "effort", "1"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)
KEYS = st.sampled_from(
    [*SPELLINGS, *sorted(thinking.KEYS), "response_format", "logprobs", "top_logprobs", "top_a"]
)


@settings(max_examples=600)
@given(st.dictionaries(KEYS | st.text(max_size=8), JSON, max_size=2))
def test_any_body_gives_a_valid_config_or_a_config_error(body):
    try:
        result = Resolver.load(env={}, cli={"n_predict": 8}).resolve(body)
    except ConfigError as error:
        problems = error.problems
    else:
        problems = ()
        shown = json.loads(json.dumps(result.to_dict(), allow_nan=False))
        assert SamplingConfig.model_validate(shown["sampling"]) == result.config
    assert all(
        problem.origin.source in body or problem.origin.source.partition(".")[0] in body
        for problem in problems
    )
