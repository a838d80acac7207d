"""SHIM"""

from llmprofiles.settings.chain import PLAIN_PICKS as PLAIN_PICKS  # SHIM
from llmprofiles.settings.chain import STAGES as STAGES  # SHIM
from llmprofiles.settings.chain import Stage as Stage  # SHIM
from llmprofiles.settings.chain import is_dynamic as is_dynamic  # SHIM
from llmprofiles.settings.value_types import DEFAULT_ORDER as DEFAULT_ORDER  # SHIM
from llmprofiles.settings.value_types import LISTABLE as LISTABLE  # SHIM
from llmprofiles.settings.value_types import STAGE_LETTERS as STAGE_LETTERS  # SHIM
from llmprofiles.settings.value_types import STAGE_SPELLINGS as STAGE_SPELLINGS  # SHIM
