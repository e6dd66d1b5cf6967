"""The squared distance that defines "nearest": direct differences in float64, over the observed columns."""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import LANES, at, convert, fma, load_first, splat, store, total, where


@inline
def exact(x: Array, row: int, points: Array, point: int) -> float:
    width = x.shape[1]
    squares = splat(np.float64(0), LANES)
    for column in range(0, width, LANES):
        left = load_first(x, row * width + column, width - column, LANES)
        right = load_first(points, point * width + column, width - column, LANES)
        gap = convert(left, np.float64) - convert(right, np.float64)
        squares = where(gap == gap, fma(gap, gap, squares), squares)
    return total(squares)


@kernel
def to_labelled(x: Array, points: Array, labels: Array, out: Array) -> None:
    """Each row's squared distance to the point that it is labelled with; 0 where it has no label."""
    for row in range(len(x)):
        label = at(labels, row)
        store(out, row, exact(x, row, points, label) if label >= 0 else 0.0)


@kernel
def to_all(x: Array, points: Array, out: Array) -> None:
    """`out[point, row]`: every squared distance."""
    for row in range(len(x)):
        for point in range(len(points)):
            store(out, point * len(x) + row, exact(x, row, points, point))
