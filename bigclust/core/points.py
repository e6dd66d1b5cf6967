"""Euclidean distances and nearest-neighbour search from dense or sparse rows to points that fit in memory."""

from functools import cached_property
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, Matrix, dense, is_sparse, with_values
from bigclust.core.blocks import even_slices
from bigclust.core.one_hot import OneHotRows
from bigclust.simd import distance, partial_distances, sparse_rows
from bigclust.simd.jit import frozen
from bigclust.simd.nearest import NearestBounds, search, with_margins
from bigclust.simd.screen import Panel, make_panel
from bigclust.simd.sparse_rows import ROUNDING, SparseRows, TransposedPoints

_SPARSE_TILE_CELLS = 2**20  # Chosen so that a tile of float64 distances takes 8 MB.


class Points:
    """Finite points, such as cluster centres, with the same dtype as the rows that are compared with them.

    The search panel, which is their packed copy for the SIMD kernel, is built once in each process that needs it.
    """

    def __init__(self, values: Matrix, coarse: bool = True) -> None:
        self.values, self._coarse = values, coarse

    def __len__(self) -> int:
        return self.values.shape[0]

    def __reduce__(self) -> Any:
        # The panel is not pickled, as its layout depends on the processor.
        return Points, (self.values, self._coarse)

    @cached_property
    def panel(self) -> Panel:
        return make_panel(self.values, coarse=self._coarse)

    def search(self, x: Matrix, rows: Array) -> NearestBounds:
        """Find the nearest point to each of `x[rows]`, with bounds on the distances. `rows` must be int32."""
        if isinstance(x, OneHotRows):
            return with_margins(*x.two_nearest(rows, self.values))
        return self._search_sparse(x, rows) if is_sparse(x) else search(x, rows, self.panel)

    def search_from(self, block: Block, rows: Array, guesses: Array) -> NearestBounds:
        """Do as `search` does, but faster among many wide points if `guesses` names a near one for each row."""
        x = block.x
        if isinstance(x, np.ndarray) and not block.has_missing and partial_distances.is_large(len(rows), self.values):
            chosen = np.full(block.n_rows, -1, np.int32)
            chosen[rows] = guesses[rows]
            squares = self.squares_to(x, chosen)[rows]
            if self._sliced.pays(squares):
                return self._sliced.search(x, rows, guesses[rows], squares)
        return self.search(x, rows)

    def nearest(self, block: Block) -> tuple[Array, Array]:
        """Return each row's nearest point and squared distance. A row with no values gets -1 and 0."""
        rows = block.valued()
        labels = found = self.search(block.x, rows).labels
        if len(rows) < block.n_rows:
            labels = np.full(block.n_rows, -1, np.int32)
            labels[rows] = found
        return labels, self.squares_to(block.x, labels)

    def impute(self, block: Block) -> Block:
        """Take each row's missing values from the point that is nearest in the columns that the row has."""
        if not block.has_missing:
            return block
        x, rows = block.x.copy(), np.flatnonzero(~block.is_complete()).astype(np.int32)
        x[rows] = np.where(np.isnan(x[rows]), self.values[self.search(x, rows).labels], x[rows])
        return block.with_x(x, has_missing=False)

    def squares_to(self, x: Matrix, labels: Array) -> Array:
        """Return each row's squared distance to the point that `labels` assigns it to."""
        if isinstance(x, OneHotRows):
            return x.squares_to(self.values, labels)
        out = np.empty(x.shape[0])
        if is_sparse(x) and not is_sparse(self.values):
            sparse_rows.to_labelled(SparseRows.of(x), self._transposed, frozen(labels.astype(np.int32)), out)
        elif is_sparse(x):
            for cut, squares in self._sparse_tiles(x):
                out[cut] = np.take_along_axis(squares, labels[cut, None], axis=1)[:, 0]
        else:
            distance.to_labelled(frozen(x), frozen(self.values), labels, out)
        return out

    def squares(self, x: Matrix) -> Array:
        """Return all squared distances, as an array of shape (points, rows)."""
        out = np.empty((len(self), x.shape[0]))
        if is_sparse(x):
            for cut, squares in self._sparse_tiles(x):
                out[:, cut] = squares.T
        else:
            distance.to_all(frozen(x), frozen(self.values), out)
        return out

    @cached_property
    def _sliced(self) -> partial_distances.SlicedPoints:
        return partial_distances.SlicedPoints(self.values)

    @cached_property
    def _transposed(self) -> TransposedPoints:
        return TransposedPoints.of(self.values)

    @cached_property
    def _for_sparse(self) -> tuple[Matrix, Array]:
        values = self.values.astype(np.float64)
        return values.T.tocsr() if is_sparse(values) else np.ascontiguousarray(values.T), squared_norms(values)

    def _sparse_tiles(self, x: Matrix) -> Any:
        transposed, norms = self._for_sparse
        for cut in even_slices(x.shape[0], max(1, _SPARSE_TILE_CELLS // len(self))):
            tile = x[cut].astype(np.float64)
            scale = squared_norms(tile)[:, None] + norms
            squares = scale - 2 * dense(tile @ transposed)
            yield cut, np.where(squares > ROUNDING * scale, squares, 0)

    def _search_sparse(self, x: Matrix, rows: Array) -> NearestBounds:
        labels, least = np.empty(len(rows), np.int32), np.empty((2, len(rows)))
        if not is_sparse(self.values):
            sparse_rows.two_nearest(SparseRows.of(x), frozen(rows), self._transposed, labels, least)
            return with_margins(labels, least)
        for cut, squares in self._sparse_tiles(x[rows]):
            labels[cut] = best = squares.argmin(axis=1)
            own = np.arange(len(best)), best
            least[0, cut] = squares[own]
            squares[own] = np.inf
            least[1, cut] = squares.min(axis=1)
        return with_margins(labels, least)


def squared_norms(x: Matrix) -> Array:
    """Return each row's squared L2 norm over its observed columns, in float64."""
    if is_sparse(x):
        return np.asarray(x.astype(np.float64).power(2).sum(axis=1)).ravel()
    return Points(np.zeros((1, x.shape[1]), x.dtype)).squares(x)[0]


def has_unit_rows(x: Matrix) -> bool:
    """Return whether `unit_rows` would change nothing."""
    return bool((_divisors(x) == 1).all())


def _divisors(x: Matrix) -> Array:
    lengths = np.sqrt(squared_norms(x))
    return np.where((lengths == 0) | (np.abs(lengths - 1) <= 4 * np.finfo(x.dtype).eps), 1, lengths)


def unit_rows(x: Matrix) -> Matrix:
    """Scale each row to unit L2 norm. Rows of zeros are unchanged, and so are those whose norm is 1 up to rounding."""
    lengths = _divisors(x)
    if is_sparse(x):
        return with_values(x, (x.data / np.repeat(lengths, np.diff(x.indptr))).astype(x.dtype))
    return np.divide(x, lengths[:, None], out=np.empty_like(x), casting="same_kind")
