"""SHIM"""

from llmprofiles.core.layer import ModelInfo as ModelInfo  # SHIM
from llmprofiles.core.layer import Stack as Stack  # SHIM
from llmprofiles.core.layer import applied_once as applied_once  # SHIM
