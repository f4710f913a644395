"""Which search to deploy: the model, BM25, or the fusion of the two."""

from collections.abc import Mapping, Sequence
from typing import Any

from corpusmill.objectives.common.collection import by_score
from corpusmill.objectives.common.retrieval import DEPTH

BM25, FUSION = "BM25", "reciprocal rank fusion of the model and BM25"
PAIRS = (("model", "bm25"), ("fusion", "bm25"), ("fusion", "model"))
"""The comparisons that the choice rests on."""
# The constant of Cormack, Clarke and Büttcher (2009), and Elasticsearch's default.
_RANK_CONSTANT = 60


def fused(*rankings: Sequence[str]) -> list[str]:
    """Reciprocal rank fusion: a document gets 1 / (60 + its rank) from each ranking."""
    scores: dict[str, float] = {}
    for ranking in rankings:
        for rank, document in enumerate(ranking, 1):
            scores[document] = scores.get(document, 0) + 1 / (_RANK_CONSTANT + rank)
    return by_score(list(scores), list(scores.values()))[:DEPTH]


def candidates_note(metrics: Mapping[str, float]) -> str:
    """For a reranker, what limits its scores. Empty for any other model."""
    if (recall := metrics.get("recall_at_20")) is None:
        return ""
    return (
        f"The reranker sees only BM25's first 20 documents, which hold {recall:.0%} of a query's "
        "positives on average (recall_at_20)."
    )


def what_to_deploy(
    metric: str,
    scores: Mapping[str, float],
    clearly_better: Sequence[tuple[str, str]] | None,
) -> dict[str, Any]:
    """Two searches cost more than one, and a model more than BM25, so each must be clearly better.

    `scores` has "model", "bm25" and "fusion". `clearly_better` has those of `PAIRS` whose first
    beats the second, and is None if there are too few queries to tell.
    """
    model, bm25, fusion = (f"{scores[name]:.3f}" for name in ("model", "bm25", "fusion"))
    if clearly_better is None:
        choice, reason = None, "There are too few test queries to say which search to deploy."
    elif ("model", "bm25") in clearly_better and ("fusion", "model") not in clearly_better:
        choice = "model"
        reason = (
            f"By these scores, deploy the model: its {metric} of {model} clearly beats BM25's "
            f"{bm25}, and fusing the two ({fusion}) is not clearly better."
        )
    elif ("fusion", "bm25") in clearly_better:
        choice = "fusion"
        reason = (
            f"By these scores, deploy the model fused with BM25: together their {metric} is "
            f"{fusion}, against {model} for the model alone and {bm25} for BM25."
        )
    else:
        choice = "bm25"
        reason = (
            f"By these scores, deploy BM25: its {metric} is {bm25}, and neither the model "
            f"({model}) nor the fusion of the two ({fusion}) is clearly better."
        )
    return {"choice": choice, "reason": reason}
