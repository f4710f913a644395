"""Grouping the inputs that are unlike the training rows."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

_MIN_INPUTS = 3
_MIN_FRACTION = 0.002
_MAX_DISTANCE = 0.6


def new_clusters(directions: np.ndarray, sample_size: int) -> list[np.ndarray]:
    """The largest cluster first, each as positions in `directions` with the most typical first.

    `directions` are unit vectors. The inputs of a cluster are, on average, within a cosine
    distance of `_MAX_DISTANCE` of each other.
    """
    smallest = max(_MIN_INPUTS, _MIN_FRACTION * sample_size)
    if len(directions) < smallest:
        return []
    labels = fcluster(linkage(directions, "average", "cosine"), _MAX_DISTANCE, "distance")
    clusters = []
    for label in np.flatnonzero(np.bincount(labels) >= smallest):
        members = np.flatnonzero(labels == label)
        closeness = directions[members] @ directions[members].mean(0)
        clusters.append(members[np.argsort(-closeness, kind="stable")])
    return sorted(clusters, key=len, reverse=True)
