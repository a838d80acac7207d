"""SHIM"""

from llmprofiles.settings.value_types import FrozenDict as FrozenDict  # SHIM
from llmprofiles.settings.value_types import FrozenList as FrozenList  # SHIM
from llmprofiles.settings.value_types import thaw as thaw  # SHIM
