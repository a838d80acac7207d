"""The `profile` layers: finds each profile, and follows `extends`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from llmprofiles.base.errors import ConfigError, Notice, Problem, did_you_mean, printable, quote
from llmprofiles.base.files import bundled
from llmprofiles.base.origin import Origin
from llmprofiles.core.conditions import Condition
from llmprofiles.core.layer import Layer, Setting
from llmprofiles.core.stack import applied_once
from llmprofiles.parsing.builder import LayerBuilder
from llmprofiles.parsing.table import DictTable
from llmprofiles.parsing.text import MAX_SETTINGS_BYTES, decode, read_file
from llmprofiles.parsing.yaml_file import load_document
from llmprofiles.settings.fields import PROFILE_KEYS, FieldTable
from llmprofiles.settings.scalars import normal
from llmprofiles.sources.blocks import forbidden
from llmprofiles.sources.profile_file import Profile, read_profile, read_table
from llmprofiles.sources.search import (
    SUFFIXES,
    Address,
    Search,
    files_called,
    is_path,
    is_url,
    shown_profile,
    split_address,
)
from llmprofiles.tools.common.file_names import (
    NEVER_OURS,
    holds_overrides,
    is_manifest,
)

if TYPE_CHECKING:
    from llmprofiles.tools.common.source import Source

MAX_EXTENDS_DEPTH = 32
MAX_PROFILES = 256
MAX_LAYERS = 1024
LIVE_FORMAT = "props"
_LIVE_SECONDS = 30
_KEY_PLACE = "a variable to it, and read the server with llmprof import URL --key-env VARIABLE"
_NEUTRAL = os.path.realpath(bundled("profiles") / "neutral.yaml")
"""It fills in what a maker left unsaid, which is no reason to refuse a limit."""


def profile_layers(
    references: Iterable[Setting], search: Search, fields: FieldTable, folder: Path | None = None
) -> list[Layer]:
    """The layers of these names, paths or dicts and of all that they extend, the lowest first."""
    return _Loader(search, fields).named(references, folder)


def layers_of(profile: Profile, folder: Path, search: Search, fields: FieldTable) -> list[Layer]:
    """Load a profile that stands inside a server's file, which lies in `folder`.

    Such a file names its profiles outright, as `--profile` does.
    """
    loader = _Loader(search, fields)
    named = loader.named(profile.extends, folder)
    own = loader.flatten(profile._replace(extends=()), None, folder, {})
    return applied_once([*named, *own])


def layers_if_saved(
    profile: Profile, path: Path, search: Search, fields: FieldTable
) -> list[Layer]:
    """Load a profile as if it were the content of `path`."""
    identity = os.path.realpath(path)
    trail = {identity: shown_profile(path)}
    return _Loader(search, fields).flatten(profile, identity, path.parent, trail)


def locate_profile(
    reference: Setting, search: Search, fields: FieldTable, named_in: Path | None = None
) -> Path:
    """Find the file that a name or a path means, without reading it.

    `named_in` is the profile whose `extends` holds the reference, if one does.
    """
    folder = None
    trail = {}
    if named_in is not None:
        folder = named_in.parent
        trail[os.path.realpath(named_in)] = shown_profile(named_in)
    name = split_address(reference.value, folder, reference.origin).name
    return _Loader(search, fields).locate(reference._replace(value=name), folder, trail)[0]


@dataclass(frozen=True, kw_only=True)
class _Loaded:
    """The layers that one reference gives, and what there is to say about the reference."""

    layers: list[Layer]
    identity: str | None = None
    notices: tuple[Notice, ...] = ()


class _Loader:
    """Each `trail` holds the profiles that led to this one, by identity, with their shown names."""

    def __init__(self, search: Search, fields: FieldTable) -> None:
        self.fields = fields
        self.search = search
        self.loaded: dict[str, list[Layer]] = {}

    def named(self, references: Iterable[Setting], folder: Path | None) -> list[Layer]:
        """Load profiles that are named outright. Each applies where it is named."""
        layers = []
        for reference in references:
            loaded = self.load(reference, folder, {})
            for layer in loaded.layers:
                if layer.identity == loaded.identity:
                    layer = layer._replace(notices=(*loaded.notices, *layer.notices))
                layers.append(layer)
        return applied_once(layers)

    def load(self, reference: Setting, folder: Path | None, trail: dict[str, str]) -> _Loaded:
        if isinstance(reference.value, Mapping):
            table = DictTable(reference.value, reference.origin)
            profile = read_table(table, LayerBuilder(self.fields))
            return _Loaded(layers=self.flatten(profile, None, None, trail))
        # A file that someone shared must not make us contact a server.
        if is_url(reference.value) and folder is None:
            source = live_source(reference.value, self.fields, reference.origin)
            layer = read_any(source, Address("", LIVE_FORMAT)).layer
            return _Loaded(layers=[layer._replace(identity=reference.value)])
        address = split_address(reference.value, folder, reference.origin)
        path, *hidden = self.locate(reference._replace(value=address.name), folder, trail)
        identity = os.path.realpath(path)
        shown = shown_profile(path)
        if address.format or address.section is not None:
            identity = f"{address.format}:{identity}#{address.section}"
        if identity in trail:
            cycle = " → ".join([*list(trail.values())[list(trail).index(identity) :], shown])
            hint = "remove one of these extends"
            raise ConfigError(
                Problem(f"extends makes a cycle: {cycle}", reference.origin, hint=hint)
            )
        if len(trail) > MAX_EXTENDS_DEPTH or len(self.loaded) > MAX_PROFILES:
            limits = f"{MAX_EXTENDS_DEPTH} levels and {MAX_PROFILES} profiles"
            message = f"extends goes past the limits of {limits}"
            raise ConfigError(Problem(message, reference.origin, hint="merge some of them"))
        if identity not in self.loaded:
            profile = _read(path, shown, address, reference.origin, self.fields)
            if identity == _NEUTRAL:
                profile = profile._replace(layer=profile.layer._replace(yields=True))
            trail = trail | {identity: shown}
            self.loaded[identity] = self.flatten(profile, identity, path.parent, trail)
        layers = self.loaded[identity]
        notices = tuple(self.hiding_notices(reference, path, hidden, layers))
        return _Loaded(layers=layers, identity=identity, notices=notices)

    def flatten(
        self,
        profile: Profile,
        identity: str | None,
        folder: Path | None,
        trail: dict[str, str],
        *,
        is_block: bool = False,
    ) -> list[Layer]:
        """List what a profile extends, then its own layer, then the layers of its blocks."""
        layers: list[Layer] = []
        notices = list(profile.layer.notices)
        for reference in profile.extends:
            parent = self.load(reference, folder, trail)
            notices += parent.notices
            if is_block:  # A block names its profiles, so they apply in the block.
                layers += parent.layers
                continue
            if any(x.identity == parent.identity and not x.when for x in layers):
                notices.append(_listed_late(reference))
            layers += [layer._replace(inherited_at=reference.origin) for layer in parent.layers]
        layers.append(profile.layer._replace(identity=identity, notices=tuple(notices)))
        layers = applied_once(layers)
        problems: list[Problem] = []
        for place, (condition, body) in enumerate(profile.blocks):
            for layer in self.flatten(body, "", folder, trail, is_block=True):
                problems += forbidden(condition, layer, self.fields)
                layers.append(_in_block(layer, condition, identity, place))
            if len(layers) > MAX_LAYERS:
                message = f"blocks and what they extend go past the limit of {MAX_LAYERS} layers"
                raise ConfigError(Problem(message, condition.origin, hint="merge some of them"))
        if problems:
            raise ConfigError(*problems)
        return applied_once(layers)

    def locate(self, reference: Setting, folder: Path | None, trail: dict[str, str]) -> list[Path]:
        """List the file that a name or a path means, and then the files that it hides."""
        name: str = reference.value
        if is_url(name):
            hint = "make one with llmprof import URL -o FILE"
            message = f"a file is needed here, not the URL {quote(name)}"
            raise ConfigError(Problem(message, reference.origin, hint=hint))
        path = (folder or Path()) / os.path.expanduser(name)
        if is_path(name):
            return [path]
        searched = list(self.search.matches(name))
        as_spelt = [path] if os.path.isfile(path) else []
        if folder is None:
            found = searched or as_spelt
        else:
            found = [*files_called(name, folder), *as_spelt, *searched]
        if not found:
            names = self.search.names()
            hint = did_you_mean(name, names) or f"give a path, or one of {', '.join(names)}"
            raise ConfigError(
                Problem(f"no profile is called {quote(name)}", reference.origin, hint=hint)
            )
        files = _by_real_path(found)
        extending = next(reversed(trail), None)
        if extending not in files:
            return list(files.values())
        # A profile that extends its own name means the one that it hides.
        in_order = _by_real_path(searched)
        if extending in in_order:
            others = list(in_order.values())[list(in_order).index(extending) + 1 :]
        else:
            others = [file for real, file in files.items() if real != extending]
        return others or [files[extending]]

    def hiding_notices(
        self, reference: Setting, path: Path, hidden: list[Path], layers: list[Layer]
    ) -> Iterator[Notice]:
        """Tell of the profile that `path` hides, unless `path` builds on it."""
        if not hidden:
            return
        reached = {os.path.realpath(file) for layer in layers for file in layer.files}
        if any(os.path.realpath(file) in reached for file in hidden):
            return
        origin = reference.origin
        hint = "give a path to say which one is meant"
        message = (
            f"{quote(reference.value)} ({origin.short}) is {path.name} "
            f"{self.search.place_of(path)}, which hides {hidden[0].name} "
            f"{self.search.place_of(hidden[0])}; {hint}"
        )
        yield Notice("info", None, printable(message), origin, hint, code="hides_profile")


def _by_real_path(files: Iterable[Path]) -> dict[str, Path]:
    distinct: dict[str, Path] = {}
    for file in files:
        distinct.setdefault(os.path.realpath(file), file)
    return distinct


def _in_block(layer: Layer, condition: Condition, owner: str | None, place: int) -> Layer:
    """Put a layer under a block's condition. `owner` is the identity of the block's profile."""
    layer = layer._replace(when=(condition, *layer.when))
    if layer.inherited:
        return layer
    if owner is None:
        return layer._replace(identity=None)
    # What a block names is a part of that block, and no repeat of the same profile elsewhere.
    return layer._replace(identity=f"{owner}\0{place}\0{layer.identity}")


def _listed_late(reference: Setting) -> Notice:
    origin = reference.origin
    hint = "list it first, or leave it out"
    message = (
        f"{quote(os.path.basename(reference.value))} ({origin.short}) does not win over the "
        f"entries before it, since one of them builds on it; {hint}"
    )
    return Notice("conflict", None, message, origin, hint, code="base_listed_late")


def _read(path: Path, shown: str, address: Address, origin: Origin, fields: FieldTable) -> Profile:
    text = document = None
    plain = address.format is None and address.section is None
    if plain and path.suffix.lower() in SUFFIXES and not shown.endswith(NEVER_OURS):
        text = read_file(path, "profile", origin, name=shown)
    if text and not is_manifest(text.content):
        document = load_document(text)
        ours = {*fields.spellings, *fields.file_keys, *PROFILE_KEYS, "$schema"}
        is_ours = not isinstance(document, dict) or ours.issuperset(map(normal, document))
        if is_ours and not holds_overrides(document):
            return read_profile(document, text, path, fields)
    # Only now can it be another tool's file. Their readers would slow every other start.
    from llmprofiles.sources import detection
    from llmprofiles.tools.common.source import Source

    source = (
        Source(text, fields, path) if text else detection.open_source(path, fields, origin, shown)
    )
    if document is not None:
        source.document = document
    return read_any(source, address)


def live_source(
    url: str,
    fields: FieldTable,
    origin: Origin | None = None,
    key: str | None = None,
    key_place: str = _KEY_PLACE,
) -> "Source":
    """A running server's `/props`. The URL may end in that or in `/v1`, and have `?model=`."""
    from llmprofiles.tools.common.source import Source
    from llmprofiles.upstream.client import BlockingClient, RequestFailed

    root = re.sub(r"(?<!/)/(?:props|v1)/?(?=\?|$)", "", url, count=1)
    client = BlockingClient(
        root,
        key,
        key_variable=key_place,
        origin=origin,
        timeout=_LIVE_SECONDS,
        limit=MAX_SETTINGS_BYTES,
    )
    reply, name = client.send("/props"), f"{client.url}/props"
    if reply.status != 200 or not isinstance(reply.body, dict):
        fault = f"answered {reply.status}: {reply.reason or 'no JSON object'}"
        hint = "llama-server and llmprof serve have it; for Ollama, import a Modelfile"
        raise RequestFailed(f"{name} {fault}; {hint}", reply.status)
    if reply.body.get("role") == "router":  # What it shows without a model is a dummy.
        message = f"{client.url} has several models, each with its own settings"
        raise ConfigError(Problem(message, origin, hint="end the URL in ?model=NAME"))
    return Source(decode(reply.text.encode(), name), fields)


def read_any(source: "Source", address: Address) -> Profile:
    """Another tool's preset if `source` is named or detected as one, and else our own profile."""
    from llmprofiles.sources import detection
    from llmprofiles.sources.other_programs import refuse_if_no_profile

    if (layer := detection.read_source(source, address.format, address.section)) is not None:
        return Profile(layer)
    if source.first_line and not source.is_document:
        hint = f"name one with --from or as FORMAT:FILE: {', '.join(sorted(detection.FORMATS))}"
        message = 'this is no profile, with lines such as "temperature: 0.7", and no known format'
        raise ConfigError(Problem(message, source.origin, hint=hint))
    refuse_if_no_profile(source.document, source.fields, source.origin, detection.FORMATS)
    if address.section is not None:
        message = "a profile has no sections"
        raise ConfigError(Problem(message, source.origin, hint=f"leave out #{address.section}"))
    return read_profile(source.document, source.text, source.path or Path("-"), source.fields)
