"""From measured inputs to the parts of the summary."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from corpusmill.evaluation.input_summary.measuring import (
    Outputs,
    answer_values,
    predicted_classes,
)
from corpusmill.evaluation.input_summary.stored import (
    Centres,
    Distribution,
    Reference,
    unit_length,
)

# A text can be recovered from its own vector, so only the mean of several inputs is stored.
MIN_CLUSTER = 5
_MEAN_CLUSTER = 10


def fit_centres(vectors: np.ndarray) -> Centres | None:
    """Cluster the vectors of distinct inputs. None if there are too few for one cluster."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(vectors) < 2 * _MEAN_CLUSTER:
        return None
    mean = vectors.mean(0)
    directions = unit_length(vectors - mean)
    # Unlike k-means, Ward's method gives the same clusters with any number of threads.
    labels = fcluster(linkage(directions, "ward"), len(vectors) // _MEAN_CLUSTER, "maxclust")
    large = np.flatnonzero(np.bincount(labels) >= MIN_CLUSTER)
    return Centres.of(mean, np.array([directions[labels == label].mean(0) for label in large]))


def with_outputs(
    reference: Reference, outputs: Outputs, centres: Centres | None, classes: Sequence[str]
) -> Reference:
    """Add what the model made of the reference's inputs. A regression model has no `classes`."""
    parts: dict[str, object] = {}
    if centres:
        parts["distance"] = Distribution.of(centres.distances(outputs.vectors))
    if outputs.answers and classes:
        counts = Counter(name for each in outputs.answers for name in predicted_classes(each))
        parts["classes"] = {name: counts[name] for name in classes}
        parts["confidence"] = Distribution.of(answer_values(outputs.answers, "score"))
    elif outputs.answers:
        parts["prediction"] = Distribution.of(answer_values(outputs.answers, "prediction"))
    return reference.model_copy(update=parts)
