"""Exact nearest neighbours of rows in memory. Ties go to the lower index.

    squares, indices = top_k(block, Points(landmarks), k)           # Euclidean; keep the `Points` between blocks
    distances, indices = neighbours(metric, block, points, k)       # any fitted metric; arrays will do

Both give `(n_rows, k)` arrays of float64 and int64, nearest first. A row that is among the points finds itself. Where
there are fewer than k points, or the row has no values, the rest is infinity and -1.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.points import Points
from bigclust.core.summary import as_block, take
from bigclust.distances.compiled.neighbours import improve
from bigclust.distances.metrics import SQUARES, Metric
from bigclust.simd import heap
from bigclust.simd.jit import frozen

_ROWS_FOR_BYTES = 512  # Fewer do not repay rounding the points to bytes.


class Neighbours(NamedTuple):
    distances: Array
    indices: Array


class NeighbourSearch:
    """The nearest so far of each of a block's embedded rows, which meets embedded blocks in their order."""

    def __init__(self, metric: Metric, block: Block, k: int) -> None:
        self._metric, self._block = metric, block
        # A heap for each row. Euclidean metrics are ranked by their squares, which is all that the screens know.
        self._values = np.full((block.n_rows, k), np.inf)
        self._indices = np.full((block.n_rows, k), -1, np.int64)

    def update(self, other: Block, first_index: int) -> None:
        x, euclidean = self._block.x, self._metric.euclidean
        if euclidean and not (other.has_missing or is_sparse(x) or is_sparse(other.x)):
            values = other.x.astype(np.result_type(x, other.x), copy=False)
            self.meet_points(Points(values, coarse=len(x) >= _ROWS_FOR_BYTES), first_index)
            return
        for rows, columns, values in (SQUARES if euclidean else self._metric).pieces(self._block, other):
            if other.has_missing and not other.text:
                values[:, take(other, columns, None).is_blank()] = np.nan
            heap.offer_all(frozen(values), first_index + columns.start, self._values[rows], self._indices[rows])

    def meet_points(self, points: Points, first_index: int) -> None:
        x = self._block.x.astype(points.values.dtype, copy=False)
        improve(x, self._block.valued(), points.panel, first_index, self._values, self._indices)

    def merged(self, other: "NeighbourSearch") -> "NeighbourSearch":
        """Of the same rows, which met other blocks."""
        merged = copy(self)
        merged._values, merged._indices = self._values.copy(), self._indices.copy()
        heap.merge(merged._values, merged._indices, other._values, other._indices)
        return merged

    def finish(self) -> Neighbours:
        heap.sort(self._values, self._indices)
        if self._block.has_missing and not self._block.text:
            self._indices[self._block.is_blank()] = -1
        distances = self._metric.from_squares(self._values) if self._metric.euclidean else self._values
        distances[self._indices < 0] = np.inf
        return Neighbours(distances, self._indices)


def top_k(rows: Block | Matrix, points: Points, k: int) -> Neighbours:
    """By squared Euclidean distance over each row's observed columns. The points have the rows' type."""
    block = as_block(rows)
    search = NeighbourSearch(SQUARES, block, k)
    if is_sparse(block.x) or is_sparse(points.values):
        search.update(Block(points.values), 0)
    else:
        search.meet_points(points, 0)
    return search.finish()


def neighbours(metric: Metric, rows: Block | Matrix, points: Block | Matrix, k: int) -> Neighbours:
    """Neither side is embedded yet."""
    search = NeighbourSearch(metric, metric.embed(as_block(rows)), k)
    search.update(metric.embed(as_block(points)), 0)
    return search.finish()
