import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from llmprofiles import ConfigError, Resolver, SamplingConfig
from tests.sources.problems import problem_of

NO_E = "root ::= [^eE]*"


def load(profile=None, env=None, **options):
    return Resolver.load(profile, env=env or {}, **options)


def test_each_layer_wins_its_own_field_and_says_where(write):
    write("p.yaml", "temperature: 1.1\ntop_k: 5\ntop_p: 0.5\nmin_p: 0.2\n")
    env = {"LLMPROF_TOP_K": "20", "LLMPROF_TOP_P": "0.6"}
    result = load("p.yaml", env, cli={"top_p": 0.7, "min_p": 0.3}).resolve({"min_p": 0.1})
    seen = {
        field: (result.value(field), origin.layer, origin.source)
        for field, origin in result.provenance.items()
        if origin.layer != "default"
    }
    assert seen == {
        "temperature": (1.1, "profile", "p.yaml:1"),
        "top_k": (20, "env", "LLMPROF_TOP_K"),
        "top_p": (0.7, "cli", "--top-p"),
        "min_p": (0.1, "request", "min_p"),
    }
    assert [(s.layer, s.source, s.value) for s in result.provenance["top_p"].shadowed] == [
        ("env", "LLMPROF_TOP_P", 0.6),
        ("profile", "p.yaml:3", 0.5),
        ("default", "built-in", 0.95),
    ]


@pytest.mark.parametrize(
    ("field", "low", "high"),
    [("temperature", 1.5, 0.8), ("top_k", 5, 0), ("ignore_eos", True, False)],
)
def test_a_default_a_zero_or_a_false_still_wins(field, low, high):
    result = load(cli={field: low}).resolve({field: high})
    assert (result.value(field), result.provenance[field].layer) == (high, "request")


def test_a_bad_value_cannot_hide_under_a_good_one_and_all_are_reported(write):
    write("p.yaml", "top_p: 5\nmin_p: lots\n")
    with pytest.raises(ConfigError) as caught:
        load("p.yaml", {"LLMPROF_TOP_P": "-1"}, cli={"top_p": 0.5, "top_k": 1.5})
    places = [problem.origin.source for problem in caught.value.problems]
    assert places == ["p.yaml:1", "p.yaml:2", "LLMPROF_TOP_P", "--top-k"]


def test_the_higher_of_grammar_and_schema_takes_the_slot():
    result = load(cli={"grammar": NO_E}).resolve({"json_schema": {"type": "object"}})
    assert (result.config.grammar, result.config.json_schema) == (None, {"type": "object"})
    assert result.provenance["grammar"].source == "json_schema"
    assert result.provenance["grammar"].shadowed[0].value == NO_E
    config = load("json", cli={"grammar": NO_E}).resolve().config
    assert (config.grammar, config.json_schema) == (NO_E, None)


def test_clearing_one_half_of_the_slot_leaves_the_other():
    assert load(cli={"grammar": NO_E}).resolve({"json_schema": False}).config.grammar == NO_E


def test_grammar_and_schema_in_one_layer_are_an_error():
    both = {"grammar": NO_E, "json_schema": {"type": "object"}}
    assert problem_of(load, cli=both).field == "json_schema"
    assert problem_of(load().resolve, both).field == "json_schema"
    with pytest.raises(ValidationError, match="grammar and json_schema cannot both be set"):
        SamplingConfig(**both)


def test_no_request_changes_what_the_next_one_gets():
    resolver = load("creative", cli={"stop": ["END"]})
    before = resolver.props()

    def ask(number):
        config = resolver.resolve({"top_k": number, "stop": str(number)}).config
        return config.top_k, config.stop

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(500)))
    assert answers == [(number, ("END", str(number))) for number in range(500)]
    assert resolver.props() == before


def test_a_config_cannot_be_changed_even_deep_inside():
    schema = {"type": "object", "required": ["a"]}
    config = load(cli={"json_schema": schema}).resolve().config
    schema["required"].append("b")
    assert config.json_schema == {"type": "object", "required": ["a"]}
    with pytest.raises(TypeError):
        config.json_schema["required"].append("c")
    with pytest.raises(ValidationError):
        config.temperature = 2
    assert hash(config) == hash(SamplingConfig(json_schema=config.json_schema))


def test_resolvers_results_and_errors_pickle():
    resolver = pickle.loads(pickle.dumps(load("json", cli={"n_predict": 4})))
    result = resolver.resolve({"max_tokens": 9})
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    with pytest.raises(ConfigError) as caught:
        resolver.resolve({"top_p": 2, "top_k": "many"})
    assert pickle.loads(pickle.dumps(caught.value)).problems == caught.value.problems


def test_the_environment_is_the_process_s_unless_one_is_given(monkeypatch):
    monkeypatch.setenv("LLMPROF_TOP_K", "7")
    assert Resolver.load().resolve().config.top_k == 7
    assert Resolver.load(env={}).resolve().config.top_k == 40
    assert SamplingConfig().top_k == 40


def test_replies_can_leave_out_folders(write):
    path = write("secret/bot.yaml", "top_k: 5\nmodel: m.gguf\nlimits: {top_k: {max: 9}}\n")
    resolver = load(path)
    assert "secret" in str(resolver.props())
    assert "secret" not in str(resolver.props(folders=False))
    assert "secret" not in str(resolver.resolve({"top_k": 99}).to_dict(folders=False))


def test_a_model_s_address_is_shown_without_its_password():
    shown = load(cli={"model": "https://me:hunter2@example.com/m.gguf"}).resolve().to_dict()
    assert shown["runtime"]["model"] == "https://example.com/m.gguf"
    assert "hunter2" not in str(shown)
