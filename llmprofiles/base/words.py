"""SHIM"""

from llmprofiles.base.errors import listed as listed  # SHIM
