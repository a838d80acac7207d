"""What all readers of other tools' presets share.

Each key of a file is taken, known not to matter, or reported.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from llmprofiles.base.errors import ConfigError, Problem, did_you_mean, masked, printable, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.table import Table
from llmprofiles.settings import thinking
from llmprofiles.settings.chain import STAGES
from llmprofiles.settings.foreign_names import FOREIGN_SAMPLERS, foreign_is_off
from llmprofiles.settings.scalars import (
    Bare,
    Invalid,
    is_blank,
    json_scalar,
    normal,
    read_integer,
    read_switch,
)
from llmprofiles.tools.common.source import MOST_SUGGESTIONS, Source
from llmprofiles.tools.common.tool import Tool, version_text

MAX_UNKNOWN_KEYS = 200

LONGEST_KEY = 80
"""A message shows at most this many characters of a key."""

_UNWRITABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")
_SIGN_OF_EXPANSION = re.compile(r"[$%!`(<]")
_RANDOMIZING_FIELDS = ("temperature", "dynatemp_range", "typical_p", "xtc_probability", "mirostat")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One key as a file spells it, with its value."""

    key: str
    value: Any
    origin: Origin
    """The value stands here."""
    key_origin: Origin
    """The key stands here."""

    @classmethod
    def at(cls, origin: Origin, key: str, value: Any = None) -> "Entry":
        """Return an entry whose key and value stand in one place."""
        return cls(key=key, value=value, origin=origin, key_origin=origin)

    def with_key(self, key: str) -> "Entry":
        """Return the entry under another key, in the same place."""
        return replace(self, key=key)

    def with_value(self, value: Any) -> "Entry":
        """Return the entry with another value, in the same place."""
        return replace(self, value=value)

    @property
    def name(self) -> str:
        """Return the key in its normal spelling: in lower case, and with underscores."""
        return normal(self.key)

    @property
    def label(self) -> str:
        """Return the key and its place, as a message shows them."""
        return f"{printable(masked(self.key[:LONGEST_KEY]))} ({self.origin.short})"

    @property
    def prose(self) -> str | None:
        """Return the value as a profile's description, or None if it holds no text."""
        if not isinstance(self.value, str):
            return None
        return _UNWRITABLE_CHARACTER.sub("", self.value).strip() or None


def entries(table: Mapping[str, Any], origin: Origin | None = None) -> list[Entry]:
    """Return the entries of a file's table, or of a plain mapping, which all stand at `origin`."""
    if isinstance(table, Table):
        return [
            Entry(key=key, value=value, origin=table.origin(key), key_origin=table.key_origin(key))
            for key, value in table.items()
        ]
    assert origin is not None
    return [Entry.at(origin, key, value) for key, value in table.items()]


def by_name(all_entries: Iterable[Entry]) -> dict[str, Entry]:
    """Map the name of each entry to the last entry that has it."""
    return {entry.name: entry for entry in all_entries}


def filled_entries(all_entries: Iterable[Entry], names: Collection[str]) -> dict[str, Entry]:
    """Map each of `names` to its entry. Those that are absent or blank are left out."""
    wanted = [entry for entry in all_entries if entry.name in names]
    return by_name(entry for entry in wanted if not is_blank(entry.value))


def description_in(entry: Entry | None) -> str | None:
    """Return the description that an optional entry holds."""
    if entry is None:
        return None
    return entry.prose


def read_list(value: Any) -> list[Any]:
    """Return `value`, which must be a list. Raises `Invalid`."""
    if not isinstance(value, list):
        raise Invalid(f"must be a list, not {quote(value)}")
    return value


def bans_as_false(biases: Any) -> Any:
    """Return logit biases with each ban as `false`. JSON holds minus infinity as null or text."""
    if not isinstance(biases, list):
        return biases
    return [_ban_as_false(item) for item in biases]


def _ban_as_false(item: Any) -> Any:
    bans = (None, "-inf", -math.inf)
    if isinstance(item, dict) and "bias" in item and item["bias"] in bans:
        return {**item, "bias": False}
    if isinstance(item, list) and len(item) == 2 and item[1] in bans:
        return [item[0], False]
    return item


class Preset(LayerBuilder):
    """One preset of another tool, on its way to a layer."""

    def __init__(self, tool: Tool, source: Source, *, saves_every_box: bool = False) -> None:
        """Start empty. `saves_every_box` says that the file also holds values that nobody chose."""
        if source.path is None:
            super().__init__(source.fields)
        else:
            super().__init__(source.fields, source.path.parent)
            self.files.append(source.path)
        self.origin = source.origin
        self.tool = tool
        self.defaults = dict(tool.defaults)
        """The tool uses these values for what this file does not set."""
        self._saves_every_box = saves_every_box
        self._machine_keys: dict[str, Origin] = {}
        self._reported: set[str] = set()
        self._unknown_count = 0

    # Looking at values

    def value(self, field: str) -> Any:
        """Return the value that the tool would use for `field`, from what has been read so far."""
        if field in self.settings:
            return self.settings[field].value
        return self.defaults.get(field, self.fields.built_in_defaults[field])

    def is_on(self, stage: str) -> bool:
        """Tell whether the values that have been read so far turn `stage` on."""
        values = {field: self.value(field) for field in self.fields.sampling}
        return STAGES[stage].is_on(self.fields.config.model_construct(**values))

    def is_true(self, switch: Entry | None) -> bool:
        """Tell whether an on/off key is present and on. A bad value is recorded as a problem."""
        return switch is not None and self._read_switch(switch) is True

    def is_false(self, switch: Entry | None) -> bool:
        """Tell whether an on/off key is present and off. A bad value is recorded as a problem."""
        return switch is not None and self._read_switch(switch) is False

    def _read_switch(self, switch: Entry) -> bool | None:
        value = switch.value
        if value in (0, 1):
            value = str(value)
        with self.reading(switch.name, switch.origin):
            return read_switch(value)
        return None

    # Taking values

    def take(self, field: str, entry: Entry) -> None:
        """Set `field` from `entry`, unless that is blank."""
        spec = self.fields.specs[field]
        if entry.value is None or entry.value == "":
            if spec.numeric:
                message = f"{entry.label} has no value, so it sets nothing"
                self.notice("unset", field, message, entry.key_origin, code="blank_value")
            return
        if spec.clearable and is_blank(entry.value) and field != "json_schema":  # {} is a schema.
            return
        self.replace(field, entry.value, entry.origin)

    def take_plain_keys(
        self,
        all_entries: Iterable[Entry],
        *,
        special: Collection[str] = (),
        ignored: Collection[str] = (),
    ) -> None:
        """Take each key that the tool's table maps to a field, and report the keys that are left.

        The caller converts the `special` keys itself. The `ignored` ones do not bear on a profile.
        """
        field_of_name = {normal(key): field for key, field in self.tool.names.items()}
        for entry in all_entries:
            if entry.name in special:
                continue
            if entry.name in field_of_name:
                self.take(field_of_name[entry.name], entry)
            elif entry.name in ignored:
                continue
            elif entry.name in thinking.KEYS:
                self.take_thinking(entry)
            elif entry.name in FOREIGN_SAMPLERS:
                self._report_foreign_sampler(entry)
            else:
                self.unknown(entry, [*self.tool.names, *special])

    def take_thinking(self, entry: Entry) -> None:
        """Take one of the keys under which requests steer thinking."""
        for member in thinking.spelt_under(entry.name, entry.value):
            if member.field:
                self.replace(member.field, member.value, entry.origin)
            elif not is_blank(member.value):
                reason = "a profile has no such setting; send it with each request"
                self.unsupported(entry.with_key(member.place), reason, code="request_only")

    def take_from_request(self, entry: Entry) -> bool:
        """Take a key that a proxy puts into each request, over any earlier value.

        Return False if the key has nothing to do with sampling.
        """
        field = self.fields.spellings.get(entry.name)
        if entry.name in thinking.KEYS:
            for member in thinking.spelt_under(entry.name, entry.value):
                if member.field:
                    self.settings.pop(member.field, None)
            self.take_thinking(entry)
        elif field in self.fields.sampling:
            self.settings.pop(field, None)
            self.take(field, entry)
        elif entry.name == "response_format":
            self.unsupported(entry, "give its schema as json_schema", code="other_spelling")
        elif entry.name in FOREIGN_SAMPLERS:
            self._report_foreign_sampler(entry)
        else:
            return False
        return True

    # Conversions that several tools need

    def make_greedy(self, switch: Entry) -> None:
        """Apply `do_sample: false`, which takes the likeliest token whatever else the file says."""
        for field in _RANDOMIZING_FIELDS:
            setting = self.settings.pop(field, None)
            if setting and setting.value != 0 and not self.fields.is_off(field, setting.value):
                self.report_no_effect(field, setting, "do_sample is false")
        self.replace("temperature", 0, switch.origin)

    def add_biases(self, pairs: list[Any], entry: Entry) -> None:
        """Add to `logit_bias`, which several keys of one file may feed."""
        if not pairs:
            return
        added = self.read("logit_bias", pairs, entry.origin)
        if added is None:
            return
        earlier = self.settings.pop("logit_bias", Setting((), added.origin))
        self.replace("logit_bias", earlier.value + added.value, earlier.origin)

    def ban_token_ids(self, entry: Entry | None) -> None:
        """Ban the tokens whose ids an entry holds, as a list or with commas between them."""
        if entry is None:
            return
        ids = entry.value
        if not isinstance(ids, list):
            ids = str(ids).split(",")
        with self.reading(entry.name, entry.origin):
            bans = [(read_integer(token), False) for token in ids if str(token).strip()]
            self.add_biases(bans, entry)

    def settle_adaptive_p(self) -> None:
        """Treat a target of 0 as off. Any other runs adaptive-p, though no order lists it."""
        target = self.settings.get("adaptive_target")
        if target and target.value == 0:
            del self.settings["adaptive_target"]
        elif self.is_on("adaptive_p"):
            self.defaults["samplers"] = (*self.defaults["samplers"], "adaptive_p")

    def set_order(self, stages: Iterable[str], entry: Entry) -> None:
        """Set `samplers`, for a tool that runs adaptive-p whenever that has a target."""
        samplers = list(dict.fromkeys(stages))
        if self.is_on("adaptive_p"):
            samplers.append("adaptive_p")
        self.replace("samplers", samplers, entry.origin)

    # Reporting what is not taken

    def unsupported(self, entry: Entry, reason: str, *, code: str = "not_imported") -> None:
        """Report that an entry is left out, and why."""
        message = f"{entry.label} is left out: {reason}"
        if message in self._reported:  # A loop or a branch of a script may repeat a word.
            return
        self._reported.add(message)
        name = entry.name.lstrip("_")[:LONGEST_KEY]
        self.notice("unsupported", name, message, entry.key_origin, code=code)

    def unknown(self, entry: Entry, known: Iterable[str], hint: str | None = None) -> None:
        """Report a key that the tool does not have. Without a `hint`, suggest one of `known`."""
        self._unknown_count += 1
        if self._unknown_count > MAX_UNKNOWN_KEYS:
            problem = Problem(
                message=f"this is past the limit of {MAX_UNKNOWN_KEYS} keys that are not known",
                origin=entry.key_origin,
                hint=f"check that the file is {self.tool.title}'s",
                code="too_large",
            )
            raise ConfigError(problem)
        if hint is None and self._unknown_count <= MOST_SUGGESTIONS:
            hint = did_you_mean(entry.key, known)
        reason = hint or f"it is not a known setting of {self.tool.title}"
        message = f"{entry.label} is left out: {reason}"
        self.notice("unknown_key", None, message, entry.key_origin, code="unknown_key")

    def report_missing_sampler(self, entry: Entry | None, *, off: Collection[object] = ()) -> None:
        """Report a sampler that we lack, unless its value is one of those that turn it `off`."""
        if entry is None:
            return
        value = entry.value
        if isinstance(value, str):
            value = json_scalar(Bare(value))
        if value not in off:
            self.unsupported(entry, "llama.cpp has no such sampler", code="no_such_sampler")

    def _report_foreign_sampler(self, entry: Entry) -> None:
        if not foreign_is_off(entry.name, entry.value):
            self.report_missing_sampler(entry)

    def report_no_effect(self, field: str, setting: Setting, reason: str) -> None:
        """Report a value that the tool would ignore because of another key."""
        message = f"{field} {quote(setting.value)} ({setting.origin.short}) has no effect: {reason}"
        self.notice("no_effect", field, message, setting.origin, code="overruled_by_switch")

    def only_known_later(self, entry: Entry) -> None:
        """Report a value that depends on a branch, an argument or the environment."""
        value = quote(entry.value)
        if _SIGN_OF_EXPANSION.search(str(entry.value)):
            reason = f"its value, {value}, is only known at run time"
        else:
            reason = f"it may be {value}, but that is only known at run time"
        self.unsupported(entry, reason, code="known_at_run_time")

    def drop_for_run_time(self, entry: Entry) -> None:
        """Report a request's key whose value is not known, and unset what it would replace."""
        field = self.fields.spellings.get(entry.name)
        if field:
            self.settings.pop(field, None)
        self.unsupported(entry, "its value is only known at run time", code="known_at_run_time")

    def unknown_flags(self, entry: Entry) -> None:
        """Report a word of a command that may expand to any flags."""
        reason = "the flags that it may hold are only known at run time"
        self.unsupported(entry, reason, code="known_at_run_time")

    def strips_requests(self, entry: Entry) -> None:
        """Report a proxy's list of the keys that it removes from requests."""
        reason = "to keep requests from setting a field, lock it in limits"
        self.unsupported(entry, reason, code="strips_requests")

    def not_read(self, name: str, origin: Origin) -> None:
        """Report a file that the tool would read as well."""
        message = f"{Entry.at(origin, name).label} is not read, and may change any setting"
        self.notice("unsupported", None, message, origin, code="file_not_read")

    def set_aside(self, key: str, origin: Origin) -> None:
        """Pass over a key that picks the model or fits one machine. A profile should travel."""
        self._machine_keys.setdefault(key, origin)

    def turn_problems_into_notices(self) -> None:
        """Keep only the problems, as notices. The user cannot correct a server's reply."""
        self.notices.clear()
        for problem in self.problems:
            message = f"a value of {self.origin.short} is left out: {problem.message}"
            self.notice("unsupported", problem.field, message, self.origin, code="bad_server_value")
        self.problems.clear()

    # Finishing

    def finish(self, description: str | None = None) -> Layer:
        """Return the layer, with the tool's defaults for what the file does not set."""
        if self._saves_every_box:
            self._mark_untouched_boxes()
        self._add_defaults()
        self._report_older_defaults()
        self._report_machine_keys()
        return self.build(description)

    def _mark_untouched_boxes(self) -> None:
        for field, setting in self.settings.items():
            is_our_default = setting.value == self.fields.built_in_defaults[field]
            if is_our_default or self._only_tunes_what_is_off(field):
                self.settings[field] = Setting(setting.value, setting.origin._replace(implied=True))

    def _add_defaults(self) -> None:
        source = f"{self.origin.source} ({self.tool.title}'s default)"
        origin = self.origin._replace(source=source, implied=True)
        for field, value in self.defaults.items():
            if field not in self.settings and not self._only_tunes_what_is_off(field):
                self.settings[field] = Setting(value, origin)

    def _report_older_defaults(self) -> None:
        for release, older_defaults in self.tool.before.items():
            for field in older_defaults.keys() - self.settings.keys():
                message = (
                    f"{field} is left at {quote(self.value(field))}, {self.tool.title}'s default; "
                    f"releases before {version_text(release)} use {older_defaults[field]}"
                )
                self.notice("info", field, message, self.origin, code="default_changed")

    def _report_machine_keys(self) -> None:
        if not self._machine_keys:
            return
        keys = printable(", ".join(self._machine_keys))
        message = f"model and machine settings in {self.origin.short} are not imported: {keys}"
        first_origin = next(iter(self._machine_keys.values()))
        self.notice("info", None, message, first_origin, code="machine_setting")

    def _only_tunes_what_is_off(self, field: str) -> bool:
        if field == "samplers":
            return self.is_on("mirostat")
        spec = self.fields.specs[field]
        return spec.stage is not None and spec.off is None and not self.is_on(spec.stage)
