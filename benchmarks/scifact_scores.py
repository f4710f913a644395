"""Score all-MiniLM-L6-v2 on SciFact as it is, and check the metrics against sentence-transformers.

python benchmarks/scifact_scores.py DATA/scifact

It runs the steps of a `train: false` recipe, except for the rival, which is the same model.
"""

import argparse
import time
from pathlib import Path

from corpusmill.evaluation.results import Result, read_results
from corpusmill.recipe import Recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.steps.run_scores import run_scores

PUBLISHED_NDCG, TOLERANCE = 0.645, 0.005


def peer_metrics(results: list[Result]) -> dict[str, float]:
    """What sentence-transformers makes of our rankings."""
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    queries = {result.input_hash: result.input["query"] for result in results}
    relevant = {result.input_hash: set(result.reference) for result in results}
    evaluator = InformationRetrievalEvaluator(queries, {}, relevant, precision_recall_at_k=[100])
    found = evaluator.compute_metrics(
        [
            [{"corpus_id": each, "score": -rank} for rank, each in enumerate(result.prediction)]
            for result in results
        ]
    )
    return {
        "ndcg_at_10": found["ndcg@k"][10],
        "mrr_at_10": found["mrr@k"][10],
        "recall_at_100": found["recall@k"][100],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    recipe = Recipe.model_validate(
        {
            "name": "scifact",
            "task": "embedding",
            "data": {
                "scifact": {"format": "beir", "test": str(parser.parse_args().folder.resolve())}
            },
            "model": "sentence-transformers/all-MiniLM-L6-v2",
            "train": False,
        }
    )
    job = resolve_job(recipe)
    artifacts = run_until(job, "evaluate")
    scores = run_scores(job, artifacts)
    print(f"{time.process_time():.0f} CPU-seconds", scores["test_rows"])
    print("model", scores["metrics"], scores["intervals"]["ndcg_at_10"])
    for name in ("baseline", "fusion", "floor"):
        print(name, scores[name]["metrics"])
    print(scores["deploy"]["reason"])
    theirs = peer_metrics(read_results(artifacts["evaluate"].folder))
    difference = max(abs(scores["metrics"][name] - value) for name, value in theirs.items())
    print(f"Largest difference from sentence-transformers' metrics: {difference:.1e}")
    if abs(scores["metrics"]["ndcg_at_10"] - PUBLISHED_NDCG) > TOLERANCE or difference > 1e-9:
        raise SystemExit("That is not the published score, or the metrics differ.")


if __name__ == "__main__":
    main()
