"""SHIM"""

from llmprofiles.server.check import dry_router as dry_router  # SHIM
