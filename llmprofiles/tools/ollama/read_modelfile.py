"""SHIM"""

from llmprofiles.tools.ollama.modelfile import is_dockerfile as is_dockerfile  # SHIM
from llmprofiles.tools.ollama.modelfile import stored_layer as stored_layer  # SHIM
from llmprofiles.tools.ollama.modelfile import upstream_layer as upstream_layer  # SHIM
