"""Sums over the columns of every pair of rows, by direct differences, so that nothing cancels.

Each kernel is one term in `_sweep`. They are spelled out, as Numba cannot cache what a factory would make. A pair's
columns are always taken in one order, so its value depends neither on the rows around it nor on which comes first.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bigclust.simd.exponential import exp2, log2
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import ALL_LANES, GROUP, TILE, Array, scratch, stage
from bigclust.simd.vector import (
    LANES,
    absolute,
    at,
    bits,
    fma,
    load,
    load_first,
    maximum,
    minimum,
    splat,
    store,
    where,
)

_SLAB = 128  # Columns summed at a time, so that long sums lose fewer digits.
_PANEL_BYTES = 3 * 2**17  # Tiles of `y` that stay in the second cache while all of `x` passes.
_NO_SETTINGS = frozen(np.empty(0))


def accumulate(
    term: Callable[..., None], x: Array, y: Array, gaps: bool = False, settings: Array | None = None
) -> Array:
    """One of the kernels below, for each row of `x` and each of `y`. With `has_missing`, missing columns add nothing.

    `settings` has each column's power or weight, for the terms that take one. By default it is 1.
    """
    if x.dtype != y.dtype:
        x, y = x.astype(np.float64, copy=False), y.astype(np.float64, copy=False)
    out = np.empty(len(x) * len(y) + TILE, x.dtype)
    term(frozen(x), frozen(y), gaps, _NO_SETTINGS if settings is None else frozen(settings), out)
    return out[:-TILE].reshape(len(x), len(y))


@kernel
def _workspace(y: Array, given: Array) -> tuple[Array, Array, Array, Array]:
    """What `stage` takes: positions, an origin and a panel of tiles. Then the settings, in the type of `y`."""
    width = max(-(-y.shape[1] // LANES), 1) * LANES
    tiles = max(min(_PANEL_BYTES // (width * TILE * y.itemsize), -(-len(y) // TILE)), 1)
    words = tiles * width * TILE * y.itemsize // 4
    positions, origin, settings = np.empty(len(y), np.int32), np.empty(width, y.dtype), np.empty(width, y.dtype)
    for row in range(len(y)):
        store(positions, row, row)
    for column in range(width):
        store(origin, column, 0)
        store(settings, column, at(given, column) if column < len(given) else 1)
    return positions, origin, scratch(words)[:words].view(y.dtype), settings


@inline
def _four_rows(term: Any, x: Array, row: int, columns: range, tile: Array, gaps: bool, settings: Array) -> Any:
    width, last = x.shape[1], len(x) - 1
    second, third, fourth = min(row + 1, last) * width, min(row + 2, last) * width, min(row + 3, last) * width
    a = b = c = d = splat(x.dtype.type(0), TILE)
    for column in columns:
        values, setting = load(tile, column * TILE, TILE), at(settings, column)
        a = _step(term, a, values, at(x, row * width + column), gaps, setting)
        b = _step(term, b, values, at(x, second + column), gaps, setting)
        c = _step(term, c, values, at(x, third + column), gaps, setting)
        d = _step(term, d, values, at(x, fourth + column), gaps, setting)
    return a, b, c, d


@inline
def _step(term: Any, sums: Any, values: Any, own: Any, gaps: bool, setting: float) -> Any:
    after = term(sums, values, own, setting)
    return where(values - own == values - own, after, sums) if gaps else after


@inline
def _sweep(term: Any, merge: Any, x: Array, y: Array, gaps: bool, work: tuple[Array, ...], out: Array) -> None:
    """The last tile overlaps the one before. If `y` is shorter than a tile, a row spills onto those written next."""
    positions, origin, panel, settings = work
    width, span, last = x.shape[1], len(panel) // len(origin), max(len(y) - TILE, 0)
    for start in range(0, len(y), span):
        firsts = range(start, min(start + span, len(y)), TILE)
        for first in firsts:
            stage(y, positions, min(first, last), origin, 1, panel[(first - start) * len(origin) :])
        for row in range(0, len(x), GROUP):
            for first in firsts:
                tile = panel[(first - start) * len(origin) :]
                a = b = c = d = splat(x.dtype.type(0), TILE)
                for slab in range(0, width, _SLAB):
                    columns = range(slab, min(slab + _SLAB, width))
                    if gaps:
                        sums = _four_rows(term, x, row, columns, tile, True, settings)
                    else:
                        sums = _four_rows(term, x, row, columns, tile, False, settings)
                    a, b, c, d = merge(a, sums[0]), merge(b, sums[1]), merge(c, sums[2]), merge(d, sums[3])
                offset, below = row * len(y) + min(first, last), len(x) - row
                store(out, offset, a)
                if below > 1:
                    store(out, offset + len(y), b)
                if below > 2:
                    store(out, offset + 2 * len(y), c)
                if below > 3:
                    store(out, offset + 3 * len(y), d)


@inline
def _add(left: Any, right: Any) -> Any:
    return left + right


@inline
def _larger(left: Any, right: Any) -> Any:
    return maximum(left, right)


@inline
def _square(sums: Any, values: Any, own: Any, _: float) -> Any:
    return fma(values - own, values - own, sums)


@inline
def _product(sums: Any, values: Any, own: Any, _: float) -> Any:
    return fma(values, own, sums)


@inline
def _absolute(sums: Any, values: Any, own: Any, _: float) -> Any:
    return sums + absolute(values - own)


@inline
def _largest(sums: Any, values: Any, own: Any, _: float) -> Any:
    return maximum(absolute(values - own), sums)


@inline
def _capped(sums: Any, values: Any, own: Any, _: float) -> Any:
    return sums + minimum(absolute(values - own), 1)


@inline
def _unequal(sums: Any, values: Any, own: Any, weight: float) -> Any:
    return where(values == own, sums, sums + weight)


@inline
def _relative(sums: Any, values: Any, own: Any, weight: float) -> Any:
    return where(values == own, sums, fma(absolute(values - own) / (absolute(values) + abs(own)), weight, sums))


@inline
def _power(sums: Any, values: Any, own: Any, p: float) -> Any:
    gaps = absolute(values - own)
    return where(gaps > 0, sums + exp2(log2(gaps) * p), sums)


@inline
def _whole_power(sums: Any, values: Any, own: Any, p: float) -> Any:
    gaps, raised, exponent = absolute(values - own), splat(np.float64(1), TILE), int(p)
    while exponent > 1:
        if exponent & 1:
            raised = raised * gaps
        gaps, exponent = gaps * gaps, exponent >> 1
    return fma(raised, gaps, sums)


@kernel
def squares(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    _sweep(_square, _add, x, y, gaps, _workspace(y, settings), out)


@kernel
def products(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    _sweep(_product, _add, x, y, gaps, _workspace(y, settings), out)


@kernel
def absolutes(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    _sweep(_absolute, _add, x, y, gaps, _workspace(y, settings), out)


@kernel
def largest(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    _sweep(_largest, _larger, x, y, False, _workspace(y, settings), out)


@kernel
def capped(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    """Absolute differences, each counting for at most 1."""
    _sweep(_capped, _add, x, y, gaps, _workspace(y, settings), out)


@kernel
def unequal(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    _sweep(_unequal, _add, x, y, gaps, _workspace(y, settings), out)


@kernel
def relatives(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    """Absolute differences, each over the sum of the two absolute values."""
    _sweep(_relative, _add, x, y, gaps, _workspace(y, settings), out)


@kernel
def powers(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    """In float64 only, like `whole_powers`."""
    _sweep(_power, _add, x, y, False, _workspace(y, settings), out)


@kernel
def whole_powers(x: Array, y: Array, gaps: bool, settings: Array, out: Array) -> None:
    _sweep(_whole_power, _add, x, y, gaps, _workspace(y, settings), out)


@kernel
def oddities(x: Array, limit: float) -> tuple[bool, bool]:
    """Whether any value reaches `limit` in size, and whether any is NaN."""
    large, numbers = 0, ALL_LANES
    for offset in range(0, x.size, TILE):
        sizes = absolute(load_first(x, offset, x.size - offset, TILE))
        large |= bits(sizes >= limit)
        numbers &= bits(sizes >= 0)
    return large != 0, numbers != ALL_LANES


@kernel
def add_by_label(values: Array, labels: Array, weights: Array, first: int, sums: Array) -> None:
    """Add each weighted row of `values` to the row of `sums` that it is labelled with, from column `first` on."""
    count = values.shape[1]
    for row in range(len(values)):
        weight, offset = at(weights, row), at(labels, row) * sums.shape[1] + first
        if at(labels, row) >= 0 and weight > 0:
            for column in range(count):
                store(sums, offset + column, at(sums, offset + column) + weight * at(values, row * count + column))
