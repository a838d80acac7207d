"""SHIM"""

from llmprofiles.engine.constraints.process import SchemaProcess as SchemaProcess  # SHIM
