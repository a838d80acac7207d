"""The `profile` layers: finds each profile, and follows `extends`."""

import os
from collections.abc import Iterable
from pathlib import Path

from llmprofiles.errors import ConfigError, Problem, did_you_mean, quote
from llmprofiles.layer import Layer, Setting
from llmprofiles.parsing.text import read_file
from llmprofiles.parsing.yaml_file import load_document
from llmprofiles.sources.profile_file import Profile, read_profile
from llmprofiles.sources.search import SUFFIXES, Search, shown_profile

MAX_EXTENDS_DEPTH = 32
MAX_PROFILES = 256


def profile_layers(references: Iterable[Setting], search: Search) -> list[Layer]:
    """The layers of these names or paths and of all that they extend, the lowest first."""
    return list(_Loader(search).layers(references, None, {}).values())


class _Loader:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.loaded: dict[str, dict[str, Layer]] = {}

    def layers(
        self, references: Iterable[Setting], folder: Path | None, trail: dict[str, str]
    ) -> dict[str, Layer]:
        """`trail` holds the profiles that led here, by identity, with their shown names."""
        stack: dict[str, Layer] = {}
        for reference in references:
            for key, layer in self.load(reference, folder, trail).items():
                stack.pop(key, None)  # A profile that comes twice counts where it comes last.
                stack[key] = layer
        return stack

    def load(
        self, reference: Setting, folder: Path | None, trail: dict[str, str]
    ) -> dict[str, Layer]:
        path = self.locate(reference, folder, trail)
        key, shown = os.path.realpath(path), shown_profile(path)
        if key in trail:
            cycle = " → ".join([*list(trail.values())[list(trail).index(key) :], shown])
            hint = "remove one of these extends"
            raise ConfigError(
                Problem(f"extends makes a cycle: {cycle}", reference.origin, hint=hint)
            )
        if len(trail) > MAX_EXTENDS_DEPTH or len(self.loaded) > MAX_PROFILES:
            limits = f"{MAX_EXTENDS_DEPTH} levels and {MAX_PROFILES} profiles"
            message = f"extends goes past the limits of {limits}"
            raise ConfigError(Problem(message, reference.origin, hint="merge some of them"))
        if key not in self.loaded:
            profile = self.read(path, shown, reference)
            parents = self.layers(profile.extends, path.parent, trail | {key: shown})
            self.loaded[key] = parents | {key: profile.layer}
        return self.loaded[key]

    def read(self, path: Path, shown: str, reference: Setting) -> Profile:
        text = read_file(path, "profile", reference.origin, name=shown)
        return read_profile(load_document(text), text, path)

    def locate(self, reference: Setting, folder: Path | None, trail: dict[str, str]) -> Path:
        name: str = reference.value
        path = (folder or Path()) / os.path.expanduser(name)
        if "/" in name or os.sep in name or (name.lower().endswith(SUFFIXES)):
            return path
        # A profile may extend the one that it hides, such as a bundled one of the same name.
        extending = next(reversed(trail), None)
        matches = self.search.matches(name, *filter(None, [folder]))
        first = next(matches, None)
        if first and os.path.realpath(first) == extending:
            return next((p for p in matches if os.path.realpath(p) != extending), first)
        if first or os.path.isfile(path):
            return first or path
        names = self.search.names()
        hint = did_you_mean(name, names) or f"give a path, or one of {', '.join(names)}"
        raise ConfigError(
            Problem(f"no profile is called {quote(name)}", reference.origin, hint=hint)
        )
