"""SHIM"""

from llmprofiles.cli.profiles import save_and_report as save_profile  # noqa  # SHIM
from llmprofiles.review.save import new_profile_path as path_for  # noqa  # SHIM
