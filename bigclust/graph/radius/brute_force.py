"""The radius search that considers every pair of rows, for any metric and any number of columns."""

from dataclasses import dataclass

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix, is_sparse
from bigclust.core.points import Points
from bigclust.core.rows import as_block, take
from bigclust.core.stored import stored
from bigclust.distances.metrics import SQUARES
from bigclust.distances.neighbours import pairs_within
from bigclust.graph.radius import brute_force_kernels
from bigclust.graph.radius.search import MetricSearch, Pairs
from bigclust.simd import disjoint_sets as disjoint_sets


@stored("dbscan-tiles")
@dataclass(frozen=True)
class BruteForceSearch(MetricSearch):
    """Uses the lower bounds of `simd.screen` where it can, and otherwise computes every distance."""

    def queries(self, block: Block) -> Block:
        return self.metric.embed(block)

    def index(self, x: Matrix, rows: Array) -> tuple[Block, Array]:
        return self._embedded(x, rows), np.arange(len(rows))

    def subset(self, index: Block, kept: Array) -> Block:
        return take(index, np.flatnonzero(kept), None)

    def add_weights(self, index: Block, totals: Array, other: Block, weights: Array, enough: float) -> None:
        if sides := self._screenable(index, other):
            brute_force_kernels.add_weights(sides[0], totals, sides[1], weights, self.limit, enough)
        else:
            super().add_weights(index, totals, other, weights, enough)

    def link(self, index: Block, members: Array, other: Block, others: Array, parents: Array) -> None:
        if sides := self._screenable(index, other):
            brute_force_kernels.link(sides[0], members, sides[1], others, parents, self.limit, index is other)
        else:
            super().link(index, members, other, others, parents)

    def nearest(self, index: Block, ranks: Array, queries: Block, reduced: Array) -> Array:
        if not ((sides := self._screenable(queries, index)) and index.n_rows):
            return super().nearest(index, ranks, queries, reduced)
        order = np.argsort(ranks, kind="stable")
        found, squares = Points(sides[1][order]).nearest(queries.with_x(sides[0]))
        is_nearer = squares <= reduced
        reduced[is_nearer] = squares[is_nearer]
        return np.where(is_nearer, order[found], -1)

    def _screenable(self, *sides: Block) -> list[Array]:
        """Return the rows of both sides in one type if they are dense and the metric is Euclidean, and else nothing."""
        if not self.metric.euclidean or any(is_sparse(side.x) for side in sides):
            return []
        return [side.x.astype(np.result_type(*(side.x for side in sides)), copy=False) for side in sides]

    def pairs(self, index: Block, other: Block) -> Pairs:
        return pairs_within(SQUARES if self.metric.euclidean else self.metric, index, other, self.limit)


@stored("text search")
@dataclass(frozen=True)
class TextSearch(BruteForceSearch):
    """For rows with text. They are packed already embedded, or as their strings if the metric compares those."""

    def can_fit(self, block: Block) -> Array:
        return super().can_fit(self.metric.embed(block))

    def can_label(self, block: Block) -> Array:
        return self.metric.embed(block).valued()

    def pack(self, block: Block) -> Array:
        embedded = self.metric.embed(block)
        strings = [np.array([*column.levels, ""])[column.codes] for column in embedded.text]
        return np.column_stack(strings) if strings else embedded.x

    def index(self, x: Array, rows: Array) -> tuple[Block, Array]:
        order = np.arange(len(rows), dtype=np.int32)
        if x.dtype.kind != "U":
            return as_block(x), order
        return Block(np.empty((len(x), 0)), text=tuple(CategoryCodes(order, each.tolist()) for each in x.T)), order

    def ranks(self, x: Array, rows: Array) -> Array:
        return rows.astype(np.float64)
