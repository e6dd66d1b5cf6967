"""The squared Euclidean distance that defines "nearest" throughout the package.

It is computed by direct differences in float64, and columns with a missing value are skipped.
"""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import LANES, at, convert, fma, load_first, splat, store, total, where


@inline
def squared_distance(x: Array, row: int, points: Array, point: int) -> float:
    """Return the squared distance between `x[row]` and `points[point]`."""
    width = x.shape[1]
    squares = splat(np.float64(0), LANES)
    for column in range(0, width, LANES):
        left = load_first(x, row * width + column, width - column, LANES)
        right = load_first(points, point * width + column, width - column, LANES)
        difference = convert(left, np.float64) - convert(right, np.float64)
        squares = where(difference == difference, fma(difference, difference, squares), squares)
    return total(squares)


@kernel
def to_labelled(x: Array, points: Array, labels: Array, out: Array) -> None:
    """Write each row's squared distance to the point that its label names, or 0 if the label is negative."""
    for row in range(len(x)):
        label = at(labels, row)
        store(out, row, squared_distance(x, row, points, label) if label >= 0 else 0.0)


@kernel
def to_all(x: Array, points: Array, out: Array) -> None:
    """Write the squared distance between every point and every row to `out[point, row]`."""
    for row in range(len(x)):
        for point in range(len(points)):
            store(out, point * len(x) + row, squared_distance(x, row, points, point))
