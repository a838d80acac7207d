"""Downloads a GGUF from a URL, and holds what every kind of download shares."""

import base64
import errno
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

from tqdm import tqdm

from llmprofiles.base.errors import EngineError, printable
from llmprofiles.parsing.gguf import BadFile, check_start, part_names
from llmprofiles.settings.model_ref import split_credentials, without_secrets

TIMEOUT_SECONDS = 30
_CHUNK = 2**20


class Download(NamedTuple):
    """The files of one model, first part first, and how to get them."""

    files: list[str]
    run: Callable[[Path], Path]
    """It takes a scratch folder, and returns the one that holds the files: that, or their own."""
    quant: str | None = None


def announce(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def progress_bar(**options: Any) -> "tqdm[Any]":
    """A bar on stderr, if that is a terminal."""
    return tqdm(disable=None, leave=False, **options)


def size_text(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"


def need_space(folder: Path, size: int) -> None:
    """Fails now, not an hour into the download."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise OSError(errno.ENOSPC, f"it needs {size_text(size)}, and {size_text(free)} is free")


def cannot_store(name: str, folder: Path, variable: str, error: OSError) -> EngineError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)
    fix = "free some space" if full else "check its permissions"
    message = f"cannot store {name} in {folder}: {error.strerror or error}"
    return EngineError(printable(f"{message}; {fix}, or set {variable} to another folder"))


def plan(url: str) -> Download:
    bare, credentials = split_credentials(url)
    address = _parse(bare)
    folder, _, last = address.path.rpartition("/")
    sources = {
        _file_name(name): address._replace(path=f"{folder}/{name}").geturl()
        for name in part_names(last)
    }

    def run(staging: Path) -> Path:
        for file, source in sources.items():
            _download(source, credentials, staging / file)
        return staging

    return Download(list(sources), run)


def _file_name(name: str) -> str:
    """The server's name for a file is only a label here, and must not act as a path."""
    name = re.sub(r"[^\w.-]", "_", unquote(name), flags=re.ASCII)[-120:].lstrip(".")
    return name if name.lower().endswith(".gguf") else "model.gguf"


def _parse(url: str) -> SplitResult:
    try:
        address = urlsplit(url)
        valid = address.hostname and address.hostname.encode("idna") and address.port != 0
        # People paste URLs as a browser shows them, with spaces and accents.
        path, query = (quote(text, safe="%/:=&?~+!$,;'@()*[]") for text in address[2:4])
    except ValueError:
        valid = False
    if not valid or address.scheme not in ("http", "https"):
        hint = "write http(s)://HOST/FILE.gguf, with any password percent-encoded"
        raise BadFile("is not a URL that can be downloaded", hint)
    return address._replace(path=path, query=query, fragment="")


def _download(url: str, credentials: str, target: Path) -> None:
    with _request(url, credentials) as response:
        total = response.length
        with _network(url):
            chunk = response.read(64)
        _check_start(chunk, url)
        need_space(target.parent, total or 0)
        announce(
            f"Downloading {without_secrets(url)}" + (f" ({size_text(total)})" if total else "")
        )
        with target.open("wb") as file, progress_bar(total=total, unit="B", unit_scale=True) as bar:
            while chunk:
                file.write(chunk)
                bar.update(len(chunk))
                with _network(url):
                    chunk = response.read(_CHUNK)
            if total and file.tell() < total:
                raise _failure(
                    url, f"the connection closed after {file.tell():,} of {total:,} bytes"
                )
            file.flush()
            os.fsync(file.fileno())


def _request(url: str, credentials: str) -> HTTPResponse:
    request = Request(url, headers={"User-Agent": "llmprofiles"})
    if credentials:
        pair = unquote_to_bytes(credentials if ":" in credentials else credentials + ":")
        # Unredirected, so that the password never follows a redirect to another host.
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair).decode()}")
    with _network(url):
        response: HTTPResponse = urlopen(request, timeout=TIMEOUT_SECONDS)
    return response


def _check_start(start: bytes, url: str) -> None:
    try:
        check_start(start)
    except BadFile as bad:
        hint = "replace /blob/ with /resolve/ in the URL" if "/blob/" in url else bad.hint
        raise BadFile(bad.fault, hint) from None


@contextmanager
def _network(url: str) -> Iterator[None]:
    """Words the failures of the network, which would otherwise pass for those of the disk."""
    try:
        yield
    except HTTPError as error:
        error.close()
        status = f"HTTP {error.code} for {without_secrets(url).rpartition('/')[2] or '/'}"
        if error.code in (404, 410):
            raise BadFile(f"was not found ({status})", "check the URL") from None
        if error.code in (401, 403):
            hint = "add user:password@ to the URL; for a gated hub model, name its repo"
            raise BadFile(f"was refused ({status})", hint) from None
        raise _failure(url, status) from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        # Only an OS error is quoted: the others may repeat a URL with its secrets.
        reason = str(cause) if isinstance(cause, OSError) else type(error).__name__
        raise _failure(url, reason) from None


def _failure(url: str, reason: str) -> EngineError:
    message = f"cannot download {without_secrets(url)}: {reason}; check the network and try again"
    return EngineError(printable(message))
