"""SHIM"""

from llmprofiles.cli.output import named_notices as named_notices  # SHIM
