"""Searching for negatives with an embedding model, one shard of documents at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.data.shards import read_shard
from corpusmill.inference.loading import load_untuned
from corpusmill.objectives.common.collection import QUERY, Collection, Documents, TopDocuments
from corpusmill.objectives.embedding import Embedding
from corpusmill.preprocessing.passes.mining_sources import CachedVectors
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.utils import progress

# A document whose score is within this fraction of a positive's, or above it, is often an answer
# that nobody has judged. The value is NV-Retriever's (Moreira et al., 2024).
_MARGIN = 0.05
_VECTORS = "vectors.npy"


class VectorSearch:
    """The documents' vectors are computed once, and stay on disk."""

    def __init__(
        self,
        base: PinnedBase,
        objective: Embedding,
        max_length: int | None,
        collection: Collection,
        cached: CachedVectors,
    ) -> None:
        self._objective = objective
        self._bundle = load_untuned(base.folder(), objective, max_length)
        self._shards: list[tuple[np.ndarray, Path]] = []
        with progress.track("Embedding the documents", len(collection.shards)) as show:
            for done, shard in enumerate(collection.shards, start=1):
                vectors = cached(shard, partial(self._write_vectors, shard)).fetch(_VECTORS)
                self._shards.append((Documents.read(shard).hashes, vectors))
                show(done, "shards")

    def search(
        self, queries: Sequence[str], positives: Sequence[Sequence[str]], depth: int
    ) -> list[list[str]]:
        """For each query, the best documents that score clearly below all its positives."""
        asked = self._embed(pa.table({QUERY: queries}))
        lowest = self._lowest_scores(asked, positives)
        ceilings = lowest - _MARGIN * np.abs(lowest)
        best = [TopDocuments(depth) for _ in queries]
        for hashes, vectors in self._read():
            for top, scores, ceiling in zip(best, asked @ vectors.T, ceilings, strict=True):
                is_below = scores < ceiling
                top.add(scores[is_below], hashes[is_below])
        return [top.ranking for top in best]

    def _lowest_scores(self, asked: np.ndarray, positives: Sequence[Sequence[str]]) -> np.ndarray:
        owners = np.repeat(np.arange(len(asked)), list(map(len, positives)))
        wanted = np.array([int(each, 16) for hashes in positives for each in hashes], np.uint64)
        lowest = np.full(len(asked), np.inf, np.float32)
        for hashes, vectors in self._read():
            here, order = np.isin(wanted, hashes), np.argsort(hashes)
            own = vectors[order[np.searchsorted(hashes, wanted[here], sorter=order)]]
            np.minimum.at(lowest, owners[here], (asked[owners[here]] * own).sum(axis=1))
        return lowest

    def _read(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((hashes, np.load(path, mmap_mode="r")) for hashes, path in self._shards)

    def _write_vectors(self, shard: Path, folder: Path) -> None:
        np.save(folder / _VECTORS, self._embed(read_shard(shard)))

    def _embed(self, rows: pa.Table) -> np.ndarray:
        """Vectors whose dot product is the model's similarity."""
        with self._bundle.runtime.inference_mode():
            answers = self._objective.predict(self._bundle, rows)
        vectors = np.array([answer["prediction"] for answer in answers], np.float32)
        if self._objective.conventions.similarity == "cosine":
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return vectors
