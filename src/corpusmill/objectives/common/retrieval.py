"""What the search tasks share: their roles, test cases and metrics, and how a miss is shown."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import SEARCH_ROLES
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.common.base import Answer, Objective
from corpusmill.objectives.common.collection import (
    DOCUMENT,
    QUERY,
    Collection,
    TopDocuments,
    by_score,
    document_hashes,
    in_hex,
)
from corpusmill.objectives.common.explaining import Field
from corpusmill.objectives.common.overflow import flag_truncated
from corpusmill.objectives.common.scoring import (
    CORPUS,
    Case,
    FloorData,
    Scorer,
    TrivialAnswer,
    mean,
)
from corpusmill.utils.urls import redact

DEPTH = 100
"""How many documents a prediction ranks at most."""
SEARCHED, CUT_DOCUMENTS = "documents", "truncated_documents"
"""The keys in `Case.measures` of the collection's size, and of its documents that were cut."""
TEXTS = "texts"
"""The key in `Case.measures` under which `explain` finds the `shown_documents`, by hash."""
# For each metric: trec_eval's name for it, and how many of the first documents it looks at.
_TREC_MEASURES = {
    "ndcg_at_10": ("ndcg_cut_10", 10),
    "mrr_at_10": ("recip_rank", 10),
    "recall_at_100": ("recall_100", DEPTH),
}
_MAX_SCORES_AT_ONCE = 1 << 24
_SHOWN_DOCUMENTS, _SHOWN_CHARACTERS = 3, 200


class SearchModel(Protocol):
    """A model that is being scored. It takes raw text, and applies its export's transforms."""

    def predict(self, rows: pa.Table) -> list[Answer]:
        """The objective's `predict`, on any number of rows."""

    def document_vectors(self, shard: Path) -> tuple[np.ndarray, np.ndarray]:
        """The hashes and the vectors of one of the collection's shards, which may be cached."""


class Retrieval(Objective):
    """A test case is one distinct query.

    Its reference maps the hash of each relevant document to its relevance. Its prediction is the
    hashes of the documents that were found, best first.
    """

    roles = SEARCH_ROLES
    inputs: ClassVar[tuple[str, ...]] = (QUERY,)
    split_by = (QUERY,)
    metrics: ClassVar[tuple[str, ...]] = tuple(_TREC_MEASURES)

    @classmethod
    def input_key(cls, rows: pa.Table) -> pa.Table:
        return rows.select([QUERY])

    @classmethod
    def former_keys(cls, rows: pa.Table, trained_with: Sequence[str]) -> list[pa.Table]:
        return [cls.input_key(rows)]

    @abstractmethod
    def rank(
        self, queries: Sequence[str], collection: Collection, model: SearchModel
    ) -> list[Answer]:
        """For each of a corpus's test queries, the ranked hashes as "prediction"."""

    def evaluate(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        # These are the rows that `rank` asks about, and not test rows with references.
        return self.predict(bundle, rows)

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        grades = rows["relevance"].to_pylist() if "relevance" in rows.column_names else None
        documents = in_hex(document_hashes(rows[DOCUMENT]))
        found: dict[str, tuple[int, dict[str, int]]] = {}
        for position, query in enumerate(rows[QUERY].to_pylist()):
            _, relevant = found.setdefault(query, (position, {}))
            document, grade = documents[position], (grades and grades[position]) or 1
            relevant[document] = max(grade, relevant.get(document, 0))
        return [(first, dict(sorted(relevant.items()))) for first, relevant in found.values()]

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        return mean(scores_by_query(metric, cases))

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer | None:
        """For every query of a corpus, the documents that are most often relevant in it."""
        gains: dict[str | None, Counter[str]] = {}
        for case in cases:
            gains.setdefault(case.measures.get(CORPUS), Counter()).update(case.reference)
        rankings = {corpus: ideal_ranking(gain) for corpus, gain in gains.items()}
        answers = [Case(rankings[c.measures.get(CORPUS)], c.reference, {}) for c in cases]
        return TrivialAnswer("one ranking for every query", answers)

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        return list(np.isclose(scores_by_query("ndcg_at_10", cases), 1).tolist())

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        """Many queries have an nDCG of 0. Of those, the ones with less recall are worse."""
        ndcg, recall = (scores_by_query(name, cases) for name in ("ndcg_at_10", "recall_at_100"))
        return list(np.where(ndcg > 0, -ndcg, 1 - recall).tolist())

    def order_of_errors(self) -> str:
        return "The queries with the lowest ndcg_at_10 come first."

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        texts, (relevant, found) = case.measures[TEXTS], shown_documents(case)
        ranks = {document: rank for rank, document in enumerate(case.prediction, 1)}

        def line(document: str) -> str:
            place = f"Rank {ranks[document]}" if document in ranks else "Not found"
            text = " ".join(redact(texts[document]).split())
            return f"{place}: {text[:_SHOWN_CHARACTERS]}{'…' if text[_SHOWN_CHARACTERS:] else ''}"

        wanted = list(map(line, relevant))
        if more := len(case.reference) - len(relevant):
            wanted.append(f"And {more:,} more.")
        return [
            Field(QUERY, given[QUERY]),
            Field("positives", "\n".join(wanted)),
            Field("retrieved", "\n".join(map(line, found))),
            self.score_field("ndcg_at_10", case),
        ]


def shown_documents(case: Case) -> tuple[list[str], list[str]]:
    """The few documents that a report shows: the most relevant ones, and the first ones found."""
    return ideal_ranking(case.reference)[:_SHOWN_DOCUMENTS], case.prediction[:_SHOWN_DOCUMENTS]


def ideal_ranking(gains: Mapping[str, int]) -> list[str]:
    return by_score(list(gains), list(gains.values()))[:DEPTH]


def scores_by_query(metric: str, cases: Sequence[Case]) -> np.ndarray:
    """As trec_eval and BEIR compute them: a document's gain is its relevance."""
    import pytrec_eval

    measure, depth = _TREC_MEASURES[metric]
    references = {str(number): case.reference for number, case in enumerate(cases)}
    # trec_eval sorts by score, so the scores are made to fall with the rank.
    rankings = {
        str(number): {found: float(-rank) for rank, found in enumerate(case.prediction[:depth])}
        for number, case in enumerate(cases)
        if case.prediction
    }
    scores = pytrec_eval.RelevanceEvaluator(references, {measure}).evaluate(rankings)
    return np.array([scores[query][measure] if query in scores else 0.0 for query in references])


def rank_by_vectors(
    queries: Sequence[str], collection: Collection, model: SearchModel, *, cosine: bool = True
) -> list[Answer]:
    """Exact search by cosine or dot product. Only one shard's vectors are in memory at a time."""
    answers = model.predict(pa.table({QUERY: pa.array(queries, pa.string())}))
    asked = np.array([answer["prediction"] for answer in answers], np.float32)
    best = [TopDocuments(DEPTH) for _ in queries]
    for shard in collection.shards:
        hashes, vectors = model.document_vectors(shard)
        if cosine:  # The length of a query's vector does not change its ranking.
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        at_once = max(1, _MAX_SCORES_AT_ONCE // len(hashes))
        for start in range(0, len(queries), at_once):
            for number, scores in enumerate(asked[start : start + at_once] @ vectors.T, start):
                best[number].add(scores, hashes)
    return [
        flag_truncated({"prediction": top.ranking}, "truncated" in answer)
        for answer, top in zip(answers, best, strict=True)
    ]
