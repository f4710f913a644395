"""The pass of `train.hard_negatives`: documents that look like a query's answer, and are none."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from corpusmill.corpora.converting.values import STRINGS
from corpusmill.data import near
from corpusmill.objectives.common.base import CONVENTIONS
from corpusmill.objectives.common.bm25 import BM25_LIBRARIES, BM25_VERSION, bm25_search
from corpusmill.objectives.common.collection import (
    DOCUMENT,
    QUERY,
    Collection,
    document_hashes,
    in_hex,
)
from corpusmill.objectives.embedding import Embedding
from corpusmill.objectives.reranking import CANDIDATES
from corpusmill.preprocessing.mined_negatives import MINED
from corpusmill.preprocessing.passes.base import CorpusPass
from corpusmill.preprocessing.passes.mining_sources import KNOWN, MiningSources
from corpusmill.preprocessing.passes.vector_search import VectorSearch
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase

Search = Callable[[Sequence[str], Sequence[Sequence[str]], int], list[list[str]]]
"""From queries, the hashes of each one's positives and a depth, to ranked hashes."""
# More candidates than are needed, because some may turn out to be near copies of a positive.
_SPARE_CANDIDATES = 10


class MiningPass(CorpusPass[Search]):
    """Adds `MINED`. An embedding model searches with its base, and any other model with BM25."""

    kind = "mine"
    version = 1
    chunk_rows = 5_000
    sources: MiningSources
    """Its step sets this, because they depend on the hold-out and on the other corpora."""

    def __init__(self, job: Job, corpus: str) -> None:
        super().__init__(job, corpus)
        self._wanted = job.recipe.hard_negatives
        searching = self.libraries if self.model() else BM25_LIBRARIES
        self.libraries = (*searching, "numpy", *near.LIBRARIES)

    @classmethod
    def corpora(cls, job: Job) -> list[str]:
        recipe = job.recipe
        return [name for name, each in recipe.data.items() if each.train and recipe.hard_negatives]

    def check(self) -> None:
        if base := self.model():
            Embedding.check_model_type(base.config().get("model_type", ""))

    def model(self) -> PinnedBase | None:
        return self.job.base if self.job.recipe.mines_with_base else None

    def settings(self) -> dict[str, Any]:
        return {
            "train": {"hard_negatives": self._wanted},
            "near-duplicate search": near.VERSION,
            **self.search_settings(),
        }

    def search_settings(self) -> dict[str, Any]:
        """All that changes a document's vector or score, apart from the model's files."""
        if not self.model():
            return {"BM25": BM25_VERSION}
        model = {"max_length": self._max_length, **self._embedding.task_config}
        return {"task": Embedding.version, "model": model}

    def reads(self, rows: pa.Table) -> pa.Table:
        return rows.select([QUERY, DOCUMENT, "negative"])

    def prepare(self, shards: Iterator[pa.Table]) -> Search:
        collection = self.sources.collection
        if base := self.model():
            cached = self.sources.cached_vectors
            return VectorSearch(base, self._embedding, self._max_length, collection, cached).search
        return lambda queries, _, depth: bm25_search(queries, collection, depth)

    def apply(self, rows: pa.Table, state: Search) -> pa.Table:
        known = [in_hex(np.array(hashes, np.uint64)) for hashes in rows[KNOWN].to_pylist()]
        # BM25's are drawn from all the candidates that a reranker meets. With only the best, it
        # would learn that a good keyword match is a sign of a wrong document.
        kept = self._wanted if self.model() else max(self._wanted, CANDIDATES)
        candidates = _new_documents(rows, known, state, kept + _SPARE_CANDIDATES)
        texts, copies = _texts_and_near_copies(self.sources.collection, candidates, known)
        seeds = document_hashes(rows[QUERY]) ^ document_hashes(rows[DOCUMENT])
        mined = []
        for found, positives, seed in zip(candidates, known, seeds.tolist(), strict=True):
            unlike = [each for each in found if copies.get(each, set()).isdisjoint(positives)]
            mined.append([texts[each] for each in _draw(unlike[:kept], self._wanted, seed)])
        return pa.table({MINED: pa.array(mined, STRINGS)})

    @property
    def _max_length(self) -> int | None:
        return self.job.recipe.model.max_length if self.job.recipe.model else None

    @cached_property
    def _embedding(self) -> Embedding:
        assert self.job.base
        base_config = {CONVENTIONS: self.job.base.conventions()}
        return Embedding(Embedding.infer_config(self.job.recipe, [], base_config))


def _new_documents(
    rows: pa.Table, known: list[list[str]], search: Search, count: int
) -> list[list[str]]:
    """For each row, the best documents that are neither its query's positives nor its negatives."""
    queries = rows[QUERY].to_pylist()
    given = (in_hex(document_hashes(texts.values)) for texts in rows["negative"])
    excluded = [{*positives, *others} for positives, others in zip(known, given, strict=True)]
    distinct = dict(zip(queries, known, strict=True))
    rankings = search(list(distinct), list(distinct.values()), count + max(map(len, excluded)))
    by_query = dict(zip(distinct, rankings, strict=True))
    return [
        [document for document in by_query[query] if document not in own][:count]
        for query, own in zip(queries, excluded, strict=True)
    ]


def _texts_and_near_copies(
    collection: Collection, candidates: list[list[str]], known: list[list[str]]
) -> tuple[dict[str, str], dict[str, set[str]]]:
    """The text of each document, and for a candidate the positives that it nearly copies."""
    texts = collection.texts_of(chain(*candidates, *known))
    hashes = sorted(texts)
    comparable = near.comparable(pa.table({DOCUMENT: [texts[each] for each in hashes]}))
    positives = set(chain.from_iterable(known))
    indexed = [number for number, each in enumerate(hashes) if each in positives]
    pairs = near.NearIndex([comparable[n] for n in indexed], near.THRESHOLD).match(comparable)
    copies: dict[str, set[str]] = {}
    for candidate, positive in zip(pairs.first.tolist(), pairs.second.tolist(), strict=True):
        copies.setdefault(hashes[candidate], set()).add(hashes[indexed[positive]])
    return texts, copies


def _draw(documents: list[str], count: int, seed: int) -> list[str]:
    """A random choice that seldom changes as the corpus grows, so a warm start knows the row."""
    return sorted(documents, key=lambda each: xxh3_64_intdigest(each.encode(), seed))[:count]
