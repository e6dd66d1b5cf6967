"""Numba kernels for the E-step of mixtures, in float64.

`columns` holds a strip of rows transposed. `logs` (log-densities) and `resp` (responsibilities) have a row for each
component. All three are a whole number of tiles long, so that each vector lane holds one of the strip's rows.
"""

import math

import numpy as np

from bigclust.simd.exponential import exp2
from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import GROUP, TILE, Array
from bigclust.simd.vector import LANES, at, fma, load, load_first, maximum, minimum, splat, store, total, where

MAX_SQUARED_DISTANCE = 1e200
"""Squared distances are capped at this, so that every row has a finite log-density."""
BATCH = 64
"""How many rows are gathered for each update of the products. It was simply chosen, as `_CHUNK` was."""
_MIN_EXPONENT = -500.0  # Lower responsibilities are 0, which keeps slow subnormal numbers out of their products.
_CHUNK = 16 * TILE


@kernel
def softmax(logs: Array, weights: Array, maxima: Array, sums: Array) -> None:
    """Turn each row's `logs`, in place, into responsibilities that add up to its weight.

    The log-sum-exp of the original values is `maxima + log(sums)`.
    """
    count = logs.shape[1]
    for first in range(0, count, TILE):
        highest, summed = splat(-np.inf, TILE), splat(0.0, TILE)
        for offset in range(first, logs.size, count):
            highest = maximum(load(logs, offset, TILE), highest)
        for offset in range(first, logs.size, count):
            exponents = maximum(load(logs, offset, TILE) - highest, _MIN_EXPONENT)
            odds = where(exponents > _MIN_EXPONENT, exp2(exponents * (1 / math.log(2))), 0.0)
            store(logs, offset, odds)
            summed = summed + odds
        scale = load(weights, first, TILE) / summed
        for offset in range(first, logs.size, count):
            store(logs, offset, load(logs, offset, TILE) * scale)
        store(maxima, first, highest)
        store(sums, first, summed)


@kernel
def add_diagonal_log_density(
    columns: Array, means: Array, scales: Array, norms: Array, has_nan: bool, logs: Array
) -> None:
    """Add `-(((x - means) * scales) ** 2 + norms) / 2`, summed over the observed columns."""
    width, count = columns.shape
    for first in range(0, count, TILE):
        for component in range(len(means)):
            squares, norm = splat(0.0, TILE), 0.0
            for column in range(width):
                cell = component * width + column
                z = (load(columns, column * count + first, TILE) - at(means, cell)) * at(scales, cell)
                if has_nan:
                    squares = where(z == z, fma(z, z, squares + at(norms, cell)), squares)
                else:
                    squares, norm = fma(z, z, squares), norm + at(norms, cell)
            offset = component * count + first
            store(logs, offset, fma(minimum(squares + norm, MAX_SQUARED_DISTANCE), -0.5, load(logs, offset, TILE)))


@kernel
def diagonal_moments(columns: Array, resp: Array, means: Array, out: Array) -> None:
    """Add to `out[:, component, column]` the observed weight, and the sum and sum of squares about `means`."""
    width, count = columns.shape
    for first in range(0, count, _CHUNK):
        for component in range(len(means)):
            for column in range(width):
                seen = sums = squares = splat(0.0, LANES)
                mean = at(means, component * width + column)
                for row in range(first, min(first + _CHUNK, count), LANES):
                    delta = load(columns, column * count + row, LANES) - mean
                    weight = load(resp, component * count + row, LANES)
                    observed, moment = delta == delta, delta * weight
                    seen, sums = where(observed, seen + weight, seen), where(observed, sums + moment, sums)
                    squares = where(observed, fma(moment, delta, squares), squares)
                out[0, component, column] += total(seen)
                out[1, component, column] += total(sums)
                out[2, component, column] += total(squares)


@kernel
def add_full_log_density(columns: Array, means: Array, factors: Array, norms: Array, tile: Array, logs: Array) -> None:
    """Add `-(|factor @ (x - mean)| ** 2 + norm) / 2`.

    `factors` are the inverse Cholesky factors, padded with rows of zeros to a multiple of `GROUP`. `tile` is scratch
    space for one tile.
    """
    width, count = columns.shape
    for component in range(len(means)):  # The factors of all the components would not stay in the cache.
        for first in range(0, count, TILE):
            for column in range(width):
                values = load(columns, column * count + first, TILE)
                store(tile, column * TILE, values - at(means, component * width + column))
            squares = splat(at(norms, component), TILE)
            for top in range(0, width, GROUP):
                a = b = c = d = splat(0.0, TILE)
                start = (component * factors.shape[1] + top) * width
                for column in range(min(top + GROUP, width)):
                    delta, cell = load(tile, column * TILE, TILE), start + column
                    a, b = fma(delta, at(factors, cell), a), fma(delta, at(factors, cell + width), b)
                    c, d = fma(delta, at(factors, cell + 2 * width), c), fma(delta, at(factors, cell + 3 * width), d)
                squares = fma(a, a, fma(b, b, fma(c, c, fma(d, d, squares))))
            offset = component * count + first
            store(logs, offset, fma(minimum(squares, MAX_SQUARED_DISTANCE), -0.5, load(logs, offset, TILE)))


@inline
def _add_outer_products(centred: Array, moments: Array, count: int, width: int, out: Array, start: int) -> None:
    """Add the lower triangle, and a little more, of `centred[:count].T @ moments[:count]`."""
    stride = centred.shape[1]
    for top in range(0, width, GROUP):
        for left in range(0, top + 1, LANES):
            cell = start + top * stride + left
            a, b = load(out, cell, LANES), load(out, cell + stride, LANES)
            c, d = load(out, cell + 2 * stride, LANES), load(out, cell + 3 * stride, LANES)
            for row in range(0, count * stride, stride):
                moment = load(moments, row + left, LANES)
                a, b = fma(moment, at(centred, row + top), a), fma(moment, at(centred, row + top + 1), b)
                c, d = fma(moment, at(centred, row + top + 2), c), fma(moment, at(centred, row + top + 3), d)
            store(out, cell, a)
            store(out, cell + stride, b)
            store(out, cell + 2 * stride, c)
            store(out, cell + 3 * stride, d)


@kernel
def full_moments(
    x: Array, resp: Array, thresholds: Array, means: Array, batch: Array, sums: Array, products: Array
) -> None:
    """Add each component's weighted sums and lower-triangular outer products about its mean.

    A row is skipped where its responsibility is at most the component's threshold. The columns of the outputs are
    padded to a multiple of `LANES`, as are those of `batch`, which is scratch space for two copies of `BATCH` rows.
    """
    (count, width), stride = x.shape, sums.shape[1]
    centred, moments, rows = batch[0], batch[1], np.empty(count + 1, np.int64)
    for component in range(len(means)):
        start, kept = component * resp.shape[1], 0
        for row in range(count):
            store(rows, kept, row)
            kept += at(resp, start + row) > at(thresholds, component)
        for first in range(0, kept, BATCH):
            size = min(BATCH, kept - first)
            for column in range(0, width, LANES):
                mean = load_first(means, component * width + column, width - column, LANES)
                summed = load(sums, component * stride + column, LANES)
                for position in range(size):
                    row = at(rows, first + position)
                    delta = load_first(x, row * width + column, width - column, LANES) - mean
                    moment = delta * at(resp, start + row)
                    store(centred, position * stride + column, delta)
                    store(moments, position * stride + column, moment)
                    summed = summed + moment
                store(sums, component * stride + column, summed)
            _add_outer_products(centred, moments, size, width, products, component * stride * stride)


@kernel
def condition_on_observed(centred: Array, precision: Array, resp: Array, norms: Array, covariance: Array) -> None:
    """Replace each NaN in the `centred` rows by its conditional mean, given the rest of its row.

    The missing values' conditional covariances, weighted by `resp`, are added to `covariance`. `norms` is set to
    `-log(det(2 * pi * C))` for each row's conditional covariance `C`. Only the missing values' part of the precision
    matrix is inverted, so a row with few of them is cheap.
    """
    width = centred.shape[1]
    missing, rhs, swept = np.empty(width, np.int64), np.empty(width), np.empty((width, width))
    for row in range(len(centred)):
        count, norm = 0, 0.0
        for column in range(width):
            if np.isnan(centred[row, column]):
                missing[count], centred[row, column] = column, 0
                count += 1
        for i in range(count):
            rhs[i] = 0
            for column in range(width):
                rhs[i] -= precision[missing[i], column] * centred[row, column]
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
                centred[row, missing[i]] += swept[i, j] * rhs[j]
                covariance[missing[i], missing[j]] += resp[row] * swept[i, j]


@kernel
def add_by_code(codes: Array, table: Array, logs: Array) -> None:
    """Compute `logs += table[:, codes + 1]`."""
    for component in range(len(logs)):
        start, entries = component * logs.shape[1], component * table.shape[1] + 1
        for row in range(len(codes)):
            store(logs, start + row, at(logs, start + row) + at(table, entries + at(codes, row)))


@kernel
def sum_by_code(codes: Array, resp: Array, out: Array) -> None:
    """Compute `out[codes + 1] += resp.T`, adding once for each repeat of a code."""
    components, count = resp.shape
    for row in range(len(codes)):
        start = (at(codes, row) + 1) * components
        for component in range(components):
            store(out, start + component, at(out, start + component) + at(resp, component * count + row))
