"""A profile is named by a name, a path or a server's address. This finds where each leads."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from llmprofiles.base.errors import ConfigError, Problem, did_you_mean, quote
from llmprofiles.base.files import bundled
from llmprofiles.base.origin import Origin
from llmprofiles.base.url import URL
from llmprofiles.parsing.text import shown_path
from llmprofiles.tools.common.file_names import PRESET_ENDINGS

SUFFIXES = (".yaml", ".yml", ".json")

_LONGEST_PATH = 4096
# A prefix of one letter would be a drive.
_FORMAT_PREFIX = re.compile(r"(?P<format>[A-Za-z][\w-]++):(?P<rest>.+)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Address:
    """An address holds the parts of `FORMAT:NAME#section`."""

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


def split_address(text: str, folder: Path | None = None, origin: Origin | None = None) -> Address:
    """Take `FORMAT:NAME#section` apart. A `:` or a `#` in the name of an existing file stays."""
    without_format = _split_section(text, folder)
    match = _FORMAT_PREFIX.fullmatch(text)
    if not match or _exists(without_format.name, folder):
        return without_format
    formats = _format_names()
    address = _split_section(match["rest"], folder)
    if match["format"].lower() in formats:
        return Address(name=address.name, format=match["format"].lower(), section=address.section)
    if not _exists(address.name, folder):
        return without_format
    every_format = f"the formats are {', '.join(sorted(formats))}"
    problem = Problem(
        message=f"there is no format {quote(match['format'])}",
        origin=origin,
        hint=did_you_mean(match["format"], formats) or every_format,
        code="unknown_format",
    )
    raise ConfigError(problem)


def _split_section(text: str, folder: Path | None) -> Address:
    """Split at the first `#` that ends an existing file's name, or else at the last."""
    if "#" not in text or _exists(text, folder):
        return Address(name=text)
    position = text.rindex("#")
    for mark in re.finditer("#", text[:_LONGEST_PATH]):
        if _exists(text[: mark.start()], folder):
            position = mark.start()
            break
    return Address(name=text[:position], section=text[position + 1 :] or None)


def _exists(name: str, folder: Path | None) -> bool:
    return os.path.exists(os.path.join(folder or "", os.path.expanduser(name)))


def _format_names() -> Collection[str]:
    from llmprofiles.sources.detection import FORMATS  # It imports every tool's reader.

    return FORMATS.keys()


def is_url(name: str, folder: Path | None = None) -> bool:
    """Tell whether `name` is a server's address.

    Without `http://` it needs a port, so that no misspelt name or path contacts a host. A file
    or a `FORMAT:FILE` of that spelling in `folder` wins then.
    """
    if name.lower().startswith(("http://", "https://")):
        return True
    if not _states_a_port(name) or _exists(_split_section(name, folder).name, folder):
        return False
    match = _FORMAT_PREFIX.fullmatch(name)
    if match and _exists(_split_section(match["rest"], folder).name, folder):
        return match["format"].lower() not in _format_names()
    return True


def _states_a_port(name: str) -> bool:
    """Tell whether `name` reads as an address whose port does not follow from its scheme."""
    if ":" not in name:
        return False
    try:
        return URL.parse(f"http://{name}").port == URL.parse(f"https://{name}").port
    except ConfigError:
        return False


def is_path(name: str) -> bool:
    """Tell a path from a profile's name by its spelling alone."""
    return "/" in name or os.sep in name or name.lower().endswith((*SUFFIXES, *PRESET_ENDINGS))


def same_file(file: str | Path, other: str | Path) -> bool:
    return os.path.realpath(file) == os.path.realpath(other)


def files_called(name: str, folder: Path) -> list[Path]:
    """List the profiles of this name in one folder."""
    paths = [folder / f"{name}{suffix}" for suffix in SUFFIXES]
    return [path for path in paths if os.path.isfile(path)]


class Search:
    """It looks names up in `LLMPROF_PATH`, `./profiles`, the user's folder and the bundled one."""

    def __init__(self, search_path: Sequence[str] = ()) -> None:
        self._search_path = [Path(folder) for folder in search_path]

    def folders(self) -> Iterator[Path]:
        yield from self._search_path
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
        if file.parent in self._search_path:
            return "on the search path"
        if file.parent == user_folder():
            return "in your config folder"
        if file.parent == Path("profiles"):
            return "in the working folder's profiles"
        return "beside the file that names it"

    def names(self) -> dict[str, Path]:
        """Return each name that can be found, with the file that it means."""
        files: dict[str, Path] = {}
        for folder in self.folders():
            for suffix in SUFFIXES:
                for path in folder.glob(f"*{suffix}"):
                    files.setdefault(path.stem, path)
        return dict(sorted(files.items()))


def user_folder() -> Path:
    """Return the folder of the user's own profiles, into which `llmprof save` writes."""
    from platformdirs import user_config_path  # It is slow to import, and a path needs no search.

    return user_config_path("llmprofiles", appauthor=False) / "profiles"


def shown_profile(path: Path) -> str:
    """Spell a profile's file for origins. Where the package is installed is of no interest."""
    if path.parent == bundled("profiles"):
        return f"bundled/{path.name}"
    return shown_path(path)
