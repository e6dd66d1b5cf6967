"""Exact nearest-neighbour and radius searches among rows in memory."""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.points import Points
from bigclust.core.rows import as_block, take
from bigclust.distances.compiled.few_points import MAX_NEIGHBOURS, MAX_POINTS, nearest_of_few
from bigclust.distances.compiled.neighbours import update_heaps
from bigclust.distances.metrics import SQUARES, Metric
from bigclust.simd import heap
from bigclust.simd.jit import frozen

_ROWS_FOR_BYTES = 512  # Fewer queries do not repay quantising the points to 8 bits. Tuned on the benchmarks.


class Neighbours(NamedTuple):
    """Each row's k nearest points, nearest first, as `(n_rows, k)` arrays of float64 and int64.

    Ties go to the lower index, and a row that is among the points finds itself. If there are fewer than k points, or
    the row has no values, the missing neighbours have distance infinity and index -1.
    """

    distances: Array
    indices: Array


class NeighbourSearch:
    """A running search for the k nearest neighbours of each embedded row of a block."""

    def __init__(self, metric: Metric, block: Block, k: int) -> None:
        self._metric, self._block = metric, block
        # Each row has a heap. Under a Euclidean metric it holds squared distances, as the screen works with those.
        self._values = np.full((block.n_rows, k), np.inf)
        self._indices = np.full((block.n_rows, k), -1, np.int64)

    def update(self, other: Block, first_index: int) -> None:
        """Consider more embedded rows, numbered from `first_index`. Blocks must come in ascending order."""
        x, euclidean = self._block.x, self._metric.euclidean
        if euclidean and not (other.has_missing or is_sparse(x) or is_sparse(other.x)):
            values = other.x.astype(np.result_type(x, other.x), copy=False)
            self.update_from_points(Points(values, coarse=len(x) >= _ROWS_FOR_BYTES), first_index)
            return
        for rows, columns, values in (SQUARES if euclidean else self._metric).pieces(self._block, other):
            if other.has_missing and not other.text:
                values[:, take(other, columns, None).is_blank()] = np.nan
            heap.offer_all(frozen(values), first_index + columns.start, self._values[rows], self._indices[rows])

    def update_from_points(self, points: Points, first_index: int) -> None:
        """Do as `update` does, for dense and complete points under a Euclidean metric."""
        x = self._block.x.astype(points.values.dtype, copy=False)
        names = np.arange(first_index, first_index + len(points))
        update_heaps(x, self._block.valued(), points.panel, names, self._values, self._indices)

    def merged(self, other: "NeighbourSearch") -> "NeighbourSearch":
        """Return the combination of this search with one in which the same rows considered other blocks."""
        merged = copy(self)
        merged._values, merged._indices = self._values.copy(), self._indices.copy()
        heap.merge(merged._values, merged._indices, np.arange(len(self._values)), other._values, other._indices)
        return merged

    def finish(self) -> Neighbours:
        """Sort and return the neighbours. The search cannot be updated afterwards."""
        heap.sort(self._values, self._indices)
        if self._block.has_missing and not self._block.text:
            self._indices[self._block.is_blank()] = -1
        distances = self._metric.from_squares(self._values) if self._metric.euclidean else self._values
        distances[self._indices < 0] = np.inf
        return Neighbours(distances, self._indices)


def without_selves(found: Neighbours, start: int) -> Neighbours:
    """Drop from each list the row itself, or else its last neighbour. The rows are numbered from `start`."""
    n_rows, k = found.indices.shape
    others = found.indices != np.arange(start, start + n_rows)[:, None]
    others[:, -1] &= ~others.all(axis=1)  # A row with k earlier duplicates is not in its own list.
    return Neighbours(*(column[others].reshape(n_rows, k - 1) for column in found))


def top_k(rows: Block | Matrix, points: Points, k: int) -> Neighbours:
    """Find each row's k nearest points, by squared Euclidean distance over the row's observed columns.

    The points must have the type of the rows. Reusing one `Points` for many blocks saves preparing it again.
    """
    block = as_block(rows)
    is_dense = not (is_sparse(block.x) or is_sparse(points.values))
    if is_dense and not block.has_missing and len(points) <= MAX_POINTS and k <= MAX_NEIGHBOURS:
        squares, indices = nearest_of_few(block.x.astype(points.values.dtype, copy=False), points.panel, k)
        return Neighbours(squares.T, indices.T)
    search = NeighbourSearch(SQUARES, block, k)
    if is_dense:
        search.update_from_points(points, 0)
    else:
        search.update(Block(points.values), 0)
    return search.finish()


def neighbours(metric: Metric, rows: Block | Matrix, points: Block | Matrix, k: int) -> Neighbours:
    """Find each row's k nearest points under a fitted metric. Neither side is embedded yet."""
    search = NeighbourSearch(metric, metric.embed(as_block(rows)), k)
    search.update(metric.embed(as_block(points)), 0)
    return search.finish()


def pairs_within(metric: Metric, x: Block, y: Block, radius: float) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the pairs of embedded rows at most `radius` apart, in batches of (rows of `x`, rows of `y`, distances)."""
    for rows, columns, distances in metric.pieces(x, y):
        own, others = np.divmod(np.flatnonzero(distances <= radius), distances.shape[1])
        if len(own):
            yield own + rows.start, others + columns.start, distances[own, others]
