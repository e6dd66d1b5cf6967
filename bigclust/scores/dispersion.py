"""Scores that follow from each cluster's mean and its rows' distances to it."""

import operator
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, ratio
from bigclust.core.blocks import Blocks, even_ranges
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.sums import Sums

_STRIP_CELLS = 2**20


class Dispersion(NamedTuple):
    """A row for each cluster. Merged as by Chan, Golub and LeVeque (1979), so that a far origin costs no digits."""

    counts: Array
    weights: Array
    seen: Array
    """The weight behind each mean: one column, or one for each column of data with gaps."""
    means: Array
    scatters: Array
    """Weighted sums of squared distances to the means, over the observed columns."""

    @staticmethod
    def of(block: Block, labels: Array, n_clusters: int) -> "Dispersion":
        """Rows labelled -1 are left out."""
        labels = np.require(labels, np.int32, ["C", "W"])
        sums, seen, counts = Sums.of(block, labels, n_clusters)
        means = ratio(sums, seen)
        rounded = means.astype(block.x.dtype)
        squares = block.weighted(Points(rounded).squares_to(block.x, labels))
        scatters = _by_cluster(labels, squares, n_clusters) - (seen * np.square(means - rounded)).sum(axis=1)
        weights = _by_cluster(labels, block.usable_mass(), n_clusters) if block.has_missing else seen[:, 0]
        return Dispersion(counts, weights, seen, means, np.maximum(scatters, 0))

    def merge(self, other: "Dispersion") -> "Dispersion":
        seen, gaps = self.seen + other.seen, other.means - self.means
        share = ratio(other.seen, seen)
        scatters = self.scatters + other.scatters + (gaps * share * gaps * self.seen).sum(axis=1)
        means = self.means + gaps * share
        return Dispersion(self.counts + other.counts, self.weights + other.weights, seen, means, scatters)

    def pooled(self, groups: Array, n_groups: int) -> "Dispersion":
        """Of the coarser clusters that `groups` makes of these."""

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
        return float(self.scatters.sum())

    @property
    def between(self) -> float:
        centre = ratio((self.seen * self.means).sum(axis=0), self.seen.sum(axis=0))
        return float((self.seen * np.square(self.means - centre)).sum())

    @property
    def calinski_harabasz(self) -> float:
        """Caliński and Harabasz (1974). Infinite where every row is at its mean, and NaN for one cluster."""
        # Weights that average under 1 are shares, not repeats.
        k, n = self.n_occupied, max(self.weights.sum(), self.counts.sum())
        if k < 2 or n <= k:
            return np.nan
        return np.inf if self.within <= 1e-24 * self.between else self.between * (n - k) / (self.within * (k - 1))


def labels_of(block: Block) -> Array:
    """Of a block that has been through `with_clusters`."""
    assert block.known is not None, "the blocks are not labelled"
    return block.known.codes


def dispersion(engine: Engine, labelled: Blocks, n_clusters: int) -> Dispersion:
    return engine.fold(labelled, _dispersion, Dispersion.merge, n_clusters, "Scoring")


def davies_bouldin(engine: Engine, labelled: Blocks, found: Dispersion) -> float:
    """Davies and Bouldin (1979), in one more pass. As in scikit-learn, clusters with one mean are not compared."""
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
