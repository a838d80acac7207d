"""The targets of `llmprof export`."""

from collections.abc import Callable

from llmprofiles.exporters import (
    env,
    hf,
    llama_cpp_python,
    llama_ini,
    llama_server,
    ollama,
    openai,
    profile,
    vllm,
)
from llmprofiles.exporters.job import Export, Job

TARGETS: dict[str, Callable[[Job], Export]] = {
    "profile": profile.export,
    "env": env.export,
    "llama-server": llama_server.export,
    "llama-ini": llama_ini.export,
    "ollama": ollama.export,
    "openai": openai.export,
    "vllm": vllm.export,
    "hf": hf.export,
    "llama-cpp-python": llama_cpp_python.export,
}
