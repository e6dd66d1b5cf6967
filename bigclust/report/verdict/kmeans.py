"""Quick k-means fits to a small sample."""

from typing import Any

import numpy as np

from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.partition import Partition
from bigclust.centroids.seeding import kmeans_plus_plus
from bigclust.core.block import Array, Block
from bigclust.core.random import Seed
from bigclust.report.coordinates import group_means


def centred(x: Array, dtype: Any) -> Array:
    """Centre rows for these fits. With the `dtype` of the model's own rows, no further kernel has to be compiled."""
    return np.ascontiguousarray(x - x.mean(axis=0), dtype)


def from_scratch(rows: Block, k: int, seed: Seed, n_steps: int) -> Partition:
    return InMemoryLloyd(None, rows, k).converge(kmeans_plus_plus(rows, k, np.empty(0), seed), n_steps)


def from_clusters(rows: Block, clusters: Array, n_steps: int) -> Partition:
    """Start from the means of the given clusters."""
    names, labels = np.unique(clusters, return_inverse=True)
    return InMemoryLloyd(None, rows, len(names)).converge(group_means(rows.x, labels), n_steps)
