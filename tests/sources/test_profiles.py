import pytest

from llmprofiles import ConfigError, Resolver
from tests.conftest import ROOT
from tests.sources.problems import problem_of

BUNDLED = sorted(path.stem for path in (ROOT / "profiles").glob("*.yaml"))


def resolve(profile, env=None):
    return Resolver.load(profile, env=env or {}).resolve()


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_profile_is_quiet_described_and_sets_no_length(name, folder):
    result = Resolver.load(name, env={}).resolve({"model": "qwen3"})
    assert result.notices == ()
    assert result.provenance["n_predict"].layer == "default"
    assert name == "auto" or any(
        p.source.startswith(f"bundled/{name}.yaml:") for p in result.provenance.values()
    )
    assert "description: " in (ROOT / "profiles" / f"{name}.yaml").read_text()


def test_creative_is_min_p_and_a_high_temperature_alone(folder):
    result = resolve("creative")
    assert result.chain == ("min_p", "temperature", "dist")
    assert result.config.temperature > 1


def test_a_name_is_looked_up_in_the_path_then_here_then_the_user_s_folder(write):
    places = ["listed", "profiles", ".config/llmprofiles/profiles"]
    paths = [write(f"{place}/precise.yaml", f"top_k: {n}") for n, place in enumerate(places, 1)]
    found = []
    for path in paths:
        found.append(resolve("precise", {"LLMPROF_PATH": "listed"}).config.top_k)
        path.unlink()
    assert [*found, resolve("precise").config.top_k] == [1, 2, 3, 20]


def test_later_profiles_and_parents_win_and_paths_are_relative_to_their_file(write):
    write("lib/a.yaml", "top_k: 1\ntop_p: 0.1\nmin_p: 0.1\ngrammar_file: g.gbnf\nmodel: m.gguf")
    write("lib/g.gbnf", 'root ::= "a"\r\n')
    write("lib/b.yaml", "top_k: 2\ntop_p: 0.2")
    write("lib/child.yaml", "extends: [a, b.yaml]\ntop_p: 0.3\nseed: 3")
    result = resolve(["lib/child.yaml", write("last.yaml", "seed: 4")])
    config = result.config
    assert (config.top_k, config.top_p, config.min_p, config.seed) == (2, 0.3, 0.1, 4)
    assert config.grammar == 'root ::= "a"\n'
    assert result.runtime.model == "lib/m.gguf"


def test_a_profile_can_extend_the_bundled_one_that_it_hides(write):
    write("profiles/creative.yaml", "extends: creative\nmin_p: 0.2")
    config = resolve("creative").config
    assert (config.temperature, config.min_p) == (1.2, 0.2)


def test_shared_ancestors_are_read_once(write):
    write("p0.yaml", "top_k: 7")
    for level in range(1, 30):
        write(f"p{level}.yaml", f"extends: [p{level - 1}.yaml, ./p{level - 1}.yaml]")
    assert len(resolve("p29.yaml").provenance["top_k"].shadowed) == 1


@pytest.mark.parametrize(
    ("files", "code", "place"),
    [
        ({"a.yaml": "extends: b.yaml", "b.yaml": "\nextends: a"}, "extends_cycle", "b.yaml:2"),
        ({"a.yaml": "extends: a"}, "extends_cycle", "a.yaml:1"),
        ({"a.yaml": "extends: creativ"}, "unknown_profile", "a.yaml:1"),
        ({"a.yaml": "top_k: 1\ntop_pp: 1"}, "unknown_field", "a.yaml:2"),
        ({"a.yaml": "version: 2\nnew_field: 1"}, "unknown_version", "a.yaml:1"),
        ({"a.yaml": "# A list\n- top_k: 1"}, "not_a_map", "a.yaml:2"),
        ({"a.yaml": "limits:\n  temperature: {max: 0,7}"}, "unknown_rule", "a.yaml:2"),
        (
            {"a.yaml": "extends: p0.yaml"}
            | {f"p{n}.yaml": f"extends: p{n + 1}.yaml" for n in range(40)},
            "too_large",
            "p31.yaml:1",
        ),
    ],
)
def test_a_broken_profile_names_the_cause_and_the_line(write, files, code, place):
    for name, text in files.items():
        write(name, text)
    problem = problem_of(resolve, "a.yaml")
    assert (problem.code, problem.origin.source) == (code, place)
    assert problem.hint


def test_a_cycle_is_spelt_out(write):
    write("a.yaml", "extends: b.yaml")
    write("b.yaml", "extends: a")
    assert "a.yaml → b.yaml → a.yaml" in problem_of(resolve, "a.yaml").message


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"a.yaml": "extends: gone.yaml"}, "a.yaml:1.*gone.yaml"),
        ({"a.yaml": "temp: 1\ntemperature: 2"}, "a.yaml:2.*a.yaml:1"),
        ({"a.yaml": "samplers: [top_kk]"}, 'did you mean "top_k"'),
        ({"a.yaml": "grammar_file: gone.gbnf"}, "a.yaml:1.*gone.gbnf"),
        ({"a.yaml": "grammar_file: g.gbnf", "g.gbnf": "\n"}, "empty file"),
        ({"a.yaml": "grammar_file: g.gbnf", "g.gbnf": "\nroot ::= x"}, "g.gbnf:2:10"),
        ({"a.yaml": "json_schema_file: s.json", "s.json": '{\n"a": 1,}'}, "s.json:2:8"),
    ],
)
def test_a_bad_value_or_file_names_the_place_and_the_fix(write, files, says):
    for name, text in files.items():
        write(name, text)
    with pytest.raises(ConfigError, match=says):
        resolve("a.yaml")


@pytest.mark.parametrize("line", ["stop: ###", "stop:", "stop: null"])
def test_a_key_without_a_value_is_unset_with_a_notice(write, line):
    result = resolve([write("a.yaml", "stop: END"), write("b.yaml", line)])
    assert result.config.stop == ("END",)
    assert [(n.kind, n.code, n.field) for n in result.notices] == [("unset", "no_value", "stop")]


def test_false_clears_what_a_parent_set(write):
    assert resolve(write("a.yaml", "extends: no-e\ngrammar: false")).config.grammar is None
