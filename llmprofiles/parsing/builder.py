"""Collects one input into a `Layer`, and everything wrong with it into one error."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llmprofiles.base.errors import ConfigError, Notice, NoticeKind, Problem, did_you_mean, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.limits import Limit
from llmprofiles.parsing.constraints import check_constraint
from llmprofiles.parsing.json_file import load_json
from llmprofiles.parsing.text import Text, read_file
from llmprofiles.settings.fields import OTHER_IN_SLOT, FieldTable
from llmprofiles.settings.foreign_names import FOREIGN_STAGES
from llmprofiles.settings.scalars import Invalid, is_false, normal, read_text, read_wide_integer
from llmprofiles.settings.stages import LISTABLE, STAGE_SPELLINGS
from llmprofiles.settings.thinking import as_meant
from llmprofiles.settings.value_types import DRAW_A_SEED, split_stages

NEEDS_MORE = frozenset({"seed", "model", *OTHER_IN_SLOT})
"""The fields for which a value of the right type and range is not yet enough."""


class LayerBuilder:
    def __init__(self, fields: FieldTable, folder: Path | None = None) -> None:
        """Paths in the input are relative to `folder`, or else to the working folder."""
        self.fields = fields
        self.folder = folder
        self.settings: dict[str, Setting] = {}
        self.limits: list[Limit] = []
        self.notices: list[Notice] = []
        self.problems: list[Problem] = []
        self.files: list[Path] = []
        self.template_arguments: dict[str, Any] = {}

    def notice(
        self,
        kind: NoticeKind,
        field: str | None,
        message: str,
        origin: Origin,
        hint: str | None = None,
        *,
        code: str | None = None,
    ) -> None:
        message = f"{message}; {hint}" if hint else message
        self.notices.append(Notice(kind, field, message, origin, hint, code))

    def fail(
        self,
        message: str,
        origin: Origin,
        field: str | None = None,
        hint: str | None = None,
        *,
        code: str = "invalid",
    ) -> None:
        self.problems.append(Problem(message, origin, field, hint, code))

    @contextmanager
    def reading(self, field: str, origin: Origin) -> Iterator[None]:
        """Record what the block raises about `field`, and carry on with the rest of the input."""
        try:
            yield
        except Invalid as error:
            self.fail(f"{field} {error.reason}", origin, field, error.hint)
        except ConfigError as error:
            self.problems += error.problems

    def set(self, key: str, raw: Any, origin: Origin) -> None:
        """Set a field, or a file key. A second, different value for one field is an error."""
        key, raw = as_meant(key, raw)
        if (setting := self.read(key, raw, origin)) is None:
            return
        field = self.fields.file_keys.get(key, key)
        earlier = self.settings.setdefault(field, setting)
        if earlier.value != setting.value:
            message = (
                f"{field} is {quote(setting.value)} here, "
                f"but {quote(earlier.value)} at {earlier.origin.source}"
            )
            self.fail(message, origin, field, "keep one of them")

    def replace(self, key: str, raw: Any, origin: Origin) -> None:
        """As `set`, but the later value wins, with a notice, as on a command line."""
        key, raw = as_meant(key, raw)
        if (setting := self.read(key, raw, origin)) is None:
            return
        field = self.fields.file_keys.get(key, key)
        earlier = self.settings.get(field)
        if earlier and earlier.value != setting.value and not earlier.origin.implied:
            self.overruled(field, earlier, setting)
        self.settings[field] = setting

    def overruled(self, field: str, loser: Setting, winner: Setting) -> None:
        message = (
            f"{field} is given twice: {quote(winner.value)} ({winner.origin.short}) "
            f"wins over {quote(loser.value)} ({loser.origin.short})"
        )
        self.notice("conflict", field, message, loser.origin)

    def read(self, key: str, raw: Any, origin: Origin) -> Setting | None:
        """Validate one value without setting it. None means that a problem was recorded."""
        field, file = key, None
        try:  # Not `reading`: requests come this way, and it would double their cost.
            if key in self.fields.file_keys:
                field = self.fields.file_keys[key]
                if not (is_false(raw) and self.fields.specs[field].clearable):
                    file = self._file(field, raw, origin)
                    raw = load_json(file) if field == "json_schema" else file.content
            value = self.fields.validate(field, raw)
            if field in NEEDS_MORE:
                value = self._check_further(field, raw, value, origin, file)
        except Invalid as error:
            self.fail(f"{key} {error.reason}", origin, field, error.hint)
        except ConfigError as error:
            self.problems += error.problems
        else:
            return Setting(value, origin)
        return None

    def known_stages(self, raw: Any, origin: Origin) -> Any:
        """`samplers` without the names that are not ours, for inputs that only warn of those."""
        try:
            names = dict.fromkeys(split_stages(raw))
        except Invalid:
            return raw  # Setting it reports the fault.
        for name in names:
            lead = f"{quote(name)} in {origin.short} is left out"
            if normal(name) in STAGE_SPELLINGS:
                continue
            if normal(name) in FOREIGN_STAGES:
                self.notice("unsupported", "samplers", f"{lead}: it is another engine's", origin)
            else:
                hint = did_you_mean(normal(name), LISTABLE) or "there is no such stage"
                self.notice("unknown_key", "samplers", f"{lead}: {hint}", origin)
        return [name for name in names if normal(name) in STAGE_SPELLINGS]

    def build(self, description: str | None = None) -> Layer:
        grammar, schema = self.settings.get("grammar"), self.settings.get("json_schema")
        if grammar and schema and grammar.value is not None and schema.value is not None:
            message = f"json_schema and grammar ({grammar.origin.source}) fill one slot"
            self.fail(message, schema.origin, "json_schema", "set only one of them")
        if self.problems:
            raise ConfigError(*self.problems)
        return Layer(
            self.settings,
            tuple(self.limits),
            tuple(self.notices),
            description,
            tuple(self.files),
            self.template_arguments,
        )

    def _file(self, field: str, raw: Any, origin: Origin) -> Text:
        name = os.path.expanduser(read_text(raw))
        path = (self.folder or Path()) / name
        self.files.append(path)
        text = read_file(path, f"{field} file", origin)
        if not text.content.strip():
            raise Invalid(f"names an empty file, {text.name}", "fill it, or drop the setting")
        return text

    def _check_further(
        self, field: str, raw: Any, value: Any, origin: Origin, file: Text | None
    ) -> Any:
        if field == "seed":
            if (wide := read_wide_integer(raw)) not in (value, DRAW_A_SEED):
                message = f"seed {quote(wide)} ({origin.short}) is folded to 32 bits: {value}"
                self.notice("adjusted", field, message, origin)
        elif field == "model":
            return os.path.expanduser(value)
        elif value is not None and (problem := check_constraint(field, value, origin, file)):
            raise ConfigError(problem)
        return value
