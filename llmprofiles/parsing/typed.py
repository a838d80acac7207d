"""SHIM"""

from llmprofiles.parsing.arguments import read_typed as read_typed  # SHIM
from llmprofiles.parsing.arguments import repeats as repeats  # SHIM
