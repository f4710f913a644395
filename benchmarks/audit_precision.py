"""How many of `audit`'s first 100 rows are changed ones, with 10% of Banking77's labels changed.

python benchmarks/audit_precision.py [--data FOLDER] [--model NAME] [--seeds N] [--vectors FILE]

A label changes to a random class, or to the class whose mean vector is nearest to its own class's.
cleanlab gets the same vectors, and scikit-learn's logistic regression as in its tutorials. With
--vectors, they are kept in that .npy file between runs.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
from cleanlab.filter import find_label_issues
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from corpusmill.api.audit.doubts import too_rare_to_judge
from corpusmill.api.audit.folds import FOLDS, make_folds
from corpusmill.api.audit.ranking import rank_labels
from corpusmill.data.hashing import table_hashes
from corpusmill.inference.features import load_encoder, sentence_vectors
from corpusmill.steps.resolve import pin_model
from corpusmill.store import Store

CHANGED_FRACTION = 0.1
FIRST = 100
# For vectors of length 1, scikit-learn's default of 1 regularises too much.
CLEANLAB_C = 10


def changed_labels(labels: np.ndarray, vectors: np.ndarray, kind: str, seed: int) -> np.ndarray:
    random, classes = np.random.default_rng(seed), labels.max() + 1
    rows = random.choice(len(labels), round(CHANGED_FRACTION * len(labels)), replace=False)
    changed = labels.copy()
    if kind == "random":
        changed[rows] = (labels[rows] + random.integers(1, classes, len(rows))) % classes
    else:
        means = normalize([normalize(vectors[labels == each]).mean(0) for each in range(classes)])
        changed[rows] = (means @ means.T - 2 * np.eye(classes)).argmax(1)[labels[rows]]
    return changed


def by_audit(vectors: np.ndarray, labels: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    gold, folds = np.eye(labels.max() + 1, dtype=bool)[labels], make_folds(inputs, inputs, labels)
    rare, names = too_rare_to_judge(gold, inputs, folds), list(map(str, range(gold.shape[1])))
    doubts, _ = rank_labels(vectors.copy(), gold, rare, folds, names, is_multi=False)
    return np.argsort(-doubts.scores, kind="stable")


def by_cleanlab(vectors: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    model = LogisticRegression(C=CLEANLAB_C, max_iter=400)
    probabilities = cross_val_predict(
        model, normalize(vectors), labels, cv=FOLDS, method="predict_proba"
    )
    return {
        f"cleanlab, `{rank}`": find_label_issues(
            labels, probabilities, return_indices_ranked_by=rank, n_jobs=1
        )
        for rank in ("self_confidence", "normalized_margin")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--vectors", type=Path)
    arguments = parser.parse_args()
    with (arguments.data / "banking77" / "train.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    texts = pa.table({"text": [row["text"] for row in rows]})
    labels = np.unique([row["category"] for row in rows], return_inverse=True)[1]
    if arguments.vectors and arguments.vectors.exists():
        vectors = np.load(arguments.vectors)
    else:
        encoder = load_encoder(pin_model(arguments.model, Store.from_environment()).folder())
        vectors = sentence_vectors(encoder, texts, ["text"])
        if arguments.vectors:
            np.save(arguments.vectors, vectors)
    for kind in ("random", "nearest"):
        hits: dict[str, list[int]] = {}
        for seed in range(arguments.seeds):
            noisy = changed_labels(labels, vectors, kind, seed)
            ranked = {"audit": by_audit(vectors, noisy, table_hashes(texts))}
            for name, order in (ranked | by_cleanlab(vectors, noisy)).items():
                hits.setdefault(name, []).append(int((noisy != labels)[order[:FIRST]].sum()))
        for name, counts in hits.items():
            print(f"{kind}: {name}: {', '.join(map(str, counts))}", flush=True)


if __name__ == "__main__":
    main()
