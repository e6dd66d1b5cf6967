"""Sums over the columns of every pair of dense rows, computed by direct differences so that nothing cancels.

Each public loop passes one term to `_all_pairs`. They are written out one by one because Numba cannot cache closures
over compiled functions. The columns of a pair are always summed in the same order, so its value depends neither on the
other rows nor on which of the two comes first.
"""

from collections.abc import Callable
from typing import Any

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

Workspace = tuple[Array, Array, Array, Array]

# Both sizes were simply chosen.
_SLAB = 128  # So many columns are summed at a time, which costs long sums fewer digits.
_PANEL_BYTES = 3 * 2**17  # So many bytes of `y` stay in the L2 cache while all of `x` is compared with them.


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


@inline
def _all_pairs(term: Any, merge: Any, x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Fill `out` with the sums of `term`, combining the sums of different slabs of columns with `merge`.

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
                    if has_missing:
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
def _mismatch(sums: Any, values: Any, own: Any, weight: float) -> Any:
    return where(values == own, sums, sums + weight)


@inline
def _relative(sums: Any, values: Any, own: Any, weight: float) -> Any:
    return where(values == own, sums, fma(absolute(values - own) / (absolute(values) + abs(own)), weight, sums))


@inline
def _power(sums: Any, values: Any, own: Any, p: float) -> Any:
    differences = absolute(values - own)
    return where(differences > 0, sums + exp2(log2(differences) * p), sums)


@inline
def _integer_power(sums: Any, values: Any, own: Any, p: float) -> Any:
    differences, raised, exponent = absolute(values - own), splat(np.float64(1), TILE), int(p)
    while exponent > 1:
        if exponent & 1:
            raised = raised * differences
        differences, exponent = differences * differences, exponent >> 1
    return fma(raised, differences, sums)


@kernel
def squares(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Sum the squared differences."""
    _all_pairs(_square, _add, x, y, has_missing, work, out)


@kernel
def products(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Sum the products."""
    _all_pairs(_product, _add, x, y, has_missing, work, out)


@kernel
def absolute_differences(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Sum the absolute differences."""
    _all_pairs(_absolute, _add, x, y, has_missing, work, out)


@kernel
def largest_difference(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Find the largest absolute difference."""
    _all_pairs(_largest, _larger, x, y, False, work, out)


@kernel
def capped_differences(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Sum the absolute differences, each capped at 1."""
    _all_pairs(_capped, _add, x, y, has_missing, work, out)


@kernel
def mismatches(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Sum the weights of the columns that differ."""
    _all_pairs(_mismatch, _add, x, y, has_missing, work, out)


@kernel
def relative_differences(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Sum the weighted terms `|x - y| / (|x| + |y|)`."""
    _all_pairs(_relative, _add, x, y, has_missing, work, out)


@kernel
def powers(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Sum the absolute differences raised to any positive exponent. The rows must be float64."""
    _all_pairs(_power, _add, x, y, False, work, out)


@kernel
def integer_powers(x: Array, y: Array, has_missing: bool, work: Workspace, out: Array) -> None:
    """Sum the absolute differences raised to an integer exponent. The rows must be float64."""
    _all_pairs(_integer_power, _add, x, y, has_missing, work, out)


@kernel
def add_by_label(values: Array, labels: Array, weights: Array, first: int, sums: Array) -> None:
    """Add each weighted row of `values` to the row of `sums` that its label names, from column `first` on."""
    count = values.shape[1]
    for row in range(len(values)):
        weight, offset = at(weights, row), at(labels, row) * sums.shape[1] + first
        if at(labels, row) >= 0 and weight > 0:
            for column in range(count):
                store(sums, offset + column, at(sums, offset + column) + weight * at(values, row * count + column))
