"""Dot products and squared distances of every pair of CSR rows, through an index by column."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import at, store

_CANCELLED = 5e-3  # As a share of the two squared lengths.


class _Rows(NamedTuple):
    starts: Array
    columns: Array
    values: Array


def products(x: Any, y: Any, out: Array) -> Array:
    """`out` is contiguous."""
    _fill(_rows(x), _rows(y), x.shape[1], False, out)
    return out


def squares(x: Any, y: Any) -> Array:
    """By dot products in float64, and by differences wherever those cancel."""
    _fill(_rows(x), _rows(y), x.shape[1], True, out := np.empty((x.shape[0], y.shape[0])))
    return out


def _rows(x: Any) -> _Rows:
    x = x if x.has_sorted_indices else x.sorted_indices()
    indices = (frozen(np.asarray(array, np.int64)) for array in (x.indptr, x.indices))
    return _Rows(next(indices), next(indices), frozen(np.asarray(x.data, np.float64)))


@inline
def _squared_length(x: _Rows, row: int) -> float:
    added = 0.0
    for entry in range(at(x.starts, row), at(x.starts, row + 1)):
        added += at(x.values, entry) ** 2
    return added


@inline
def _squared_difference(x: _Rows, row: int, y: _Rows, other: int) -> float:
    i, i_end, j, j_end = at(x.starts, row), at(x.starts, row + 1), at(y.starts, other), at(y.starts, other + 1)
    added = 0.0
    while i < i_end or j < j_end:
        in_x = j == j_end or (i < i_end and at(x.columns, i) <= at(y.columns, j))
        in_y = i == i_end or (j < j_end and at(y.columns, j) <= at(x.columns, i))
        added += ((at(x.values, i) if in_x else 0.0) - (at(y.values, j) if in_y else 0.0)) ** 2
        i, j = i + in_x, j + in_y
    return added


@kernel
def _by_bucket(y: _Rows, mask: int) -> tuple[Array, Array, Array, Array]:
    """The entries sorted by `column & mask`: where each bucket starts, and their rows, columns and values."""
    count = at(y.starts, len(y.starts) - 1)
    starts = np.zeros(mask + 3, np.int64)
    rows, columns, values = np.empty(count, np.uint32), np.empty(count, np.int64), np.empty(count)
    for entry in range(count):
        starts[(at(y.columns, entry) & mask) + 2] += 1
    for bucket in range(2, mask + 3):
        starts[bucket] += starts[bucket - 1]
    for row in range(len(y.starts) - 1):
        for entry in range(at(y.starts, row), at(y.starts, row + 1)):
            column = at(y.columns, entry)
            place = at(starts, (column & mask) + 1)
            store(starts, (column & mask) + 1, place + 1)
            store(rows, place, row)
            store(columns, place, column)
            store(values, place, at(y.values, entry))
    return starts, rows, columns, values


@kernel
def _fill(x: _Rows, y: _Rows, width: int, differences: bool, out: Array) -> None:
    # Where columns far outnumber entries they share buckets, so that the width costs nothing.
    buckets, count = 1, out.shape[1]
    while buckets < min(width, 4 * len(y.values)):
        buckets *= 2
    starts, rows, columns, values = _by_bucket(y, buckets - 1)
    lengths = np.empty(count)
    for other in range(count if differences else 0):
        store(lengths, other, _squared_length(y, other))
    for row in range(len(out)):
        sums = out[row]
        for other in range(count):
            store(sums, other, 0)
        for entry in range(at(x.starts, row), at(x.starts, row + 1)):
            column, value = at(x.columns, entry), at(x.values, entry)
            for place in range(at(starts, column & buckets - 1), at(starts, (column & buckets - 1) + 1)):
                if buckets >= width or at(columns, place) == column:
                    store(sums, at(rows, place), at(sums, at(rows, place)) + value * at(values, place))
        if differences:
            length, n_doubtful = _squared_length(x, row), 0
            for other in range(count):
                scale = length + at(lengths, other)
                square = scale - 2 * at(sums, other)
                store(sums, other, square)
                n_doubtful += square < _CANCELLED * scale
            for other in range(count if n_doubtful else 0):
                if at(sums, other) < _CANCELLED * (length + at(lengths, other)):
                    store(sums, other, _squared_difference(x, row, y, other))
