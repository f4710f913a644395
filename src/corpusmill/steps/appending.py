"""Ingesting a file that has only grown: its earlier shards are kept, and its end is read again."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from corpusmill.corpora.bookmarks import Bookmark, Bookmarks
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.sources import DataSource
from corpusmill.data.shards import cut
from corpusmill.store import Artifact, Key, Store, write_json

_FILE = "resume.json"
_FORMAT = 1
_NOTE = "last read"
# Files are recognized by their first bytes, so an export may have a new name every night.
_HEAD_BYTES = 4096
# Appended bytes can extend the last row, or show that a table's last rows were no totals.
_UNSTABLE_BATCHES = 2


class ResumePoint(NamedTuple):
    """A point up to which a file has the same shards, whatever is appended to it."""

    shards: list[str]
    """The names of their sub-artifacts."""
    rows: int
    """How many rows they hold."""
    bookmark: Bookmark
    """The last one that is not past those rows."""


class Earlier(NamedTuple):
    artifact: Artifact
    point: ResumePoint


class ShardCutter:
    """Cuts one file's rows into shards, from its start or from a resume point."""

    def __init__(self, start: ResumePoint | None) -> None:
        self._start = start
        self.bookmarks = Bookmarks(start.bookmark if start else None)
        self.rows = start.rows if start else 0
        self._shards = len(start.shards) if start else 0
        self._progress: list[tuple[int, int, int]] = []
        """The batches read, and the shards and rows cut from them, after each table."""

    def shards(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """`tables` must be read with `bookmarks`."""
        for rows in cut(self._new_rows(tables)):
            self._shards += 1
            self.rows += len(rows)
            yield rows

    def _new_rows(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        kept = self.rows
        read = self._start.bookmark.rows if self._start else 0
        for table in tables:
            new = table.slice(min(max(kept - read, 0), len(table)))
            read += len(table)
            if len(new):
                yield new
                # With rows left over, a pass that resumes here has at least one shard to write.
                if 0 < self.rows < read:
                    self._progress.append((len(self.bookmarks.passed), self._shards, self.rows))

    def resume_point(self, names: Sequence[str]) -> ResumePoint | None:
        """Where the next pass can start. `names` are those of all the file's shards.

        A shard may end inside a batch. The pass then starts at the bookmark before that batch,
        and drops the rows that the kept shards hold.
        """
        passed = self.bookmarks.passed
        for batches, shards, rows in reversed(self._progress):
            if batches <= len(passed) - _UNSTABLE_BATCHES and passed[batches - 1]:
                before = [each for each in passed[:batches] if each and each.rows <= rows]
                return ResumePoint(list(names[:shards]), rows, before[-1]) if before else None
        return None


class GrowingFile:
    """Finds the result for an earlier, shorter version of a source, and leaves one for the next."""

    def __init__(self, store: Store, key: Key, source: DataSource) -> None:
        self._store, self._key, self._source = store, key, source
        # A plug-in may read more than we know, and a server's hash cannot be had for a prefix.
        self._is_possible = not key.settings["file"].get("reader_source") and all(
            file.is_on_disk for file in source.files
        )
        heads = self._start_digests([_HEAD_BYTES] * len(source.files)) if self._is_possible else []
        self._subject = _NOTE, self._settings(), *heads

    def earlier(self) -> Earlier | None:
        if not self._is_possible or not (digest := self._store.read_note(*self._subject)):
            return None
        artifact = self._store.find_by_digest(self._key.step, digest)
        if artifact is None or _FILE not in artifact.files:
            return None
        saved = artifact.read_json(_FILE)
        if saved["format"] != _FORMAT or saved["settings"] != self._settings():
            return None
        sizes, digests = zip(*saved["files"], strict=True)
        if self._start_digests(sizes) != list(digests):
            return None
        point = ResumePoint(saved["shards"], saved["rows"], Bookmark(**saved["bookmark"]))
        return Earlier(artifact, point)

    def save(self, point: ResumePoint | None, folder: Path) -> None:
        if not self._is_possible or point is None:
            return
        files = zip(self._source.files, self._key.files, strict=True)
        saved = {
            "format": _FORMAT,
            "settings": self._settings(),
            "files": [[file.size(), digest] for file, (_, digest) in files],
            **point._asdict(),
            "bookmark": point.bookmark._asdict(),
        }
        write_json(folder / _FILE, saved)

    def remember(self, artifact: Artifact) -> None:
        """Let the next run find this result. Until it is stored, a retry needs the earlier one."""
        if _FILE in artifact.files:
            self._store.write_note(*self._subject, value=self._key.digest)

    def _start_digests(self, sizes: Sequence[int]) -> list[str]:
        """For each file, the digest of that many of its first bytes."""
        wholes = [digest for _, digest in self._key.files]
        with ThreadPoolExecutor() as threads:
            return list(threads.map(DataFile.digest_of_start, self._source.files, sizes, wholes))

    def _settings(self) -> str:
        return replace(self._key, files=()).digest
