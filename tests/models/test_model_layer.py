import json

import pytest

from llmprofiles import Resolver
from llmprofiles.models import convert
from llmprofiles.models.fetch import fetch_model
from llmprofiles.tools.llama_cpp.gguf import read_gguf
from tests.conftest import http_json, llama_server
from tests.fields import TABLE
from tests.models.builders import checkpoint, write_checkpoint, write_gguf

# Each key, a value that is not the default, and the field that it sets.
KEYS = {
    "sequence": ("temp;top_k;min-p;nucleus", "samplers"),
    "temp": (0.6, "temperature"),
    "top_k": (20, "top_k"),
    "top_p": (0.9, "top_p"),
    "min_p": (0.01, "min_p"),
    "xtc_probability": (0.3, "xtc_probability"),
    "xtc_threshold": (0.2, "xtc_threshold"),
    "penalty_last_n": (32, "repeat_last_n"),
    "penalty_repeat": (1.05, "repeat_penalty"),
    "mirostat": (2, "mirostat"),
    "mirostat_tau": (4.5, "mirostat_tau"),
    "mirostat_eta": (0.15, "mirostat_eta"),
}
EXPECTED = {field: value for value, field in KEYS.values()}
EXPECTED["samplers"] = ["temperature", "top_k", "min_p", "top_p"]


@pytest.fixture
def gguf_with(folder):
    def make(context=8192, **sampling):
        metadata = {f"general.sampling.{key}": value for key, value in sampling.items()}
        metadata |= {"llama.context_length": context, "tokenizer.chat_template": "{{ own }}"}
        write_gguf(folder / "m.gguf", metadata)
        return "m.gguf"

    return make


@pytest.mark.peer
def test_every_key_sets_its_field_as_llama_server_does(folder, resolved, monkeypatch):
    def add_every_key(writer, generation):
        adders = {str: writer.add_string, int: writer.add_int32, float: writer.add_float32}
        for key, (value, _) in KEYS.items():
            adders[type(value)](f"general.sampling.{key}", value)

    monkeypatch.setattr(convert, "_add_sampling", add_every_key)
    convert.convert(write_checkpoint(folder), folder / "m.gguf")
    ours = resolved("--model", "m.gguf")
    assert {field: ours["sampling"][field] for field in EXPECTED} == EXPECTED
    assert ours["notices"] == []
    with llama_server("-m", folder / "m.gguf", "-c", 64, "--no-warmup") as url:
        theirs = http_json(f"{url}/props")["default_generation_settings"]["params"]
    for field, value in EXPECTED.items():
        assert theirs[field] == pytest.approx(value), field


def test_the_model_is_above_the_defaults_and_below_a_profile(gguf_with, write, resolved):
    write("bot.yaml", f"model: {gguf_with(temp=0.6, top_k=20)}\ntop_k: 5\n")
    provenance = resolved("--profile", "bot.yaml")["provenance"]
    assert provenance["temperature"]["source"] == "m.gguf:general.sampling.temp"
    assert provenance["temperature"]["layer"] == "model"
    shadowed = [(entry["layer"], entry["value"]) for entry in provenance["top_k"]["shadowed"]]
    assert shadowed == [("model", 20), ("default", 40)]


def test_props_shows_the_models_values_template_and_context(gguf_with, llmprof):
    props = json.loads(llmprof("props", "--model", gguf_with(context=2048, temp=0.6)).stdout)
    settings = props["default_generation_settings"]
    assert (settings["params"]["temperature"], settings["n_ctx"]) == (0.6, 2048)
    assert props["chat_template"] == "{{ own }}"


def test_no_model_defaults_leaves_out_the_values_but_not_the_context(gguf_with, resolved):
    result = resolved("--model", gguf_with(context=2048, temp=0.6), "--no-model-defaults")
    assert (result["sampling"]["temperature"], result["runtime"]["n_ctx"]) == (0.8, 2048)


@pytest.mark.parametrize(
    ("own", "flags", "expected"),
    [(2048, [], 2048), (8192, [], 4096), (8192, ["-c", "0"], 8192), (2048, ["-c", "512"], 512)],
)
def test_n_ctx_is_4096_or_the_models_own_if_smaller(gguf_with, resolved, own, flags, expected):
    assert resolved("--model", gguf_with(context=own), *flags)["runtime"]["n_ctx"] == expected


def test_a_context_longer_than_the_models_own_shows_as_it_runs(gguf_with, resolved):
    result = resolved("--model", gguf_with(context=2048), "-c", "9999")
    assert result["runtime"]["n_ctx"] == 2048
    assert [(n["kind"], n["field"]) for n in result["notices"]] == [("adjusted", "n_ctx")]


def test_a_models_value_outside_a_limit_is_clamped(gguf_with, resolved):
    result = resolved("--model", gguf_with(temp=1.5), "--limit", "temperature.max=1")
    assert result["sampling"]["temperature"] == 1


def test_a_bad_value_names_its_key_and_the_way_round_it(gguf_with, llmprof):
    result = llmprof("resolve", "--model", gguf_with(top_p=1.5), "--top-p", "0.5")
    assert result.exit_code == 2
    assert "m.gguf:general.sampling.top_p" in result.stderr
    assert "--no-model-defaults" in result.stderr
    assert llmprof("resolve", "--model", "m.gguf", "--no-model-defaults").exit_code == 0


def test_what_cannot_be_read_is_left_out_with_a_notice(gguf_with, resolved):
    model = gguf_with(temperature=0.1, top_k=[1, 2], top_p="", sequence="TopK;infill", min_p="0.2")
    result = resolved("--model", model)
    assert (result["sampling"]["samplers"], result["sampling"]["min_p"]) == (["top_k"], 0.2)
    assert [(notice["kind"], notice["field"]) for notice in result["notices"]] == [
        ("unknown_key", None),
        ("unset", "top_p"),
        ("unsupported", "samplers"),
        ("unsupported", "top_k"),
    ]


def test_a_file_that_is_no_model_is_an_error_where_it_was_named(write, llmprof):
    write("m.gguf", "<html>")
    result = llmprof("props", env={"LLMPROF_MODEL": "m.gguf"})
    assert result.exit_code == 2
    assert "LLMPROF_MODEL: m.gguf is an HTML page" in result.stderr


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("/private/place/m.gguf", "the model m.gguf (--model) does not exist"),
        ("acme/tiny:Q8_0", "acme/tiny:Q8_0 (--model) is not downloaded yet"),
        ("http://me:s3cret@{host}/m.gguf?key=s3cret", "/m.gguf (--model) is not downloaded yet"),
    ],
)
def test_a_model_that_is_not_at_hand_gets_a_notice_and_no_download(hub, resolved, name, said):
    result = resolved("--model", name.format(host=hub.url.removeprefix("http://")))
    (notice,) = result["notices"]
    assert said in notice["message"]
    assert "s3cret" not in json.dumps(result)
    assert hub.requests == []


def test_a_cached_model_is_at_hand_unless_it_is_damaged(hub):
    hub.repos["acme/tiny"] = checkpoint({"generation_config.json": {"temperature": 0.3}})
    path = fetch_model("acme/tiny")
    result = Resolver.load(env={}, cli={"model": "acme/tiny"}).resolve()
    assert (result.config.temperature, list(result.notices)) == (0.3, [])
    path.write_bytes(b"GGUF")
    (notice,) = Resolver.load(env={}, cli={"model": "acme/tiny"}).resolve().notices
    assert notice.code == "model_not_at_hand"


def test_the_run_that_downloads_a_model_already_uses_its_values(hub, llmprof):
    hub.repos["acme/tiny"] = checkpoint({"generation_config.json": {"temperature": 0}})
    command = ["run", "-", "--model", "acme/tiny", "-n", 8, "-t", 1, "--format", "json"]
    first, second = (json.loads(llmprof(*command, input="Hi").stdout) for _ in range(2))
    assert first["resolution"]["chain"] == ["greedy"]
    assert (first["resolution"], first["tokens"]) == (second["resolution"], second["tokens"])


def test_a_gguf_reads_as_a_profile_too(gguf_with, folder):
    (setting,) = read_gguf(folder / gguf_with(temp=0.6), TABLE).settings.values()
    assert (setting.value, setting.origin.layer) == (0.6, "profile")
    (notice,) = read_gguf(folder / gguf_with(), TABLE).notices
    assert notice.message.startswith("m.gguf holds no sampling values")
