"""Cheap models that learn from the training rows, to show whether a trained model is worth having.

Each is fitted and asked in one call, so nothing of it is stored but its answers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from corpusmill.evaluation.baselines import frequent_tags, tfidf


class Baseline(NamedTuple):
    name: str
    predict: Callable[[pa.Table, list[Any], pa.Table], list[Any]]
    """From the training inputs, their references and the test inputs to the test predictions."""


LEARNT_BASELINES = {
    "text-classification": Baseline("TF-IDF with a linear model", tfidf.predict),
    "token-classification": Baseline("each word's most frequent tag", frequent_tags.predict),
}
"""By task. The search tasks have BM25, and the rest of `TASKS_WITH_BASELINE` their floor."""
