"""SHIM"""

from llmprofiles.cli.commands import key_env_option as key_env_option  # SHIM
from llmprofiles.cli.commands import key_place as key_place  # SHIM
from llmprofiles.cli.commands import read_key as read_key  # SHIM
