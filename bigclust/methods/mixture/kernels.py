"""The E-step of mixtures, in float64.

`columns` holds a strip of rows transposed, and `logs` and `shares` have a row for each component. All three are a
whole number of tiles long, so that each vector lane holds one of the strip's rows.
"""

import math

import numpy as np

from bigclust.simd.exponential import exp2
from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import GROUP, TILE, Array
from bigclust.simd.vector import LANES, at, fma, load, load_first, maximum, minimum, splat, store, total, where

FARTHEST = 1e200
"""Squared distances stop here, so that every row has a finite density somewhere."""
BATCH = 64
_LEAST_EXPONENT = -500.0  # Lower shares are 0, which keeps their products clear of slow subnormal numbers.
_CHUNK = 16 * TILE


@kernel
def normalize(logs: Array, mass: Array, peaks: Array, sums: Array) -> None:
    """Turn each row's `logs` into shares that add up to its `mass`. Their log-sum-exp was `peaks + log(sums)`."""
    count = logs.shape[1]
    for first in range(0, count, TILE):
        peak, added = splat(-np.inf, TILE), splat(0.0, TILE)
        for offset in range(first, logs.size, count):
            peak = maximum(load(logs, offset, TILE), peak)
        for offset in range(first, logs.size, count):
            exponents = maximum(load(logs, offset, TILE) - peak, _LEAST_EXPONENT)
            odds = where(exponents > _LEAST_EXPONENT, exp2(exponents * (1 / math.log(2))), 0.0)
            store(logs, offset, odds)
            added = added + odds
        scale = load(mass, first, TILE) / added
        for offset in range(first, logs.size, count):
            store(logs, offset, load(logs, offset, TILE) * scale)
        store(peaks, first, peak)
        store(sums, first, added)


@kernel
def add_independent(columns: Array, means: Array, scales: Array, norms: Array, gaps: bool, logs: Array) -> None:
    """Add `-(((x - means) * scales) ** 2 + norms) / 2`, summed over the observed columns."""
    width, count = columns.shape
    for first in range(0, count, TILE):
        for component in range(len(means)):
            squares, norm = splat(0.0, TILE), 0.0
            for column in range(width):
                cell = component * width + column
                z = (load(columns, column * count + first, TILE) - at(means, cell)) * at(scales, cell)
                if gaps:
                    squares = where(z == z, fma(z, z, squares + at(norms, cell)), squares)
                else:
                    squares, norm = fma(z, z, squares), norm + at(norms, cell)
            offset = component * count + first
            store(logs, offset, fma(minimum(squares + norm, FARTHEST), -0.5, load(logs, offset, TILE)))


@kernel
def independent_moments(columns: Array, shares: Array, means: Array, out: Array) -> None:
    """Add to `out[:, component, column]` the observed weight, and the sum and sum of squares about `means`."""
    width, count = columns.shape
    for first in range(0, count, _CHUNK):
        for component in range(len(means)):
            for column in range(width):
                seen = sums = squares = splat(0.0, LANES)
                mean = at(means, component * width + column)
                for row in range(first, min(first + _CHUNK, count), LANES):
                    gap, share = (
                        load(columns, column * count + row, LANES) - mean,
                        load(shares, component * count + row, LANES),
                    )
                    observed, moment = gap == gap, gap * share
                    seen, sums = where(observed, seen + share, seen), where(observed, sums + moment, sums)
                    squares = where(observed, fma(moment, gap, squares), squares)
                out[0, component, column] += total(seen)
                out[1, component, column] += total(sums)
                out[2, component, column] += total(squares)


@kernel
def add_correlated(columns: Array, means: Array, whiteners: Array, norms: Array, tile: Array, logs: Array) -> None:
    """Add `-(|whitener @ (x - mean)| ** 2 + norm) / 2`.

    The whiteners are lower-triangular, with rows of zeros up to a multiple of `GROUP`. `tile` is scratch for a tile.
    """
    width, count = columns.shape
    for first in range(0, count, TILE):
        for component in range(len(means)):
            for column in range(width):
                values = load(columns, column * count + first, TILE)
                store(tile, column * TILE, values - at(means, component * width + column))
            squares = splat(at(norms, component), TILE)
            for top in range(0, width, GROUP):
                a = b = c = d = splat(0.0, TILE)
                start = (component * whiteners.shape[1] + top) * width
                for column in range(min(top + GROUP, width)):
                    gap, cell = load(tile, column * TILE, TILE), start + column
                    a, b = fma(gap, at(whiteners, cell), a), fma(gap, at(whiteners, cell + width), b)
                    c, d = fma(gap, at(whiteners, cell + 2 * width), c), fma(gap, at(whiteners, cell + 3 * width), d)
                squares = fma(a, a, fma(b, b, fma(c, c, fma(d, d, squares))))
            offset = component * count + first
            store(logs, offset, fma(minimum(squares, FARTHEST), -0.5, load(logs, offset, TILE)))


@inline
def _add_products(gaps: Array, moments: Array, count: int, width: int, out: Array, start: int) -> None:
    """Add the lower triangle, and a little more, of `gaps[:count].T @ moments[:count]`."""
    stride = gaps.shape[1]
    for top in range(0, width, GROUP):
        for left in range(0, top + 1, LANES):
            cell = start + top * stride + left
            a, b = load(out, cell, LANES), load(out, cell + stride, LANES)
            c, d = load(out, cell + 2 * stride, LANES), load(out, cell + 3 * stride, LANES)
            for row in range(0, count * stride, stride):
                moment = load(moments, row + left, LANES)
                a, b = fma(moment, at(gaps, row + top), a), fma(moment, at(gaps, row + top + 1), b)
                c, d = fma(moment, at(gaps, row + top + 2), c), fma(moment, at(gaps, row + top + 3), d)
            store(out, cell, a)
            store(out, cell + stride, b)
            store(out, cell + 2 * stride, c)
            store(out, cell + 3 * stride, d)


@kernel
def correlated_moments(
    x: Array, shares: Array, least: Array, means: Array, batch: Array, sums: Array, products: Array
) -> None:
    """Add each component's weighted sums and lower-triangular products about its mean.

    Rows whose share is at most its `least` are passed over. The outputs have their columns padded to `LANES`,
    as has `batch`, which is scratch for two copies of `BATCH` rows.
    """
    (count, width), stride = x.shape, sums.shape[1]
    gaps, moments, rows = batch[0], batch[1], np.empty(count + 1, np.int64)
    for component in range(len(means)):
        start, kept = component * shares.shape[1], 0
        for row in range(count):
            store(rows, kept, row)
            kept += at(shares, start + row) > at(least, component)
        for first in range(0, kept, BATCH):
            size = min(BATCH, kept - first)
            for column in range(0, width, LANES):
                mean = load_first(means, component * width + column, width - column, LANES)
                added = load(sums, component * stride + column, LANES)
                for position in range(size):
                    row = at(rows, first + position)
                    gap = load_first(x, row * width + column, width - column, LANES) - mean
                    moment = gap * at(shares, start + row)
                    store(gaps, position * stride + column, gap)
                    store(moments, position * stride + column, moment)
                    added = added + moment
                store(sums, component * stride + column, added)
            _add_products(gaps, moments, size, width, products, component * stride * stride)


@kernel
def condition(gaps: Array, precision: Array, shares: Array, norms: Array, spread: Array) -> None:
    """Replace each NaN in the centred rows `has_missing` by its mean given the row's other cells.

    Adds to `spread` those cells' conditional covariances, weighted by `shares`, and sets `norms` to minus the
    logarithms of their determinants times 2 pi. Sweeping only the missing cells makes a row with few of them cheap.
    """
    width = gaps.shape[1]
    missing, pulls, swept = np.empty(width, np.int64), np.empty(width), np.empty((width, width))
    for row in range(len(gaps)):
        count, norm = 0, 0.0
        for column in range(width):
            if np.isnan(gaps[row, column]):
                missing[count], gaps[row, column] = column, 0
                count += 1
        for i in range(count):
            pulls[i] = 0
            for column in range(width):
                pulls[i] -= precision[missing[i], column] * gaps[row, column]
            for j in range(count):
                swept[i, j] = precision[missing[i], missing[j]]
        for pivot in range(count):
            norm += math.log(swept[pivot, pivot] / math.tau)
            scale, swept[pivot, pivot] = 1 / swept[pivot, pivot], 1
            for j in range(count):
                swept[pivot, j] *= scale
            for i in range(count):
                if i != pivot:
                    factor, swept[i, pivot] = swept[i, pivot], 0
                    for j in range(count):
                        swept[i, j] -= factor * swept[pivot, j]
        norms[row] = norm
        for i in range(count):
            for j in range(count):
                gaps[row, missing[i]] += swept[i, j] * pulls[j]
                spread[missing[i], missing[j]] += shares[row] * swept[i, j]


@kernel
def add_looked_up(codes: Array, table: Array, logs: Array) -> None:
    """`logs += table[:, codes + 1]`."""
    for component in range(len(logs)):
        start, entries = component * logs.shape[1], component * table.shape[1] + 1
        for row in range(len(codes)):
            store(logs, start + row, at(logs, start + row) + at(table, entries + at(codes, row)))


@kernel
def tally(codes: Array, shares: Array, out: Array) -> None:
    """`out[codes + 1] += shares.T`, repeated codes adding up."""
    components, count = shares.shape
    for row in range(len(codes)):
        start = (at(codes, row) + 1) * components
        for component in range(components):
            store(out, start + component, at(out, start + component) + at(shares, component * count + row))
