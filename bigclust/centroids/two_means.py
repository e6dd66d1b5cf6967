"""2-means: the best split in two of each of some clusters, whose rows are dense, complete and in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigclust.centroids.two_means_kernels import split_each
from bigclust.core.block import Array, Block
from bigclust.core.profile import kernel_weights
from bigclust.simd.jit import frozen


class Splits(NamedTuple):
    gains: Array
    """The inertia that splitting each cluster saves. It is 0 if the cluster's rows are all equal."""
    centres: Array
    """Two centres for each cluster, with shape (n_clusters, 2, n_columns)."""

    def applied_to(self, centres: Array, chosen: Array) -> Array:
        """Return `centres` with each of the `chosen` clusters replaced by its two halves."""
        centres = np.concatenate([centres, self.centres[chosen, 1]])
        centres[chosen] = self.centres[chosen, 0]
        return centres


def two_means(
    rows: Block,
    clusters: Sequence[Array],
    generator: np.random.Generator,
    max_iter: int,
    tol: float = 1e-3,
    n_starts: int = 4,
) -> Splits:
    """Split each cluster, given as the positions of at least one row. Four starts cost hardly more than one.

    Steps stop once they save at most `tol` of the cluster's inertia. Each start points from the cluster's mean to a
    row that is drawn by D² sampling.
    """
    splits = Splits(np.empty(len(clusters)), np.empty((len(clusters), 2, rows.x.shape[1]), rows.x.dtype))
    members, starts = np.concatenate(clusters, dtype=np.int32), np.cumsum([0, *map(len, clusters)])
    uniform = generator.random((len(clusters), n_starts))
    split_each(frozen(rows.x), kernel_weights(rows), members, starts, uniform, (max_iter, float(tol)), *splits)
    return splits
