"""The radius search that may measure every pair of rows, for any metric and any number of columns."""

from dataclasses import dataclass

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix, is_sparse, rows_at
from bigclust.core.points import Points
from bigclust.core.rows import as_block, take
from bigclust.core.stored import stored
from bigclust.distances.metrics import SQUARES
from bigclust.distances.neighbours import pairs_within
from bigclust.graph.radius import brute_force_kernels
from bigclust.graph.radius.search import MetricSearch, Pairs

_ROWS_FOR_MEAN, _ROUNDING = 64, 1e-9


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
        if not (sides := self._screenable(index, other)):
            super().add_weights(index, totals, other, weights, enough)
            return
        unfinished = np.flatnonzero(totals < enough)
        own, theirs = _within_reach(x := rows_at(sides[0], unfinished), sides[1], self.limit)
        found = totals[unfinished[own]]
        brute_force_kernels.add_weights(
            rows_at(x, own), found, rows_at(sides[1], theirs), weights[theirs], self.limit, enough
        )
        totals[unfinished[own]] = found

    def link(self, index: Block, members: Array, other: Block, others: Array, parents: Array) -> None:
        if not (sides := self._screenable(index, other)):
            super().link(index, members, other, others, parents)
            return
        if index is not other:
            # The kernel skips the leading points that are all in one set, so the largest sets come first.
            own, theirs = map(_largest_sets_first, _within_reach(sides[0], sides[1], self.limit), (members, others))
            sides, members, others = [rows_at(sides[0], own), rows_at(sides[1], theirs)], members[own], others[theirs]
        brute_force_kernels.link(sides[0], members, sides[1], others, parents, self.limit, index is other)

    def nearest(self, index: Block, ranks: Array, queries: Block, reduced: Array) -> Array:
        if not (sides := self._screenable(queries, index)):
            return super().nearest(index, ranks, queries, reduced)
        nearest, (own, theirs) = np.full(len(reduced), -1), _within_reach(sides[0], sides[1], self.limit)
        if len(own) and len(theirs):
            order = theirs[np.argsort(ranks[theirs], kind="stable")]
            found, squares = Points(sides[1][order]).nearest(Block(sides[0][own], has_missing=queries.has_missing))
            is_nearer = squares <= reduced[own]
            nearest[own[is_nearer]], reduced[own[is_nearer]] = order[found[is_nearer]], squares[is_nearer]
        return nearest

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


def _within_reach(x: Array, points: Array, limit: float) -> tuple[Array, Array]:
    """Return which rows, and which points, may lie within the squared distance `limit` of the other side.

    No pair is nearer than its projections on the line between the two sides' means are.
    """
    if not (len(x) and len(points)):
        return np.arange(0), np.arange(0)
    if np.isnan(x.min()):
        return np.arange(len(x)), np.arange(len(points))
    some = (side[:: 1 + len(side) // _ROWS_FOR_MEAN] for side in (x, points))
    means = np.array([rows.mean(axis=0, dtype=np.float64) for rows in some], x.dtype)
    own, theirs, between = map(Points(means).squares, (x, points, means))
    rounding = _ROUNDING * max(own.max(), theirs.max())
    reach = 2 * np.sqrt(limit) * np.sqrt(between[0, 1]) * (1 + _ROUNDING) + rounding
    own, theirs = own[0] - own[1], theirs[0] - theirs[1]  # The projections, times twice the means' distance.
    return np.flatnonzero(~(own < theirs.min() - reach)), np.flatnonzero(~(theirs > own.max() + reach))


def _largest_sets_first(positions: Array, sets: Array) -> Array:
    return positions[np.argsort(-np.bincount(sets[positions])[sets[positions]], kind="stable")]
