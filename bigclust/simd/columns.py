"""Column-wise loops over a dense block: finiteness checks, moments, transposition and rescaling."""

import numpy as np

from bigclust.simd.jit import kernel
from bigclust.simd.tile import TILE, Array
from bigclust.simd.vector import (
    LANES,
    at,
    convert,
    fma,
    load,
    load_first,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    total,
    transpose,
    where,
)

# Rows are read again for each group of columns, so they are taken in strips chosen to stay in the processor's cache.
_STRIP_CELLS = 2**13


@kernel
def all_finite(x: Array) -> bool:
    """Return whether `x` is free of NaN and infinity."""
    zeros = splat(x.dtype.type(0), TILE)
    for offset in range(0, x.size, TILE):
        values = load_first(x, offset, x.size - offset, TILE)
        zeros = zeros + (values - values)
    return total(zeros) == 0


@kernel
def moments(x: Array, weights: Array, shift: Array, out: Array) -> None:
    """Update the weighted moments and the range of each column, skipping missing values.

    The five rows of `out` are the observed weight, the sum about `shift`, the sum of squares about `shift`, the minimum
    and the maximum. The columns of `shift` and `out` are padded to `LANES`. Empty `weights` mean a weight of 1 for
    every row.
    """
    count, width = x.shape
    stride, strip = out.shape[1], max(16, _STRIP_CELLS // width)
    for first in range(0, count, strip):
        for column in range(0, width, LANES):
            centre = load(shift, column, LANES)
            seen = sums = squares = splat(np.float64(0), LANES)
            low, high = load(out, 3 * stride + column, LANES), load(out, 4 * stride + column, LANES)
            for row in range(first, min(first + strip, count)):
                prefetch(x, (row + strip) * width + column)
                values = convert(load_first(x, row * width + column, width - column, LANES), np.float64)
                weight = at(weights, row) if len(weights) else 1.0
                observed, deviation = values == values, values - centre
                seen = where(observed, seen + weight, seen)
                sums = where(observed, fma(deviation, weight, sums), sums)
                squares = where(observed, fma(deviation * weight, deviation, squares), squares)
                low, high = minimum(values, low), maximum(values, high)
            store(out, column, load(out, column, LANES) + seen)
            store(out, stride + column, load(out, stride + column, LANES) + sums)
            store(out, 2 * stride + column, load(out, 2 * stride + column, LANES) + squares)
            store(out, 3 * stride + column, low)
            store(out, 4 * stride + column, high)


@kernel
def interleave(columns: Array, out: Array, first: int) -> None:
    """Transpose `columns` into `out`, as `out[:, first : first + len(columns)] = columns.T` would."""
    width, count = columns.shape
    stride = out.shape[1]
    whole_rows, whole_columns = count - count % LANES, width - width % LANES
    for row in range(0, whole_rows, LANES):
        for column in range(0, whole_columns, LANES):
            transpose(columns, column * count + row, count, out, row * stride + first + column, stride)
    for column in range(width):
        for row in range(whole_rows if column < whole_columns else 0, count):
            store(out, row * stride + first + column, at(columns, column * count + row))


@kernel
def rescale(x: Array, shift: Array, scale: Array, out: Array) -> None:
    """Set `out[:, : x.shape[1]]` to `(x - shift) * scale`, computed in float64."""
    width, stride = x.shape[1], out.shape[1]
    for row in range(len(x)):
        for column in range(width):
            value = (at(x, row * width + column) - at(shift, column)) * at(scale, column)
            store(out, row * stride + column, value)
