"""Layered, validated sampling settings for language models: what it shows is what runs.

The public API is `__all__` here, in `llmprofiles.engine` and in `llmprofiles.asgi`.
Every other module is internal.
"""

from llmprofiles.config import RuntimeConfig, SamplingConfig
from llmprofiles.errors import ConfigError, EngineError, Error, Notice, Problem
from llmprofiles.origin import Origin
from llmprofiles.provenance import Provenance
from llmprofiles.resolution import Resolution
from llmprofiles.resolver import Resolver

__all__ = [
    "ConfigError",
    "EngineError",
    "Error",
    "Notice",
    "Origin",
    "Problem",
    "Provenance",
    "Resolution",
    "Resolver",
    "RuntimeConfig",
    "SamplingConfig",
]
