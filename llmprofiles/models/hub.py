"""Chooses and downloads a model from a Hugging Face repo: a GGUF, or else weights to convert."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from llmprofiles.base.errors import EngineError, printable, quote
from llmprofiles.models import download, quants
from llmprofiles.models.download import (
    Download,
    announce,
    cannot_store,
    need_space,
    progress_bar,
    size_text,
)
from llmprofiles.models.hub_cache import hub_folder
from llmprofiles.parsing.gguf import BadFile, part_names
from llmprofiles.settings.model_ref import Repo

_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


def plan(repo: Repo) -> Download:
    sizes = _list_files(repo)
    if models := quants.model_files(sizes):
        first = _choose(models, repo.quant)
        files = part_names(first)
        if missing := [file for file in files if file not in sizes]:
            raise BadFile(f"lacks the part {quote(missing[0])}", "choose another quant or repo")
        run = partial(_download_gguf, repo, {file: sizes[file] for file in files})
        return Download(files, run, quants.name_of(first, models))
    if any(map(_WEIGHTS.fullmatch, sizes)):
        return _plan_conversion(repo, sizes)
    raise BadFile("has no GGUF model and no safetensors", _gguf_hint(repo))


def _choose(models: list[str], quant: str | None) -> str:
    if file := quants.choose(models, quant):
        return file
    fault = f"has no {quant} file" if quant else "has several models and none of the usual quants"
    raise BadFile(fault, _choices(quants.name_of(file, models) for file in models))


def _choices(names: Iterable[str]) -> str:
    return printable(f"name one of these after a colon: {', '.join(sorted(set(names)))}")


def _gguf_hint(repo: Repo) -> str:
    return f"name a repo with a GGUF build of it (often OWNER/{repo.id.split('/')[1]}-GGUF)"


def _plan_conversion(repo: Repo, sizes: dict[str, int]) -> Download:
    from llmprofiles.models import convert
    from llmprofiles.models.checkpoint import Unconvertible

    quant = repo.quant or convert.DEFAULT_QUANT
    if quant not in convert.QUANTS:
        hint = f"{_choices(convert.QUANTS)}; or {_gguf_hint(repo)}"
        raise BadFile(f"has safetensors only, which cannot be converted to {quant}", hint)
    file = f"{repo.id.split('/')[1]}-{quant}.gguf"
    weights = {name: size for name, size in sizes.items() if _WEIGHTS.fullmatch(name)}

    def run(staging: Path) -> Path:
        try:
            for name in filter(sizes.__contains__, convert.SMALL_FILES):
                _download_file(repo, name, local_dir=staging)
            convert.check_convertible(staging)
            # Weights of 16 bits grow to twice their size in F32, and halve in Q8_0.
            growth = {"Q8_0": 0.55, "F16": 1, "F32": 2}[quant]
            need_space(staging, int(sum(weights.values()) * (1 + growth)))
            for name, size in weights.items():
                _announce(repo, name, size)
                _download_file(repo, name, local_dir=staging)
            announce(f"Converting {repo.id} to GGUF ({quant}); this happens once")
            with progress_bar(unit=" tensors") as bar:

                def advance(done: int, total: int) -> None:
                    bar.total = total
                    bar.update(done - bar.n)

                convert.convert(staging, staging / file, quant, advance)
        except Unconvertible as reason:
            raise BadFile(f"cannot be converted to GGUF: {reason}", _gguf_hint(repo)) from None
        return staging

    return Download([file], run, quant)


def _list_files(repo: Repo) -> dict[str, int]:
    from huggingface_hub import HfApi, get_session
    from huggingface_hub.hf_api import RepoFile

    with _hub_errors(repo):
        api = HfApi()
        # The listing has no time limit and retries at length, so first see that the hub answers.
        get_session().head(f"{api.endpoint}/api/models/{repo.id}", timeout=download.TIMEOUT_SECONDS)
        entries = list(api.list_repo_tree(repo.id, recursive=True))
    # These names become paths in the cache, so each must stay inside it.
    return {
        entry.path: entry.size
        for entry in entries
        if isinstance(entry, RepoFile) and not re.search(r"(^|/)[./]|[\\:\0]", entry.path)
    }


def _download_gguf(repo: Repo, sizes: dict[str, int], staging: Path) -> Path:
    """Into Hugging Face's cache, where other programs find it too."""
    from huggingface_hub import try_to_load_from_cache

    folder, paths = hub_folder(), {}
    cached = {file: try_to_load_from_cache(repo.id, file, folder) for file in sizes}
    for file, path in cached.items():
        if isinstance(path, str) and os.path.getsize(path) == sizes[file]:
            paths[file] = path
    if len(paths) < len(sizes):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            need_space(folder, sum(size for file, size in sizes.items() if file not in paths))
            for file in sizes:  # All of them, so that the parts end up in one snapshot.
                is_new = file not in paths
                if is_new:
                    _announce(repo, file, sizes[file])
                is_damaged = is_new and isinstance(cached[file], str)
                paths[file] = _download_file(
                    repo, file, cache_dir=folder, force_download=is_damaged
                )
        except OSError as error:
            raise cannot_store(str(repo), folder, "HF_HOME", error) from None
    first = next(iter(sizes))
    return Path(paths[first]).parents[first.count("/")]


def _announce(repo: Repo, file: str, size: int) -> None:
    announce(f"Downloading {file} from {repo.id} ({size_text(size)})")


def _download_file(repo: Repo, file: str, **where: Any) -> str:
    from huggingface_hub import hf_hub_download

    with _hub_errors(repo):
        path: str = hf_hub_download(repo.id, file, **where)
    return path


@contextmanager
def _hub_errors(repo: Repo) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        hint = f"accept its terms at https://huggingface.co/{repo.id}, then set HF_TOKEN"
        raise BadFile("is a gated repo", hint) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        hint = "check the spelling, or set HF_TOKEN if the repo is private"
        raise BadFile("is neither a file here nor a repo on the hub", hint) from None
    # The hub's client has changed HTTP libraries twice, so its failures share no base class.
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            raise
        message = f"cannot download {repo.id}: {_explain(error)}"
        raise EngineError(printable(message)) from None


def _explain(error: BaseException) -> str:
    """The cause of a failed call and its fix, without the URLs, which may be signed."""
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, OfflineModeIsEnabled):
        return "it is not in the cache, and HF_HUB_OFFLINE is set; unset that for one run"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        return f"the hub answered HTTP {status}; check HF_TOKEN, and any proxy on the way"
    reason = re.sub(r"\w+://\S+", "…", str(error).partition("\n")[0])[:200] or type(error).__name__
    return (
        f"{f'the hub answered HTTP {status}' if status else reason}; "
        "check the network and try again, or name a GGUF file on disk"
    )
