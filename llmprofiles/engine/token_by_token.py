"""SHIM"""

from llmprofiles.engine.generation import token_by_token as token_by_token  # SHIM
