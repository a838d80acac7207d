"""`llmprof resolve`, `explain`, `props` and `schema`."""

import json

import yaml

from tests.conftest import ROOT


def test_the_table_shows_what_was_set_where_and_what_it_replaced(llmprof):
    assert llmprof("resolve", "--profile", "creative", "--temp", "0.9").stdout == (
        "temperature  0.9   --temp                   replaces 1.2 (creative.yaml:3)\n"
        "top_k        off   bundled/creative.yaml:5\n"
        "top_p        off   bundled/creative.yaml:6\n"
        "min_p        0.08  bundled/creative.yaml:4\n"
        "\n"
        "chain  min_p 0.08 → temperature 0.9 → draw\n"
    )


def test_all_shows_every_field(llmprof, resolved):
    lines = llmprof("resolve", "--all").stdout.splitlines()[:-2]
    assert [line.split()[0] for line in lines] == list(resolved()["provenance"])


def test_json_and_yaml_hold_the_same_and_notices_go_to_stderr(llmprof, resolved):
    args = ["-n", "64", "--stop", "no", "--min-p", "1e-7", "--request", '{"max_tokens": 500}']
    result = llmprof("resolve", "--format", "yaml", *args)
    shown = resolved(*args)
    assert yaml.safe_load(result.stdout) == shown
    assert result.stderr == f"notice: {shown['notices'][0]['message']}\n"
    assert shown["provenance"]["n_predict"] == {
        "layer": "request",
        "source": "max_tokens",
        "shadowed": [
            {"layer": "cli", "source": "-n", "value": 64},
            {"layer": "default", "source": "built-in", "value": -1},
        ],
        "limited": {"requested": 500, "source": "-n"},
    }


def test_explain_shows_every_layer_the_limit_and_the_effect(llmprof):
    args = ["-p", "precise", "--top-k", "9", "--mirostat", "2", "--limit", "top_k.max=50"]
    lines = [
        " ".join(line.split()) for line in llmprof("explain", "Top-K", *args).stdout.split("\n")
    ]
    assert lines[3:6] == [
        "cli 9 --top-k in use",
        "profile 20 bundled/precise.yaml:3 shadowed",
        "default 40 built-in shadowed",
    ]
    assert "limit at most 50 (--limit); clamps requests" in lines
    assert "in effect no: mirostat replaces every stage but temperature" in lines
    assert "set with --top-k, LLMPROF_TOP_K" in lines


def test_explain_shows_what_a_request_asked_for_beyond_a_limit(llmprof):
    args = ("--limit", "top_k.max=50", "--request", '{"top_k": 90}')
    lines = llmprof("explain", "top_k", *args).stdout.splitlines()
    assert "requested  90, which breaks the limit of --limit" in lines
    assert "in effect  yes" in lines


def test_props_shows_what_resolves_in_both_shapes(llmprof, write, resolved):
    write("g.gbnf", 'root ::= "a"')
    args = ["-c", "1024", "--grammar-file", "g.gbnf", "-n", "9", "--penalty-prompt", "[1, 2]"]
    text = llmprof("props", *args).stdout
    props = json.loads(text)
    settings = props["default_generation_settings"]
    assert settings["params"] == resolved(*args)["sampling"] | {"max_tokens": 9}
    assert (settings["n_ctx"], settings["params"]["grammar"]) == (1024, 'root ::= "a"')
    assert props["limits"] == {"n_predict": {"max": 9, "on_violation": "clamp", "sources": ["-n"]}}
    assert '"temperature": 0.8,' in text
    old = json.loads(llmprof("props", "--shape", "2024", "-sys", "Hi", *args).stdout)
    flat = old["default_generation_settings"]
    assert flat.items() >= (settings["params"] | {"n_ctx": 1024}).items()
    assert (flat["penalty_prompt_tokens"], flat["use_penalty_prompt_tokens"]) == ([1, 2], True)
    assert (old["system_prompt"], flat["model"]) == ("Hi", props["model_path"])


def test_schema_prints_the_published_file(llmprof):
    assert llmprof("schema").stdout == (ROOT / "schemas/profile.schema.json").read_text()
    assert json.loads(llmprof("schema", "props").stdout)["title"] == "llmprofiles props"
