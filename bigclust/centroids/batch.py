"""k-means for many small sets of rows in one call, where the usual search would spend its time in the interpreter."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigclust.centroids.batch_kernels import fit_each, nearest_in_set
from bigclust.centroids.geometry import EUCLIDEAN
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.seeding import n_greedy_trials
from bigclust.core.block import Array, Block
from bigclust.core.random import Seed
from bigclust.core.stored import stored
from bigclust.simd.jit import frozen

_MAX_WORK = 2**22  # Multiplications in one step. From about here, the usual search takes no longer.
_CLUSTERS_PER_FAILURE = 6  # One swap may fail for this many clusters. It was tuned on benchmarks/groups.py.
_MAX_SWAPS_PER_CLUSTER = 2  # A safeguard, which is rarely reached.


@stored("kmeans-batch")
@dataclass(frozen=True)
class KMeansBatch:
    """Euclidean k-means models with the same shape. Each field is `KMeansModel`'s, with an entry for each model."""

    centres: Array
    """They are transposed, so that one vector holds a coordinate of several."""
    weights: Array
    inertia: Array
    n_iter: Array
    """0 for a set of rows that was not fitted."""
    converged: Array

    def label(self, block: Block, sets: Array) -> dict[str, Array]:
        """Label each row by the model that `sets` names for it."""
        labels, squares = np.empty(block.n_rows, np.int32), np.empty(block.n_rows)
        nearest_in_set(frozen(block.x), frozen(sets), frozen(self.centres), labels, squares)
        if block.has_missing:
            is_blank = block.is_blank()
            labels[is_blank], squares[is_blank] = -1, np.nan
        return {"cluster": labels, "distance": np.sqrt(squares).astype(block.x.dtype, copy=False)}

    def model(self, number: int) -> KMeansModel:
        figures = (values[number].item() for values in (self.inertia, self.n_iter, self.converged))
        return KMeansModel(EUCLIDEAN, self.centres[number].T.copy(), self.weights[number], *figures)


class BatchTrainer(NamedTuple):
    """Seeds by greedy k-means++, takes Lloyd steps, and then moves the least useful centre while that helps."""

    n_clusters: int
    n_starts: int
    max_iter: int
    tol: float
    persistence: float
    """As in `Effort`."""

    def suits(self, n_rows: Array | int, width: int) -> Array:
        return np.less_equal(n_rows * self.n_clusters * width, _MAX_WORK) & (width > 0)

    def train(self, block: Block, bounds: Array, wanted: Array, seed: Seed) -> KMeansBatch:
        """Fit the runs of dense rows between `bounds` that are in the mask `wanted`. No fit depends on another."""
        best = self._run(block, bounds, wanted, seed)
        for start in range(1, self.n_starts):
            other = self._run(block, bounds, wanted, seed.child("restart", start))
            is_better = other.inertia < best.inertia
            for name, values in vars(best).items():
                values[is_better] = vars(other)[name][is_better]
        return best

    def _run(self, block: Block, bounds: Array, wanted: Array, seed: Seed) -> KMeansBatch:
        count, k = len(wanted), self.n_clusters
        centres, weights, figures = np.zeros((count, k, block.x.shape[1])), np.zeros((count, k)), np.zeros((3, count))
        uniform = 1 - seed.generator().random((k + _MAX_SWAPS_PER_CLUSTER * k, n_greedy_trials(k)))
        patience = max(1, round(self.persistence * k / _CLUSTERS_PER_FAILURE))
        rows = (
            frozen(block.x),
            bool(block.has_missing),
            frozen(block.usable_mass()),
            frozen(bounds),
            np.flatnonzero(wanted),
        )
        fit_each(*rows, uniform, int(self.max_iter), float(self.tol), patience, centres, weights, figures)
        order = np.argsort(-weights, kind="stable")
        centres = np.take_along_axis(centres, order[:, :, None], axis=1).swapaxes(1, 2).astype(block.x.dtype, "C")
        inertia, n_iter, converged = figures
        return KMeansBatch(centres, np.take_along_axis(weights, order, 1), inertia, n_iter.astype(int), converged > 0)
