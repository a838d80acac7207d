"""The `env` layer: `LLMPROF_*` variables, from the process and from an env file."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from llmprofiles.base.errors import ConfigError, Problem, closest, printable, quote
from llmprofiles.base.origin import Origin
from llmprofiles.base.url import URL
from llmprofiles.base.variables import PREFIX, CachePlace
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.text import Text, read_file
from llmprofiles.parsing.typed import read_typed
from llmprofiles.settings.fields import CONTROLS, FieldTable, fields_of
from llmprofiles.settings.foreign_names import FOREIGN_SAMPLERS, FOREIGN_SPELLINGS
from llmprofiles.settings.scalars import normal
from llmprofiles.sources.limit_rules import add_limit, add_typed_limit
from llmprofiles.sources.model import anchor_model
from llmprofiles.sources.search import Search, is_path, is_url, split_address

Variables = list[tuple[str, Setting]]
"""Each variable's name, as `normal` spells it and without the prefix, and its text."""

_PATHS = ("cache", "config", "request_log")
"""The variables, other than fields, that hold one path."""
_PLACES = ("path", "cache")


class Environment:
    """Our variables, in an env file and in the process, which wins."""

    def __init__(
        self,
        env: Mapping[str, str] | None = None,
        file: str | os.PathLike[str] | None = None,
        fields: FieldTable | None = None,
        prefix: str = PREFIX,
        *,
        only_places: bool = False,
    ) -> None:
        """With `only_places`, just the variables that say where profiles and models are count."""
        if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z]\w*_", prefix, re.ASCII)):
            message = f"env_prefix {quote(prefix)} must be a name that ends in _"
            raise ConfigError(Problem(message, hint='give one such as "MYAPP_"'))
        self.prefix = prefix.upper()
        env = os.environ if env is None else env
        self.fields = fields or fields_of()
        self._process = env
        self._in_process = [
            (self._key(name), Setting(text, Origin("env", name)))
            for name, text in env.items()
            if text and self._is_ours(name)
        ]
        self._blanks = {
            self._key(name): Origin("env", name)
            for name, text in env.items()
            if self._is_ours(name) and not text.strip()
        }
        self._all_in_file: dict[str, str] = {}
        self._in_file: Variables = []
        self.file: Path | None = None
        self._folder = Path()
        named = dict(self._in_process).get("env_file")
        if file is not None:
            named = Setting(file, Origin("cli", "--env-file"))
        if named is not None:
            self.file = Path(os.path.expanduser(named.value))
            text = read_file(self.file, "env file", named.origin)
            self._in_file = list(self._file_variables(text, env))
            if self.file.is_file():  # A pipe has no folder for paths to start from.
                self._folder = self.file.parent
        if only_places:
            self._in_process = [entry for entry in self._in_process if entry[0] in _PLACES]
            self._in_file = [entry for entry in self._in_file if entry[0] in _PLACES]

    def control(self, name: str) -> Setting | None:
        """Find a variable that is no field. Paths in an env file start from the file's folder."""
        if found := dict(self._in_process).get(name):
            return found
        found = dict(self._in_file).get(name)
        if found is None or name == "env_file":
            return None
        if name == "profile":
            return found._replace(value=self._profile_in_file(found.value))
        if name == "offer":
            offers = [self._profile_in_file(entry) for entry in split_list(found.value)]
            return found._replace(value=offers)
        is_stream = name == "request_log" and found.value == "-"
        if name in _PATHS and not is_stream:
            return found._replace(value=self._path_in_file(found.value))
        return found

    def blank(self, name: str) -> Origin | None:
        """Return the place at which a variable, such as `api_key`, is set but blank."""
        return self._blanks.get(name)

    def key_for(self, url: URL) -> str | None:
        """Return the upstream's key if `url` leads to the upstream, and to no other server."""
        key = self.control("upstream_key")
        upstream = self.control("upstream")
        if key is None or upstream is None:
            return None
        try:
            upstream_url = URL.parse(upstream.value)
        except ConfigError:
            return None
        if not upstream_url.is_same_server(url):
            return None
        return str(key.value)

    def variable(self, name: str) -> str | None:
        """Any variable, by its whole name."""
        return self._process.get(name) or self._all_in_file.get(name)

    def search(self) -> Search:
        return Search(self.search_path())

    def search_path(self) -> tuple[str, ...]:
        listed = self.control("path")
        if listed is None:
            return ()
        folders = [folder for folder in listed.value.split(os.pathsep) if folder]
        if "path" in dict(self._in_process):
            return tuple(map(os.path.expanduser, folders))
        return tuple(map(self._path_in_file, folders))

    def cache(self) -> CachePlace:
        folder = self.control("cache")
        return CachePlace(f"{self.prefix}CACHE", folder.value if folder else None)

    def layers(self) -> list[Layer]:
        layers = (
            [self._layer(self._in_process, LayerBuilder(self.fields))] if self._in_process else []
        )
        if self.file is not None:
            builder = LayerBuilder(self.fields, self._folder)
            builder.files.append(self.file)
            if nested := dict(self._in_file).get("env_file"):
                message = f"{nested.origin.short} is ignored: an env file cannot name another"
                builder.notice("no_effect", None, message, nested.origin, code="nested_env_file")
            layers.insert(0, self._layer(self._in_file, builder))
        return layers

    def _path_in_file(self, path: str) -> str:
        if self._folder == Path():
            return os.path.expanduser(path)
        return os.path.join(self._folder, os.path.expanduser(path))

    def _profile_in_file(self, reference: str) -> str:
        """Make a profile's path start from the env file's folder. A name stays a name."""
        if is_url(reference):
            return reference
        address = split_address(reference, self._folder)
        path = self._path_in_file(address.name)
        if is_path(address.name):
            return address.spelt_with(path)
        if os.path.isfile(path) and not any(self.search().matches(address.name)):
            return address.spelt_with(path)
        return reference

    def _is_ours(self, name: str) -> bool:
        return normal(name).startswith(self.prefix.lower())

    def _key(self, name: str) -> str:
        return normal(name)[len(self.prefix) :]

    def _layer(self, variables: Variables, builder: LayerBuilder) -> Layer:
        texts: dict[str, Setting] = {}
        for key, setting in variables:
            if key in builder.fields.spellings or key in builder.fields.file_keys:
                if (earlier := texts.setdefault(key, setting)).value != setting.value:
                    message = f"{self.prefix}{key.upper()} is also set by {earlier.origin.source}"
                    builder.fail(message, setting.origin, hint="keep one of them")
            elif key == "lock":
                for field in split_list(setting.value):
                    add_limit(builder, field, "locked", setting.origin)
            elif key == "limit":
                for text in setting.value.split():
                    add_typed_limit(builder, text, setting.origin)
            elif key not in CONTROLS:
                self._unknown(builder, key, setting.origin)
        for field, text, origin in _field_values(builder.fields, texts) if texts else ():
            with builder.reading(field, origin):
                raw = read_typed(builder.fields, field, [text])
                if field == "samplers":
                    raw = builder.known_stages(raw, origin)
                builder.set(field, raw, origin)
        anchor_model(builder)
        return builder.build()

    def _unknown(self, builder: LayerBuilder, key: str, origin: Origin) -> None:
        # The value is left out of the message: a misspelt variable may hold a key.
        message = f"{printable(origin.short)} is not a setting, and is ignored"
        if key in FOREIGN_SAMPLERS:
            builder.notice("unsupported", key, f"{message}: it is another engine's sampler", origin)
            return
        known = [*builder.fields.spellings, *builder.fields.file_keys, *CONTROLS]
        if self.prefix == PREFIX:
            from llmprofiles.sources.server_options import OPTIONS  # Slow, as it knows every tool.

            known += [*OPTIONS, "config"]
        if key in known:
            return
        match = FOREIGN_SPELLINGS.get(key) or closest(key, known)
        if not match and self.prefix != PREFIX:
            return  # A host has other variables under its prefix.
        hint = match and f"did you mean {self.prefix}{match.upper()}?"
        builder.notice("unknown_key", key, message, origin, hint)

    def _file_variables(self, text: Text, env: Mapping[str, str]) -> Iterator[tuple[str, Setting]]:
        from dotenv.parser import parse_stream

        known, problems, offset = dict(env), [], 0
        for binding in parse_stream(io.StringIO(text.content)):
            written = binding.original.string
            start, offset = offset + len(written) - len(written.lstrip()), offset + len(written)
            span = text.span_at(start, offset)
            name, value = binding.key or "", binding.value
            # Only our own lines are ever quoted: the others may hold secrets.
            if (binding.error and self.prefix in written.upper()) or (
                self._is_ours(name) and value is None
            ):
                hint = "write NAME=value, and close any quote"
                place = Origin.at(span._replace(text=""), "env")
                problems.append(Problem("cannot read this line", place, hint=hint))
            elif value and self._is_ours(name):
                shown = span if self._key(name) in self.fields.spellings else span._replace(text="")
                origin = Origin("env", f"{span.file}:{span.line}: {name}", shown)
                if not written.partition("=")[2].lstrip().startswith("'"):
                    value = _expand(value, known, origin)
                yield self._key(name), Setting(value, origin)
            if self._is_ours(name) and value is not None and not value.strip():
                place = Origin("env", f"{span.file}:{span.line}: {name}", span._replace(text=""))
                self._blanks.setdefault(self._key(name), place)
            known[name] = self._all_in_file[name] = value or ""
        if problems:
            raise ConfigError(*problems)


def split_list(value: str | Sequence[str]) -> list[str]:
    """Split a variable's entries at commas and spaces, unless they are a list already."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return list(value)


def _field_values(
    fields: FieldTable, texts: Mapping[str, Setting]
) -> Iterator[tuple[str, str, Origin]]:
    """Ask pydantic-settings for each field's raw text, under each of its spellings."""
    from pydantic_settings import EnvSettingsSource  # Slow to import, so only when there is work.

    config: Any = fields.config  # A BaseSettings would read the environment on every validation.
    source = EnvSettingsSource(config, env_prefix=PREFIX, case_sensitive=False)
    source.env_vars = {PREFIX.lower() + key: setting.value for key, setting in texts.items()}
    plain = FieldInfo()  # With an alias of its own, a field would be looked up without the prefix.
    for key in fields.spellings | fields.file_keys:
        if (text := source.get_field_value(plain, key)[0]) is not None:
            yield fields.spellings.get(key, key), text, texts[key].origin


def _expand(value: str, known: Mapping[str, str], origin: Origin) -> str:
    from dotenv.variables import Variable, parse_variables

    parts = list(parse_variables(value))
    for part in parts:
        if isinstance(part, Variable) and part.name not in known and part.default is None:
            hint = "set it, or use single quotes to keep the text as it is"
            raise ConfigError(Problem(f"${{{part.name}}} is not set", origin, hint=hint))
    return "".join(part.resolve(known) for part in parts)
