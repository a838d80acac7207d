"""Our own format: small, tidy YAML that reads back exactly."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from llmprofiles.base.errors import printable
from llmprofiles.core.conditions import Condition
from llmprofiles.core.layer import Layer
from llmprofiles.core.limits import Limit, combine
from llmprofiles.core.resolution import Resolution
from llmprofiles.parsing.yaml_file import ESCAPE
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.model_ref import without_secrets
from llmprofiles.sources.merged_profile import merged
from llmprofiles.sources.profile_file import VERSION, Profile
from llmprofiles.tools.common.export import Export, ExportTask
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.common.translation import IN_FORMAT, Gap

_WIDTH = 100
_WORDS = re.compile(r"[A-Za-z$][\w$/.-]*(?: [\w/.(),;'-]+)*", re.ASCII)
_TYPED_WORDS = frozenset({"true", "false", "null", "yes", "no", "on", "off", "y", "n"})


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Only plain words go without quotes, since each field reads bare text in its own way."""
        style: str | None = "'" if data.isprintable() and {'"', "\\"} & set(data) else '"'
        if _WORDS.fullmatch(data) and data.lower() not in _TYPED_WORDS:
            style = None
        elif ESCAPE.search(data) and "::=" not in data:
            style = '"'  # In single quotes, it would look like an escape that was meant as one.
        elif "\n" in data.strip() and data.replace("\n", "").isprintable():
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def export(task: ExportTask) -> Export:
    translation = task.translate(Tool("a profile", {}))
    resolution = task.resolution
    limits = resolution.limits
    for field in dict.fromkeys(limit.field for limit in limits):
        if len({limit.reject for limit in limits if limit.field == field}) > 1:
            reason = "its limits become one, which refuses a request that breaks any of them"
            translation.gaps.append(Gap(field, reason, IN_FORMAT))
    stack = task.with_blocks or resolution.stack
    whole = merged([*stack.layers, Layer(resolution.asked)], reject=stack.reject)
    text = profile_text(
        resolution.fields, translation.values, description=task.description, limits=limits, of=whole
    )
    return task.finish(text, translation, lost=())


@dataclass(frozen=True, kw_only=True)
class Styling:
    """What a person wrote in a profile besides its values, for when it is written again."""

    comments: Mapping[str, list[str]]
    """The comments of each top-level key. `""` has those that stand above all keys."""
    files: Mapping[str, str]
    """For a field whose text stands in a file of its own, that file as the profile names it."""


_NO_STYLING = Styling(comments={}, files={})


def profile_text(
    fields: FieldTable,
    values: Mapping[str, Any],
    *,
    description: str | None = None,
    limits: Iterable[Limit] = (),
    comment: str | None = None,
    extends: str | list[str] | None = None,
    of: Profile | None = None,
    styling: Styling = _NO_STYLING,
) -> str:
    """A profile that sets exactly `values`, which are validated, and has the blocks `of` one."""
    parts = [f"# {printable(line)}".rstrip() + "\n" for line in (comment or "").splitlines()]
    head = {"version": VERSION, "description": description, "extends": extends}
    entries = _entries(fields, head, values, tuple(limits), of or Profile(Layer()))
    for field, file in styling.files.items():
        entries[field] = _entry(f"{field}_file", file)
    for key, lines in styling.comments.items():
        comments = "".join(f"{line}\n" for line in lines)
        if key in entries:
            entries[key] = comments + entries[key]
        else:
            parts.append(comments)
    return "".join([*parts, *entries.values()])


def _entries(
    fields: FieldTable,
    head: dict[str, Any],
    values: Mapping[str, Any],
    limits: tuple[Limit, ...],
    of: Profile,
) -> dict[str, str]:
    """Write each top-level key with its value."""
    plain = head | {f: _written(fields, f, values[f]) for f in fields.specs if f in values}
    plain["notice_unknown_model"] = bool(of.layer.known_models) or None
    entries = {key: _entry(key, value) for key, value in plain.items() if value is not None}
    if rules := _rules(fields, limits):
        lines = [f"  {field}: {_flow(rule)}\n" for field, rule in rules.items()]
        entries["limits"] = "".join(["limits:\n", *lines])
    if of.blocks:
        blocks = [_block(fields, condition, block) for condition, block in of.blocks]
        entries["when"] = "".join(["when:\n", *blocks])
    return entries


def _block(fields: FieldTable, condition: Condition, block: Profile) -> str:
    layer = block.layer
    parents = [parent.value for parent in block.extends]
    head = {"description": layer.description, "extends": parents or None}
    values = {field: setting.value for field, setting in layer.settings.items()}
    body = "".join(_entries(fields, head, values, layer.limits, block).values())
    start = f"  - if: {_flow(condition.written())}\n    then:"
    if not body:
        return f"{start} {{}}\n"
    return f"{start}\n" + textwrap.indent(body, " " * 6, lambda line: line != "\n")


def changed_values(resolution: Resolution) -> dict[str, Any]:
    """Each field that someone set, or that differs from its default."""
    fields = resolution.fields
    return {
        field: value
        for field in fields.specs
        if (value := resolution.value(field)) is not None
        and (value != fields.defaults[field] or resolution.provenance[field].layer != "default")
    }


def _written(fields: FieldTable, field: str, value: Any) -> Any:
    if fields.specs[field].clearable and value in (None, ()):
        return False
    if field == "model":
        return without_secrets(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e9:
        return int(value)
    return thaw(value)


def _rules(fields: FieldTable, limits: tuple[Limit, ...]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for field in dict.fromkeys(limit.field for limit in limits):
        limit = combine([limit for limit in limits if limit.field == field])
        rules = {key: rule for key, rule in limit.rules().items() if rule != "clamp"}
        rules |= {
            key: _written(fields, field, rules[key]) for key in ("min", "max") if key in rules
        }
        if limit.allowed is not None:
            rules["allowed"] = [_written(fields, field, choice) for choice in limit.allowed]
        found[field] = "locked" if rules == {"locked": True} else rules
    return found


def _entry(key: str, value: Any) -> str:
    if isinstance(value, list | dict) and len(line := f"{key}: {_flow(value)}") <= _WIDTH:
        return f"{line}\n"
    return _dump({key: value}, None if isinstance(value, list | dict) and value else False)


def _flow(value: Any) -> str:
    return _dump([value], True).strip()[1:-1]


def _dump(data: Any, flow: bool | None) -> str:
    if flow is None and not any(isinstance(item, list | dict) for item in _members(data)):
        flow = False  # A long list of strings reads best with one on each line.
    text: str = yaml.dump(
        data,
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=math.inf,
    )
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


def _members(entry: dict[str, Any]) -> Iterable[Any]:
    (value,) = entry.values()
    return value.values() if isinstance(value, dict) else value
