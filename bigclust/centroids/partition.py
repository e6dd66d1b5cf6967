"""A clustering of rows that are in memory."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.points import Points
from bigclust.core.sums import Sums


class Partition(NamedTuple):
    """The centre, weight and cost of each cluster, and the label and squared distance of each row.

    A cost is a weighted sum of squared distances. Every row must have at least one value.
    """

    centres: Array
    weights: Array
    costs: Array
    labels: Array
    squares: Array

    @staticmethod
    def of(rows: Block, centres: Array, labels: Array, squares: Array, scatters: Array | None = None) -> "Partition":
        """Add up each cluster's weight and cost.

        The first rows may be the means of groups. `scatters` are then the groups' own costs, which are included.
        """
        costs = np.bincount(labels, rows.weighted(squares), len(centres))
        if scatters is not None:
            costs += np.bincount(labels[: len(scatters)], scatters, len(centres))
        return Partition(centres, np.bincount(labels, rows.mass(), len(centres)), costs, labels, squares)

    @staticmethod
    def from_labels(rows: Block, labels: Array, fallback: Array, scatters: Array | None = None) -> "Partition":
        """Put each centre at the mean of its rows. An empty cluster takes its centre from `fallback`."""
        means = Sums.of(rows, labels, len(fallback)).means(fallback)
        return Partition.of(rows, means, labels, Points(means).squares_to(rows.x, labels), scatters)

    @staticmethod
    def around(rows: Block, centres: Points, scatters: Array | None = None) -> "Partition":
        """Assign each row to its nearest centre, and then put each centre at the mean of its rows."""
        return Partition.from_labels(rows, centres.search(rows.x, rows.valued()).labels, centres.values, scatters)

    @property
    def cost(self) -> float:
        return float(self.costs.sum())

    @property
    def n_clusters(self) -> int:
        return len(self.centres)

    def as_rows(self) -> Block:
        """Return the centres as weighted rows."""
        return Block(self.centres, self.weights)

    def merged(self, groups: Array) -> "Partition":
        """Merge the clusters into `groups`, none of which is empty. The rows of the result are these clusters."""
        members = np.empty(groups.max() + 1, np.intp)
        members[groups] = np.arange(len(groups))
        return Partition.from_labels(self.as_rows(), groups, self.centres[members], self.costs)

    def without_empty(self) -> "Partition":
        if self.weights.all():
            return self
        used = self.weights > 0
        labels = (np.cumsum(used, dtype=np.int32) - 1)[self.labels]
        return Partition(self.centres[used], self.weights[used], self.costs[used], labels, self.squares)
