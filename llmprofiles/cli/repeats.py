"""SHIM"""

from llmprofiles.cli.commands import LlmprofCommand as NoticingCommand  # noqa  # SHIM
