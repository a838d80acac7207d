"""Reads what a profile's file holds besides values, so that a rewrite can keep it."""

from bisect import bisect_right

from llmprofiles.parsing.table import Table
from llmprofiles.parsing.text import Text
from llmprofiles.parsing.yaml_file import comments_in
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.scalars import is_false, normal
from llmprofiles.sources.profile_writer import Styling


def read_styling(document: Table, text: Text, fields: FieldTable) -> Styling:
    files = {
        fields.file_keys[normal(key)]: str(value)
        for key, value in document.items()
        if normal(key) in fields.file_keys and value and not is_false(value)
    }
    return Styling(comments=_comments_by_key(document, text, fields), files=files)


def _comments_by_key(document: Table, text: Text, fields: FieldTable) -> dict[str, list[str]]:
    """Give each comment to the top-level key that it stands in, or that follows it."""
    if text.content.lstrip().startswith("{"):  # JSON has none.
        return {}
    names = {}
    for key, (span, _) in document.spans.items():
        name = normal(key)
        names[span.line] = fields.spellings.get(name) or fields.file_keys.get(name, name)
    key_lines = sorted(names)
    comments: dict[str, list[str]] = {}
    for line, comment in comments_in(text).items():
        keys_above = bisect_right(key_lines, line)
        if keys_above == 0:
            owner = ""
        elif text.lines[line - 1].startswith("#") and keys_above < len(key_lines):
            owner = names[key_lines[keys_above]]
        else:
            owner = names[key_lines[keys_above - 1]]
        comments.setdefault(owner, []).append(comment)
    return comments
