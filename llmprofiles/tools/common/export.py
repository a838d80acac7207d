"""What every target is given, and what it gives back."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from llmprofiles.base.errors import Notice
from llmprofiles.core.limits import Limit
from llmprofiles.core.resolution import CallArguments, Resolution
from llmprofiles.core.stack import Stack
from llmprofiles.settings.fields import FIXED_AT_LOAD
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.common.translation import IN_FORMAT, LONG_WINDOW, Translation

ALWAYS = ("temperature", "top_k", "top_p", "min_p", "repeat_last_n")
"""Most tools have other defaults for these, and would not run the chain that we show."""


class Export(NamedTuple):
    text: str
    notices: tuple[Notice, ...]
    """Those of the kind `unsupported` are what the target cannot express."""
    side_files: dict[Path, str]
    """Files that `text` names, to be written beside it."""


@dataclass
class ExportTask:
    """One export of one resolution."""

    resolution: Resolution
    description: str | None = None
    output: Path | None = None
    sources: Collection[Path] = ()
    """The files that were read."""
    state_all: bool = False
    """No default is left to the target."""
    with_blocks: Stack | None = None
    """For a target that `keeps_blocks`: all layers, as `resolution` has none of their blocks."""

    def __post_init__(self) -> None:
        self._remarks: list[Notice] = []
        self._side_files: dict[Path, str] = {}

    @property
    def sets_context_size(self) -> bool:
        """Tell whether a layer set `n_ctx`. Our own default must not shrink the target's."""
        return any("n_ctx" in layer.settings for layer in self.resolution.stack.layers)

    def translate(self, tool: Tool, always: Collection[str] = ()) -> Translation:
        """Take all that someone set or that differs from our defaults, and the fields in `always`.

        `n_ctx` is never taken at its default. In `always`, it takes a model's own setting too.
        """
        resolution, fields = self.resolution, self.resolution.fields

        def is_stated(field: str) -> bool:
            layer = resolution.origin(field).layer
            if field in fields.runtime:
                return layer not in ("default", "model")
            is_default = (
                layer == "default" and resolution.value(field) == fields.built_in_defaults[field]
            )
            return self.state_all or not is_default

        values = {f: resolution.value(f) for f in fields.specs if f in always or is_stated(f)}
        if not self.sets_context_size:
            values.pop("n_ctx", None)
        translation = Translation(tool, resolution, values)
        if not self.sets_context_size:
            translation.context_size = resolution.stack.model.context_length or LONG_WINDOW
        if "model" in values:
            values["model"] = _portable_model(translation)
        return translation

    def translate_call(self, tool: Tool, always: Collection[str] = ()) -> Translation:
        """For one call to a model that is loaded. A blank that nobody chose is left out."""
        # The host shows this resolution as what runs, so the model's own penalty must not apply.
        translation = self.translate(tool, (*always, "repeat_penalty"))
        resolution = self.resolution
        values = translation.values
        for field, spec in resolution.fields.sampling.items():
            if spec.clearable and not values.get(field) and not resolution.origin(field).chosen:
                values.pop(field, None)
        for field in FIXED_AT_LOAD:
            if field in values and (field == "model" or field not in tool.keys):
                del values[field]
                lead = f"{field} ({resolution.origin(field).short}) is not among the arguments"
                self.remark(field, f"{lead}: take it from the result's runtime")
        translation.gaps.clear()
        return translation

    def finish_call(self, arguments: dict[str, Any], translation: Translation) -> CallArguments:
        """The limits have done their work on this request, so none is lost."""
        return CallArguments(arguments, self.finish("", translation, lost=()).notices)

    def remark(self, field: str | None, message: str, *, code: str | None = None) -> None:
        """Tell the user something about the target that loses no setting."""
        self._remarks.append(Notice("info", field, message, code=code))

    def file_holding(self, text: str, suffix: str) -> str | None:
        """The path of a file with `text` in it: a new one beside the output, or else a source."""
        if "\r" in text:  # It would be read back as a line end.
            return None
        if self.output is not None and (self.output.is_file() or not self.output.exists()):
            path = self.output.with_name(self.output.name + suffix)
            self._side_files[path] = text
            return os.path.abspath(path)
        return next((os.path.abspath(p) for p in self.sources if _holds(p, text)), None)

    def finish(
        self, text: str, translation: Translation, lost: Iterable[Limit] | None = None
    ) -> Export:
        """`lost` are the limits that `text` does not hold: all of them, unless it is given."""
        notices = translation.notices(placed=True)
        for limit in self.resolution.limits if lost is None else lost:
            lead = f"the limit on {limit.field} ({limit}, {limit.origin.short})"
            message = f"{lead} does not carry over: {translation.tool.title} has no limits"
            notices.append(Notice("unsupported", limit.field, message, limit.origin))
        return Export(text, (*notices, *self._remarks), self._side_files)


class Target(NamedTuple):
    """What `llmprof export --to NAME` writes."""

    name: str
    export: Callable[[ExportTask], Export]
    arguments: Callable[[ExportTask], CallArguments] | None = None
    """For `Resolution.export`."""
    keeps_blocks: bool = False


def json_text(value: Any, indent: int | None = None) -> str:
    """JSON in which only what a terminal or a line reader would act on is escaped."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


def number_text(number: float) -> str:
    return repr(number).removesuffix(".0")


def _portable_model(translation: Translation) -> str:
    model = ModelRef.of(translation.values["model"])
    if model.shown != model.name:
        translation.gap("model", "the credentials and the query of its URL are left out", IN_FORMAT)
    # Each target has its own idea of what a relative path starts from.
    return os.path.abspath(model.name) if model.kind == "path" else model.shown


def _holds(path: Path, text: str) -> bool:
    data = text.encode()  # The target would not undo a byte order mark or UTF-16, as we do.
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
