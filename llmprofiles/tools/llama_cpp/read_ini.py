"""SHIM"""

from llmprofiles.tools.llama_cpp.ini import detect as detect  # SHIM
from llmprofiles.tools.llama_cpp.ini import is_ini as is_ini  # SHIM
from llmprofiles.tools.llama_cpp.ini import presets as presets  # SHIM
