"""The interface that finds the rows of two partitions that are within `eps` of each other.

It is implemented in `kd_tree` and `brute_force`. Distances are compared in a reduced form, which is the
squared Euclidean distance between embedded rows if the metric is a function of that, and otherwise the distance itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, FileRows, Matrix
from bigclust.core.rows import as_block
from bigclust.distances.metrics import Metric
from bigclust.graph.radius.kd_tree_kernels import keep_nearest
from bigclust.simd import disjoint_sets

Index = Any
"""The rows of a partition, in whatever form the search needs them."""
Queries = Any
"""The rows to search for, in whatever form the search needs them."""
Pairs = Iterator[tuple[Array, Array, Array]]
"""Bounded batches of positions in one partition, positions in another, and their reduced distances."""


@dataclass(frozen=True)
class RadiusSearch(ABC):
    """The three searches that DBSCAN needs: `add_weights`, `link` and `nearest`. None returns neighbour lists."""

    eps: float

    @property
    def limit(self) -> float:
        """`eps` as a reduced distance."""
        return self.eps

    def distances(self, reduced: Array) -> Array:
        """Convert reduced distances into those of the metric."""
        return reduced

    def can_fit(self, block: Block) -> Array:
        """Return a mask of the rows that take part in training."""
        return np.ones(block.n_rows, bool)

    def can_label(self, block: Block) -> Array:
        """Return the positions of the rows that have enough values to be labelled."""
        return np.arange(block.n_rows)

    @abstractmethod
    def queries(self, block: Block) -> Queries:
        """Return the rows of a block as queries."""

    def queries_among(self, index: Index, kept: Array) -> Queries:
        """Return the indexed rows that the mask `kept` marks, as queries."""
        return self.subset(index, kept)

    def pack(self, block: Block) -> Matrix:
        """Return the matrix that a partition keeps of these rows."""
        return block.x

    @abstractmethod
    def index(self, x: Matrix, rows: Array) -> tuple[Index, Array]:
        """Index packed rows, given their positions in the input. Also return the order in which the index has them."""

    @abstractmethod
    def subset(self, index: Index, kept: Array) -> Index:
        """Return the index of the rows that the mask `kept` marks."""

    def box(self, index: Index) -> Array:
        """Return the low and high corners of a box that holds every embedded point within `eps` of an indexed row.

        A box without columns rules nothing out.
        """
        return np.empty((2, 0))

    def may_reach(self, queries: Queries, box: Array) -> bool:
        """Return whether any of the queries may lie in `box`."""
        return True

    def ranks(self, x: Matrix, rows: Array) -> Array:
        """Return numbers that break ties between equally near rows, in favour of the lowest."""
        return rows.astype(np.float64)

    def pairs(self, index: Index, other: Index) -> Pairs:
        """Yield the pairs of rows within `eps`. Only the default forms of the three searches below need this."""
        raise NotImplementedError

    def add_weights(self, index: Index, totals: Array, other: Index, weights: Array, enough: float) -> None:
        """Add to each row's total the `weights` of the rows of `other` within `eps`.

        A total may stop growing once it reaches `enough`.
        """
        unfinished = totals < enough
        places = np.flatnonzero(unfinished)
        for mine, theirs, _ in self.pairs(self.subset(index, unfinished), other):
            np.add.at(totals, places[mine], weights[theirs])

    def link(self, index: Index, members: Array, other: Index, others: Array, parents: Array) -> None:
        """Unite the sets `members[i]` and `others[j]` in `parents` wherever rows i and j are within `eps`."""
        for mine, theirs, _ in self.pairs(index, other):
            disjoint_sets.unite_pairs(parents, members[mine], others[theirs])

    def nearest(self, index: Index, ranks: Array, queries: Queries, reduced: Array) -> Array:
        """Return each query's nearest row within its entry of `reduced`, or -1, and lower that entry to match."""
        found = np.full(len(reduced), -1)
        for asking, rows, distances in self.pairs(queries, index):
            keep_nearest(asking, rows, distances.astype(np.float64), ranks, reduced, found)
        return found


@dataclass(frozen=True)
class MetricSearch(RadiusSearch):
    """A search that computes distances from the rows, under a metric."""

    metric: Metric

    def can_fit(self, block: Block) -> Array:
        return ~block.is_blank() if self.metric.definition.takes_missing else block.is_complete()

    def can_label(self, block: Block) -> Array:
        return self.metric.embed(block).valued() if block.has_missing else super().can_label(block)

    def ranks(self, x: Matrix, rows: Array) -> Array:
        """Rank rows by a projection of their values, so that their order in the input does not matter."""
        direction = np.random.default_rng(0).uniform(1, 2, x.shape[1])
        return (np.nan_to_num(x) if self.metric.definition.takes_missing else x) @ direction

    @property
    def limit(self) -> float:
        if not self.metric.euclidean:
            return self.eps
        with np.errstate(over="ignore"):
            return float(min(self.metric.to_squares(self.eps), np.finfo(np.float64).max))

    def distances(self, reduced: Array) -> Array:
        return self.metric.from_squares(reduced).clip(max=self.eps) if self.metric.euclidean else reduced

    def _embedded(self, x: Matrix, rows: Array) -> Block:
        return self.metric.embed(as_block(x)._replace(runs=(FileRows("", rows),)))
