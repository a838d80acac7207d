"""Reads a `Setup`. Flags beat variables, which beat the file."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from llmprofiles.base.errors import ConfigError, Notice, did_you_mean, quote
from llmprofiles.base.origin import Origin
from llmprofiles.base.variables import PREFIX
from llmprofiles.core.conditions import untagged
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.stack import Stack, applied_once
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.request import request_reader
from llmprofiles.server.offers import Stacks
from llmprofiles.server.setup import (
    Caller,
    EnginePlace,
    ModelEntry,
    Place,
    Setup,
    UpstreamPlace,
    digest,
)
from llmprofiles.settings.fields import FieldTable, fields_of
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.settings.scalars import Invalid, normal
from llmprofiles.sources.environment import Environment, split_list
from llmprofiles.sources.profile_file import Profile
from llmprofiles.sources.profiles import layers_of
from llmprofiles.sources.server_file import EMBEDDED, Part, ServerFile, read_server_file
from llmprofiles.sources.server_options import KEY, OF_AN_UPSTREAM, OPTIONS, validated, values_of
from llmprofiles.sources.stack import load_stack, wants_model_defaults

_NEED_AN_UPSTREAM = (
    "upstream_kind",
    "upstream_key",
    "upstream_timeout",
    "only_known_keys",
    "pass_key",
)
_NO_FILE = ServerFile(Path(), Part(Origin("cli", "--config"), {}, Profile(Layer())), {})


class Given(NamedTuple):
    """What the command line says."""

    config: Setting | None = None
    options: Mapping[str, Setting] = {}
    profiles: Sequence[str] = ()
    flags: Callable[[FieldTable], Layer] = lambda _: Layer()
    env_file: Path | None = None
    on_limit: str | None = None
    model_defaults: bool = True
    alone: bool = False
    """The file is checked by itself: no variable of ours counts, and no key needs to be there."""
    is_reload: bool = False


def load_setup(given: Given) -> Setup:
    """Raises `ConfigError`. It contacts no upstream, and loads no model."""
    return _Loader(given).setup()


class _Loader:
    def __init__(self, given: Given) -> None:
        self._given, self._fields = given, fields_of()
        self._faults = LayerBuilder(self._fields)
        environment = Environment(file=given.env_file, only_places=given.alone)
        self._environment = environment
        config = given.config or environment.control("config")
        self._file = file = (
            read_server_file(Path(config.value).expanduser(), config.origin, self._fields)
            if config
            else _NO_FILE
        )
        named = file.top.get("env_file")
        if named and not (given.alone or given.env_file or environment.control("env_file")):
            self._environment = Environment(file=self._beside(named))
        self._is_api_key_withdrawn = False
        self._settings = dict(self._in_file(file.top, dict(zip(OPTIONS, OPTIONS, strict=True))))
        self._settings |= dict(self._in_variables())
        self._settings |= {name: validated(name, x) for name, x in given.options.items()}
        self._options = values_of(self._settings)
        self._model_defaults = given.model_defaults and (
            wants_model_defaults(self._environment)
            if self._environment.control("no_model_defaults")
            else not file.top.get("no_model_defaults")
        )

    def setup(self) -> Setup:
        base, options = self._base(), dict(self._options)
        if self._is_in_file("request_log") and options["request_log"] != "-":
            options["request_log"] = str(self._beside(options["request_log"]))
        folder = self._file.path.parent if self._is_in_file("offer") else None
        stacks = Stacks.load(base, options["offer"], folder)
        upstreams = self._upstreams()
        models = self._models(upstreams)
        callers = self._callers(models)
        if self._faults.problems:
            raise ConfigError(*dict.fromkeys(self._faults.problems))
        places = tuple(upstreams.values()) or (EnginePlace(),)
        config = None if self._file is _NO_FILE else self._file.path
        notices = (*self._faults.notices, *self._unused(upstreams, models, base, callers))
        return Setup(
            stacks=stacks,
            places=places,
            models=models,
            callers=callers,
            options=options,
            model_defaults=self._model_defaults,
            notices=notices,
            config=config,
            named_env_file=self._file.top.get("env_file"),
        )

    def _base(self) -> Stack:
        given, environment, top = self._given, self._environment, self._file.top
        on_limit = given.on_limit or (
            None if environment.control("on_limit") else top.get("on_limit")
        )
        stack = load_stack(
            given.profiles, environment, given.flags, on_limit, read_model_file=False
        )
        if self._file is _NO_FILE:
            return stack
        profiles = applied_once([*self._layers(top.profile), *stack.profiles])
        return stack._replace(profiles=tuple(profiles))

    def _layers(self, profile: Profile) -> tuple[Layer, ...]:
        """Less the file's own, if it says nothing."""
        search, folder = self._environment.search(), self._file.path.parent
        try:
            layers = layers_of(profile, folder, search, self._fields)
            return tuple(x for x in layers if x != Layer(files=(self._file.path,)))
        except ConfigError as error:
            self._faults.problems += error.problems
            return ()

    def _own_layers(self, part: Part) -> tuple[Layer, ...]:
        return tuple(layer._replace(clamps=True) for layer in self._layers(part.profile))

    def _in_file(self, part: Part, options: Mapping[str, str]) -> Iterator[tuple[str, Setting]]:
        """`options` has the option that each key stands for."""
        for key, option in options.items():
            if OPTIONS[option].is_secret and f"{key}_env" in part.settings:
                variable = part.settings[f"{key}_env"]
                if option == "api_key" and self._is_withdrawn(variable):
                    self._is_api_key_withdrawn = True
                else:
                    yield option, self._secret(variable)
            elif key in part.settings:
                yield option, part.settings[key]

    def _in_variables(self) -> Iterator[tuple[str, Setting]]:
        blank_key = self._blank_api_key()
        if blank_key and self._given.is_reload:
            self._is_api_key_withdrawn = True
        elif blank_key:
            message = f"{PREFIX}API_KEY is blank, and no server starts with a blank key"
            hint = "give it the key, or unset it if no key is wanted from it"
            self._faults.fail(message, blank_key, hint=hint)
        for name, option in OPTIONS.items():
            found = self._environment.control(name)
            if found is None or (name == "api_key" and not found.value.strip()):
                continue
            if name == "port" and found.value.startswith("tcp://"):
                message = f"{found.source} is ignored: Kubernetes has set it, for a service"
                self._faults.notice("info", name, message, found.origin)
            elif option.spec.type.item:
                yield name, validated(name, found._replace(value=split_list(found.value)))
            else:
                yield name, validated(name, found)

    def _blank_api_key(self) -> Origin | None:
        """Return where `LLMPROF_API_KEY` is blank. Any other variable then counts as not set."""
        if self._given.alone:
            return None
        variable = f"{PREFIX}API_KEY"
        for name, value in os.environ.items():
            if normal(name) == normal(variable) and not value.strip():
                return Origin("env", "the environment")
        if found := self._environment.control("api_key"):
            return None if found.value.strip() else found.origin
        if "" in map(self._environment.variable, (variable, variable.lower())):
            return Origin("env", "the env file")
        return None

    def _secret(self, variable: Setting) -> Setting:
        name, origin = variable
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):  # It may be the key itself.
            hint = "put the key in a variable, and write that one's name, without a $"
            self._faults.fail("this is not the name of a variable", origin.unquoted(), hint=hint)
        elif (text := self._environment.variable(name)) is not None:
            try:
                return Setting(KEY.read(text), origin)
            except Invalid as error:
                self._faults.fail(f"{name} {error.reason}", origin, hint=error.hint)
        elif not self._given.alone:
            hint = "export it, or put it in the env_file"
            if name.isupper():
                self._faults.fail(f"the variable {name} is not set", origin, hint=hint)
            else:  # Many keys look like such a name.
                self._faults.fail(
                    "this names no variable that is set", origin.unquoted(), hint=hint
                )
        return Setting(f"${name}", origin)

    def _is_withdrawn(self, variable: Setting) -> bool:
        """Tell whether a client's key was revoked by its variable, which fails no reload."""
        key = self._environment.variable(variable.value) or ""
        if not self._given.is_reload or key.strip():
            return False
        message = f"a key's variable has no value ({variable.origin.short}), so it lets nobody in"
        self._faults.notice("no_effect", None, message, variable.origin.unquoted())
        return True

    def _upstreams(self) -> dict[str, Place]:
        settings, parts = self._settings, self._file.sections.get("upstreams", {})
        shared = {x: settings[x] for x in settings if x not in ("upstream", "upstream_key")}
        found = {
            name: self._place(name, shared | dict(self._in_file(part, OF_AN_UPSTREAM)))
            for name, part in parts.items()
        }
        if EMBEDDED in parts:
            message = f"{EMBEDDED} is the name of the engine in this process"
            self._faults.fail(message, parts[EMBEDDED].origin, hint="choose another")
        if "upstream" in settings and parts:
            hint = "keep one of them"
            self._faults.fail("the file has upstreams too", settings["upstream"].origin, hint=hint)
        elif "upstream" in settings:
            found["upstream"] = self._place("upstream", settings)
        for name in _NEED_AN_UPSTREAM if not found else ():
            if name in settings and settings[name].layer != "env" and settings[name].value:
                hint = "add --upstream URL, or drop this option"
                self._faults.fail("there is no upstream", settings[name].origin, hint=hint)
        return found

    def _place(self, label: str, settings: Mapping[str, Setting]) -> Place:
        values = values_of(settings)
        has_file = self._file is not _NO_FILE
        if "pass_key" in settings:
            self._check_pass_keys(settings["pass_key"])
        return UpstreamPlace(
            label=label,
            url=values["upstream"],
            kind=values["upstream_kind"],
            key=values["upstream_key"],
            timeout=values["upstream_timeout"],
            only_known_keys=values["only_known_keys"],
            pass_keys=frozenset(values["pass_key"]),
            max_queue=values["max_queue"],
            model_defaults=self._model_defaults,
            is_watched=has_file,
            counts_streams=has_file or bool(values["request_log"]),
            origin=settings["upstream"].origin,
        )

    def _check_pass_keys(self, given: Setting) -> None:
        reader = request_reader(self._fields)
        for key in given.value:
            if reader.reads(key.lower()):
                message = f"pass_key names the setting {quote(key)}, which would void its limits"
                hint = "leave it out; the upstream gets its resolved value"
                self._faults.fail(message, given.origin, hint=hint)

    def _models(self, upstreams: Mapping[str, Place]) -> dict[str, ModelEntry] | None:
        if (parts := self._file.sections.get("models")) is None:
            return None
        for name, part in parts.items():
            if (bare := untagged(name)) != name and bare in parts:
                message = f"{quote(name)} and {quote(bare)} are one name to Ollama's clients"
                self._faults.fail(message, part.origin, hint="rename one of them")
        return {
            name: ModelEntry(
                name,
                tuple(self._places(part, upstreams)),
                part.get("model"),
                self._own_layers(part),
            )
            for name, part in parts.items()
        }

    def _places(self, part: Part, upstreams: Mapping[str, Place]) -> Iterator[Place]:
        known = [*upstreams, EMBEDDED]
        implied = [EMBEDDED] if part.get("model") or not upstreams else [*upstreams]
        names = part.get("upstream", implied if len(implied) == 1 else ())
        origin = part.settings["upstream"].origin if "upstream" in part.settings else part.origin
        if not names:
            hint = f"give it an upstream: one of {', '.join(known)}"
            self._faults.fail("this model has nowhere to run", origin, hint=hint)
        for name in dict.fromkeys(names):
            if name in upstreams:
                yield upstreams[name]
            elif name != EMBEDDED:
                hint = did_you_mean(name, known) or f"give one of {', '.join(known)}"
                self._faults.fail(f"no upstream is called {quote(name)}", origin, hint=hint)
            elif (model := part.settings.get("model")) is None:
                yield EnginePlace()
            elif ModelRef.of(model.value, self._file.path.parent).kind == "path":
                yield EnginePlace(os.path.normpath(self._beside(model.value)), model.origin)
            else:
                yield EnginePlace(model.value, model.origin)

    def _callers(self, models: Mapping[str, ModelEntry] | None) -> dict[bytes, Caller] | None:
        parts = self._file.sections.get("keys")
        own_key = self._options["api_key"]
        if parts is None and own_key is None and not self._is_api_key_withdrawn:
            return None
        callers = {}
        if own_key:
            variable = self._file.top.get("api_key_env") if self._is_in_file("api_key") else None
            callers[digest(own_key.encode())] = Caller(admin=True, key_env=variable)
        for name, part in (parts or {}).items():
            if self._is_withdrawn(part.settings["key_env"]):
                continue
            key, origin = self._secret(part.settings["key_env"])
            caller = Caller(
                name=name,
                layers=self._own_layers(part),
                models=part.get("models"),
                admin=part.get("admin", False),
                key_env=part.get("key_env"),
            )
            if (other := callers.setdefault(digest(key.encode()), caller)) is not caller:
                message = f"{quote(name)} has the same key as {quote(other.name or 'api_key')}"
                self._faults.fail(message, origin, hint="give each a key of its own")
            for model in caller.models or ():
                if models is not None and not any(map(Caller(models=(model,)).may_use, models)):
                    hint = did_you_mean(model, models) or f"give one of {', '.join(models)}"
                    place = part.settings["models"].origin
                    self._faults.fail(f"no model is called {quote(model)}", place, hint=hint)
        return callers

    def _unused(
        self,
        upstreams: Mapping[str, Place],
        models: Mapping[str, ModelEntry] | None,
        base: Stack,
        callers: Mapping[bytes, Caller] | None,
    ) -> Iterator[Notice]:
        if (
            (key := self._settings.get("upstream_key"))
            and upstreams
            and "upstream" not in self._settings
        ):
            message = f"{key.origin.short} is not sent: each of the upstreams names its own key_env"
            yield Notice("no_effect", "upstream_key", message, key.origin)
        if models is None:
            return
        used = {place for entry in models.values() for place in entry.places}
        for name, place in upstreams.items():
            if place not in used and isinstance(place, UpstreamPlace):
                yield Notice(
                    "no_effect", None, f"no model uses the upstream {quote(name)}", place.origin
                )
        owners: list[ModelEntry | Caller] = [*models.values(), *(callers or {}).values()]
        layers = [*base.layers, *(layer for owner in owners for layer in owner.layers)]
        for layer in layers if EnginePlace() not in used else ():
            if model := layer.settings.get("model"):
                message = (
                    f"model ({model.origin.short}) has no effect: each of models names its own"
                )
                yield Notice("no_effect", "model", message, model.origin)

    def _is_in_file(self, option: str) -> bool:
        return option in self._settings and self._settings[option].layer == "profile"

    def _beside(self, name: str) -> Path:
        return self._file.path.parent / os.path.expanduser(name)
