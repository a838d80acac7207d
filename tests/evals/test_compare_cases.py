import json
import math
import random
import subprocess
import sys

import pytest

from llmprofiles.evals.chance import interval, p_value
from tests.server.playground.browser import HOSTILE, PHONE, chromium

SWEEP = ("--sweep", "temp=1.5,0.5", "--seeds", 2)
IN_TWO_ORDERS = [{"properties": {key: {} for key in keys}} for keys in ("ab", "ba")]


@pytest.fixture
def compare(llmprof, cases, parrot):
    """Of 12 cases, a hot config fails the first `hard`."""

    def compare(*args, hard, prefix=""):
        def answer(prompt, body):
            return f"{prefix}no" if body["temperature"] > 1 and int(prompt[-2:]) < hard else "yes"

        parrot.answer = answer
        lines = ({"id": f"{prefix}{n}", "prompt": f"{prefix}{n:02}"} for n in range(12))
        flags = cases(*(line | {"expect": {"equals": "yes"}} for line in lines))
        return llmprof("compare", *flags, *parrot.flags, *args)

    return compare


def test_configs_are_ranked_on_the_same_seeds(compare, parrot):
    data = json.loads(compare(*SWEEP, "--format", "json", hard=8).stdout)
    hot, cold = data["variants"]
    assert [(v["rank"], v["passed"], v["total"]) for v in (hot, cold)] == [(2, 8, 24), (1, 24, 24)]
    assert cold["interval"] == pytest.approx([0.7575, 1], abs=1e-4)
    assert (data["best"], data["could_be_chance"], hot["p_value"]) == (
        cold["name"],
        False,
        2 / 2**8,
    )
    assert [s["seed"] for s in hot["samples"]] == [s["seed"] for s in cold["samples"]]
    assert len({body["seed"] for body in parrot.bodies}) == 24
    assert (data["model"]["name"], data["cases"]["count"]) == ("stub.gguf", 12)


@pytest.mark.parametrize(
    ("hard", "words"), [(0, "no winner"), (3, "could be chance"), (8, "clear lead")]
)
def test_the_table_says_whether_the_lead_could_be_chance(compare, hard, words):
    output = compare(*SWEEP, hard=hard).stdout
    assert words in output
    assert "24/24" in output.splitlines()[1]
    assert ("differ on" in output) == bool(hard)


@pytest.mark.parametrize(
    ("flags", "runs"),
    [
        (("--sweep", "temp=0,1.5", "--sweep", "top_k=0,5"), 3),
        (("--sweep", "dry_base=1.5,2"), 1),
        (("--sweep", "dry_base=1.5,2", "--dry-multiplier", 1), 2),
        (("--sweep", "seed=1,100"), 2),
        (("--sweep", f"json_schema={json.dumps(IN_TWO_ORDERS)}"), 2),
        (("--sweep", "mirostat=1,2", "--temp", 1, "--upstream-kind", "vllm"), 1),
    ],
)
def test_no_run_is_spent_on_a_field_that_cannot_act(compare, parrot, flags, runs):
    result = compare(*flags, "--seeds", 1, "--format", "json", hard=0)
    variants = json.loads(result.stdout)["variants"]
    assert len(parrot.bodies) == 12 * runs
    assert result.stderr.count("cannot act") == len(variants) - runs
    assert [v["total"] for v in variants] == [12] * len(variants)


def test_a_value_that_is_left_to_the_server_is_not_taken_for_off(compare, parrot, write):
    write("left.yaml", "temperature: 1\n")
    write("off.yaml", "temperature: 1\ntop_p: 1\n")
    flags = ("--with", "left.yaml", "--with", "off.yaml", "--upstream-kind", "vllm")
    compare(*flags, "--seeds", 1, hard=0)
    assert {body.get("top_p") for body in parrot.bodies} == {None, 1}


def test_only_the_report_needs_the_engines_extra(cases, parrot):
    absent = dict.fromkeys(("llama_cpp", "numpy", "jinja2"))
    program = f"import sys; sys.modules.update({absent})\nimport llmprofiles.__main__"
    command = [sys.executable, "-c", program, "compare", *cases({"prompt": "Hi"}), *parrot.flags]
    command += ["--with", "code"]
    refused = subprocess.run([*command, "--html", "r.html"], capture_output=True, text=True)
    assert (refused.returncode, parrot.bodies) == (1, [])
    assert refused.stderr.startswith("error: --html needs the [run] extra")
    assert subprocess.run(command, capture_output=True).returncode == 0


def test_a_finished_file_gives_the_same_ranking_without_running(compare, parrot):
    args = (*SWEEP, "-o", "out.jsonl", "--format", "json")
    first = compare(*args, hard=3).stdout
    assert compare(*args, hard=12).stdout == first
    assert len(parrot.bodies) == 48


def test_the_best_is_saved_as_a_profile(compare, parrot, resolved):
    args = (*SWEEP, "--top-k", 7, "-m", "a/b:8b", "--save-best", "best", "--format", "json")
    assert json.loads(compare(*args, hard=8).stdout)["best"] == "temperature=0.5"
    saved = resolved("--profile", "best")
    assert (saved["sampling"]["temperature"], saved["sampling"]["top_k"]) == (0.5, 7)
    assert saved["provenance"]["model"]["layer"] == "default"
    assert "--force" in compare(*args, hard=8).stderr
    assert len(parrot.bodies) == 48


@pytest.mark.parametrize(("answer", "words"), [("no", "none is saved"), (400, "answered 400")])
def test_no_best_is_saved_if_nothing_passed(llmprof, cases, parrot, answer, words):
    parrot.answer = lambda *_: answer
    flags = cases({"prompt": "Hi", "expect": {"equals": "yes"}})
    result = llmprof("compare", *flags, *parrot.flags, *SWEEP, "--save-best", "best")
    assert (result.exit_code, words in result.stderr) == (1, True)
    assert llmprof("resolve", "--profile", "best").exit_code == 2


def test_the_report_draws_the_rates_and_keeps_text_as_text(compare, folder):
    compare(*SWEEP, "--html", "report.html", hard=6, prefix=HOSTILE)
    with chromium() as browser:
        page = browser.new_context(**PHONE).new_page()
        page.goto((folder / "report.html").as_uri())
        best, other = (bar.bounding_box()["width"] for bar in page.locator(".bar").all())
        assert other / best == pytest.approx(0.5, abs=0.01)
        assert page.locator("details").count() == 6
        assert page.locator("details").first.inner_text().count(HOSTILE) == 3
        assert page.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]


def test_the_engine_ranks_configs_and_skips_what_its_template_cannot_use(engine_command, cases):
    flags = cases(*({"prompt": word, "expect": {"equals": "yes"}} for word in ("Hi", "Ho")))
    grammars = json.dumps(['root ::= "no"', 'root ::= "yes"'])
    sweeps = ("--sweep", f"grammar={grammars}", "--sweep", "reasoning_effort=low,high")
    result = engine_command("compare", *flags, *sweeps, "--seeds", 2, "--format", "json")
    data = json.loads(result.stdout)
    assert [v["passed"] for v in data["variants"]] == [0, 0, 4, 4]
    assert [bool(v["same_as"]) for v in data["variants"]] == [False, True, False, True]
    assert len(data["model"]["sha256"]) == 64


def test_cases_given_as_one_prompt_get_a_notice(engine_command, cases):
    file = cases({"prompt": "Hi"}, {"prompt": "Ho"})[1]
    result = engine_command("compare", file, "--with", "code", "-n", 0, "--seeds", 1)
    assert "all of cases.jsonl is taken as one prompt" in result.stderr


def test_the_p_value_is_the_sign_tests_where_each_case_has_one_seed():
    for wins, losses in ((9, 1), (70, 45)):
        exact = (
            2 * sum(math.comb(wins + losses, k) for k in range(losses + 1)) / 2 ** (wins + losses)
        )
        assert p_value([1] * wins + [-1] * losses + [0] * 5) == pytest.approx(exact, rel=0.02)


def test_the_figures_keep_their_word_though_seeds_of_a_case_agree():
    dice, claims, covered = random.Random(1), 0, 0
    for _ in range(400):
        one, other = ([5 * (dice.random() < 0.6) for _ in range(30)] for _ in "ab")
        claims += p_value(a - b for a, b in zip(one, other, strict=True)) < 0.05
        low, high = interval(sum(one) / 150, 30)
        covered += low <= 0.6 <= high
    assert claims <= 20
    assert covered >= 372
