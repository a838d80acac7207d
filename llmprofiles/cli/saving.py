"""Writes what a command was given as a profile in the user's folder."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from llmprofiles.base.errors import ConfigError, Notice, Problem, quote
from llmprofiles.base.files import bundled, write_atomically
from llmprofiles.base.origin import Origin
from llmprofiles.cli.block_views import block_text
from llmprofiles.cli.inputs import Inputs
from llmprofiles.cli.output import paint, print_notices
from llmprofiles.core.differences import differing_values
from llmprofiles.core.fold import token_cap
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.resolution import Resolution
from llmprofiles.core.stack import Stack
from llmprofiles.parsing.table import Table
from llmprofiles.parsing.text import Text, read_file
from llmprofiles.parsing.yaml_file import load_document
from llmprofiles.resolver import Resolver
from llmprofiles.settings.fields import OTHER_IN_SLOT, flag_of
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.settings.thinking import TEMPLATE_KEY
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.merged_profile import merged
from llmprofiles.sources.profile_file import Profile, read_profile
from llmprofiles.sources.profile_styling import read_styling
from llmprofiles.sources.profile_writer import Styling, profile_text
from llmprofiles.sources.profiles import layers_if_saved, locate_profile, profile_layers
from llmprofiles.sources.search import (
    SUFFIXES,
    Search,
    files_called,
    same_file,
    split_address,
    user_folder,
)
from llmprofiles.sources.stack import profile_references, wants_model_defaults
from llmprofiles.tools.common.file_names import PRESET_ENDINGS


def save_profile(
    name: str, inputs: Inputs, stack: Stack, request: Any, force: bool, description: str | None
) -> Resolution:
    """Save `stack`, which `inputs` loaded to, print where it went, and return what it gives."""
    saving = _Saving(path_for(name, force), inputs, stack, request)
    text = saving.text(description)
    path = saving.path
    with contextlib.suppress(OSError):  # The write says why.
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text)
    print(paint(f"Saved {path}; use it with --profile {path.stem}", ""))
    print_notices([*saving.notices, *saving.not_saved()])
    first = next(saving.search.matches(path.stem))
    if not same_file(first, path):
        message = f"from here, --profile {path.stem} finds {first} first"
        print_notices([Notice("conflict", None, message)])
    return saving.resolution


def path_for(name: str, force: bool) -> Path:
    stem = name.removesuffix(".yaml")
    if not re.fullmatch(r"\w[\w.-]{0,99}", stem) or stem.lower().endswith(
        (*SUFFIXES, *PRESET_ENDINGS)
    ):
        hint = (
            "use letters, digits, dots and hyphens; `export --to profile -o FILE` writes elsewhere"
        )
        raise ConfigError(Problem(f"{quote(name)} cannot be a profile's name", hint=hint))
    paths = [user_folder() / f"{stem}{suffix}" for suffix in SUFFIXES]
    if not force and (found := next(filter(os.path.lexists, paths), None)):
        hint = "choose another name, or add --force to replace it"
        raise ConfigError(Problem(f"{found} exists", hint=hint))
    return paths[0]


class _Saving:
    """Works out the profile that gives what one command was given."""

    def __init__(self, path: Path, inputs: Inputs, stack: Stack, request: Any) -> None:
        self.path = path
        self.inputs = inputs
        self.fields = stack.fields
        self.environment: Environment = inputs.environment()
        self.search: Search = self.environment.search()
        self.notices: list[Notice] = []
        self.styling = Styling(comments={}, files={})
        self.new_limits = [*stack.cli.limits]
        if "n_predict" in stack.cli.settings:
            self.new_limits += token_cap(stack.cli.settings["n_predict"])
        # The flags may loosen the limits of the file that they replace, as an edit could.
        profiles = [
            self._less_restated(layer) if self._is_replaced(layer) else layer
            for layer in stack.profiles
        ]
        self.stack = stack._replace(profiles=tuple(profiles))
        self.resolution = Resolver(self.stack).resolve(request)

    def text(self, description: str | None) -> str:
        """Write the profile. Raises `ConfigError` rather than give one that would not load."""
        base = self._base()
        if not (self.stack.profiles or self._given() or self.new_limits):
            hint = "give --profile, or flags such as --temp 0.5"
            raise ConfigError(Problem("there is nothing to save", hint=hint))
        profile = self._with_limits(self._with_values(base))
        values = {field: setting.value for field, setting in profile.layer.settings.items()}
        parents = [parent.value for parent in profile.extends]
        text = profile_text(
            self.fields,
            values,
            description=description or base.layer.description,
            limits=profile.layer.limits,
            extends=parents[0] if len(parents) == 1 else parents or None,
            of=profile,
            styling=self._styling_for(profile, base),
        )
        self._check_loads(text)
        return text

    def not_saved(self) -> Iterator[Notice]:
        """Tell of all that the command was given and that is not in the file."""
        given = self._given()
        for layer in self.stack.env:
            for field, (_, origin) in layer.settings.items():
                if field not in given:
                    message = f"{origin.short} is not saved; give {flag_of(field)} to save it"
                    yield Notice("info", field, message, origin)
            for limit in layer.limits:
                flag = "--lock" if limit.locked else "--limit"
                lead = f"the limit on {limit.field} ({limit.origin.short}) is not saved"
                yield Notice("info", limit.field, f"{lead}; give {flag} to save it", limit.origin)
        if "model" in given and ModelRef.of(given["model"].value).shown != given["model"].value:
            yield Notice("unsupported", "model", "the model's URL is saved without its secrets")
        if not (self.inputs.model_defaults and wants_model_defaults(self.environment)):
            yield Notice("unsupported", None, "--no-model-defaults is not saved; give it each time")
        if names := list(self.resolution.template_arguments):
            message = f"{TEMPLATE_KEY} {quote(names)} is not saved; send it with each request"
            yield Notice("unsupported", TEMPLATE_KEY, message)

    def _is_replaced(self, layer: Layer) -> bool:
        """Tell whether this is the layer, outside of blocks, of the file that is written over."""
        return bool(layer.files) and not layer.when and same_file(layer.files[0], self.path)

    def _less_restated(self, layer: Layer) -> Layer:
        """Take from an old layer's limits the rules that a flag gives anew."""
        kept = []
        for old in layer.limits:
            for place, new in enumerate(self.new_limits):
                restated = new.rules().keys() & old.rules().keys() & {"min", "max", "allowed"}
                if new.field != old.field or not restated:
                    continue
                cleared: dict[str, Any] = dict.fromkeys(restated)
                old = old._replace(**cleared)
                if old.reject and self.inputs.on_limit is None:  # Only the bound has changed.
                    self.new_limits[place] = new._replace(reject=True)
            if str(old):  # Some rule is left.
                kept.append(old)
        return layer._replace(limits=tuple(kept))

    def _given(self) -> dict[str, Setting]:
        """Collect what flags and the request set, with the values that run."""
        given = {}
        for field, (_, origin) in {**self.stack.cli.settings, **self.resolution.asked}.items():
            value = self.resolution.value(field)
            if field == "model" and ModelRef.of(value).kind == "path":
                value = os.path.abspath(value)
            given[field] = Setting(value, origin)
        return given

    def _base(self) -> Profile:
        """Make a profile that extends those given. If it is among them, it keeps its content."""
        extends: list[Setting] = []
        own = Profile(Layer())
        for reference in profile_references(self.inputs.profiles, self.environment):
            file = locate_profile(reference, self.search, self.fields)
            if same_file(file, self.path):  # To extend itself would lose all that it holds.
                own = self._read_replaced()
                extends += own.extends
            else:
                extends.append(reference._replace(value=_portable(reference.value, file)))
        files = [file for layer in self.stack.profiles for file in layer.files]
        if not own.layer.files and any(same_file(file, self.path) for file in files):
            stem = self.path.stem
            message = f"a profile that was given extends {stem}, which cannot extend it in turn"
            raise ConfigError(Problem(message, hint="save it under another name"))
        return own._replace(layer=self._less_restated(own.layer), extends=tuple(extends))

    def _read_replaced(self) -> Profile:
        text = read_file(self.path, "profile")
        document = load_document(text)
        if isinstance(document, Table):
            self.styling = read_styling(document, text, self.fields)
        return read_profile(document, text, self.path, self.fields)

    def _with_values(self, base: Profile) -> Profile:
        if self._keeps_the_order(base):
            return self._with_changes(base)
        message = "the profiles' values are copied, since extends would apply them in another order"
        self.notices.append(Notice("info", None, message))
        return merged([*self.stack.profiles, Layer(self._given())], reject=self.stack.reject)

    def _keeps_the_order(self, base: Profile) -> bool:
        """Tell whether `extends` gives the values that the profiles gave as they were named."""
        try:
            layers = self._layers(base)
        except ConfigError:  # Another of the profiles extends this one.
            return False
        return not any(differing_values(layers, self.stack.profiles, self.fields.defaults))

    def _with_changes(self, base: Profile) -> Profile:
        """Add to `base` what was given, unless the profiles already say so."""
        given = self._given()
        before = self.stack.profiles
        after = (*before, Layer(given))
        changed = {found.field for found in differing_values(before, after, self.fields.defaults)}
        is_set = {field for layer in before if not layer.when for field in layer.settings}
        settings = dict(base.layer.settings)
        for field, setting in given.items():
            if field in is_set and field not in changed:
                continue
            if field in OTHER_IN_SLOT and setting.value is not None:
                settings.pop(OTHER_IN_SLOT[field], None)
            settings[field] = setting
        own_layers = self._layers(base._replace(extends=()))
        in_blocks = {field for layer in own_layers if layer.when for field in layer.settings}
        for field in sorted(in_blocks.intersection(given)):
            message = f"a when block of the profile still sets {field} over this"
            self.notices.append(Notice("conflict", field, message))
        return base._replace(layer=base.layer._replace(settings=settings))

    def _with_limits(self, profile: Profile) -> Profile:
        """Add the flags' limits, those of the replaced file, and the policy of `--on-limit`."""
        layers = self._old_limits()
        if self.stack.reject:
            profile = _rejecting(profile)
            # A parent cannot be changed, but limits hold together, so a stricter copy will do.
            for layer in self._layers(profile):
                if clamping := tuple(limit for limit in layer.limits if not limit.reject):
                    layers.append(Layer(limits=clamping, when=layer.when))
        layers.append(Layer(limits=tuple(self.new_limits)))
        added = merged(layers, reject=self.stack.reject)
        limits = (*profile.layer.limits, *added.layer.limits)
        for field in dict.fromkeys(limit.field for limit in limits):
            if len({limit.reject for limit in limits if limit.field == field}) > 1:
                message = f"the limits on {field} become one, which rejects, as one of them did"
                self.notices.append(Notice("adjusted", field, message))
        return profile._replace(
            layer=profile.layer._replace(limits=limits), blocks=(*profile.blocks, *added.blocks)
        )

    def _old_limits(self) -> list[Layer]:
        """Find the limits that the name had, and that nothing given brings along."""
        old_file = next(iter(files_called(self.path.stem, self.path.parent)), None)
        files = [file for layer in self.stack.profiles for file in layer.files]
        if old_file is None or any(same_file(file, old_file) for file in files):
            return []
        reference = Setting(str(old_file), Origin("cli", "--force"))
        try:
            old = profile_layers([reference], self.search, self.fields)
        except ConfigError as error:
            message = (
                f"the old {old_file.name} did not load, so none of its limits is kept: {error}"
            )
            self.notices.append(Notice("unsupported", None, message))
            return []
        held = {(x.when, limit.origin) for x in self.stack.profiles for limit in x.limits}
        kept = []
        for layer in old:
            if not layer.when:
                layer = self._less_restated(layer)
            if limits := tuple(x for x in layer.limits if (layer.when, x.origin) not in held):
                kept.append(Layer(limits=limits, when=layer.when))
        self._check_against(kept, old_file)
        for layer in kept:
            for limit in layer.limits:
                stated = f"{limit.stated} {block_text(layer.when)}" if layer.when else limit.stated
                message = (
                    f"a limit of the old profile is kept: {stated}; delete the file to drop it"
                )
                self.notices.append(Notice("info", limit.field, message, limit.origin))
        return kept

    def _check_against(self, kept: Sequence[Layer], old_file: Path) -> None:
        top = Layer(self._given(), tuple(self.new_limits))
        try:
            Resolver(Stack(self.fields, profiles=(*kept, *self.stack.profiles, top)))
        except ConfigError as error:
            hint = f"--force keeps the old limits; give another with --limit, or delete {old_file}"
            raise ConfigError(*(x._replace(hint=hint) for x in error.problems)) from None

    def _styling_for(self, profile: Profile, base: Profile) -> Styling:
        """Keep the name of each file whose text is still the value."""
        files = {
            field: file
            for field, file in self.styling.files.items()
            if profile.layer.settings.get(field) == base.layer.settings[field]
        }
        for file in _files_in_blocks(base):
            message = f"a when block now holds the text of {file.name}, not its name"
            self.notices.append(Notice("adjusted", None, message))
        return replace(self.styling, files=files)

    def _check_loads(self, content: str) -> None:
        text = Text(f"the new {self.path.name}", content)
        profile = read_profile(load_document(text), text, self.path, self.fields)
        Resolver(Stack(self.fields, profiles=tuple(self._layers(profile))))

    def _layers(self, profile: Profile) -> list[Layer]:
        return layers_if_saved(profile, self.path, self.search, self.fields)


def _portable(reference: str, file: Path) -> str:
    """Spell a reference so that it can be found from any working folder."""
    address = split_address(reference)
    if file.parent in (user_folder(), bundled("profiles")) and address.name == file.stem:
        return reference
    return address.spelt_with(os.path.abspath(file))


def _rejecting(profile: Profile) -> Profile:
    limits = tuple(limit._replace(reject=True) for limit in profile.layer.limits)
    blocks = tuple((condition, _rejecting(block)) for condition, block in profile.blocks)
    return profile._replace(layer=profile.layer._replace(limits=limits), blocks=blocks)


def _files_in_blocks(profile: Profile) -> Iterator[Path]:
    for _, block in profile.blocks:
        yield from block.layer.files[1:]
        yield from _files_in_blocks(block)
