"""SHIM"""

from llmprofiles.tools.llama_cpp.gguf import add_sampling as add_sampling  # SHIM
from llmprofiles.tools.llama_cpp.gguf import read_gguf as read_gguf  # SHIM
