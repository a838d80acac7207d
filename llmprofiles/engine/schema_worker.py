"""SHIM"""

from llmprofiles.engine.constraints.worker import SCHEMA_SECONDS as MOST_SECONDS  # SHIM  # noqa
from llmprofiles.engine.constraints.worker import UNCHECKED as UNCHECKED  # SHIM
