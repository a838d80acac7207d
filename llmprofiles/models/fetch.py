"""Gets a model onto the disk, from a path, a URL or the Hugging Face hub."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llmprofiles.base.errors import ConfigError, did_you_mean
from llmprofiles.base.files import write_atomically
from llmprofiles.base.origin import Origin
from llmprofiles.base.variables import CachePlace
from llmprofiles.models.ollama_store import ollama_names, ollama_parts
from llmprofiles.models.store import USUAL_CACHE, Slot, find_model, slot_of
from llmprofiles.parsing.gguf import BadFile, check_file, check_model
from llmprofiles.settings.model_ref import ModelRef

_STAGING = ".partial-"


def fetch_model(
    name: str, *, origin: Origin | None = None, cache: CachePlace = USUAL_CACHE
) -> Path:
    """The path of a whole, checked GGUF. A model that is in the cache needs no network.

    `origin` is where the user named the model. A wrong name raises `ConfigError`, and a failure
    of the network or the disk raises `EngineError`.
    """
    path = _fetch(name, origin, cache)
    parts = ollama_parts(name)
    if "adapter" in parts and parts["model"] == path:
        # Its weights are the base model's, so they alone would answer as another model does.
        fault = "needs the adapter in its Modelfile, which this engine cannot apply"
        hint = "serve it with --upstream in front of Ollama, or name its base model"
        raise BadFile(fault, hint).of(name, origin)
    return path


def _fetch(name: str, origin: Origin | None, cache: CachePlace) -> Path:
    model = ModelRef.of(name)
    if not model.is_remote:
        path = find_model(model) or model.path
        if model.kind == "name" and not os.path.exists(path) and (names := ollama_names()):
            hint = did_you_mean(name, names) or f"Ollama has {', '.join(names[:20])}"
            raise BadFile("is no file, and none of Ollama's models", hint).of(name, origin)
        check_model(path, origin=origin)
        return path
    try:
        return _cached(model, cache) or _fill(model, cache)
    except BadFile as bad:
        raise bad.of(model.shown, origin) from None
    except OSError as error:
        from llmprofiles.models.download import cannot_store

        raise cannot_store(
            model.shown, slot_of(model, cache).folder, cache.variable, error
        ) from None


def _cached(model: ModelRef, cache: CachePlace) -> Path | None:
    """A damaged model counts as absent, so it is fetched again."""
    path = find_model(model, cache)
    return path if path and _is_whole(path) else None


def _is_whole(path: Path) -> bool:
    try:
        check_model(path)
    except ConfigError:
        return False
    return True


def _fill(model: ModelRef, cache: CachePlace) -> Path:
    # These bring in an HTTP stack, which a cached model can do without.
    from llmprofiles.models import download, hub

    slot = slot_of(model, cache)
    with _staging(slot) as staging:
        if path := _cached(model, cache):  # Another process fetched it while we waited.
            return path
        planned = hub.plan(model.repo) if model.repo else download.plan(model.name)
        place = planned.files[0]
        if not _is_whole(slot.folder / place):  # It may be here as `a/b` and not as `a/b:Q8_0`.
            folder = planned.run(staging)
            _check(planned.files, folder)
            if folder == staging:
                _publish(planned.files, staging, slot.folder)
            else:
                place = str(folder / place)
        for quant in {slot.quant, planned.quant or slot.quant}:
            write_atomically(Slot(slot.folder, quant).ref, place)
        return slot.folder / place


def _check(files: list[str], folder: Path) -> None:
    for file in files:
        header = check_file(folder / file)
        if header.architecture == "clip":
            hint = "name the language model that it belongs to"
            raise BadFile("is a vision projector (mmproj), not a language model", hint)
        if header.metadata.get("split.count", 1) not in (0, len(files)):
            hint = "download all its parts, and name the first"
            raise BadFile("is one part of a split model whose other parts cannot be found", hint)


def _publish(files: list[str], staging: Path, folder: Path) -> None:
    for file in reversed(files):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        os.replace(staging / file, folder / file)


@contextmanager
def _staging(slot: Slot) -> Iterator[Path]:
    """A scratch folder beside the model's place, for one process at a time."""
    from filelock import FileLock, Timeout

    from llmprofiles.models.download import announce

    slot.ref.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(slot.folder / ".lock")
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        announce("Waiting for another process that is fetching this model")
        held = lock.acquire()
    with held:
        for leftover in slot.folder.glob(_STAGING + "*"):  # From a process that was killed.
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=slot.folder) as staging:
            yield Path(staging)
