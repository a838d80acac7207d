"""A model's name may be a path, a URL or a repo. Nothing here uses the network."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]+://)(?P<credentials>.*@)?(?P<address>[^?#]*).*",
    re.IGNORECASE | re.DOTALL,
)
_WORD = r"[A-Za-z0-9][\w.-]{0,95}"
_REPO = re.compile(
    rf"(?:hf://|hf\.co/|huggingface\.co/)?(?P<id>{_WORD}/{_WORD})(?::(?P<quant>{_WORD}))?", re.ASCII
)
_PATH = re.compile(r"[./~]|[a-z]:/|.*\\|.*\.gguf\Z", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Repo:
    """It names a repo on the Hugging Face hub, and maybe a quant: `owner/name:Q4_K_M`."""

    id: str
    quant: str | None = None

    def __str__(self) -> str:
        if self.quant:
            return f"{self.id}:{self.quant}"
        return self.id


@dataclass(frozen=True, kw_only=True)
class ModelRef:
    """It holds a model's name, with the kind of place that the name leads to."""

    name: str
    kind: Literal["path", "url", "repo", "name"]
    """A `name` is another tool's, such as `llama3.2`. Our engine looks for it in Ollama's store."""
    repo: Repo | None = None

    @classmethod
    def of(cls, name: str, folder: Path | None = None) -> Self:
        """Read a name. `models/tiny` is a path if it exists in `folder`, and `a/b.gguf` always."""
        path = os.path.join(folder or "", name)
        if os.path.isfile(path) or ("/" in name and os.path.exists(path)):
            return cls(name=name, kind="path")
        return cls.as_spelt(name)

    @classmethod
    def as_spelt(cls, name: str) -> Self:
        """Read a name without a look at the disk."""
        match = _REPO.fullmatch(name)
        if match and not match["id"].lower().endswith(".gguf"):
            quant = None
            if match["quant"] and match["quant"].lower() != "latest":
                quant = match["quant"].upper()
            return cls(name=name, kind="repo", repo=Repo(id=match["id"], quant=quant))
        if _URL.match(name):
            return cls(name=name, kind="url")
        if _PATH.match(name):
            return cls(name=name, kind="path")
        return cls(name=name, kind="name")

    @property
    def is_remote(self) -> bool:
        return self.kind in ("url", "repo")

    @property
    def path(self) -> Path:
        """Return where a model that is not remote should be."""
        return Path(os.path.expanduser(self.name))

    @property
    def shown(self) -> str:
        """Return the name for the operator, without a URL's secrets."""
        return without_secrets(self.name)

    @property
    def short(self) -> str:
        """Return the name for clients, who learn nothing of the operator's folders and hosts."""
        may_be_a_path = self.kind == "name" and self.name.count("/") > 1 and ":" not in self.name
        if may_be_a_path or self.kind in ("path", "url"):
            return self.shown.replace("\\", "/").rpartition("/")[2]
        return self.name


def show_model(name: str, folders: bool) -> str:
    """Return a model's name as output shows it, with or without its folders."""
    if folders:
        return without_secrets(name)
    return ModelRef.as_spelt(name).short


def split_credentials(url: str) -> tuple[str, str]:
    """Return a URL without its `user:password@`, and those credentials."""
    scheme, _, after_scheme = url.partition("://")
    authority = re.split(r"[/?#]", after_scheme, maxsplit=1)[0]
    path = after_scheme.removeprefix(authority)
    credentials, _, host = authority.rpartition("@")
    return f"{scheme}://{host}{path}", credentials


def without_secrets(name: str) -> str:
    """Cut from a URL its credentials, and its query, which may sign it. Other text stays."""
    match = _URL.match(name)
    if not match:
        return name
    url, _ = split_credentials(name)
    url = re.split(r"[?#]", url)[0]
    # A password with a raw `/`, `?` or `#` ends the host early, and leaves a "port" of letters.
    has_odd_port = re.match(r"[^/\[]*:(?![0-9]*(/|$))", url.removeprefix(match["scheme"]))
    if has_odd_port and match["credentials"]:
        return match["scheme"] + match["address"]
    return url
