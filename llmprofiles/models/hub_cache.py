"""The Hugging Face cache, read without its library, which is slow to import and may be absent."""

import contextlib
import os
from pathlib import Path

from llmprofiles.models import quants
from llmprofiles.parsing.gguf import part_names
from llmprofiles.settings.model_ref import Repo


def hub_folder() -> Path:
    get = os.environ.get
    home = get("HF_HOME") or os.path.join(get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    folder = get("HF_HUB_CACHE") or get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return Path(os.path.expandvars(os.path.expanduser(folder))).absolute()


def find_in_hub_cache(repo: Repo) -> Path | None:
    """A whole copy that any program downloaded."""
    with contextlib.suppress(OSError):
        for snapshot in _snapshots(repo):
            files = {p.relative_to(snapshot).as_posix() for p in snapshot.rglob("*") if p.is_file()}
            whole = [f for f in quants.model_files(files) if files.issuperset(part_names(f))]
            if file := quants.choose(whole, repo.quant):
                return snapshot / file
    return None


def _snapshots(repo: Repo) -> list[Path]:
    """That of the main branch first, and then the newest."""
    name = f"models--{repo.id.replace('/', '--')}".lower()
    folders = [folder for folder in hub_folder().iterdir() if folder.name.lower() == name]
    mains = {ref.read_bytes().strip() for folder in folders for ref in folder.glob("refs/main")}
    found = (snapshot for folder in folders for snapshot in folder.glob("snapshots/*"))
    return sorted(found, key=lambda x: (x.name.encode() not in mains, -x.stat().st_mtime))
