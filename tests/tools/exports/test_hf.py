import json


def test_the_defaults_of_transformers_are_all_overridden(export):
    assert json.loads(export("hf").stdout) == {
        "do_sample": True,
        "temperature": 0.8,
        "top_k": 40,
        "top_p": 0.95,
        "min_p": 0.05,
    }


def test_a_greedy_config_holds_no_sampling_values(export):
    result = export("hf", "--strict", temperature=0, n_predict=9)
    expected = {"do_sample": False, "max_new_tokens": 9}
    assert json.loads(result.stdout) == expected


def test_biases_add_up_and_bans_are_suppressed(export):
    data = json.loads(export("hf", logit_bias=[[5, 1], [5, 0.5], [6, 2], [6, False]]).stdout)
    assert (data["sequence_bias"], data["suppress_tokens"]) == ([[[5], 1.5]], [6])


def test_the_order_is_reported_only_where_it_changes_the_result(export):
    assert "transformers runs temperature → top_k → top_p" in export("hf").stderr
    assert not export("hf", top_p=1, min_p=0, n_predict=9).stderr
    assert not export("hf", samplers="temperature;top_k;top_p;min_p", n_predict=9).stderr
