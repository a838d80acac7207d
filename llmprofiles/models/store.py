"""Where a model is on disk. Nothing here uses the network.

The cache holds a folder for each hub repo and each URL. A folder's `refs/` maps a quant to the
file that was chosen for it, and is written last: a model without a ref is not there yet.
For a GGUF from the hub, which stays in Hugging Face's cache, the ref holds an absolute path.
"""

import os
from pathlib import Path
from typing import NamedTuple

from llmprofiles.base.variables import CachePlace
from llmprofiles.models.ollama_store import ollama_parts
from llmprofiles.settings.model_ref import ModelRef, split_credentials

USUAL_CACHE = CachePlace()


class Slot(NamedTuple):
    """The place in the cache for one remote model."""

    folder: Path
    quant: str | None = None

    @property
    def ref(self) -> Path:
        return self.folder / "refs" / (self.quant or "default")

    def find(self) -> Path | None:
        try:
            path = self.folder / self.ref.read_text(encoding="utf-8")
        except (OSError, ValueError):
            return None
        return path if os.path.isfile(path) else None


def find_model(model: ModelRef, cache: CachePlace = USUAL_CACHE) -> Path | None:
    """Where the model is on disk now: in our cache, in Hugging Face's, or in Ollama's."""
    if not model.is_remote and os.path.exists(model.path):
        return model.path
    if model.is_remote and (path := (slot := slot_of(model, cache)).find()):
        return path
    if repo := model.repo:
        from llmprofiles.models.hub_cache import find_in_hub_cache
        from llmprofiles.models.quants import PREFERRED

        # A quant that was once named here must not become the repo's default.
        if repo.quant is None and any(slot.ref.parent.glob("*")):
            repo = repo._replace(quant=PREFERRED[0])
        if path := find_in_hub_cache(repo):
            return path
    return ollama_parts(model.name).get("model") if model.kind in ("name", "repo") else None


def cache_folder(cache: CachePlace = USUAL_CACHE) -> Path:
    if folder := cache.folder or os.environ.get(cache.variable):
        return Path(os.path.expanduser(folder)).absolute()
    import platformdirs

    return platformdirs.user_cache_path("llmprofiles", appauthor=False)


def slot_of(model: ModelRef, cache: CachePlace = USUAL_CACHE) -> Slot:
    """Where a remote model belongs."""
    if repo := model.repo:
        return Slot(cache_folder(cache) / "hub" / repo.id.lower(), repo.quant)
    import hashlib

    url = split_credentials(model.name)[0].partition("#")[0]
    digest = hashlib.sha256(url.encode(errors="backslashreplace")).hexdigest()
    return Slot(cache_folder(cache) / "urls" / digest[:16])
