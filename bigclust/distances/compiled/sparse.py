"""Dot products and squared distances of every pair of CSR rows, through an inverted index of the columns."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import at, store

# A squared distance below this fraction of the two squared norms has lost digits, and is computed again by
# differences. It is a heuristic.
_CANCELLED = 5e-3


class _CSRArrays(NamedTuple):
    starts: Array
    columns: Array
    values: Array


def all_pairs(x: Any, y: Any, out: Array | None = None, *, squared_distances: bool = False) -> Array:
    """Return the dot product, or else the squared distance, of every pair of rows.

    Squared distances come from dot products, except where those would cancel. `out` defaults to a new float64 array,
    and each of its rows must be contiguous.
    """
    out = np.empty((x.shape[0], y.shape[0])) if out is None else out
    _fill(_csr_arrays(x), _csr_arrays(y), x.shape[1], squared_distances, out)
    return out


def _csr_arrays(x: Any) -> _CSRArrays:
    x = x if x.has_sorted_indices else x.sorted_indices()
    starts, columns = (frozen(np.asarray(array, np.int64)) for array in (x.indptr, x.indices))
    return _CSRArrays(starts, columns, frozen(np.asarray(x.data, np.float64)))


@inline
def _squared_length(x: _CSRArrays, row: int) -> float:
    total = 0.0
    for entry in range(at(x.starts, row), at(x.starts, row + 1)):
        total += at(x.values, entry) ** 2
    return total


@inline
def _squared_difference(x: _CSRArrays, row: int, y: _CSRArrays, other: int) -> float:
    i, i_end, j, j_end = at(x.starts, row), at(x.starts, row + 1), at(y.starts, other), at(y.starts, other + 1)
    total = 0.0
    while i < i_end or j < j_end:
        in_x = j == j_end or (i < i_end and at(x.columns, i) <= at(y.columns, j))
        in_y = i == i_end or (j < j_end and at(y.columns, j) <= at(x.columns, i))
        total += ((at(x.values, i) if in_x else 0.0) - (at(y.values, j) if in_y else 0.0)) ** 2
        i, j = i + in_x, j + in_y
    return total


@kernel
def _inverted_index(y: _CSRArrays, mask: int) -> tuple[Array, Array, Array, Array]:
    """Sort the entries by `column & mask`. Returns each bucket's start, and the entries' rows, columns and values."""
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
def _fill(x: _CSRArrays, y: _CSRArrays, width: int, as_distances: bool, out: Array) -> None:
    # If the columns far outnumber the entries, they share buckets, so that the index does not grow with the width.
    buckets, count = 1, out.shape[1]
    while buckets < min(width, 4 * len(y.values)):
        buckets *= 2
    starts, rows, columns, values = _inverted_index(y, buckets - 1)
    lengths = np.empty(count)
    for other in range(count if as_distances else 0):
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
        if as_distances:
            length, n_cancelled = _squared_length(x, row), 0
            for other in range(count):
                scale = length + at(lengths, other)
                square = scale - 2 * at(sums, other)
                store(sums, other, square)
                n_cancelled += square < _CANCELLED * scale
            for other in range(count if n_cancelled else 0):
                if at(sums, other) < _CANCELLED * (length + at(lengths, other)):
                    store(sums, other, _squared_difference(x, row, y, other))
