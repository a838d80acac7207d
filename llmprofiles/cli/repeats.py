"""SHIM"""

from llmprofiles.cli.commands import LlmprofCommand as NoticingCommand  # SHIM

__all__ = ["NoticingCommand"]  # SHIM
