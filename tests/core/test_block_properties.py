"""`when` blocks against a naive model of them, and against requests that pick a name and a mode."""

import math
from fnmatch import fnmatchcase

import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from llmprofiles import ConfigError, Resolver
from llmprofiles.settings.thinking import EFFORTS, MODES
from llmprofiles.sources import profile_writer
from llmprofiles.tools.common.export import ExportTask

PATTERNS = st.lists(st.sampled_from(["*coder*", "big-*", "small", "*"]), min_size=1, max_size=2)
NAMES = st.sampled_from([None, "", "x", "Big-Coder:7b", "org/big-1", "small:latest", "big-/SMALL"])
VALUES = {"top_k": st.sampled_from([0, 10, 40, 90]), "reasoning_effort": st.sampled_from(EFFORTS)}
VALUES["reasoning_budget"] = st.sampled_from([-1, 0, 6, 500])
RULES = {
    "top_k": st.sampled_from(["locked", {"max": 50}, {"min": 30, "max": 95}, {"max": 20}]),
    "reasoning_effort": st.sampled_from(["locked", {"max": "medium"}, {"min": "low"}]),
    "reasoning_budget": st.sampled_from(["locked", {"max": 6}]),
}
MODE_RULES = st.sampled_from(["locked", {"allowed": ["off"]}, {"allowed": ["on", "auto"]}])
SWITCHES = st.sampled_from(
    [
        *({}, {"think": False}, {"reasoning": "on"}, {"reasoning": {"effort": "none"}}),
        *({"thinking": {"type": "adaptive"}}, {"chat_template_kwargs": {"enable_thinking": True}}),
    ]
)


def some(choices):
    return st.fixed_dictionaries({}, optional=choices)


@st.composite
def profiles(draw, depth=2, tests_mode=False):
    values = VALUES | ({} if tests_mode else {"reasoning": st.sampled_from(MODES)})
    rules = RULES | ({} if tests_mode else {"reasoning": MODE_RULES})
    limits = draw(some(rules))
    # A value beside a limit of its own file is mostly an error, which would prove little.
    body = {f: x for f, x in draw(some(values)).items() if limits.get(f, "locked") == "locked"}
    blocks = []
    for _ in range(draw(st.integers(0, depth))):
        test = draw(some({"model": PATTERNS, "reasoning": st.sampled_from(MODES)}).filter(bool))
        then = draw(profiles(depth - 1, tests_mode or "reasoning" in test))
        blocks.append({"if": test, "then": then})
    return body | {"limits": limits, "when": blocks}


def applying(profile, name, mode):
    yield profile
    last = (name or "").lower().rpartition("/")[2].removesuffix(":latest")
    for block in profile["when"]:
        test = block["if"]
        fits = "model" not in test or (last and any(fnmatchcase(last, p) for p in test["model"]))
        if fits and test.get("reasoning", mode) == mode:
            yield from applying(block["then"], name, mode)


def size(field, value):
    if field == "reasoning_effort":
        return EFFORTS.index(value)
    return math.inf if (field, value) in (("top_k", 0), ("reasoning_budget", -1)) else value


def load(*profiles):
    try:
        return Resolver.load(profiles, env={})
    except ConfigError:
        return assume(False)


@settings(max_examples=400)
@given(profiles(), NAMES, SWITCHES, some(VALUES))
def test_no_request_gets_past_a_limit_by_its_model_or_mode(profile, name, switch, asked):
    resolver = load(profile)
    config = resolver.resolve({"model": name} | switch | asked).config
    bodies = list(applying(profile, name, config.reasoning))
    limited = {field for body in bodies for field in body["limits"]}
    plain = resolver.resolve({"model": name}).config
    in_this_mode = resolver.resolve({"model": name, "reasoning": config.reasoning}).config
    for field in VALUES.keys() - limited - asked.keys():
        stated = [body[field] for body in bodies if field in body]
        assert not stated or getattr(config, field) == stated[-1]
    for field, rule in (pair for body in bodies for pair in body["limits"].items()):
        value = getattr(config, field)
        if rule == "locked":
            assert value == getattr(plain if field == "reasoning" else in_this_mode, field)
        elif "allowed" in rule:
            assert value in rule["allowed"]
        elif value is not None:
            assert "min" not in rule or size(field, value) >= size(field, rule["min"])
            assert "max" not in rule or size(field, value) <= size(field, rule["max"])


@settings(max_examples=100)
@given(profiles(), some(VALUES), NAMES, SWITCHES)
def test_a_written_profile_keeps_its_blocks(profile, above, name, switch):
    resolver = load(profile, above)
    plain = Resolver(resolver.stack.only()).resolve()
    assume(not any(x.limited for x in plain.provenance.values()))
    text = profile_writer.export(ExportTask(resolution=plain, with_blocks=resolver.stack)).text
    copy, request = Resolver.load(yaml.safe_load(text), env={}), {"model": name} | switch
    assert copy.resolve(request).config == resolver.resolve(request).config
