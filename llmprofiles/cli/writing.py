"""SHIM"""

from llmprofiles.cli.commands import is_stdout as is_stdout  # SHIM
