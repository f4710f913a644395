"""How many of the pairs that exact Jaccard finds on Banking77 near-duplicate search finds too.

python benchmarks/near_recall.py DATA/banking77
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.feature_extraction.text import CountVectorizer

from corpusmill.data.near import NearIndex, Pairs, comparable, pairs_within


def read(path: Path) -> list[str]:
    with path.open(newline="", encoding="utf-8") as file:
        return comparable(pa.table({"text": [row["text"] for row in csv.DictReader(file)]}))


def exact_pairs(first: list[str], second: list[str], least: float) -> dict[tuple[int, int], float]:
    """Compare every text with every other, by scikit-learn's character 5-grams."""
    vectorizer = CountVectorizer(analyzer="char", ngram_range=(5, 5), binary=True, lowercase=False)
    vectorizer.fit(first + second)
    left, right = vectorizer.transform(first), vectorizer.transform(second)
    sizes, right_sizes = np.diff(left.indptr), np.diff(right.indptr)
    found = {}
    for start in range(0, len(first), 500):
        shared = (left[start : start + 500] @ right.T).tocoo()
        rows = shared.row + start
        scores = shared.data / (sizes[rows] + right_sizes[shared.col] - shared.data)
        for each in np.flatnonzero(scores >= least):
            found[int(rows[each]), int(shared.col[each])] = float(scores[each])
    return found


def show(name: str, exact: dict[tuple[int, int], float], threshold: float, pairs: Pairs) -> None:
    expected = {pair for pair, score in exact.items() if score >= threshold}
    found = set(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True))
    print(
        f"{name} at {threshold}: {len(found & expected):,} of {len(expected):,} pairs "
        f"({len(found & expected) / len(expected):.2%}), {len(found - expected)} wrong"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has train.csv and test.csv")
    folder = parser.parse_args().folder
    train, test = read(folder / "train.csv"), read(folder / "test.csv")
    thresholds = (0.5, 0.7, 0.8, 0.9)
    across = exact_pairs(train, test, min(thresholds))
    within = {
        (a, b): s for (a, b), s in exact_pairs(train, train, min(thresholds)).items() if a < b
    }
    for threshold in thresholds:
        index = NearIndex(test, threshold)
        show("Train and test", across, threshold, index.match(train))
        show("Within train", within, threshold, pairs_within(train, threshold))
        expected = {row for (_, row), score in across.items() if score >= threshold}
        found = len(index.twins_in([train]).first)
        print(f"Test rows with a twin in train at {threshold}: {found} of {len(expected)}")


if __name__ == "__main__":
    main()
