"""`llmprof run`, and the prompt that it shares with `preview` and `compare`."""

import json
import os
import pty
import signal
import subprocess
import time

import psutil
import pytest

from llmprofiles import Resolver
from llmprofiles.engine import Runner
from tests.conftest import LLMPROF

HAIKU = "Please write a Haiku about the sun rising in the morning."
STORY = "Once upon a time, there was a"


@pytest.fixture
def engine_command(llmprof, model):
    """Run a command that loads the test model."""

    def engine_command(name, *args, **options):
        return llmprof(name, "-m", model, "-t", 1, "-c", 512, *args, **options)

    return engine_command


@pytest.fixture
def run(engine_command, write):
    def run(*args, prompt=HAIKU):
        return engine_command("run", write("prompt.txt", prompt).name, "--seed", 1, *args)

    return run


@pytest.fixture
def start(model, write):
    def start(*args, prompt=STORY, stdout=subprocess.PIPE):
        command = [LLMPROF, "run", write("prompt.txt", prompt), "--raw", "-m", model, "-t", "1"]
        return subprocess.Popen([*command, *args], stdout=stdout, stderr=subprocess.PIPE)

    return start


def test_a_profiles_grammar_holds_also_when_the_request_sends_a_blank_one(run):
    flags = ("--profile", "no-e", "-n", 32, "--logit-bias", "0-100", "--logit-bias", "2-100")
    plain = run(*flags)
    assert len(plain.stdout) > 30
    assert not set(plain.stdout) & set("eE")
    assert run(*flags, "--request", '{"grammar":""}').stdout == plain.stdout


def test_the_json_profile_gives_json(run):
    flags = ("--logit-bias", '[["{}", 100]]', "-n", 4)
    assert run(*flags).stdout == "{}" * 4 + "\n"
    assert isinstance(json.loads(run("--profile", "json", *flags).stdout), dict)


def test_a_request_cannot_pass_the_cap(run):
    greedy = ("-n", 16, "--ignore-eos", "--request", '{"max_tokens":500}')
    result = run(*greedy, "--format", "json", "--n-probs", 2)
    data = json.loads(result.stdout)
    assert (len(data["tokens"]), data["finish_reason"], data["seed"]) == (16, "length", 1)
    assert [notice["kind"] for notice in data["resolution"]["notices"]] == ["limited"]
    assert "notice: n_predict 500" in result.stderr
    assert [sorted(top[1]) for top in data["probabilities"]] == [["id", "prob", "text"]] * 16
    assert data["timings"]["predicted_per_second"] > 0
    refused = run(*greedy, "--on-limit", "reject")
    assert (refused.exit_code, refused.stdout) == (2, "")


def test_a_prompt_reads_the_same_however_it_was_saved(run, engine_command, model):
    settings = {"model": model, "n_threads": 1, "n_ctx": 512, "seed": 1, "n_predict": 4}
    resolution = Resolver.load(env={}, cli=settings).resolve()
    with Runner(resolution.runtime) as runner:
        expected = runner.generate(f"One.\n{STORY}", resolution).wait().text + "\n"
    assert run("--raw", "-n", 4, prompt=f"One.\r\n{STORY}\r\n".encode("utf-16")).stdout == expected
    piped = engine_command("run", "-", "--raw", "-n", 4, "-s", 1, input=f"\ufeffOne.\n{STORY}")
    assert piped.stdout == expected


def test_white_space_at_the_end_is_no_part_of_a_message(run, folder):
    run("-n", 0, "--receipt", "receipt.json", prompt="Hi \n\n")
    assert json.loads((folder / "receipt.json").read_text())["prompt"]["text"] == "Hi"


def test_what_text_output_would_hide_gets_a_notice(run):
    flags = ("--raw", "-c", 12, "--n-probs", 2, "--system-prompt", "Hi", "--ignore-eos")
    result = run(*flags, prompt=STORY)
    messages = {notice.code: notice.message for notice in result.notices}
    assert messages["raw_prompt"] == "system_prompt (--system-prompt) has no effect under --raw"
    assert messages["needs_json_format"] == "n_probs shows only with --format json"
    assert messages["context_full"].endswith("the text is cut short; raise n_ctx (-c)")


@pytest.mark.parametrize(
    ("args", "prompt", "complaint"),
    [
        ((), " \n", "prompt.txt: "),
        ((), b"caf\xe9", "save the file as UTF-8"),
        ((), "word " * 600, "prompt.txt: the prompt has 6"),
        (("--grammar", "root ::= missing"), HAIKU, "--grammar: bad grammar"),
        (("--logit-bias", "99999+1"), HAIKU, "--logit-bias: logit_bias: this model has no token"),
        (("-m", "missing.gguf"), HAIKU, "-m: "),
        (("--receipt", "missing/receipt.json"), HAIKU, "--receipt: "),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_exits_2_with_its_place(run, args, prompt, complaint):
    result = run(*args, prompt=prompt)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_a_closed_pipe_ends_the_run_quietly(start):
    with start("--ignore-eos") as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_ctrl_c_ends_a_stream_quietly_and_leaves_no_process_or_receipt(start, folder):
    with start("--grammar", "root ::= .{2000}", "--receipt", "receipt.json") as process:
        process.stdout.read(1)
        (worker,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)
    assert not worker.is_running()
    assert not (folder / "receipt.json").exists()


def test_ctrl_c_during_a_long_prompt_ends_quietly(start):
    with start("-b", "4096", prompt="word " * 4000) as process:
        watched = psutil.Process(process.pid)
        while watched.cpu_times().user < 2.5:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(), process.returncode) == (b"", b"", 130)


def test_a_terminal_gets_escapes_spelt_out_and_a_pipe_gets_them_as_they_are(start, run):
    grammar = ("--grammar", r'root ::= "a\x1B[2J\tb"')
    assert run(*grammar).stdout_bytes == b"a\x1b[2J\tb\n"
    ours, theirs = pty.openpty()
    with start(*grammar, stdout=theirs) as process:
        assert process.wait() == 0
    assert os.read(ours, 100) == b"a\\x1b[2J\tb\r\n"
    os.close(ours)
    os.close(theirs)


def test_a_prompt_may_come_inline_or_in_the_request(engine_command, folder):
    def read(*args):
        done = engine_command("run", "-n", 1, "--receipt", "r.json", *args, input="Hi")
        return json.loads((folder / "r.json").read_text())["prompt"], done.codes

    messages = json.dumps({"messages": [{"role": "user", "content": "Hi"}]})
    assert read("--prompt", "Hi") == read("-") == read("--request", messages)
    assert read("--request", '{"prompt": "Hi"}') == read("--raw", "--prompt", "Hi")
    prompt, codes = read("--prompt", "Other", "--request", messages)
    assert (prompt["text"], codes) == ("Other", ["prompt_ignored"])
    assert engine_command("preview", "--prompt", "Hi").exit_code == 0
    sweep = ("--sweep", "seed=1,2", "-n", 1, "--html", "a.html")
    assert engine_command("compare", "--request", messages, *sweep).exit_code == 0


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["Why is the sky blue?"], "prompt_as_file"),
        (["Why? " * 100], "prompt_as_file"),
        ([], "no_prompt"),
        (["--prompt", "Why", "not"], "two_prompts"),
        (["--prompt", " "], "empty_prompt"),
        (["--request", '{"messages": "Hi"}'], "invalid"),
    ],
)
def test_a_missing_prompt_is_refused(llmprof, args, code):
    result = llmprof("run", *args)
    assert (result.exit_code, result.codes) == (2, [code])


def test_a_truncated_model_is_put_down_to_its_flag(llmprof, model, write):
    with open(model, "rb") as file:
        write("cut.gguf", file.read(8_000_000))
    (problem,) = llmprof("run", "--prompt", "Hi", "-m", "cut.gguf").problems
    assert (problem.field, problem.origin.source) == ("model", "-m")


@pytest.mark.parametrize(
    "args",
    [("run", "--prompt", "Hi"), ("preview", "--prompt", "Hi"), ("chat",)],
    ids=lambda args: args[0],
)
def test_the_settings_are_resolved_once(engine_command, monkeypatch, args):
    requests = []
    resolve = Resolver.resolve

    def counting(resolver, request=None):
        requests.append(request)
        return resolve(resolver, request)

    monkeypatch.setattr(Resolver, "resolve", counting)
    assert engine_command(*args, "--request", '{"n_predict": 1}', input="").exit_code == 0
    assert requests == [{"n_predict": 1}]
