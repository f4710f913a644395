"""Requests to the Hugging Face hub, and its cache on this machine."""

import errno
import logging
import re
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError, RunError

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_ATTEMPTS = 4
# The hub counts requests in windows of five minutes.
_MAX_WAIT_SECONDS = 300
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)

Result = TypeVar("Result")


def list_files(name: str, revision: str | None) -> tuple[str, dict[str, str | None]]:
    """The commit of a revision, and its files, each with its hash if the listing has one."""
    from huggingface_hub import model_info

    request = partial(
        model_info, name, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
    )
    info = _send(request, name)
    hashes: dict[str, str | None] = {}
    for file in info.siblings or ():
        # Mirrors list no hashes, and the hub masks those of a gated model.
        stated = file.lfs.sha256 if file.lfs else file.blob_id
        hashes[file.rfilename] = stated if _HASH.fullmatch(stated or "") else None
    return str(info.sha), hashes


def file_hash(name: str, commit: str, file: str) -> str:
    """The hash that `list_files` would give, from the headers of the file's download."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    url = hf_hub_url(name, file, revision=commit)
    return _send(partial(get_hf_file_metadata, url), name).etag or commit


def download(name: str, commit: str, files: Collection[str]) -> Path:
    """The cache's folder for this commit, with at least these files in it."""
    from huggingface_hub import snapshot_download

    # The cache comes first, because the hub's file listing has no timeout.
    folder = _cache_of(name) / "snapshots" / commit
    if all((folder / file).is_file() for file in files):
        return folder
    request = partial(snapshot_download, name, revision=commit, allow_patterns=list(files))
    _send(request, name)
    # When the hub does not answer, snapshot_download may return what the cache has.
    if not all((folder / file).is_file() for file in files):
        raise _unreachable(name)
    return folder


def cached_snapshots(name: str) -> list[Path]:
    """A folder for each commit of which this machine has files, named after the commit."""
    return sorted(_cache_of(name).glob("snapshots/*"))


def cached_snapshot(name: str, revision: str | None) -> Path | None:
    """The folder of the commit that the cache last saw for this revision."""
    revision = revision or "main"
    reference = _cache_of(name) / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    return next((folder for folder in cached_snapshots(name) if folder.name == commit), None)


def cached_hashes(snapshot: Path, files: Iterable[str]) -> dict[str, str]:
    """The hashes of those of `files` that are there. The cache names its blobs after them."""
    paths = {file: snapshot / file for file in files if (snapshot / file).is_file()}
    return {
        file: path.readlink().name if path.is_symlink() else digest_file(path)
        for file, path in paths.items()
    }


def _cache_of(name: str) -> Path:
    from huggingface_hub import constants

    cache = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    return cache / f"models--{name.replace('/', '--')}"


def _send(request: Callable[[], Result], name: str) -> Result:
    """Make a request, again while the hub limits our rate, and say what a failure means."""
    attempt = 1
    while True:
        try:
            return request()
        except Exception as error:  # The HTTP client's errors share no base class with the hub's.
            # A download wraps the hub's answer in an error about the cache.
            cause = (isinstance(error, FileNotFoundError) and error.__cause__) or error
            response = getattr(cause, "response", None)
            status = getattr(response, "status_code", None)
            if status != 429 or attempt == _ATTEMPTS:
                raise _explain(cause, status, name) from error
        seconds = _seconds_to_wait(response, attempt)
        logger.warning("The Hugging Face hub limits our requests. Trying again in %d s.", seconds)
        time.sleep(seconds)
        attempt += 1


def _seconds_to_wait(response: Any, attempt: int) -> int:
    reset = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
    stated = reset[1] if reset else response.headers.get("Retry-After", "")
    return min(int(stated) if stated.isdecimal() else 2**attempt, _MAX_WAIT_SECONDS)


def _explain(error: BaseException, status: int | None, name: str) -> Exception:
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RevisionNotFoundError

    if isinstance(error, GatedRepoError):
        return InputError(
            f"model.base: {name} is gated. Ask for access on its page, then set HF_TOKEN."
        )
    if isinstance(error, RevisionNotFoundError):
        return InputError(f"model.revision: {name} has no such branch, tag or commit.")
    if isinstance(error, HFValidationError) or status in (401, 403, 404):
        return InputError(
            f"model.base: '{name}' is neither a folder nor a model on the Hugging Face "
            "hub. Check the spelling; a private model needs HF_TOKEN."
        )
    if status == 429:
        return RunError(
            f"The Hugging Face hub still limits our requests for {name}. Try again later, or "
            "set HF_TOKEN, which raises the limit."
        )
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return error
    return _unreachable(name)


def _unreachable(name: str) -> ConnectionError:
    return ConnectionError(
        f"The Hugging Face hub did not answer for {name}, which has not been downloaded here. "
        "Go online once, or give `model.base` a folder."
    )
