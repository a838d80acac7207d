"""Limits hold in the text that the real model writes."""

import json


def write_words(engine_command, body, *flags):
    """Write with a choice between the two likeliest tokens at every step."""
    flags += ("--ignore-eos", "--top-p", 1, "--min-p", 0, "--top-k", 2, "-n", 24)
    request = json.dumps({"prompt": "Once upon a time"} | body)
    result = engine_command("run", "--format", "json", "--request", request, *flags)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["tokens"]


def test_a_lock_at_temperature_0_holds_against_xtc(engine_command):
    # With a threshold of 0, XTC removes the likelier of the two tokens whenever it acts.
    xtc = {"xtc_probability": 0.5, "xtc_threshold": 0}
    flags = ("--profile", "deterministic")
    greedy = write_words(engine_command, {}, *flags)
    for seed in (1, 2):
        body = xtc | {"seed": seed}
        assert write_words(engine_command, body, *flags) != greedy
        assert write_words(engine_command, body, *flags, "--lock", "temperature") == greedy


def test_a_floor_on_the_temperature_holds_against_a_cut_to_one_token(engine_command):
    # So hot that the two tokens are equally likely.
    flags = ("--temp", 1000, "--no-cache-prompt")
    floor = ("--limit", "temperature.min=1000")
    bodies = [{"top_k": 1, "seed": seed} for seed in (1, 2)]
    first, second = (write_words(engine_command, body, *flags) for body in bodies)
    assert first == second
    first, second = (write_words(engine_command, body, *flags, *floor) for body in bodies)
    assert first != second


def test_a_lock_on_ignore_eos_lets_the_model_end(engine_command):
    flags = ("--logit-bias", '[["<|im_end|>", 100]]', "-n", 3, "--format", "json")
    request = json.dumps({"prompt": "Hi", "logit_bias": [[2, False]]})
    free = engine_command("run", "--request", request, *flags)
    assert 2 not in json.loads(free.stdout)["tokens"]
    locked = engine_command("run", "--request", request, *flags, "--lock", "ignore_eos")
    assert json.loads(locked.stdout)["tokens"] == [2]
