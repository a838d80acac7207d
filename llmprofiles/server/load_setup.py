"""SHIM"""

from llmprofiles.core.layer import Setting
from llmprofiles.server.config_file import ServeArguments
from llmprofiles.server.config_file import load_config as load_setup  # SHIM

__all__ = ["Given", "load_setup"]


def Given(config: Setting | None = None, alone: bool = False) -> ServeArguments:  # SHIM: by hand
    return ServeArguments(config=config, file_only=alone)
