"""The embedded engine: a `Runner` generates text with exactly the settings of a resolution."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from llmprofiles.base.errors import missing_extra

if TYPE_CHECKING:
    from llmprofiles.engine.batch import Batch
    from llmprofiles.engine.generation import Candidate, Chunk, Generation, Token
    from llmprofiles.engine.preview import Preview
    from llmprofiles.engine.receipt import Receipt
    from llmprofiles.engine.runner import Replay, Runner, model_path, replay

__all__ = [
    "Batch",
    "Candidate",
    "Chunk",
    "Generation",
    "Preview",
    "Receipt",
    "Replay",
    "Runner",
    "Token",
    "model_path",
    "replay",
]

# Each export loads on first use, so that reading a receipt needs no llama.cpp.
_MODULE_OF_EXPORT = {
    "Batch": "batch",
    "Candidate": "generation",
    "Chunk": "generation",
    "Generation": "generation",
    "Preview": "preview",
    "Receipt": "receipt",
    "Replay": "runner",
    "Runner": "runner",
    "Token": "generation",
    "model_path": "runner",
    "replay": "runner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f"{__name__}.{_MODULE_OF_EXPORT[name]}")
    except ModuleNotFoundError as error:
        raise missing_extra("running a model", "run", error.name) from error
    return getattr(module, name)
