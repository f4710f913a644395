"""Has a search model rank a collection for a corpus's test queries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.evaluation.results import Result
from corpusmill.inference.scorers import Scorers, in_chunks
from corpusmill.objectives.common.base import Answer
from corpusmill.objectives.common.collection import DOCUMENT, Collection, Documents
from corpusmill.objectives.common.retrieval import (
    CUT_DOCUMENTS,
    SEARCHED,
    Retrieval,
    shown_documents,
)
from corpusmill.utils import progress

Collections = Mapping[str, Collection]
"""By corpus."""
NO_COLLECTIONS: Collections = MappingProxyType({})
"""Those of a task that does not search."""


class EncodedDocuments(NamedTuple):
    hashes: np.ndarray
    vectors: np.ndarray
    truncated: np.ndarray
    """Whether each document was cut at the token limit."""

    def select(self, chosen: np.ndarray) -> "EncodedDocuments":
        return EncodedDocuments(*(np.asarray(values[chosen]) for values in self))

    def write(self, folder: Path) -> None:
        for name, values in self._asdict().items():
            np.save(folder / f"{name}.npy", values)

    @classmethod
    def read(cls, folder: Path) -> "EncodedDocuments":
        return cls(*(np.load(folder / f"{name}.npy", mmap_mode="r") for name in cls._fields))


Encode = Callable[[Documents], EncodedDocuments]
VectorCache = Callable[[Path, Encode], EncodedDocuments]
"""Gives the vectors of a shard, and calls the function for the documents that it does not have."""


def search(
    scorers: Scorers,
    objective: Retrieval,
    corpus: str,
    queries: Sequence[str],
    collection: Collection,
    *,
    title: str,
    cache: VectorCache | None,
) -> list[Answer]:
    """Each query's ranking, with the size of the collection and how much of it was cut."""
    size = len(collection)
    with ExitStack() as bars:
        model = _Model(scorers, corpus, title, size, cache, bars)
        answers = objective.rank(queries, collection, model)
    return [{**answer, SEARCHED: size, CUT_DOCUMENTS: model.cut_documents} for answer in answers]


class _Model:
    """The `SearchModel` that a task's `rank` is given."""

    def __init__(
        self,
        scorers: Scorers,
        corpus: str,
        title: str,
        documents: int,
        cache: VectorCache | None,
        bars: ExitStack,
    ) -> None:
        self._scorers, self._corpus, self._title, self._cache = scorers, corpus, title, cache
        self._documents, self._bars = documents, bars
        self._show: progress.Update | None = None
        self._encoded = 0
        self.cut_documents = 0

    def predict(self, rows: pa.Table) -> list[Answer]:
        answers: list[Answer] = []
        with progress.track(self._title, len(rows)) as show:
            for chunk in self._answers(rows):
                answers += chunk
                show(len(answers), "rows")
        return answers

    def document_vectors(self, shard: Path) -> tuple[np.ndarray, np.ndarray]:
        cache = self._cache
        found = cache(shard, self._encode) if cache else self._encode(Documents.read(shard))
        self._encoded += len(found.vectors)
        self.cut_documents += int(found.truncated.sum())
        return found.hashes, found.vectors

    def _encode(self, documents: Documents) -> EncodedDocuments:
        if self._show is None:  # One bar for all the shards, and none if all are cached.
            bar = progress.track(f"{self._title}, collection", self._documents)
            self._show = self._bars.enter_context(bar)
        vectors, truncated = [], []
        for answers in self._answers(pa.table({DOCUMENT: documents.texts})):
            vectors.append(np.array([answer["prediction"] for answer in answers], np.float32))
            truncated += [bool(answer.get("truncated")) for answer in answers]
            self._show(self._encoded + len(truncated), "documents")
        return EncodedDocuments(documents.hashes, np.concatenate(vectors), np.array(truncated))

    def _answers(self, rows: pa.Table) -> Iterator[list[Answer]]:
        return self._scorers.evaluate_chunks(in_chunks(rows), self._corpus)


def document_texts(results: Sequence[Result], collections: Collections) -> dict[str, str]:
    """By hash, the texts of the documents that a report shows for these results."""
    texts: dict[str, str] = {}
    for corpus, collection in collections.items():
        shown = (shown_documents(result.case) for result in results if result.corpus == corpus)
        if hashes := [each for relevant, found in shown for each in (*relevant, *found)]:
            # An empty positive, which `empty: keep` allows, is in no collection.
            texts = dict.fromkeys(hashes, "") | texts | collection.texts_of(hashes)
    return texts


def in_words(results: Sequence[Result], collections: Collections) -> list[Result]:
    """With texts in place of hashes: the first few positives, and what was found instead."""
    if not collections:
        return list(results)
    texts, readable = document_texts(results, collections), []
    for result in results:
        relevant, found = ([texts[each] for each in some] for some in shown_documents(result.case))
        readable.append(replace(result, reference=relevant, prediction=found[: len(relevant)]))
    return readable
