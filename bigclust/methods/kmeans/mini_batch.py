"""One step of mini-batch k-means (Sculley 2010), after which each centre is the mean of all the rows it has taken."""

from dataclasses import replace

import numpy as np

from bigclust.centroids.model import KMeansModel
from bigclust.core.block import Block, ratio
from bigclust.core.sums import Sums


def batch_sums(model: KMeansModel, block: Block) -> Sums:
    return Sums.of(block, model.clusters(block), model.n_clusters)


def stepped(model: KMeansModel, batch: Sums) -> KMeansModel:
    """Move each centre of a Euclidean model towards the mean of its rows in a batch."""
    centres, shares = model.embedded, ratio(batch.weights, batch.weights + model.weights[:, None])
    moved = (centres + shares * (batch.means(centres) - centres)).astype(centres.dtype)
    weights = model.weights + batch.weights.max(axis=1)
    return replace(model, embedded=moved, weights=weights, inertia=np.nan, n_iter=model.n_iter + 1)
