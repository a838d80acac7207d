"""SHIM"""

from tests.tools.strategies import settings as settings  # SHIM
