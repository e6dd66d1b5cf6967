"""Tiles, and their dot products with points.

A tile holds `TILE` rows, centred, scaled and transposed, so that each vector lane holds one row.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bigclust.simd.jit import inline, kernel
from bigclust.simd.vector import (
    LANES,
    absolute,
    at,
    byte_dot,
    convert,
    fma,
    load,
    load_first,
    maximum,
    prefetch,
    reinterpret,
    splat,
    sqrt,
    store,
    total,
    transpose,
)

Array = NDArray[Any]

TILE = 2 * LANES
"""The number of rows in a tile."""
ALL_LANES = (1 << TILE) - 1
"""The `bits` of a comparison that holds for every row."""
GROUP = 4
"""The number of points compared with a tile at once. Their eight registers hide the latency of the multiplier."""

_NARROW, _PREFETCH_ROWS = 4, 8  # Both were tuned on the benchmarks.
# Adding 1.5 * 2**23 leaves a float32's nearest integer in its low bits; 128 more makes the byte unsigned.
ROUNDER = np.float32(1.5 * 2**23 + 128)


def padded(count: int, multiple: int) -> int:
    """Round `count` up to a multiple."""
    return -(-count // multiple) * multiple


@kernel
def scratch(size: int) -> Array:
    """Allocate at least `size` uninitialised float32 values that start on a cache line."""
    buffer = np.empty(size + 16, np.float32)
    return buffer[(-np.intp(buffer.ctypes.data) & 63) // 4 :]


def aligned(*shape: int, dtype: Any = np.float64) -> Array:
    """Allocate an uninitialised array of floats that starts on a cache line, so that no vector straddles two lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize // 4
    return scratch(size)[:size].view(dtype).reshape(shape)


@inline
def stage(x: Array, rows: Array, first: int, origin: Array, scale: Any, tile: Array) -> None:
    """Fill `tile` with `(x[rows[first : first + TILE]] - origin) * scale`.

    The last row fills any spare lanes. The columns of `origin` and `tile` are padded to `LANES`.
    """
    width, last = x.shape[1], len(rows) - 1
    if width <= _NARROW:  # Shuffling a whole square would cost more than moving so few values one by one.
        for lane in range(TILE):
            offset = at(rows, min(first + lane, last)) * width
            for column in range(width):
                store(tile, column * TILE + lane, (at(x, offset + column) - at(origin, column)) * scale)
        for column in range(width, _NARROW):
            store(tile, column * TILE, splat(tile.dtype.type(0), TILE))
        return
    for half in range(0, TILE, LANES):
        # Rows are copied whole, in the order in which memory delivers them, and then transposed in place.
        for lane in range(LANES):
            row, ahead = at(rows, min(first + half + lane, last)), at(rows, min(first + half + lane + TILE, last))
            for column in range(0, width, LANES):
                prefetch(x, ahead * width + column)
                values = load_first(x, row * width + column, width - column, LANES) - load(origin, column, LANES)
                store(tile, (column + lane) * TILE + half, convert(values * scale, tile.dtype.type))
        for column in range(0, width, LANES):
            transpose(tile, column * TILE + half, TILE, tile, column * TILE + half, TILE)


@inline
def squared_norms(tile: Array, width: int) -> Any:
    """Return the squared norm of each row of a tile."""
    even = odd = splat(np.float32(0), TILE)
    for column in range(0, width, 2):
        left, right = load(tile, column * TILE, TILE), load(tile, (column + 1) * TILE, TILE)
        even, odd = fma(left, left, even), fma(right, right, odd)
    return even + odd


@inline
def quantize(tile: Array, words: int, packed: Array) -> tuple[Any, Any]:
    """Quantise each row of a tile to unsigned bytes, four columns to a word.

    Returns each row's quantisation step, and the norm of its quantisation error.
    """
    peak = splat(np.float32(1e-30), TILE)
    for column in range(0, 4 * words, 2):
        left, right = load(tile, column * TILE, TILE), load(tile, (column + 1) * TILE, TILE)
        peak = maximum(maximum(absolute(left), absolute(right)), peak)
    step, per_step = peak / 127, 127 / peak
    error = splat(np.float32(0), TILE)
    for word in range(words):
        four, word_error = splat(np.int32(0), TILE), splat(np.float32(0), TILE)
        for byte in range(4):
            values = load(tile, (4 * word + byte) * TILE, TILE)
            rounded = fma(values, per_step, ROUNDER)
            residual = fma(ROUNDER - rounded, step, values)
            word_error = fma(residual, residual, word_error)
            four = four | ((reinterpret(rounded, np.int32) & 255) << (8 * byte))
        store(packed, word * TILE, reinterpret(four, np.float32))
        error = error + word_error
    return step, sqrt(error)


def group_product(multiply_add: Any) -> Any:
    @inline
    def product(tile: Array, panel: Array, first: int, starts: Array) -> tuple[Any, Any, Any, Any]:
        """Return `starts[j] + tile · panel[j]` for the `GROUP` points from `first` on, summed in registers."""
        depth = panel.shape[1]
        a, b = splat(at(starts, first), TILE), splat(at(starts, first + 1), TILE)
        c, d = splat(at(starts, first + 2), TILE), splat(at(starts, first + 3), TILE)
        for column in range(depth):
            values, offset = load(tile, column * TILE, TILE), first * depth + column
            a = multiply_add(values, at(panel, offset), a)
            b = multiply_add(values, at(panel, offset + depth), b)
            c = multiply_add(values, at(panel, offset + 2 * depth), c)
            d = multiply_add(values, at(panel, offset + 3 * depth), d)
        return a, b, c, d

    return product


float_products, byte_products = group_product(fma), group_product(byte_dot)


@inline
def _four_products(values: Any, points: Array, offset: int, span: int, sums: Any) -> Any:
    a, b = fma(values, load(points, offset, LANES), sums[0]), fma(values, load(points, offset + span, LANES), sums[1])
    c = fma(values, load(points, offset + 2 * span, LANES), sums[2])
    return a, b, c, fma(values, load(points, offset + 3 * span, LANES), sums[3])


@inline
def row_products(
    x: Array, rows: Array, first: int, origin: Array, scale: Any, pair: Array, points: Array, norms: Array, out: Array
) -> None:
    """Compute what `stage`, `squared_norms` and `float_products` would, two rows at a time and without transposing.

    The columns of `points` are padded like those of `origin`. `pair` is working memory for two such rows.
    """
    width, span, last, zeros = x.shape[1], len(origin), len(rows) - 1, splat(np.float32(0), LANES)
    for lane in range(0, TILE, 2):
        for side in range(2):
            row, ahead = (
                at(rows, min(first + lane + side, last)),
                at(rows, min(first + lane + side + _PREFETCH_ROWS, last)),
            )
            squares = zeros
            for column in range(0, width, LANES):
                prefetch(x, ahead * width + column)
                values = load_first(x, row * width + column, width - column, LANES) - load(origin, column, LANES)
                scaled = convert(values * scale, np.float32)
                store(pair, side * span + column, scaled)
                squares = fma(scaled, scaled, squares)
            store(norms, lane + side, total(squares))
        for group in range(0, len(points) // span, GROUP):
            upper = lower = zeros, zeros, zeros, zeros
            for column in range(0, span, LANES):
                upper = _four_products(load(pair, column, LANES), points, group * span + column, span, upper)
                lower = _four_products(load(pair, span + column, LANES), points, group * span + column, span, lower)
            for member in range(GROUP):
                store(out, (group + member) * TILE + lane, total(upper[member]))
                store(out, (group + member) * TILE + lane + 1, total(lower[member]))
