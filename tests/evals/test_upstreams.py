"""`--upstream` sends what the gateway would, and real servers obey it."""

from tests.conftest import llama_server, ollama_server
from tests.evals.conftest import rows_of


def test_a_limit_that_the_server_cannot_hold_stops_the_run(llmprof, cases, parrot):
    flags = ("--upstream-kind", "openai", "-m", "gpt", "--top-k", 5, "--lock", "top_k")
    result = llmprof("run", *cases({"prompt": "Hi"}), *parrot.flags, *flags)
    assert (result.exit_code, parrot.bodies) == (2, [])
    assert "cannot be enforced" in result.stderr


def test_the_system_prompt_and_the_servers_own_keys_are_sent(llmprof, cases, parrot):
    own = [{"role": "system", "content": "Own."}, {"role": "user", "content": "Ho"}]
    flags = ("--system-prompt", "Ours.", "--request", '{"id_slot": 1, "max_tokens": 3}')
    listed = cases({"prompt": "Hi"}, {"messages": own})
    llmprof("run", *listed, *parrot.flags, *flags, "--parallel", 1)
    assert [body["messages"][0]["content"] for body in parrot.bodies] == ["Ours.", "Own."]
    assert [(body["id_slot"], body["n_predict"]) for body in parrot.bodies] == [(1, 3)] * 2


def test_each_text_has_a_request_and_a_seed_of_its_own(llmprof, cases, parrot):
    flags = ("--with", "code", "--seeds", 2, "--lock", "seed", "--request", '{"n": 3}')
    result = llmprof("compare", *cases({"prompt": "Hi"}), *parrot.flags, *flags)
    assert sorted((body["seed"], body.get("n")) for body in parrot.bodies) == [(1, None), (2, None)]
    assert "n in --request is ignored" in result.stderr


def check_obeyed(llmprof, cases, *flags):
    listed = cases(*({"prompt": word, "expect": {"equals": '"owl"'}} for word in ("Hi", "Ho")))
    result = llmprof("run", *listed, *flags, "--json-schema", '{"const": "owl"}', "-n", 12)
    assert result.exit_code == 0, result.stderr
    assert [row["passed"] for row in rows_of(result.stdout)] == [True, True]
    result = llmprof("run", *listed, *flags, "--raw", "-n", 2, "--temp", 0)
    assert [row["n_tokens"] for row in rows_of(result.stdout)] == [2, 2]


def test_a_real_llama_server_runs_the_cases(llmprof, cases, model):
    with llama_server("-m", model, "-c", 512, "-np", 2) as url:
        check_obeyed(llmprof, cases, "--upstream", f"{url}/v1")


def test_a_real_ollama_runs_the_cases(llmprof, cases, model, folder, write):
    with ollama_server(folder) as (url, ollama):
        text = f"FROM {model}\nPARAMETER num_thread 1\nPARAMETER num_ctx 512\n"
        ollama("create", "small", "-f", write("Modelfile", text))
        check_obeyed(llmprof, cases, "--upstream", url, "--upstream-kind", "ollama")
