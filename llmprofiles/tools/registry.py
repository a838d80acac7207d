"""Every outside tool. Each module here has `PROVIDES`: its formats, targets and servers."""

from importlib import import_module

from llmprofiles.base.errors import check_choice
from llmprofiles.core.resolution import CallArguments, Resolution
from llmprofiles.tools.common.export import ExportTask, Target
from llmprofiles.tools.common.server import ServerKind
from llmprofiles.tools.common.source import Format

# Detection tries the formats in this order.
_HOMES = (
    "ollama",
    "llama_cpp.formats",
    "litellm",
    "tabby",
    "lmstudio",
    "sillytavern",
    "kobold",
    "openai",
    "vllm",
    "hf",
    "textgen",
    "llama_cpp_python",
    "plain_app",
)
_PROVIDED = [part for home in _HOMES for part in import_module(f"{__package__}.{home}").PROVIDES]

TOOL_FORMATS = {part.name: part for part in _PROVIDED if isinstance(part, Format)}
TARGETS = {part.name: part for part in _PROVIDED if isinstance(part, Target)}
SERVERS = {part.name: part for part in _PROVIDED if isinstance(part, ServerKind)}
DEFAULT_UPSTREAM = "llama.cpp"


def call_arguments(resolution: Resolution, target: str) -> CallArguments:
    calls = {name: found.arguments for name, found in TARGETS.items() if found.arguments}
    check_choice("the target", target, calls)
    return calls[target](ExportTask(resolution))
