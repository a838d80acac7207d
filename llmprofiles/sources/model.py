"""SHIM"""

from llmprofiles.sources.stack import read_model as read_model  # SHIM
