"""Opening a data file, local or remote, compressed or not."""

import gzip
import hashlib
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from corpusmill.corpora.opening.archives import Archive, member_at, open_archive
from corpusmill.utils.digests import digest_file, digest_json, digest_start, stamp_of
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import is_url, is_web_url, without_secrets

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

# fsspec would also infer "zip", and silently read only the first file of such an archive.
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_CORRUPT_DATA = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, ZstdError)
# Metadata fields that hash a file's content. A web server's ETag is often only a timestamp.
_CONTENT_IDS = {"hf": "blob_id", "s3": "ETag", "gs": "md5Hash", "gcs": "md5Hash"}
# Metadata fields that change at every write, even of the same bytes.
_WRITE_IDS = ("LastModified", "VersionId", "generation", "last_commit")
# A few kilobytes can unpack to more than any disk holds. Real corpora grow far less.
_MAX_EXPANSION = 500
_ALWAYS_UNPACKED_BYTES = 1 << 30
_NULL = "__HIVE_DEFAULT_PARTITION__"
# How often each remote archive was listed. Its members are read from the latest download.
_downloads: Counter[str] = Counter()


@contextmanager
def rewording_errors(location: str) -> Iterator[None]:
    """Reword a file system's errors, whose messages quote the URL with its secrets."""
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
        raise InputError(f"{without_secrets(url)}: cannot open this URL. {problem}") from None
    # A listing that an earlier run of this process cached would hide new and changed files.
    system.invalidate_cache()
    return system, path


def side_file(path: Path, kind: str) -> Path | None:
    """A SQLite database's "wal", with its newest rows, or its "journal", unless that is empty."""
    log = f"{path.resolve()}-{kind}"
    return Path(log) if os.path.isfile(log) and Path(log).stat().st_size else None  # noqa: PTH113


@dataclass(frozen=True)
class DataFile:
    """One file: an absolute path or an fsspec URL. `str()` gives its name without secrets."""

    location: str
    copy: Path | None = field(default=None, compare=False)
    """A download of a remote file, which is then read in its place."""
    folder: str | None = field(default=None, compare=False)
    """The name of its folder, where that may be the class of its texts."""

    def __repr__(self) -> str:
        return without_secrets(self.location)

    @property
    def _path(self) -> PurePosixPath:
        # fsspec chains URLs with "::", as in zip://rows.csv::s3://bucket/all.zip.
        chained_urls = str(self).split("::") if is_url(self.location) else [self.location]
        name = next((url for url in chained_urls if "/" in url), chained_urls[-1]).lower()
        member = member_at(self.location)
        # pandas calls the plain file in a.csv.tar.gz a.csv.tar.gz too.
        if member and member.name == PurePosixPath(member.archive).name:
            name = re.sub(r"\.tar\.\w+$", "", name)
        return PurePosixPath(re.sub(r"\.t(gz|bz2|xz)$", r".tar.\1", name))

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that its folders stand for, as in rows/label=spam/0.parquet."""
        member = member_at(self.location)
        folders = reversed(PurePosixPath(member.name if member else str(self)).parts[:-1])
        pairs = (folder.split("=", 1) for folder in takewhile(lambda name: "=" in name, folders))
        return {unquote(key): "" if value == _NULL else unquote(value) for key, value in pairs}

    @property
    def _local(self) -> Path | None:
        return self.copy if is_url(self.location) else Path(self.location)

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self._path.suffix)

    @property
    def extension(self) -> str:
        """In lower case, without the dot or a compression suffix: `csv` for `a.CSV.gz`."""
        return (self._path.with_suffix("") if self.compression else self._path).suffix[1:]

    def digest(self) -> str:
        with rewording_errors(self.location):
            if not is_url(self.location):
                path = Path(self.location)
                if log := side_file(path, "wal"):
                    return digest_json([digest_file(path), digest_file(log)])
                return digest_file(path)
            if not self.copy and (key := _CONTENT_IDS.get(self.location.partition("://")[0])):
                system, remote_path = file_system(self.location)
                if content_id := system.info(remote_path).get(key):
                    return f"{key}:{content_id}"
            digest = hashlib.sha256()
            with self._open_raw() as stream:
                while block := stream.read(1 << 20):
                    digest.update(block)
            return digest.hexdigest()

    @property
    def is_on_disk(self) -> bool:
        return self._local is not None

    def digest_of_start(self, size: int, whole_digest: str) -> str:
        """The SHA-256 of up to `size` raw bytes at the start of a file that is on disk."""
        assert self._local
        with rewording_errors(self.location):
            return digest_start(self._local, size, whole_digest)

    def needs_copy(self, digest: str) -> bool:
        """Whether the file is remote and its server gives no content hash to detect changes."""
        # A server's hash has the form "field:value", and our own SHA-256 has no colon.
        return is_url(self.location) and ":" not in digest

    @contextmanager
    def download(self) -> Iterator[Path]:
        """Copy the raw bytes to a temporary file."""
        with tempfile.NamedTemporaryFile(prefix="corpusmill-") as copy:
            with rewording_errors(self.location), self._open_raw() as stream:
                shutil.copyfileobj(stream, copy, 1 << 20)
            copy.flush()
            yield Path(copy.name)

    def stamp(self) -> str:
        """A string that changes whenever the file is written, even with the same bytes."""
        with rewording_errors(self.location):
            if self._local:
                return stamp_of(self._local)
            system, path = file_system(self.location)
            info = system.info(path)
            return repr([info.get(name) for name in _WRITE_IDS])

    def size(self) -> int:
        with rewording_errors(self.location):
            if self._local:
                return self._local.stat().st_size
            if member := member_at(self.location):
                return DataFile(member.archive).archive(member.kind).size(member.name)
            system, path = file_system(self.location)
            return int(system.size(path) or 0)

    def check_expansion(self, unpacked: int) -> None:
        """Refuse a file whose unpacked size, in bytes, is out of all proportion to its own."""
        # A web server need not state a size, which then counts as 0.
        if unpacked > _ALWAYS_UNPACKED_BYTES and 0 < self.size() * _MAX_EXPANSION < unpacked:
            problem = (
                f"this unpacks to over {_ALWAYS_UNPACKED_BYTES:,} bytes and over {_MAX_EXPANSION} "
                "times its size. If you trust it, unpack it yourself."
            )
            raise InputError.at(self, None, problem)

    def archive(self, kind: str, *, fresh: bool = False) -> Archive:
        """This file as an archive. A remote one is downloaded again only if `fresh` is set."""
        if not is_url(self.location):
            return open_archive(kind, self, self.stamp())
        if fresh:
            _downloads[self.location] += 1
        return open_archive(kind, self, str(_downloads[self.location]))

    @contextmanager
    def _open_raw(self) -> Iterator[IO[bytes]]:
        if self._local:
            with self._local.open("rb") as stream:
                yield stream
            return
        if member := member_at(self.location):
            with DataFile(member.archive).archive(member.kind).open(member.name) as stream:
                yield stream
            return
        system, path = file_system(self.location)
        # Block size 0 streams, which works on web servers that do not serve ranges.
        options = {"block_size": 0} if self.location.startswith("http") else {}
        with system.open(path, "rb", **options) as stream:
            yield stream

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes, for reading from start to end."""
        from fsspec.compression import compr

        with rewording_errors(self.location), self._open_raw() as raw:
            try:
                yield compr[self.compression](raw, mode="rb")
            except Exception as error:
                # bz2 raises a plain OSError, which unlike a disk's has no errno.
                from_bz2 = type(error) is OSError and error.errno is None
                if not (self.compression and (from_bz2 or isinstance(error, _CORRUPT_DATA))):
                    raise
                raise InputError(
                    f"{self}: the {self.compression} data is cut off or damaged ({error}). "
                    "Copy the file again, or correct its extension."
                ) from None

    def blocks(self) -> Iterator[bytes]:
        with self.stream() as stream:
            yield from iter(lambda: stream.read(1 << 20), b"")

    def open(self) -> IO[bytes]:
        """The decompressed bytes as a seekable file, which may be a temporary copy."""
        if self._local and not self.compression:
            with rewording_errors(self.location):
                return self._local.open("rb")
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._copy_to(copy)
        except BaseException:
            copy.close()
            raise
        copy.seek(0)
        return copy

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The same, for a library that needs a path."""
        if self._local and not self.compression:
            yield self._local
            return
        with tempfile.NamedTemporaryFile(prefix="corpusmill-") as copy:
            self._copy_to(copy)
            yield Path(copy.name)

    def _copy_to(self, copy: IO[bytes]) -> None:
        checked = 0
        for block in self.blocks():
            copy.write(block)
            # The size of a remote file costs a request, so this is not checked for each block.
            if self.compression and copy.tell() - checked > _ALWAYS_UNPACKED_BYTES:
                self.check_expansion(checked := copy.tell())
        copy.flush()
