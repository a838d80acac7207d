"""SHIM"""

from llmprofiles.cli.profiles import save_and_report as save_profile  # SHIM
from llmprofiles.review.save import new_profile_path as path_for  # SHIM

__all__ = ["path_for", "save_profile"]  # SHIM
