"""SHIM"""

from llmprofiles.sources.profile_file import merge_layers as merged  # SHIM  # noqa: F401
