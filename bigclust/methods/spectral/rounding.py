"""The ways other than k-means to turn k eigenvectors into k clusters. Each rotates them towards the axes."""

from copy import deepcopy
from typing import Any

import numpy as np
from scipy import linalg

from bigclust.core.block import Array
from bigclust.core.points import unit_rows
from bigclust.graph.weighted import one_hot, renumbered

K_MEANS = "kmeans", "sklearn-kmeans"  # The second is a name from dask-ml.
ROUNDINGS = *K_MEANS, "cluster_qr", "discretize"
_MAX_ROTATIONS = 30  # Simply chosen.


def round_embedding(vectors: Array, weights: Array, how: Any) -> Array:
    """Return the nodes' labels by "cluster_qr", by "discretize", or from a copy of an estimator."""
    directions = unit_rows(np.ascontiguousarray(vectors))
    if not isinstance(how, str):
        return np.unique(np.asarray(deepcopy(how).fit(directions).labels_), return_inverse=True)[1]
    # Pivoted QR picks a node of each cluster (Damle, Minden and Ying 2019).
    count = vectors.shape[1]
    pivots = linalg.qr(vectors.T, mode="r", pivoting=True)[1][:count]
    labels = np.abs(vectors @ linalg.polar(vectors[pivots].T)[0]).argmax(axis=1)
    # Alternate between the labels and the rotation that fits them best (Yu and Shi 2003).
    for _ in range(_MAX_ROTATIONS if how == "discretize" else 0):
        rotation = linalg.polar((directions.T * weights) @ one_hot(labels, count))[0]
        labels, before = (directions @ rotation).argmax(axis=1), labels
        if (labels == before).all():
            break
    return renumbered(labels)
