"""The fields that Ollama has, and its key for each."""

from llmprofiles.settings.scalars import words
from llmprofiles.tools.common.tool import Tool, order, same

OPTIONS = {
    **same("temperature top_k top_p min_p typical_p repeat_penalty repeat_last_n"),
    **same("presence_penalty frequency_penalty seed stop"),
    "n_predict": "num_predict",
    "n_keep": "num_keep",
    "n_ctx": "num_ctx",
}
"""This maps fields to a request's `options`, which are also a Modelfile's parameters."""

MACHINE_OPTIONS = {"n_batch": "num_batch", "n_threads": "num_thread", "n_gpu_layers": "num_gpu"}
"""These options fit a model to one machine. They are exported, but never imported."""

LOADING_OPTIONS = {
    OPTIONS["n_ctx"],
    *MACHINE_OPTIONS.values(),
    *words("main_gpu numa low_vram f16_kv use_mmap use_mlock draft_num_predict"),
}
"""These options take effect when Ollama loads a model."""

FIELD_OF_OPTION = {OPTIONS["n_keep"]: "n_keep", "penalize_newline": "penalize_nl"}
"""This maps the options whose names are no alias of a field to their fields."""

BESIDE_OPTIONS = {
    "json_schema": "format",
    "n_probs": "top_logprobs",
    "reasoning": "think",
    "reasoning_effort": "think",
}
"""This maps fields to keys at the top of a request. A Modelfile cannot hold them."""

TOOL = Tool(
    title="Ollama",
    keys=OPTIONS | MACHINE_OPTIONS | BESIDE_OPTIONS,
    defaults={"top_p": 0.9, "min_p": 0.0},
    ranges={"n_probs": (0, 20)},
    order=order("penalties top_k typ_p top_p min_p temperature"),
    lacks={
        "grammar": "Ollama takes a JSON Schema with a request, but never GBNF",
        "chat_template": "a Modelfile's template is written in Go's syntax, not Jinja",
        "reasoning_budget": "Ollama has no budget for thinking",
        "context_shift": "Ollama decides by itself when to shift",
    },
    before={(0, 32, 10): {"repeat_penalty": 1.1}},
    refuses_from={(0, 34, 1): "typical_p"},
    efforts=("low", "medium", "high", "max"),
    efforts_before={(0, 22, 0): ("low", "medium", "high")},
)
