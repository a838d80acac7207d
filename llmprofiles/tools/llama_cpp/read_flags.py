"""SHIM"""

from llmprofiles.tools.llama_cpp.flags import VARIABLES_START as VARIABLES_START  # SHIM
from llmprofiles.tools.llama_cpp.flags import Option as Option  # SHIM
from llmprofiles.tools.llama_cpp.flags import add_options as add_options  # SHIM
from llmprofiles.tools.llama_cpp.flags import is_flag as is_flag  # SHIM
from llmprofiles.tools.llama_cpp.flags import is_known_flag as is_known_flag  # SHIM
from llmprofiles.tools.llama_cpp.flags import read_options as read_options  # SHIM
from llmprofiles.tools.llama_cpp.flags import read_variables as read_variables  # SHIM
