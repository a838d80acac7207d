"""SHIM"""

from llmprofiles.server.router import Offer as Offer  # SHIM
