"""The documents that queries search, read a shard at a time, and the best of them for a query."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.data.hashing import row_hashes
from corpusmill.data.shards import read_shard

QUERY, DOCUMENT = "query", "positive"
"""The roles in which a model is given a query and any document."""


def document_hashes(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A document is known by the hash of its text, as uint64."""
    return row_hashes(pa.table({DOCUMENT: texts}), [DOCUMENT])


def in_hex(hashes: np.ndarray) -> list[str]:
    """JSON readers round large numbers, so cases hold hashes as text."""
    return [f"{number:016x}" for number in hashes.tolist()]


class Documents(NamedTuple):
    texts: pa.ChunkedArray
    hashes: np.ndarray

    @classmethod
    def read(cls, shard: Path) -> "Documents":
        texts = read_shard(shard, [DOCUMENT])[DOCUMENT]
        return cls(texts, document_hashes(texts))


@dataclass(frozen=True)
class Collection:
    """Parquet files with the column `positive`. No text may stand in them twice."""

    shards: Sequence[Path]

    def __len__(self) -> int:
        return sum(pq.read_metadata(shard).num_rows for shard in self.shards)

    def __iter__(self) -> Iterator[Documents]:
        return map(Documents.read, self.shards)

    def texts_of(self, hashes: Iterable[str]) -> dict[str, str]:
        """The texts of these documents, by hash. Each call reads the whole collection."""
        wanted = np.array([int(each, 16) for each in set(hashes)], np.uint64)
        found: dict[str, str] = {}
        for documents in self:
            chosen = np.isin(documents.hashes, wanted)
            texts = documents.texts.filter(chosen).to_pylist()
            found.update(zip(in_hex(documents.hashes[chosen]), texts, strict=True))
        return found


class TopDocuments:
    """The `depth` best documents so far for one query, best first.

    Equal scores are ordered by hash. So every model breaks ties alike, whatever the order of the
    documents, and whichever of them are relevant.
    """

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.scores = np.empty(0, np.float32)
        self._hashes = np.empty(0, np.uint64)

    def add(self, scores: np.ndarray, hashes: np.ndarray) -> None:
        scores = np.concatenate([self.scores, np.where(np.isnan(scores), -np.inf, scores)])
        hashes = np.concatenate([self._hashes, hashes])
        if len(scores) > self.depth:
            close = scores >= np.partition(scores, -self.depth)[-self.depth]
            scores, hashes = scores[close], hashes[close]
        order = np.lexsort((hashes, -scores))[: self.depth]
        self.scores, self._hashes = scores[order], hashes[order]

    @property
    def ranking(self) -> list[str]:
        return in_hex(self._hashes)


def by_score(hashes: Sequence[str], scores: Sequence[float]) -> list[str]:
    """A few documents, best first, with ties broken as in `TopDocuments`."""
    top = TopDocuments(len(hashes))
    top.add(np.array(scores, float), np.array([int(each, 16) for each in hashes], np.uint64))
    return top.ranking
