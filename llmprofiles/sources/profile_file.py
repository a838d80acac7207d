"""One profile in our own format, read to a layer."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from llmprofiles.base.errors import ConfigError, Problem, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.conditions import Condition
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.table import DoubtfulText, Table
from llmprofiles.parsing.text import Text, error_at
from llmprofiles.settings.fields import PROFILE_KEYS, FieldTable
from llmprofiles.settings.scalars import (
    Invalid,
    is_blank,
    normal,
    read_integer,
    read_switch,
    read_text,
)
from llmprofiles.sources.blocks import read_blocks
from llmprofiles.sources.limit_rules import add_limits
from llmprofiles.sources.model import anchor_model

VERSION = 1
MAX_PARENTS = 64
MAX_NESTING = 8

_DECODED_IN_FLAGS = ("stop", "dry_sequence_breakers")
_FREE_TEXT = (*_DECODED_IN_FLAGS, "system_prompt", "penalty_prompt", "chat_template", "description")


class Profile(NamedTuple):
    layer: Layer
    extends: tuple[Setting, ...] = ()
    """The names and paths that it builds on, each with the place that gave it."""
    blocks: tuple[tuple[Condition, "Profile"], ...] = ()


def read_profile(document: Any, text: Text, path: Path, fields: FieldTable) -> Profile:
    """Read the `document` that `text`, the content of `path`, was parsed to."""
    if document is None:
        document = Table()
    if not isinstance(document, Table):
        first = next(n for n, line in enumerate(text.lines, 1) if line.strip()[:1] not in ("", "#"))
        message = f"a profile is a list of fields and values, not {quote(document)}"
        raise error_at(text.span(first), message, 'write lines such as "temperature: 0.7"')
    builder = LayerBuilder(fields, path.parent)
    builder.files.append(path)
    return read_table(document, builder)


def read_table(document: Table, builder: LayerBuilder, depth: int = 0) -> Profile:
    """`depth` is the number of blocks around it."""
    _check_version(document)
    fields = builder.fields
    description, extends, notices_unknown = None, (), False
    blocks: list[tuple[Condition, Profile]] = []
    for key, raw in document.items():
        name, origin = normal(key), document.origin(key)
        if name == "$schema":  # For editors.
            continue
        if (
            name not in fields.spellings
            and name not in fields.file_keys
            and name not in PROFILE_KEYS
        ):
            hint = fields.suggest(name, *PROFILE_KEYS) or fields.where_listed
            builder.fail(f"unknown field {quote(key)}", document.key_origin(key), name, hint)
        elif raw is None or (raw == "" and name in ("grammar", "json_schema")):
            _unset(builder, key, document.key_origin(key))
        elif name == "limits":
            add_limits(builder, raw, origin)
        elif name not in PROFILE_KEYS:
            field = fields.spellings.get(name, name)
            builder.set(field, raw, origin)
            _notice_doubts(builder, field, document.doubts.get(key, []))
        else:
            with builder.reading(name, origin):
                if name == "description":
                    description = read_text(raw).strip()
                    _notice_doubts(builder, name, document.doubts.get(key, []))
                elif name == "extends":
                    extends = _parents(raw, origin)
                elif name == "notice_unknown_model":
                    notices_unknown = read_switch(raw)
                elif name == "when":
                    blocks += _blocks(builder, raw, origin, depth + 1)
    anchor_model(builder)
    known = tuple(test for test, _ in blocks if notices_unknown and test.tests_model)
    return Profile(builder.build(description)._replace(known_models=known), extends, tuple(blocks))


def _blocks(
    builder: LayerBuilder, raw: Any, origin: Origin, depth: int
) -> Iterator[tuple[Condition, Profile]]:
    if depth > MAX_NESTING:
        raise Invalid(f"nests deeper than the limit of {MAX_NESTING} blocks", "flatten it")
    for condition, body in read_blocks(builder, raw, origin):
        inner = LayerBuilder(builder.fields, builder.folder)
        inner.files += builder.files[:1]  # The profile itself.
        with builder.reading("then", condition.origin):
            yield condition, read_table(body, inner, depth)


def _check_version(document: Table) -> None:
    """Stop at once on a later format, whose other keys would only give misleading errors."""
    for key, raw in document.items():
        if normal(key) == "version" and raw is not None:
            try:
                version = read_integer(raw)
            except Invalid:
                version = 0
            if version != VERSION:
                message = f"this release reads profile version {VERSION}, not {quote(raw)}"
                hint = "upgrade llmprofiles" if version > VERSION else f"write version: {VERSION}"
                raise ConfigError(Problem(message, document.origin(key), hint=hint))


def _unset(builder: LayerBuilder, key: str, origin: Origin) -> None:
    name = normal(key)
    message = f"{key} ({origin.short}) has no value, so it sets nothing"
    commented = origin.span and "#" in origin.span.text
    hint = "# starts a comment, so put such text in quotes" if commented else None
    builder.notice("unset", builder.fields.spellings.get(name, name), message, origin, hint)


def _notice_doubts(builder: LayerBuilder, field: str, doubts: list[DoubtfulText]) -> None:
    """Tell of texts that YAML reads otherwise than they were probably meant."""
    for doubt in doubts:
        origin = Origin.at(doubt.span)
        if doubt.escape and field in _DECODED_IN_FLAGS:
            message = (
                f"{field} ({origin.short}) holds {doubt.escape} as plain characters, "
                "since YAML decodes escapes only in double quotes"
            )
            hint = f'write "{doubt.escape}", or "\\{doubt.escape}" if you mean the backslash'
            builder.notice("adjusted", field, message, origin, hint, code="undecoded_escape")
        elif _may_be_cut(field, doubt):
            message = (
                f"{field} ({origin.short}) ends at {quote(doubt.text[-30:])}, "
                "since YAML starts a comment at a # after a space"
            )
            hint = "put the text in quotes, with or without the rest of the line"
            builder.notice("adjusted", field, message, origin, hint, code="cut_at_comment")


def _may_be_cut(field: str, doubt: DoubtfulText) -> bool:
    if doubt.comment is None or doubt.text.lower() == "false":
        return False
    if field in _FREE_TEXT:
        # Nobody puts two spaces into a sentence, but many do before a comment.
        return not re.match(r"\s{2,}#(\s|$)", doubt.comment)
    # Comments are common in these, but not without a space after the #.
    return field in ("json_schema", "grammar") and bool(re.match(r" #\S", doubt.comment))


def _parents(raw: Any, origin: Origin) -> Any:
    names = raw if isinstance(raw, list | tuple) else [raw]
    if len(names) > MAX_PARENTS:
        raise Invalid(f"has {len(names)} entries, and the limit is {MAX_PARENTS}")
    if any(map(is_blank, names)):
        raise Invalid("has an empty entry", "give a profile's name or path")
    return tuple(Setting(read_text(name), origin) for name in names)
