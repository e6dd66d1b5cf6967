"""The kernel that routes rows down a binary k-means tree."""

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import at, store

_BATCH = 64  # A heuristic.


@kernel
def descend(x: Array, rows: Array, centres: Array, targets: Array, leaves: Array) -> None:
    """Fill in `leaves`. Node i has the centres 2i and 2i + 1, whose `targets` are leaves or negated nodes."""
    pending = np.empty(_BATCH, np.int32)
    # A batch goes down a level at a time, so that the processor can overlap its rows' steps.
    for first in range(0, len(rows), _BATCH):
        count = min(_BATCH, len(rows) - first)
        for position in range(count):
            store(pending, position, at(rows, first + position))
            store(leaves, at(rows, first + position), 0)
        while count:
            n_left = 0
            for position in range(count):
                row = at(pending, position)
                centre = -2 * at(leaves, row)
                is_right = squared_distance(x, row, centres, centre + 1) < squared_distance(x, row, centres, centre)
                target = at(targets, centre + is_right)
                store(leaves, row, target)
                store(pending, n_left, row)
                n_left += target < 0
            count = n_left
