"""Internal validity scores that follow from each cluster's mean and its rows' distances to that mean."""

import operator
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, ratio
from bigclust.core.blocks import Blocks, even_ranges
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.sums import Sums

_STRIP_CELLS = 2**20  # Pairs of means are compared in strips of this size, which is a heuristic.


class Dispersion(NamedTuple):
    """The size, mean and sum of squares of each cluster.

    They are merged as by Chan, Golub and LeVeque (1979), so data far from the origin loses no precision.
    """

    counts: Array
    weights: Array
    seen: Array
    """The weight behind each mean. It has one column or, if values are missing, one for each column of the data."""
    means: Array
    scatters: Array
    """The weighted sums of squared distances to the means, over the observed columns."""

    @staticmethod
    def of(block: Block, labels: Array, n_clusters: int) -> "Dispersion":
        """Compute the dispersion of one block. Rows labelled -1 are left out."""
        labels = np.require(labels, np.int32, ["C", "W"])
        sums, seen, counts = Sums.of(block, labels, n_clusters)
        means = ratio(sums, seen)
        rounded = means.astype(block.x.dtype)
        squares = block.weighted(Points(rounded).squares_to(block.x, labels))
        scatters = _by_cluster(labels, squares, n_clusters) - (seen * np.square(means - rounded)).sum(axis=1)
        weights = _by_cluster(labels, block.usable_mass(), n_clusters) if block.has_missing else seen[:, 0]
        return Dispersion(counts, weights, seen, means, np.maximum(scatters, 0))

    def merge(self, other: "Dispersion") -> "Dispersion":
        seen, differences = self.seen + other.seen, other.means - self.means
        share = ratio(other.seen, seen)
        scatters = self.scatters + other.scatters + (differences * share * differences * self.seen).sum(axis=1)
        means = self.means + differences * share
        return Dispersion(self.counts + other.counts, self.weights + other.weights, seen, means, scatters)

    def pooled(self, groups: Array, n_groups: int) -> "Dispersion":
        """Return the dispersion of the coarser clustering in which cluster i belongs to `groups[i]`."""

        def total(values: Array) -> Array:
            totals = np.zeros((n_groups, *values.shape[1:]), values.dtype)
            np.add.at(totals, groups, values)
            return totals

        means = ratio(total(self.seen * self.means), seen := total(self.seen))
        scatters = self.scatters + (self.seen * np.square(self.means - means[groups])).sum(axis=1)
        return Dispersion(total(self.counts), total(self.weights), seen, means, total(scatters))

    @property
    def n_occupied(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def within(self) -> float:
        """The within-cluster sum of squares."""
        return float(self.scatters.sum())

    @property
    def between(self) -> float:
        """The between-cluster sum of squares."""
        centre = ratio((self.seen * self.means).sum(axis=0), self.seen.sum(axis=0))
        return float((self.seen * np.square(self.means - centre)).sum())

    @property
    def calinski_harabasz(self) -> float:
        """The index of Caliński and Harabasz (1974). It is infinite if `within` is 0, and NaN for one cluster."""
        # Weights that average under 1 cannot be counts of rows, so the rows are counted instead.
        k, n = self.n_occupied, max(self.weights.sum(), self.counts.sum())
        if k < 2 or n <= k:
            return np.nan
        return np.inf if self.within <= 1e-24 * self.between else self.between * (n - k) / (self.within * (k - 1))


def labels_of(block: Block) -> Array:
    """Return the labels that `with_clusters` attached to a block."""
    assert block.known is not None, "the blocks are not labelled"
    return block.known.codes


def dispersion(engine: Engine, labelled: Blocks, n_clusters: int) -> Dispersion:
    """Compute the dispersion of labelled blocks, in one pass."""
    return engine.fold(labelled, _dispersion, Dispersion.merge, n_clusters, "Scoring")


def davies_bouldin(engine: Engine, labelled: Blocks, found: Dispersion) -> float:
    """Compute the index of Davies and Bouldin (1979), in one more pass.

    As in scikit-learn, clusters that have the same mean are not compared.
    """
    occupied = found.weights > 0
    totals = engine.fold(labelled, _distances, operator.add, Points(found.means), "Scoring")
    radii, means = totals[occupied] / found.weights[occupied], found.means[occupied]
    worst = np.empty(len(means))
    for rows in even_ranges(len(means), 1 + _STRIP_CELLS // len(means)):
        worst[rows] = ratio(radii[rows, None] + radii, np.sqrt(Points(means[rows]).squares(means))).max(axis=1)
    return float(worst.mean())


def _dispersion(n_clusters: int, block: Block) -> Dispersion:
    return Dispersion.of(block, labels_of(block), n_clusters)


def _distances(means: Points, block: Block) -> Array:
    labels = np.require(labels_of(block), np.int32, ["C", "W"])
    squares = means.squares_to(block.x.astype(np.float64, copy=False), labels)
    return _by_cluster(labels, block.weighted(np.sqrt(squares)), len(means))


def _by_cluster(labels: Array, values: Array, n_clusters: int) -> Array:
    return np.bincount(labels + 1, values, n_clusters + 1)[1:]
