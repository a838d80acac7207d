"""Where a profile's name leads."""

import os
from collections.abc import Iterator
from pathlib import Path

from llmprofiles.files import bundled
from llmprofiles.parsing.text import shown_path

SUFFIXES = (".yaml", ".yml", ".json")


class Search:
    """`LLMPROF_PATH`, `./profiles`, the user's config folder, then the bundled profiles."""

    def __init__(self, path_variable: str = "") -> None:
        self._listed = [Path(os.path.expanduser(p)) for p in path_variable.split(os.pathsep) if p]

    def folders(self) -> Iterator[Path]:
        yield from self._listed
        yield Path("profiles")
        from platformdirs import user_config_path

        yield user_config_path("llmprofiles", appauthor=False) / "profiles"
        yield bundled("profiles")

    def matches(self, name: str, *also: Path) -> Iterator[Path]:
        """Every file that `name` could mean, the best first, ending with those in `also`."""
        for folders in (self.folders(), also):
            for folder in folders:
                paths = (folder / f"{name}{suffix}" for suffix in SUFFIXES)
                yield from filter(os.path.isfile, paths)

    def names(self) -> dict[str, Path]:
        """Each name that can be found, with the file that it means."""
        found: dict[str, Path] = {}
        for folder in self.folders():
            for suffix in SUFFIXES:
                for path in folder.glob(f"*{suffix}"):
                    found.setdefault(path.stem, path)
        return dict(sorted(found.items()))


def shown_profile(path: Path) -> str:
    """How origins spell a profile's file. Where the package is installed is of no interest."""
    return f"bundled/{path.name}" if path.parent == bundled("profiles") else shown_path(path)
