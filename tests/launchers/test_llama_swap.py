"""What llama-swap forces on every request is forced here too."""

CONFIG = """
models:
  chat:
    cmd: llama-server --port ${PORT} --temp 0.9 --n-predict 9
    filters:
      setParams: {temperature: 0.3, "seed?": 2}
"""


def test_a_request_changes_only_what_llama_swap_would_let_it(write, resolved):
    write("swap.yaml", CONFIG)
    resolution = resolved(
        "-p", "swap.yaml", request={"temperature": 1, "seed": 5, "max_tokens": 20}
    )
    sampling = resolution["sampling"]
    assert (sampling["temperature"], sampling["seed"], sampling["n_predict"]) == (0.3, 5, 20)
