"""Downloads a GGUF from a URL, and holds what every kind of download shares."""

import base64
import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

from llmprofiles.base.errors import EngineError, printable
from llmprofiles.base.progress import announce, progress_bar
from llmprofiles.base.url import percent_encoded
from llmprofiles.parsing.gguf import BadFile, check_start, part_names
from llmprofiles.settings.model_ref import split_credentials, without_secrets

TIMEOUT_SECONDS = 30

_FIRST_CHUNK_BYTES = 64
_CHUNK_BYTES = 2**20
_LONGEST_FILE_NAME = 120


@dataclass(frozen=True, kw_only=True)
class DownloadPlan:
    """The files of one model, and how to get them."""

    files: list[str]
    """The first part comes first."""
    run: Callable[[Path], Path]
    """It takes a scratch folder, and returns the folder with the files: that one, or another."""
    quant: str | None = None


def format_size(byte_count: int) -> str:
    if byte_count >= 1e9:
        return f"{byte_count / 1e9:.1f} GB"
    return f"{max(1, round(byte_count / 1e6))} MB"


def check_free_space(folder: Path, needed_bytes: int) -> None:
    """Raise `OSError` now, and not an hour into the download."""
    free_bytes = shutil.disk_usage(folder).free
    if needed_bytes > free_bytes:
        reason = f"it needs {format_size(needed_bytes)}, and {format_size(free_bytes)} is free"
        raise OSError(errno.ENOSPC, reason)


def storage_error(name: str, folder: Path, variable: str, error: OSError) -> EngineError:
    """Return the error for a model that `folder` cannot take. `variable` moves that folder."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None):
        fix = "free some space"
        code = "disk_full"
    else:
        fix = "check its permissions"
        code = "cannot_write"
    message = (
        f"cannot store {name} in {folder}: {error.strerror or error}; "
        f"{fix}, or set {variable} to another folder"
    )
    return EngineError(printable(message), code=code)


def plan(url: str) -> DownloadPlan:
    """Plan the download of a GGUF, with its other parts if it is split."""
    bare_url, credentials = split_credentials(url)
    address = _parse_url(bare_url)
    folder, _, file_name = address.path.rpartition("/")
    url_of_file = {}
    for part_name in part_names(file_name):
        part_address = address._replace(path=f"{folder}/{part_name}")
        url_of_file[_safe_file_name(part_name)] = part_address.geturl()

    def run(staging: Path) -> Path:
        for file, part_url in url_of_file.items():
            _download_file(part_url, credentials, staging / file)
        return staging

    return DownloadPlan(files=list(url_of_file), run=run)


def _safe_file_name(name: str) -> str:
    """Return a label for the server's name of a file, which must not act as a path."""
    name = re.sub(r"[^\w.-]", "_", unquote(name), flags=re.ASCII)
    name = name[-_LONGEST_FILE_NAME:].lstrip(".")
    if name.lower().endswith(".gguf"):
        return name
    return "model.gguf"


def _parse_url(url: str) -> SplitResult:
    try:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError
        address.hostname.encode("idna")  # This raises for a name that no host can have.
        return address._replace(
            path=percent_encoded(address.path),
            query=percent_encoded(address.query),
            fragment="",
        )
    except ValueError:
        hint = "write http(s)://HOST/FILE.gguf, with any password percent-encoded"
        raise BadFile("is not a URL that can be downloaded", hint, code="bad_url") from None


def _download_file(url: str, credentials: str, target: Path) -> None:
    with _open_url(url, credentials) as response:
        total_bytes = response.length
        with _reporting_network_errors(url):
            chunk = response.read(_FIRST_CHUNK_BYTES)
        _check_is_gguf(chunk, url)

        announcement = f"Downloading {without_secrets(url)}"
        if total_bytes:
            check_free_space(target.parent, total_bytes)
            announcement += f" ({format_size(total_bytes)})"
        announce(announcement)

        with target.open("wb") as file, progress_bar(target.name, total_bytes, unit="B") as bar:
            while chunk:
                file.write(chunk)
                bar.advance(len(chunk))
                with _reporting_network_errors(url):
                    chunk = response.read(_CHUNK_BYTES)
            if total_bytes and file.tell() < total_bytes:
                reason = f"the connection closed after {file.tell():,} of {total_bytes:,} bytes"
                raise _download_error(url, reason)
            file.flush()
            os.fsync(file.fileno())


def _open_url(url: str, credentials: str) -> HTTPResponse:
    request = Request(url, headers={"User-Agent": "llmprofiles"})
    if credentials:
        if ":" not in credentials:
            credentials += ":"
        token = base64.b64encode(unquote_to_bytes(credentials)).decode()
        # This way, the password never follows a redirect to another host.
        request.add_unredirected_header("Authorization", f"Basic {token}")
    with _reporting_network_errors(url):
        response: HTTPResponse = urlopen(request, timeout=TIMEOUT_SECONDS)
    return response


def _check_is_gguf(first_bytes: bytes, url: str) -> None:
    try:
        check_start(first_bytes)
    except BadFile as bad_file:
        if "/blob/" not in url:
            raise
        hint = "replace /blob/ with /resolve/ in the URL"
        raise BadFile(bad_file.fault, hint, code=bad_file.code) from None


@contextmanager
def _reporting_network_errors(url: str) -> Iterator[None]:
    """Word the failures of the network, which would otherwise pass for those of the disk."""
    try:
        yield
    except HTTPError as error:
        error.close()
        file_name = without_secrets(url).rpartition("/")[2] or "/"
        status = f"HTTP {error.code} for {file_name}"
        if error.code in (404, 410):
            fault = f"was not found ({status})"
            raise BadFile(fault, "check the URL", code="model_not_found") from None
        if error.code in (401, 403):
            hint = "add user:password@ to the URL; for a gated hub model, name its repo"
            raise BadFile(f"was refused ({status})", hint, code="download_refused") from None
        raise _download_error(url, status) from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        # Only an OS error is quoted: the others may repeat a URL with its secrets.
        if isinstance(cause, OSError):
            raise _download_error(url, str(cause)) from None
        raise _download_error(url, type(error).__name__) from None


def _download_error(url: str, reason: str) -> EngineError:
    message = f"cannot download {without_secrets(url)}: {reason}; check the network and try again"
    return EngineError(printable(message), code="download_failed")
