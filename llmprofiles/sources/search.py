"""Where a profile's name leads."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from llmprofiles.base.errors import ConfigError, Problem, did_you_mean, quote
from llmprofiles.base.files import bundled
from llmprofiles.base.origin import Origin
from llmprofiles.parsing.text import shown_path
from llmprofiles.tools.common.file_names import PRESET_ENDINGS

SUFFIXES = (".yaml", ".yml", ".json")

_FORMAT = re.compile(r"([A-Za-z][\w-]++):(.+)", re.DOTALL)  # One letter would be a drive.


class Address(NamedTuple):
    """`FORMAT:NAME#section`, taken apart."""

    name: str
    format: str | None = None
    section: str | None = None

    def spelt_with(self, file: str) -> str:
        """Write the address again, with `file` in place of its name."""
        if self.format:
            file = f"{self.format}:{file}"
        if self.section:
            file = f"{file}#{self.section}"
        return file


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def is_path(name: str) -> bool:
    """Tell a path from a profile's name by its spelling alone."""
    return "/" in name or os.sep in name or name.lower().endswith((*SUFFIXES, *PRESET_ENDINGS))


def same_file(file: str | Path, other: str | Path) -> bool:
    return os.path.realpath(file) == os.path.realpath(other)


def files_called(name: str, folder: Path) -> list[Path]:
    """List the profiles of this name in one folder."""
    paths = [folder / f"{name}{suffix}" for suffix in SUFFIXES]
    return [path for path in paths if os.path.isfile(path)]


def split_address(
    written: str, folder: Path | None = None, origin: Origin | None = None
) -> Address:
    """A `:` or a `#` in the name of a file that exists is just that."""

    def exists(name: str) -> bool:
        return os.path.exists(os.path.join(folder or "", os.path.expanduser(name)))

    def split(name: str) -> Address:
        if "#" not in name or exists(name):
            return Address(name)
        marks = [at for at, char in enumerate(name[:4096]) if char == "#"] or [name.index("#")]
        at = next((at for at in marks if exists(name[:at])), marks[-1])
        return Address(name[:at], None, name[at + 1 :] or None)

    if not (found := _FORMAT.fullmatch(written)) or exists(split(written).name):
        return split(written)
    from llmprofiles.sources.detection import FORMATS

    address = split(found[2])._replace(format=found[1].lower())
    if address.format in FORMATS:
        return address
    if not exists(address.name):
        return split(written)
    hint = did_you_mean(found[1], FORMATS) or f"the formats are {', '.join(sorted(FORMATS))}"
    raise ConfigError(Problem(f"there is no format {quote(found[1])}", origin, hint=hint))


class Search:
    """`LLMPROF_PATH`, `./profiles`, the user's config folder, then the bundled profiles."""

    def __init__(self, listed: Sequence[str] = ()) -> None:
        self._listed = [Path(folder) for folder in listed]

    def folders(self) -> Iterator[Path]:
        yield from self._listed
        yield Path("profiles")
        yield user_folder()
        yield bundled("profiles")

    def matches(self, name: str) -> Iterator[Path]:
        """Yield every file that `name` could mean, the best first."""
        for folder in self.folders():
            yield from files_called(name, folder)

    def place_of(self, file: Path) -> str:
        """Say where a profile lies without spelling its folder, which no notice may hold."""
        if same_file(file.parent, bundled("profiles")):
            return "among the bundled profiles"
        if file.parent in self._listed:
            return "on the search path"
        if file.parent == user_folder():
            return "in your config folder"
        if file.parent == Path("profiles"):
            return "in the working folder's profiles"
        return "beside the file that names it"

    def names(self) -> dict[str, Path]:
        """Each name that can be found, with the file that it means."""
        found: dict[str, Path] = {}
        for folder in self.folders():
            for suffix in SUFFIXES:
                for path in folder.glob(f"*{suffix}"):
                    found.setdefault(path.stem, path)
        return dict(sorted(found.items()))


def user_folder() -> Path:
    from platformdirs import user_config_path

    return user_config_path("llmprofiles", appauthor=False) / "profiles"


def shown_profile(path: Path) -> str:
    """How origins spell a profile's file. Where the package is installed is of no interest."""
    return f"bundled/{path.name}" if path.parent == bundled("profiles") else shown_path(path)
