"""SHIM"""

from llmprofiles.parsing.yaml_file import salvage as salvage  # SHIM
