"""The weighted sum of the rows in each cluster, from which the centroids are computed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.one_hot import OneHotRows
from bigclust.core.profile import kernel_weights
from bigclust.simd import lloyd, sparse_rows
from bigclust.simd.jit import frozen
from bigclust.simd.sparse_rows import SparseRows
from bigclust.simd.tile import padded
from bigclust.simd.vector import HALF

# Tables of this many values are slow to add up but cheap to hold, so their terms are listed for longer. It was tuned on
# benchmarks/many_clusters.py.
_MEDIUM_TABLE_CELLS = range(2**18, 2**22)


class Sums(NamedTuple):
    """The sufficient statistics of the cluster means. Merge them with `add_fields`."""

    sums: Array
    weights: Array
    """The total weight in each sum. It has one column, or one for each feature if any value is missing."""
    counts: Array
    """The number of rows of positive weight in each cluster."""

    @staticmethod
    def zeros(n_clusters: int, width: int, dtype: Any = np.float64, n_weights: int = 1) -> "Sums":
        return Sums(np.zeros((n_clusters, width), dtype), np.zeros((n_clusters, n_weights)), np.zeros(n_clusters, int))

    @staticmethod
    def of(block: Block, labels: Array, n_clusters: int) -> "Sums":
        """Sum the block's rows by label. Rows labelled -1 are left out."""
        running = RunningSums(block, n_clusters)
        rows = np.arange(block.n_rows, dtype=np.int32)
        running.transfer(block, rows, np.full_like(rows, -1), np.require(labels, np.int32, ["C", "W"]))
        return running.sums()

    def means(self, otherwise: Array) -> Array:
        """Return the cluster means. `otherwise` gives their dtype, and the value wherever nothing was observed."""
        means = np.empty_like(otherwise, order="C")
        lloyd.recentre(self.sums, self.weights, frozen(otherwise), means)
        return means


@dataclass(frozen=True)
class SparseSums:
    """`Sums` whose size and cost depend only on the clusters that have rows. Merge them with `+`.

    The terms are only listed until they outgrow a table of all the clusters, and are then added up.
    """

    n_clusters: int
    terms: list[tuple[Array, Sums]]
    """Each has some distinct clusters in ascending order, and their sums."""

    @staticmethod
    def index(labels: Array, n_clusters: int) -> tuple[Array, Array]:
        """Return the clusters that occur in `labels`, and a table of each one's position among them. -1 maps to -1."""
        occurs = np.zeros(n_clusters + 1, bool)
        occurs[labels] = True
        clusters, positions = np.flatnonzero(occurs[:-1]), np.full(n_clusters + 1, -1, np.int32)
        positions[clusters] = np.arange(len(clusters))
        return clusters, positions

    @staticmethod
    def of(block: Block, labels: Array, n_clusters: int) -> "SparseSums":
        """Sum the block's rows by label. Rows labelled -1 are left out."""
        clusters, positions = SparseSums.index(labels, n_clusters)
        return SparseSums(n_clusters, [(clusters, Sums.of(block, positions[labels], len(clusters)))])

    @staticmethod
    def from_dense(sums: Sums) -> "SparseSums":
        return SparseSums(len(sums.counts), [(np.arange(len(sums.counts)), sums)])

    def __add__(self, other: "SparseSums") -> "SparseSums":
        both = SparseSums(self.n_clusters, self.terms + other.terms)
        n_tables = 3 if self.n_clusters * self.terms[0][1].sums.shape[1] in _MEDIUM_TABLE_CELLS else 1
        is_small = sum(len(clusters) for clusters, _ in both.terms) <= n_tables * self.n_clusters
        return both if is_small else SparseSums.from_dense(both.dense())

    def astype(self, dtype: Any) -> "SparseSums":
        terms = [(clusters, sums._replace(sums=sums.sums.astype(dtype))) for clusters, sums in self.terms]
        return SparseSums(self.n_clusters, terms)

    def dense(self) -> Sums:
        first = self.terms[0][1]
        if len(self.terms) == 1 and len(first.counts) == self.n_clusters:
            return first
        n_weights = max(sums.weights.shape[1] for _, sums in self.terms)
        self.add_to(total := Sums.zeros(self.n_clusters, first.sums.shape[1], first.sums.dtype, n_weights))
        return total

    def add_to(self, total: Sums) -> None:
        for clusters, (sums, weights, counts) in self.terms:
            lloyd.add_rows(frozen(sums), frozen(clusters), total.sums)
            total.weights[clusters] += weights
            total.counts[clusters] += counts


class RunningSums:
    """The cluster sums of one block, updated incrementally as rows change cluster.

    The sums are compensated, so that rounding errors do not build up over the updates.
    """

    def __init__(self, block: Block, n_clusters: int) -> None:
        self._width, self._weighted, self._has_missing = block.x.shape[1], block.weights is not None, block.has_missing
        self._padded_width = padded(self._width, HALF)
        stride = self._padded_width * (1 + block.has_missing) + HALF
        self._totals = np.zeros((2, n_clusters, stride))
        self._counts = np.zeros(n_clusters, np.int64)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """The totals, their compensation terms and the counts, in the order that the kernels take them."""
        return self._totals[0], self._totals[1], self._counts

    @property
    def nbytes(self) -> int:
        return self._totals.nbytes

    def transfer(self, block: Block, rows: Array, old: Array, labels: Array) -> None:
        """Move `rows` from their `old` clusters to `labels[rows]`. An old cluster of -1 means none."""
        if is_sparse(block.x):
            self._recount(block, labels)
        elif isinstance(block.x, OneHotRows):
            self._recount_codes(block, labels)
        else:
            lloyd.transfer(frozen(block.x), kernel_weights(block), rows, old, labels, *self.arrays)

    def weights(self) -> Array:
        """Return the total weight of each cluster."""
        return self._totals[0, :, self._padded_width] * (self._counts > 0) if self._weighted else self._counts * 1.0

    def sums(self) -> Sums:
        totals, weights = self._totals[0], self.weights()[:, None]
        if self._has_missing:
            seen = totals[:, self._padded_width + HALF :][:, : self._width]
            weights = np.where((seen > 1e-20 * weights) & (weights > 0), seen, 0)
        return Sums(totals[:, : self._width].copy(), weights, self._counts.copy())

    def _recount_codes(self, block: Block, labels: Array) -> None:
        totals, n_clusters = self._totals[0], len(self._counts)
        numbers = Sums.of(block.with_x(block.x.numbers), labels, n_clusters)
        levels, seen = block.x.level_sums(kernel_weights(block), labels, n_clusters)
        totals[:, : self._width], self._counts[:] = np.hstack([numbers.sums, levels]), numbers.counts
        if self._weighted:
            totals[:, self._padded_width] = np.bincount(labels + 1, block.weights, n_clusters + 1)[1:]
        if self._has_missing:
            totals[:, self._padded_width + HALF :][:, : self._width] = np.hstack([numbers.weights, seen])

    def _recount(self, block: Block, labels: Array) -> None:
        totals, mass, size = self._totals[0], block.mass(), len(self._counts) + 1
        totals[:] = 0
        sparse_rows.add_rows(SparseRows.of(block.x), frozen(mass), frozen(labels), totals)
        totals[:, self._padded_width] = np.bincount(labels + 1, mass, size)[1:]
        self._counts[:] = np.bincount(labels + 1, mass > 0, size)[1:]
