"""SHIM"""

from llmprofiles.sources.detection import is_our_server_file as is_our_servers  # SHIM  # noqa
