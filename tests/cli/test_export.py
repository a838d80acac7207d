import json
import os
import shlex

import pytest

from llmprofiles.cli.export import TARGETS

GRAMMAR = 'root ::= word\nword ::= "a"\n'


def test_the_output_is_not_replaced_without_force(llmprof, write):
    path = write("out.yaml", "mine")
    refused = llmprof("export", "--to", "profile", "--temp", 0.5, "-o", path.name)
    assert (refused.exit_code, path.read_text()) == (2, "mine")
    assert refused.codes == ["file_exists"]
    forced = llmprof("export", "--to", "profile", "--temp", 0.5, "-o", path.name, "--force")
    assert (forced.stdout, path.read_text()) == ("", "version: 1\ntemperature: 0.5\n")


@pytest.mark.parametrize("output", [".", "missing/out.yaml"])
def test_an_output_that_cannot_be_written_is_one_error(llmprof, folder, output):
    result = llmprof("export", "--to", "profile", "-o", output, "--force")
    assert (result.exit_code, len(result.stderr.splitlines()), os.listdir(folder)) == (2, 1, [])


def test_strict_writes_nothing_and_names_every_loss(llmprof, folder):
    flags = ["--dry-multiplier", 1, "--lock", "seed"]
    result = llmprof("export", "--to", "ollama", "--strict", "-o", "Modelfile", *flags)
    assert (result.exit_code, os.listdir(folder)) == (2, [])
    assert set(result.codes) == {"setting_lost"}
    assert {"dry_multiplier", "seed"} <= {problem.field for problem in result.problems}
    assert "error: dry_multiplier 1.0 (--dry-multiplier) does not carry over" in result.stderr
    assert "error: the limit on seed (locked, --lock)" in result.stderr


def test_strict_also_counts_what_was_lost_on_the_way_in(llmprof, write):
    write("wild.yaml", "top_a: 0.5\ntemperature: 0.7\n")
    assert llmprof("export", "--to", "profile", "-p", "wild.yaml").exit_code == 0
    result = llmprof("export", "--to", "profile", "-p", "wild.yaml", "--strict")
    assert (result.exit_code, result.codes) == (2, ["setting_lost"])
    assert result.problems[0].field == "top_a"


@pytest.mark.parametrize("target", TARGETS)
def test_limits_are_written_or_reported(llmprof, target):
    result = llmprof("export", "--to", target, "--limit", "temperature.max=1")
    assert ("temperature: {max: 1}" in result.stdout) == (target == "profile")
    assert ("LLMPROF_LIMIT=temperature.max=1" in result.stdout) == (target == "env")
    assert ("the limit on temperature" in result.stderr) == (target not in ("profile", "env"))


@pytest.mark.parametrize("target", TARGETS)
def test_a_password_in_the_models_url_is_never_written(llmprof, target):
    result = llmprof("export", "--to", target, "-m", "https://me:hunter2@models.invalid/a.gguf")
    assert result.exit_code == 0
    assert "hunter2" not in result.output


def test_a_setting_without_effect_is_no_loss(llmprof):
    result = llmprof("export", "--to", "openai", "--strict", "--temp", 0, "--top-k", 5)
    assert json.loads(result.stdout)["temperature"] == 0


def test_the_request_is_the_top_layer(llmprof):
    result = llmprof("export", "--to", "env", "--temp", 1, "--request", '{"temperature": 0.1}')
    assert result.stdout == "export LLMPROF_TEMPERATURE=0.1\n"


def test_a_token_cap_is_a_cap_again_as_a_variable(llmprof, write):
    assert llmprof("export", "--to", "env", "-n", 9, "--strict").exit_code == 0
    write("bot.yaml", "n_predict: 9")
    assert "it also caps requests" in llmprof("export", "--to", "env", "-p", "bot.yaml").stderr


def test_without_model_defaults_nothing_is_left_to_the_model(llmprof):
    words = shlex.split(llmprof("export", "--to", "llama-server", "--no-model-defaults").stdout)
    assert {"--samplers", "--mirostat-ent", "--xtc-threshold"} <= set(words)


@pytest.mark.parametrize(
    ("model", "flag", "base"),
    [
        ("owner/Tiny-GGUF:Q4_K_M", "--hf-repo", "hf.co/owner/Tiny-GGUF:Q4_K_M"),
        ("llama3.2", "--model", "llama3.2"),
    ],
)
def test_a_model_is_named_as_the_target_names_it(llmprof, model, flag, base):
    assert llmprof("export", "--to", "llama-server", "-m", model).stdout.startswith(
        f"{flag} {model}"
    )
    assert llmprof("export", "--to", "ollama", "-m", model).stdout.startswith(f"FROM {base}\n")


def test_a_relative_model_still_leads_to_its_file_from_another_folder(llmprof, resolved, folder):
    (folder / "out").mkdir()
    llmprof("export", "--to", "profile", "-m", "tiny.gguf", "-o", "out/bot.yaml")
    assert resolved("-p", "out/bot.yaml")["runtime"]["model"] == str(folder / "tiny.gguf")


def test_a_preset_names_the_grammars_own_file_or_says_that_it_cannot(llmprof, write):
    path = write("a.gbnf", GRAMMAR)
    named = llmprof("export", "--to", "llama-ini", "--strict", "--grammar-file", "a.gbnf")
    assert f"grammar-file = {path}\n" in named.stdout
    typed = llmprof("export", "--to", "llama-ini", "--grammar", GRAMMAR)
    assert "grammar" not in typed.stdout
    assert "with -o it gets a file of its own" in typed.stderr


def test_a_side_file_is_not_replaced_without_force_either(llmprof, write, folder):
    path = write("m.ini.gbnf", "mine")
    result = llmprof("export", "--to", "llama-ini", "--grammar", GRAMMAR, "-o", "m.ini")
    assert (result.exit_code, path.read_text(), os.listdir(folder)) == (2, "mine", [path.name])


def test_a_grammar_too_long_for_an_argument_goes_in_a_file(llmprof, folder):
    grammar = GRAMMAR + "#" * 140_000
    llmprof("export", "--to", "llama-server", "--grammar", grammar, "-o", "flags")
    assert f"--grammar-file {folder}/flags.gbnf" in (folder / "flags").read_text()
    assert (folder / "flags.gbnf").read_text() == grammar
