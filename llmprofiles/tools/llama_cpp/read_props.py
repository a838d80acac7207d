"""SHIM"""

from llmprofiles.tools.llama_cpp.props import read_server_props as upstream_layer  # SHIM  # noqa: F401
from llmprofiles.tools.llama_cpp.props import unshown_fields as unshown_fields  # SHIM
