"""Bounded max-heaps that keep the k smallest (value, index) pairs of each row.

A heap is one row of `values` and `indices`, with its largest pair first. Ties go to the lower index.
"""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import LANES, at, bits, convert, load_first, lowest_bit, store


@inline
def _before(value: float, index: int, other: float, other_index: int) -> bool:
    return (value < other) | ((value == other) & (index < other_index))


@inline
def _sift_down(values: Array, indices: Array, top: int, size: int, value: float, index: int) -> None:
    """Replace the largest pair of the heap that starts at offset `top`, and sift the new pair down."""
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        left, right = top + child, top + min(child + 1, size - 1)
        child += _before(at(values, left), at(indices, left), at(values, right), at(indices, right))
        if not _before(value, index, at(values, top + child), at(indices, top + child)):
            break
        store(values, top + hole, at(values, top + child))
        store(indices, top + hole, at(indices, top + child))
        hole = child
    store(values, top + hole, value)
    store(indices, top + hole, index)


@inline
def offer(values: Array, indices: Array, row: int, value: float, index: int) -> bool:
    """Insert a pair into the heap of `row` if it is among the k smallest, and return whether it was."""
    k = values.shape[1]
    taken = _before(value, index, at(values, row * k), at(indices, row * k))
    if taken:
        _sift_down(values, indices, row * k, k, value, index)
    return taken


@kernel
def offer_all(piece: Array, first_index: int, values: Array, indices: Array) -> None:
    """Offer each row of `piece` to that row's heap, numbering its columns from `first_index`. NaN is never kept."""
    count, k = piece.shape[1], values.shape[1]
    for row in range(len(piece)):
        for first in range(0, count, LANES):
            some = convert(load_first(piece, row * count + first, count - first, LANES), np.float64)
            pending = bits(some < at(values, row * k)) & ((1 << min(LANES, count - first)) - 1)
            while pending:
                column = first + lowest_bit(pending)
                pending &= pending - 1
                offer(values, indices, row, np.float64(at(piece, row * count + column)), first_index + column)


@kernel
def offer_by_group(groups: Array, keys: Array, values: Array, indices: Array) -> None:
    """Offer each key, with its position as the index, to the heap of its group. Negative groups are skipped."""
    for position in range(len(keys)):
        if groups[position] >= 0:
            offer(values, indices, groups[position], keys[position], position)


@kernel
def merge(values: Array, indices: Array, rows: Array, more_values: Array, more_indices: Array) -> None:
    """Offer every pair of a second set of heaps to the heaps of the first that `rows` names."""
    for place in range(more_values.size):
        offer(values, indices, at(rows, place // values.shape[1]), at(more_values, place), at(more_indices, place))


@kernel
def sort(values: Array, indices: Array) -> None:
    """Sort each heap into ascending order, in place."""
    k = values.shape[1]
    for top in range(0, values.size, k):
        for size in range(k - 1, 0, -1):
            value, index = at(values, top + size), at(indices, top + size)
            store(values, top + size, at(values, top))
            store(indices, top + size, at(indices, top))
            _sift_down(values, indices, top, size, value, index)
