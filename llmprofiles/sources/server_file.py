"""A server's file: its options, its base profile, and its upstreams, models and keys."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from llmprofiles.base.errors import ConfigError, Problem, did_you_mean, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.table import Table
from llmprofiles.parsing.text import read_file
from llmprofiles.parsing.yaml_file import load_document
from llmprofiles.settings.fields import PROFILE_KEYS, FieldTable
from llmprofiles.settings.scalars import expected, is_blank, normal
from llmprofiles.settings.spec import Spec
from llmprofiles.settings.value_types import SWITCH, choice_of
from llmprofiles.sources.limit_rules import add_limit, add_typed_limit
from llmprofiles.sources.profile_file import Profile, read_table
from llmprofiles.sources.server_options import OF_AN_UPSTREAM, OPTIONS, TEXT, TEXTS

EMBEDDED = "embedded"
"""Among a model's upstreams, the engine in this process."""


def _key_of(name: str, option: str) -> tuple[str, Spec]:
    if OPTIONS[option].is_secret:
        return f"{name}_env", Spec("The name of the variable that holds the key.", TEXT, "server")
    return name, OPTIONS[option].spec


_OF_A_PROFILE = {
    "profile": Spec("Profiles by name or path. Fields and limits beside it win.", TEXTS, "server"),
    "limit": Spec("Limits as --limit takes them.", TEXTS, "server"),
    "lock": Spec("Fields that requests cannot change.", TEXTS, "server"),
}
TOP_KEYS = {
    **dict(_key_of(name, name) for name in OPTIONS),
    **_OF_A_PROFILE,
    "env_file": Spec("A file of variables, which may hold the keys.", TEXT, "server"),
    "on_limit": Spec("What a breach of a limit gets.", choice_of(("clamp", "reject")), "server"),
    "no_model_defaults": Spec("Leaves out each model's own settings.", SWITCH, "server"),
}
SECTIONS = {
    "upstreams": dict(_key_of(name, option) for name, option in OF_AN_UPSTREAM.items()),
    "models": {
        "upstream": Spec(
            f"Where it runs, then its fallbacks. {EMBEDDED} is here.", TEXTS, "server"
        ),
        "model": Spec("The upstream's name for it, or what the engine loads.", TEXT, "server"),
        **_OF_A_PROFILE,
    },
    "keys": {
        **dict([_key_of("key", "api_key")]),
        "models": Spec("The models that it may use. By default, all.", TEXTS, "server"),
        "admin": Spec("It sees the whole server, not only what is its own.", SWITCH, "server"),
        **_OF_A_PROFILE,
    },
}
"""The keys of each section's entries. Where `profile` is one, so is all that a profile holds."""
REQUIRED = {"upstreams": "url", "keys": "key_env"}


def profile_keys(keys: Iterable[str], own: Collection[str]) -> list[str]:
    """Those that may stand beside `own`. A slip of `model` for `models` would open every model."""
    return [key for key in keys if "profile" in own and not (key == "model" and "models" in own)]


class Part(NamedTuple):
    """The top of the file, or one entry of a section."""

    origin: Origin
    settings: Mapping[str, Setting]
    profile: Profile

    def get(self, key: str, default: Any = None) -> Any:
        return self.settings[key].value if key in self.settings else default


class ServerFile(NamedTuple):
    path: Path
    top: Part
    sections: Mapping[str, Mapping[str, Part]]
    """Those that it has, be they empty."""


def is_server_file(document: object) -> bool:
    """As against a profile, or llama-swap's config, which has `models` too."""
    if not isinstance(document, Table):
        return False
    keys = {normal(key): value for key, value in document.items()}
    models = keys.get("models")
    entries = list(models.values()) if isinstance(models, Table) else []
    if any(isinstance(entry, Table) and "cmd" in entry for entry in entries):
        return False
    return bool(entries) or not keys.keys().isdisjoint({"upstreams", "keys", "profile", *OPTIONS})


def read_server_file(path: Path, origin: Origin, fields: FieldTable) -> ServerFile:
    text = read_file(path, "server's file", origin)
    document = load_document(text)
    start = Origin.at(text.span(1))
    if not isinstance(document := Table() if document is None else document, Table):
        message = f"a server's file is a map of keys and values, not {quote(document)}"
        raise ConfigError(Problem(message, start, hint='write lines such as "port: 8080"'))
    reader = _Reader(path, fields)
    top = reader.part(document, start, TOP_KEYS, SECTIONS)
    sections = {
        name: dict(reader.section(name, raw, document.origin(key)))
        for key, raw in document.items()
        if (name := normal(key)) in SECTIONS
    }
    if reader.problems:
        raise ConfigError(*reader.problems)
    return ServerFile(path, top, sections)


class _Reader:
    def __init__(self, path: Path, fields: FieldTable) -> None:
        self._path, self._fields = path, fields
        self._faults = LayerBuilder(fields)
        self.problems = self._faults.problems

    def section(self, section: str, raw: Any, origin: Origin) -> Iterator[tuple[str, Part]]:
        with self._faults.reading(section, origin):
            if not isinstance(raw, Table | None):
                raise expected("a map from names to entries", raw)
            for name, entry in (raw or Table()).items():
                place = raw.key_origin(name)  # type: ignore[union-attr]
                if not (name.strip() and name.isprintable() and len(name) <= 200):
                    message = f"a name has 1 to 200 printable characters, unlike {quote(name)}"
                    self._faults.fail(message, place)
                elif not isinstance(entry := Table() if entry is None else entry, Table):
                    # It is not quoted, as someone may have written the key itself.
                    example = REQUIRED.get(section, "upstream")
                    message, hint = f"{quote(name)} must be a map", f"write {{{example}: …}}"
                    self._faults.fail(message, place.unquoted(), hint=hint)
                else:
                    yield name, self._entry(section, name, entry, place)

    def _entry(self, section: str, name: str, entry: Table, place: Origin) -> Part:
        before = len(self.problems)
        part = self.part(entry, place, SECTIONS[section])
        needed = REQUIRED.get(section)
        if needed and needed not in part.settings and len(self.problems) == before:
            self._faults.fail(f"{quote(name)} has no {needed}", place, hint="add one")
        return part

    def part(
        self, table: Table, origin: Origin, own: Mapping[str, Spec], skipped: Collection[str] = ()
    ) -> Part:
        fields, settings, body = self._fields, {}, Table()
        of_a_profile = [*fields.spellings, *fields.file_keys, *PROFILE_KEYS, "$schema"]
        known = [*own, *skipped, *profile_keys(of_a_profile, own)]
        if secrets := [key for key in table if f"{normal(key)}_env" in own]:
            hint = f"put it in a variable, and name that with {normal(secrets[0])}_env"
            self._faults.fail(
                "a key is only named here", table.key_origin(secrets[0]).unquoted(), hint=hint
            )
            return Part(origin, {}, Profile(Layer()))
        for key, raw in table.items():
            if (name := normal(key)) in own:
                with self._faults.reading(name, table.origin(key)):
                    if raw is None or (is_blank(raw) and not isinstance(raw, list)):
                        raise expected("given a value, or left out", raw)
                    settings[name] = Setting(own[name].validate(raw), table.origin(key))
            elif name not in known:
                hint = did_you_mean(name, known) or f"here go {', '.join([*own, *skipped])}"
                self._faults.fail(f"unknown key {quote(key)}", table.key_origin(key), hint=hint)
            elif name not in skipped:
                body.put(key, raw, *table.spans[key])
        return Part(origin, settings, self._profile(body, settings))

    def _profile(self, body: Table, settings: Mapping[str, Setting]) -> Profile:
        builder = LayerBuilder(self._fields, self._path.parent)
        builder.files.append(self._path)
        named = {
            key: [Setting(text, settings[key].origin) for text in settings[key].value]
            for key in _OF_A_PROFILE
            if key in settings
        }
        for text, origin in named.get("limit", ()):
            add_typed_limit(builder, text, origin)
        for field, origin in named.get("lock", ()):
            add_limit(builder, field, "locked", origin)
        try:
            profile = read_table(body, builder)
        except ConfigError as error:
            self.problems += error.problems
            return Profile(Layer())
        return profile._replace(extends=(*named.get("profile", ()), *profile.extends))
