"""The long lines of a systemd unit or a Dockerfile, which a `\\` carries on."""

import re
from collections.abc import Iterator

from llmprofiles.parsing.table import too_many
from llmprofiles.parsing.text import Text
from llmprofiles.settings.value_types import MAX_VALUES

_FILLED = re.compile(r"\S[^\n]*+")


def whole_lines(text: Text, between: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """Each line with its offset. What `between` matches turns to spaces, so nothing moves."""
    content = between.sub(lambda found: " " * len(found[0]), text.content)
    for count, line in enumerate(_FILLED.finditer(content)):
        if count == MAX_VALUES:
            raise too_many(text.span_at(line.start()))
        yield line.start(), line[0].rstrip()
