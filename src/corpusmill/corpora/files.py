"""The bytes of a data file, wherever it lies and however it is compressed."""

import hashlib
import lzma
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

from corpusmill.utils.digests import digest_file, stamp_of
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import is_url, is_web_url, without_secrets

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
# Ids that a store derives from a file's bytes. A web server's ETag is often only a time stamp.
_CONTENT_IDS = {"hf": "blob_id", "s3": "ETag", "gs": "md5Hash", "gcs": "md5Hash"}
# What those stores change at every write, even of the same bytes.
_WRITE_IDS = ("LastModified", "VersionId", "generation", "last_commit")


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Rewords what a file system raises: its own messages quote the URL, secrets included."""
    name = without_secrets(location)
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # fsspec reports every failed web request as a missing file, and chains the reason.
        reason = error.__cause__ if is_web_url(location) and error.__cause__ else error
        status = getattr(reason, "status", None)
        if isinstance(reason, FileNotFoundError | NotADirectoryError) or status in (404, 410):
            hint = "Check the URL." if is_url(location) else "Paths are relative to the recipe."
            raise InputError.at(name, None, f"there is no such file. {hint}") from None
        if isinstance(reason, PermissionError) or status in (401, 403):
            raise InputError.at(name, None, "access is denied. Check your rights to it.") from None
        if not is_url(location):
            raise
        detail = f"HTTP status {status}" if status else type(reason).__name__
        raise ConnectionError(f"{name} could not be fetched ({detail}).") from None


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    try:
        system, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        problem = str(error).replace(url, without_secrets(url))
        raise InputError.at(
            without_secrets(url), None, f"cannot open this URL. {problem}"
        ) from None
    # A listing that an earlier run of this process cached would hide new and changed files.
    system.invalidate_cache()
    return system, path


@dataclass(frozen=True)
class DataFile:
    """One file: an absolute path or an fsspec URL. As text, it is its name without secrets."""

    location: str
    copy: Path | None = field(default=None, compare=False)
    """A download of a remote file, which is then read in its place."""

    def __repr__(self) -> str:
        return without_secrets(self.location)

    @property
    def _path(self) -> PurePosixPath:
        links = str(self).split("::") if is_url(self.location) else [self.location]
        return PurePosixPath(next((link for link in links if "/" in link), links[-1]).lower())

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self._path.suffix)

    @property
    def extension(self) -> str:
        """In lower case, without the dot, and looking through compression."""
        return (self._path.with_suffix("") if self.compression else self._path).suffix[1:]

    def digest(self) -> str:
        with reaching(self.location):
            if not is_url(self.location):
                return digest_file(Path(self.location))
            if not self.copy and (key := _CONTENT_IDS.get(self.location.partition("://")[0])):
                system, path = file_system(self.location)
                if content_id := system.info(path).get(key):
                    return f"{key}:{content_id}"
            digest = hashlib.sha256()
            with self._stored() as stream:
                while block := stream.read(1 << 20):
                    digest.update(block)
            return digest.hexdigest()

    def needs_copy(self, digest: str) -> bool:
        """Whether only a download can show that two reads gave the same bytes."""
        return is_url(self.location) and ":" not in digest

    @contextmanager
    def download(self) -> Iterator[Path]:
        """The stored bytes, in a temporary file."""
        with tempfile.NamedTemporaryFile(prefix="corpusmill-") as copy:
            with reaching(self.location), self._stored() as stream:
                shutil.copyfileobj(stream, copy, 1 << 20)
            copy.flush()
            yield Path(copy.name)

    def stamp(self) -> str:
        """A text that changes whenever the file is written, even with the bytes that it had."""
        with reaching(self.location):
            if self.copy or not is_url(self.location):
                return stamp_of(self.copy or Path(self.location))
            system, path = file_system(self.location)
            info = system.info(path)
            return repr([info.get(name) for name in _WRITE_IDS])

    @contextmanager
    def _stored(self) -> Iterator[IO[bytes]]:
        if self.copy or not is_url(self.location):
            with (self.copy or Path(self.location)).open("rb") as stream:
                yield stream
            return
        system, path = file_system(self.location)
        # Block size 0 streams, which works on web servers that do not serve ranges.
        options = {"block_size": 0} if self.location.startswith("http") else {}
        with system.open(path, "rb", **options) as stream:
            yield stream

    def blocks(self, size: int = 1 << 20) -> Iterator[bytes]:
        """The decompressed bytes, in order."""
        with reaching(self.location), self._stored() as stored:
            if self.compression is None:
                yield from iter(lambda: stored.read(size), b"")
                return
            from fsspec.compression import compr

            try:
                with compr[self.compression](stored, mode="rb") as stream:
                    yield from iter(lambda: stream.read(size), b"")
            except Exception as error:
                if not _is_damage(error):
                    raise
                raise InputError.at(
                    self,
                    None,
                    f"the {self.compression} data is cut off or damaged ({error}). "
                    "Copy the file again, or correct its extension.",
                ) from None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes as a seekable file, which may be a temporary copy."""
        with ExitStack() as stack:
            if self.compression or (is_url(self.location) and not self.copy):
                stream: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                stream.writelines(self.blocks())
                stream.seek(0)
            else:
                with reaching(self.location):
                    stream = stack.enter_context(self._stored())
            yield stream


def _is_damage(error: Exception) -> bool:
    """Whether a decompressor raised this, and not the disk or the network under it."""
    return (
        isinstance(error, EOFError | zlib.error | lzma.LZMAError)
        or type(error).__name__ in ("BadGzipFile", "ZstdError")
        or (type(error) is OSError and error.errno is None)
    )
