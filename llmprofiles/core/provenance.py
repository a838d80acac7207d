"""SHIM"""

from llmprofiles.core.resolution import Provenance as Provenance  # SHIM
