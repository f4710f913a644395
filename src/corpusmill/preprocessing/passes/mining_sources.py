"""What negatives are mined from: a corpus's documents, and the known positives of each query."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.data import near
from corpusmill.data.hashing import table_hashes
from corpusmill.data.shards import write_shard
from corpusmill.objectives.common.collection import DOCUMENT, QUERY, Collection, document_hashes
from corpusmill.store import Artifact
from corpusmill.store.store import Build
from corpusmill.utils.digests import digest_file, digest_json

KNOWN = "_known_positives"
"""A column with the hashes of all positives of a row's query."""
CachedVectors = Callable[[Path, Build], Artifact]
"""Finds or builds the vectors of one shard of documents."""
_SHARD_DOCUMENTS = 2_000


class MiningSources:
    """Only hashes stay in memory: 8 bytes for each document, and 16 for each training row."""

    def __init__(
        self,
        documents: Iterable[pa.Array],
        pairs: Iterable[pa.Table],
        folder: Path,
        cached_vectors: CachedVectors,
    ) -> None:
        """The distinct `documents` are written into `folder`."""
        self.cached_vectors = cached_vectors
        shards: list[Path] = []
        seen = np.empty(0, np.uint64)
        # They keep the order in which they come, so that new ones leave most shards as they are.
        for texts in documents:
            hashes = document_hashes(texts)
            firsts = np.sort(np.unique(hashes, return_index=True)[1])
            new = texts.take(firsts[~np.isin(hashes[firsts], seen)])
            seen = np.union1d(seen, hashes)
            for start in range(0, len(new), _SHARD_DOCUMENTS):
                shards.append(folder / f"{len(shards):06}.parquet")
                write_shard(pa.table({DOCUMENT: new.slice(start, _SHARD_DOCUMENTS)}), shards[-1])
        self.collection = Collection(shards)
        self.digest = digest_json([digest_file(shard) for shard in shards])
        hashed = [np.stack([_query_hashes(t), document_hashes(t[DOCUMENT])], axis=1) for t in pairs]
        self._queries, self._positives = np.unique(np.concatenate(hashed), axis=0).T.copy()

    def with_known_positives(self, rows: pa.Table) -> pa.Table:
        hashes = _query_hashes(rows)
        starts = np.searchsorted(self._queries, hashes, side="left")
        stops = np.searchsorted(self._queries, hashes, side="right")
        known = [self._positives[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return rows.append_column(KNOWN, pa.array(known, pa.list_(pa.uint64())))


def _query_hashes(rows: pa.Table) -> np.ndarray:
    """Queries that differ only in case, spacing or punctuation share their positives."""
    texts = near.comparable(rows.select([QUERY]))
    return table_hashes(pa.table({QUERY: pa.array(texts, pa.string())}))
