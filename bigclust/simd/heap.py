"""For each row, the k least (value, index) pairs so far, as a heap with the greatest first."""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import LANES, at, bits, convert, load_first, lowest_bit, store


@inline
def _before(value: float, index: int, other: float, other_index: int) -> bool:
    return (value < other) | ((value == other) & (index < other_index))


@inline
def _sink(values: Array, indices: Array, top: int, size: int, value: float, index: int) -> None:
    """Put a pair in the place of the greatest."""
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
    """Whether the row's heap took the pair."""
    k = values.shape[1]
    taken = _before(value, index, at(values, row * k), at(indices, row * k))
    if taken:
        _sink(values, indices, row * k, k, value, index)
    return taken


@kernel
def offer_all(piece: Array, first_index: int, values: Array, indices: Array) -> None:
    """Offer each row of `piece` to its heap, in ascending order of index. NaN is never taken."""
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
    """Offer each key, with its position, to the heap of its group, unless that is negative."""
    for position in range(len(keys)):
        if groups[position] >= 0:
            offer(values, indices, groups[position], keys[position], position)


@kernel
def merge(values: Array, indices: Array, more_values: Array, more_indices: Array) -> None:
    for place in range(values.size):
        offer(values, indices, place // values.shape[1], at(more_values, place), at(more_indices, place))


@kernel
def sort(values: Array, indices: Array) -> None:
    """Turn each heap into ascending order."""
    k = values.shape[1]
    for top in range(0, values.size, k):
        for size in range(k - 1, 0, -1):
            value, index = at(values, top + size), at(indices, top + size)
            store(values, top + size, at(values, top))
            store(indices, top + size, at(indices, top))
            _sink(values, indices, top, size, value, index)
