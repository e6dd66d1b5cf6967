"""Rows as unit vectors in float64, for cosine and correlation distances."""

from typing import Any

import numpy as np

from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import LANES, at, convert, fma, load_first, splat, store, total, where


def directions(x: Array, scales: Array, centred: bool) -> Array:
    """Of the rows times `scales`; if `centred`, about each row's mean, weighted by the squares of those.

    Rows of zeros point along one more axis, at right angles to all others. Missing cells stay missing.
    """
    size = len(x) * (x.shape[1] + 1)
    _directions(frozen(x), frozen(scales), centred, out := np.empty(size + LANES))
    return out[:size].reshape(len(x), x.shape[1] + 1)


@inline
def _cells(x: Array, row: int, column: int, origin: float, mean: float, scales: Array) -> Any:
    rest = len(scales) - column
    values = convert(load_first(x, row * len(scales) + column, rest, LANES), np.float64)
    return (values - origin - mean) * load_first(scales, column, rest, LANES)


@kernel
def _directions(x: Array, scales: Array, centred: bool, out: Array) -> None:
    width = len(scales)
    for row in range(len(x)):
        first, origin, mean = 0, 0.0, 0.0
        while first < width and (np.isnan(at(x, row * width + first)) or at(scales, first) == 0):
            first += 1
        sums = weights = squares = splat(0.0, LANES)
        if centred and first < width:
            origin = np.float64(at(x, row * width + first))  # So that a constant row comes to exactly zero.
            for column in range(0, width, LANES):
                cells, own = (
                    _cells(x, row, column, origin, 0.0, scales),
                    load_first(scales, column, width - column, LANES),
                )
                sums = where(cells == cells, fma(cells, own, sums), sums)
                weights = where(cells == cells, fma(own, own, weights), weights)
            mean = total(sums) / total(weights)
        for column in range(0, width, LANES):
            cells = _cells(x, row, column, origin, mean, scales)
            squares = where(cells == cells, fma(cells, cells, squares), squares)
        length = np.sqrt(total(squares))
        for column in range(0, width, LANES):  # The last vector spills onto cells that are written later.
            store(out, row * (width + 1) + column, _cells(x, row, column, origin, mean, scales) / (length or 1.0))
        store(out, row * (width + 1) + width, np.float64(length == 0) if first < width else np.nan)
