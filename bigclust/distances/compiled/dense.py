"""Sums over the columns of every pair of dense rows, computed by direct differences so that nothing cancels.

Each loop is defined by its term for one column, and is run by `accumulate`. The columns of a pair are always summed in
the same order, so its value depends neither on the other rows nor on which of the two comes first.
"""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, cast

import numpy as np

from bigclust.simd.exponential import exp2, log2
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import GROUP, TILE, Array, aligned, padded, stage
from bigclust.simd.vector import (
    LANES,
    absolute,
    at,
    fma,
    load,
    maximum,
    minimum,
    splat,
    store,
    where,
)

_term = _merge = cast(Any, None)  # `_pairwise_loop` binds these for each loop.

# Both sizes are heuristics.
_SLAB = 128  # This many columns are summed at a time, so that long sums lose fewer digits.
_PANEL_BYTES = 3 * 2**17  # This many bytes of `y` stay in the L2 cache while all of `x` is compared with them.


def accumulate(
    loop: Callable[..., None], x: Array, y: Array, has_missing: bool = False, settings: Array | float | None = None
) -> Array:
    """Run one of this module's loops on every pair of a row of `x` and a row of `y`, and return the matrix.

    With `has_missing`, a column that either row lacks adds nothing. `settings` holds each column's weight or exponent,
    for the loops that take one, and defaults to 1.
    """
    if x.dtype != y.dtype:
        x, y = x.astype(np.float64, copy=False), y.astype(np.float64, copy=False)
    out, per_column = np.empty(len(x) * len(y) + TILE, x.dtype), np.empty(x.shape[1], x.dtype)
    per_column[:] = 1 if settings is None else settings
    loop(frozen(x), frozen(y), has_missing, (*_workspace(y), per_column), out)
    return out[:-TILE].reshape(len(x), len(y))


def _workspace(y: Array) -> tuple[Array, Array, Array]:
    """Allocate what `stage` needs: the positions of the rows, an origin of zeros, and room for some tiles."""
    width = padded(max(y.shape[1], 1), LANES)
    n_tiles = max(min(_PANEL_BYTES // (width * TILE * y.itemsize), -(-len(y) // TILE)), 1)
    panel = aligned(n_tiles * width * TILE * y.itemsize // 8).view(y.dtype)
    return np.arange(len(y), dtype=np.int32), np.zeros(width, y.dtype), panel


@inline
def _four_rows(term: Any, x: Array, row: int, columns: range, tile: Array, has_missing: bool, settings: Array) -> Any:
    """Sum a term over some columns, for four rows of `x` against one tile of `y`."""
    width, last = x.shape[1], len(x) - 1
    second, third, fourth = min(row + 1, last) * width, min(row + 2, last) * width, min(row + 3, last) * width
    a = b = c = d = splat(x.dtype.type(0), TILE)
    for column in columns:
        values, setting = load(tile, column * TILE, TILE), at(settings, column)
        a = _add_term(term, a, values, at(x, row * width + column), has_missing, setting)
        b = _add_term(term, b, values, at(x, second + column), has_missing, setting)
        c = _add_term(term, c, values, at(x, third + column), has_missing, setting)
        d = _add_term(term, d, values, at(x, fourth + column), has_missing, setting)
    return a, b, c, d


@inline
def _add_term(term: Any, sums: Any, values: Any, own: Any, has_missing: bool, setting: float) -> Any:
    after = term(sums, values, own, setting)
    return where(values - own == values - own, after, sums) if has_missing else after


def _all_pairs(x: Array, y: Array, has_missing: bool, work: tuple[Array, ...], out: Array) -> None:
    """Fill `out` with the sums of `_term`, combining the sums of different slabs of columns with `_merge`.

    The last tile overlaps the one before it. If `y` has fewer rows than a tile, each row of the result spills into the
    next ones, which are written later.
    """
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
                    if has_missing:  # The constants below keep this test out of the innermost loop.
                        sums = _four_rows(_term, x, row, columns, tile, True, settings)
                    else:
                        sums = _four_rows(_term, x, row, columns, tile, False, settings)
                    a, b, c, d = _merge(a, sums[0]), _merge(b, sums[1]), _merge(c, sums[2]), _merge(d, sums[3])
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


def _pairwise_loop(term: Callable[..., Any], merge: Any = _add) -> Callable[..., None]:
    """Compile `_all_pairs` for a term, which adds one column to the running `sums` of a tile of pairs.

    Numba cannot cache a closure over compiled functions, so each loop is a copy of `_all_pairs` with its own globals.
    """
    loop = FunctionType(_all_pairs.__code__, {**globals(), "_term": inline(term), "_merge": merge})
    loop.__qualname__ = term.__name__  # This names the loop's own cache files.
    return kernel(loop)


@_pairwise_loop
def squares(sums: Any, values: Any, own: Any, _: float) -> Any:
    """Sum the squared differences."""
    return fma(values - own, values - own, sums)


@_pairwise_loop
def products(sums: Any, values: Any, own: Any, _: float) -> Any:
    return fma(values, own, sums)


@_pairwise_loop
def absolute_differences(sums: Any, values: Any, own: Any, _: float) -> Any:
    return sums + absolute(values - own)


@partial(_pairwise_loop, merge=maximum)
def largest_difference(sums: Any, values: Any, own: Any, _: float) -> Any:
    return maximum(absolute(values - own), sums)


@_pairwise_loop
def capped_differences(sums: Any, values: Any, own: Any, _: float) -> Any:
    """Sum the absolute differences, each capped at 1."""
    return sums + minimum(absolute(values - own), 1)


@_pairwise_loop
def mismatches(sums: Any, values: Any, own: Any, weight: float) -> Any:
    """Sum the weights of the columns that differ."""
    return where(values == own, sums, sums + weight)


@_pairwise_loop
def relative_differences(sums: Any, values: Any, own: Any, weight: float) -> Any:
    """Sum the weighted terms `|x - y| / (|x| + |y|)`."""
    return where(values == own, sums, fma(absolute(values - own) / (absolute(values) + abs(own)), weight, sums))


@_pairwise_loop
def relative_squares(sums: Any, values: Any, own: Any, _: float) -> Any:
    """Sum the terms `(x - y) ** 2 / (x + y)`."""
    return where(values == own, sums, fma((values - own) / (values + own), values - own, sums))


@_pairwise_loop
def powers(sums: Any, values: Any, own: Any, p: float) -> Any:
    """Sum the absolute differences raised to any positive exponent. The rows must be float64."""
    differences = absolute(values - own)
    return where(differences > 0, sums + exp2(log2(differences) * p), sums)


@_pairwise_loop
def integer_powers(sums: Any, values: Any, own: Any, p: float) -> Any:
    """Sum the absolute differences raised to an integer exponent, by squaring. The rows must be float64."""
    differences, raised, exponent = absolute(values - own), splat(np.float64(1), TILE), int(p)
    while exponent > 1:
        if exponent & 1:
            raised = raised * differences
        differences, exponent = differences * differences, exponent >> 1
    return fma(raised, differences, sums)


@kernel
def add_by_label(values: Array, labels: Array, weights: Array, first: int, sums: Array) -> None:
    """Add each weighted row of `values` to the row of `sums` that its label names, from column `first` on."""
    count = values.shape[1]
    for row in range(len(values)):
        weight, offset = at(weights, row), at(labels, row) * sums.shape[1] + first
        if at(labels, row) >= 0 and weight > 0:
            for column in range(count):
                store(sums, offset + column, at(sums, offset + column) + weight * at(values, row * count + column))
