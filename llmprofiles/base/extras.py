"""SHIM"""

from llmprofiles.base.errors import missing_extra as missing_extra  # SHIM
