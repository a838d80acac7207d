"""This is what every folder of the package knows of our environment variables."""

from typing import NamedTuple

PREFIX = "LLMPROF_"
"""Our variables start with this, unless a host has a prefix of its own."""


class CachePlace(NamedTuple):
    """It says where the model cache is, and which variable moves it."""

    variable: str = f"{PREFIX}CACHE"
    folder: str | None = None
    """It is the variable's value, if an env file or a host gave one."""
