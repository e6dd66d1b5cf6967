"""Normalises dense rows to unit length in float64, for cosine and correlation distances."""

from typing import Any

import numpy as np

from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import Array
from bigclust.simd.vector import LANES, at, convert, fma, load_first, splat, store, total, where


def directions(x: Array, scales: Array, centred: bool) -> Array:
    """Return the rows times `scales`, normalised to unit length, with one extra column.

    The extra column is 1 for a row of zeros, which is therefore orthogonal to all other rows. If `centred`, each row
    first loses its own mean, weighted by the squares of `scales`. Missing values stay missing.
    """
    size = len(x) * (x.shape[1] + 1)
    _directions(frozen(x), frozen(scales), centred, out := np.empty(size + LANES))
    return out[:size].reshape(len(x), x.shape[1] + 1)


@inline
def _scaled_values(x: Array, row: int, column: int, origin: float, mean: float, scales: Array) -> Any:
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
            origin = np.float64(at(x, row * width + first))  # This makes a constant row exactly zero.
            for column in range(0, width, LANES):
                values = _scaled_values(x, row, column, origin, 0.0, scales)
                own = load_first(scales, column, width - column, LANES)
                sums = where(values == values, fma(values, own, sums), sums)
                weights = where(values == values, fma(own, own, weights), weights)
            mean = total(sums) / total(weights)
        for column in range(0, width, LANES):
            values = _scaled_values(x, row, column, origin, mean, scales)
            squares = where(values == values, fma(values, values, squares), squares)
        length = np.sqrt(total(squares))
        for column in range(0, width, LANES):  # The last vector spills onto cells that are written later.
            values = _scaled_values(x, row, column, origin, mean, scales)
            store(out, row * (width + 1) + column, values / (length or 1.0))
        store(out, row * (width + 1) + width, np.float64(length == 0) if first < width else np.nan)
