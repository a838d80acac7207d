"""SHIM"""

from llmprofiles.parsing.arguments import OWN_ARGUMENTS as OWN_ARGUMENTS  # SHIM
from llmprofiles.parsing.arguments import Word as Word  # SHIM
