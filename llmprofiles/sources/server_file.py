"""SHIM"""

from llmprofiles.sources.server_options import SECTIONS as SECTIONS  # SHIM
from llmprofiles.sources.server_options import TOP_KEYS as TOP_KEYS  # SHIM
from llmprofiles.sources.server_options import is_server_file as is_server_file  # SHIM
