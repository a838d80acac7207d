"""The options of `run --cases` and `compare` that are refused, with the words of each refusal."""

import pytest

RUN = ("run", "--cases", "cases.jsonl")
COMPARE = ("compare", "--prompt", "x")
RANK = ("compare", "--cases", "cases.jsonl", "--with", "code")


@pytest.fixture
def refusal(llmprof, cases):
    """Return the one problem that a command stops at, before it has printed a result."""

    def refusal(args):
        cases({"prompt": "x"})
        result = llmprof(*args, input="")
        assert result.exit_code == 2
        assert result.stdout == ""
        [problem] = result.problems
        return problem

    return refusal


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        ((*RUN, "-o", "./cases.jsonl"), "output_is_input", "is the file of cases"),
        (("run", "--cases", "-"), "no_cases", "there are no cases"),
        (("run", "--prompt", "x", "--parallel", 2), "needs_option", "only with --cases"),
        ((*RUN, "--upstream-kind", "vllm"), "needs_option", "only with --upstream"),
        ((*RUN, "--upstream", "", "--cache-mib", 1), "conflicting_options", "embedded engine"),
        ((*RUN, "--upstream", ""), "bad_url", "--upstream"),
        (COMPARE, "nothing_to_compare", "nothing to compare"),
        ((*COMPARE, "--sweep", "temperature"), "empty_sweep", "has no values"),
        ((*COMPARE, "--sweep", "temprature=1"), "unknown_field", 'did you mean "temperature"'),
        ((*COMPARE, "--sweep", f"top_k={list(range(65))}"), "too_many_configs", "the limit is 64"),
        ((*COMPARE, "--with", "code", "--save-best", "b"), "needs_option", "only with --cases"),
        ((*RANK, "--force"), "needs_option", "only with --save-best"),
        ((*RANK, "-o", "-"), "conflicting_options", "name a file of its own"),
        ((*RANK, "--save-best", "b"), "nothing_expected", "no case expects"),
    ],
)
def test_options_that_cannot_act_are_refused(refusal, args, code, words):
    problem = refusal(args)
    assert problem.code == code
    assert words in str(problem)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("run", "--cases", "missing.jsonl"), "cannot read"),
        ((*RUN, "--prompt", "x"), "keep one"),
        ((*RUN, "--receipt", "r.json"), "one prompt"),
        ((*COMPARE, "--sweep", "top_p=0.5,2"), "from 0 to 1"),
        ((*COMPARE, "--sweep", "n_ctx=64,128"), "the model is loaded once"),
        ((*COMPARE, "--with", "creativ"), "creative"),
        ((*COMPARE, "--with", "code", "--html", "missing/report.html"), "cannot write"),
    ],
)
def test_the_checks_that_other_commands_make_apply_too(refusal, args, words):
    assert words in str(refusal(args))
