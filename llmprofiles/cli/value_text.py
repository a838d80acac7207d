"""SHIM"""

from llmprofiles.cli.views.config import value_text as value_text  # SHIM
