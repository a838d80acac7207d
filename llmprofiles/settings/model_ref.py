"""What a model's name means. Nothing here uses the network."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

_URL = re.compile(r"([a-z][a-z0-9+.-]+://)(.*@)?([^?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_WORD = r"[A-Za-z0-9][\w.-]{0,95}"
_REPO = re.compile(
    rf"(?:hf://|hf\.co/|huggingface\.co/)?({_WORD}/{_WORD})(?::({_WORD}))?", re.ASCII
)
_PATH = re.compile(r"[./~]|[a-z]:/|.*\\|.*\.gguf\Z", re.IGNORECASE | re.DOTALL)


class Repo(NamedTuple):
    """A repo on the Hugging Face hub, and the quant asked for: `owner/name:Q4_K_M`."""

    id: str
    quant: str | None = None

    def __str__(self) -> str:
        return f"{self.id}:{self.quant}" if self.quant else self.id


class ModelRef(NamedTuple):
    name: str
    kind: Literal["path", "url", "repo", "name"]
    """A `name` is another tool's, such as `llama3.2`. Our engine looks for it in Ollama's store."""
    repo: Repo | None = None

    @classmethod
    def of(cls, name: str, folder: Path | None = None) -> "ModelRef":
        """`models/tiny` is a path if it exists in `folder`, and `a/b.gguf` always."""
        place = os.path.join(folder or "", name)
        if os.path.isfile(place) or ("/" in name and os.path.exists(place)):
            return cls(name, "path")
        return cls.as_spelt(name)

    @classmethod
    def as_spelt(cls, name: str) -> "ModelRef":
        """Without a look at the disk."""
        if (found := _REPO.fullmatch(name)) and not found[1].lower().endswith(".gguf"):
            quant = (found[2] or "").upper()
            return cls(name, "repo", Repo(found[1], None if quant in ("", "LATEST") else quant))
        return cls(name, "url" if _URL.match(name) else "path" if _PATH.match(name) else "name")

    @property
    def is_remote(self) -> bool:
        return self.kind in ("url", "repo")

    @property
    def path(self) -> Path:
        """Where a model that is not remote should be."""
        return Path(os.path.expanduser(self.name))

    @property
    def shown(self) -> str:
        return without_secrets(self.name)

    @property
    def short(self) -> str:
        """For clients, who learn nothing of the operator's folders and hosts."""
        may_be_a_path = self.kind == "name" and self.name.count("/") > 1 and ":" not in self.name
        if may_be_a_path or self.kind in ("path", "url"):
            return self.shown.replace("\\", "/").rpartition("/")[2]
        return self.name


def show_model(name: str, folders: bool) -> str:
    return without_secrets(name) if folders else ModelRef.as_spelt(name).short


def split_credentials(url: str) -> tuple[str, str]:
    """A URL without its `user:password@`, and those credentials."""
    scheme, _, rest = url.partition("://")
    host, *path = re.split(r"(?=[/?#])", rest, maxsplit=1)
    credentials, _, host = host.rpartition("@")
    return "".join([scheme, "://", host, *path]), credentials


def without_secrets(name: str) -> str:
    """A URL loses its credentials, and its query, which may sign it. Other text stays."""
    match = _URL.match(name)
    if not match:
        return name
    bare = re.split(r"[?#]", split_credentials(name)[0])[0]
    # A password with a raw `/`, `?` or `#` ends the host early, and leaves a "port" of letters.
    garbled = re.match(r"[^/\[]*:(?![0-9]*(/|$))", bare[len(match[1]) :])
    return match[1] + match[3] if garbled and match[2] else bare
