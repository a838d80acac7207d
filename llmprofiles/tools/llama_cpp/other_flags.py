"""SHIM"""

from llmprofiles.tools.llama_cpp.tool import is_other_flag as is_other  # SHIM  # noqa: F401
