"""SHIM"""

from llmprofiles.cli.views.config import config_rows as config_rows  # SHIM
