"""Each cluster's weighted sum of rows."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, dense, is_sparse
from bigclust.core.profile import kernel_weights
from bigclust.simd import lloyd
from bigclust.simd.jit import frozen
from bigclust.simd.tile import padded
from bigclust.simd.vector import HALF


class Sums(NamedTuple):
    """Merge with `add_fields`."""

    sums: Array
    weights: Array
    """The weight behind each sum: one column, or one for each column of data with gaps."""
    counts: Array
    """Rows of positive weight."""

    @staticmethod
    def of(block: Block, labels: Array, n_clusters: int) -> "Sums":
        """Rows labelled -1 are left out."""
        tally = Tally(block, n_clusters)
        rows = np.arange(block.n_rows, dtype=np.int32)
        tally.transfer(block, rows, np.full_like(rows, -1), np.require(labels, np.int32, ["C", "W"]))
        return tally.sums()

    def means(self, otherwise: Array) -> Array:
        """The means, in the type of `otherwise`, whose values stand wherever a cluster saw nothing."""
        means = np.empty_like(otherwise, order="C")
        lloyd.recentre(self.sums, self.weights, frozen(otherwise), means)
        return means


class Tally:
    """Sums of one block that follow rows from cluster to cluster, and end as if summed afresh."""

    def __init__(self, block: Block, n_clusters: int) -> None:
        self._width, self._weighted, self._gaps = block.x.shape[1], block.weights is not None, block.has_missing
        self._span = padded(self._width, HALF)
        stride = self._span * (1 + block.has_missing) + HALF
        self._totals = np.zeros((2, n_clusters, stride))
        self._counts = np.zeros(n_clusters, np.int64)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """As the kernels take them."""
        return self._totals[0], self._totals[1], self._counts

    @property
    def nbytes(self) -> int:
        return self._totals.nbytes

    def transfer(self, block: Block, rows: Array, old: Array, labels: Array) -> None:
        """Move `rows` from their `old` clusters, or from none at -1, to `labels[rows]`."""
        if is_sparse(block.x):
            self._recount(block, labels)
            return
        lloyd.transfer(frozen(block.x), kernel_weights(block), rows, old, labels, *self.arrays)

    def weights(self) -> Array:
        """Of each cluster."""
        return self._totals[0, :, self._span] * (self._counts > 0) if self._weighted else self._counts * 1.0

    def sums(self) -> Sums:
        totals, weights = self._totals[0], self.weights()[:, None]
        if self._gaps:
            seen = totals[:, self._span + HALF :][:, : self._width]
            weights = np.where((seen > 1e-20 * weights) & (weights > 0), seen, 0)
        return Sums(totals[:, : self._width].copy(), weights, self._counts.copy())

    def _recount(self, block: Block, labels: Array) -> None:
        from scipy import sparse

        rows = np.flatnonzero((labels >= 0) & (block.mass() > 0))
        shape = len(self._counts), block.n_rows
        members = sparse.csr_array((block.mass()[rows], (labels[rows], rows)), shape=shape)
        self._totals[0, :, : self._width] = dense(members @ block.x)
        self._totals[0, :, self._span] = members.sum(axis=1)
        self._counts[:] = np.diff(members.indptr)
