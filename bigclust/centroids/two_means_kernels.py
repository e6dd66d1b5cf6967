"""Lloyd steps for two centres, from several starts at once. A row's side of the plane between them is one product."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import inline, kernel
from bigclust.simd.random import weighted_choice
from bigclust.simd.tile import GROUP, TILE, Array, float_products, scratch, stage
from bigclust.simd.vector import LANES, at, bits, convert, fma, load, load_first, lowest_bit, store, total


class _Planes(NamedTuple):
    """`GROUP` of them: `normal . (row - mean) * scale + offset = 0`."""

    normals: Array
    offsets: Array
    sides: Array
    """For each tile and plane, a bit for each row on its positive side."""
    sums: Array
    """Of those rows about the mean, with the columns padded to `LANES`."""
    weights: Array
    """Of those rows, and then of all."""
    gains: Array


@inline
def _move(x: Array, row: int, mean: Array, weight: float, sums: Array, start: int) -> None:
    width = x.shape[1]
    for column in range(0, width, LANES):
        values = convert(load_first(x, row * width + column, width - column, LANES), np.float64)
        offset = start * len(mean) + column
        gaps = values - convert(load(mean, column, LANES), np.float64)
        store(sums, offset, fma(gaps, weight, load(sums, offset, LANES)))


@inline
def _square(sums: Array, start: int) -> float:
    square = 0.0
    for offset in range(start * sums.shape[1], (start + 1) * sums.shape[1], LANES):
        values = load(sums, offset, LANES)
        square += total(values * values)
    return square


@inline
def _settle(
    x: Array, rows: Array, masses: Array, mean: Array, scale: float, tiles: Array, planes: _Planes, limits: Any
) -> None:
    """Until no plane gains more than `limits[1]`, or for `limits[0]` steps."""
    (normals, offsets, sides, sums, weights, gains), count, width = planes, len(rows), x.shape[1]
    for _ in range(limits[0]):
        for first in range(0, count, TILE):
            products = float_products(tiles[first * _depth(x, mean) :], normals, 0, offsets)
            for start in range(GROUP):
                side, place = bits(products[start] > 0) & ((1 << min(TILE, count - first)) - 1), first // TILE * GROUP
                changed = side ^ at(sides, place + start)
                store(sides, place + start, side)
                while changed:
                    lane, changed = lowest_bit(changed), changed & (changed - 1)
                    weight = at(masses, first + lane) * (2 * (side >> lane & 1) - 1)
                    _move(x, at(rows, first + lane), mean, weight, sums, start)
                    store(weights, start, at(weights, start) + weight)
        settled, whole = True, at(weights, GROUP)
        for start in range(GROUP):
            mass, square, before = at(weights, start), _square(sums, start), at(gains, start)
            is_split = square > 0 and 0 < mass < whole
            store(gains, start, square * whole / (mass * (whole - mass)) if is_split else 0.0)
            settled &= at(gains, start) <= before + limits[1]
            if is_split:
                length = np.sqrt(square)
                store(offsets, start, length * (1 / (whole - mass) - 1 / mass) * scale / 2)
                for column in range(width):
                    store(normals, start * width + column, at(sums, start * len(mean) + column) / length)
        if settled:
            break


@inline
def _depth(x: Array, mean: Array) -> int:
    """A narrow tile's padding is needed only while it is staged."""
    return x.shape[1] if x.shape[1] < LANES else len(mean)


@kernel
def halve(
    x: Array, weights: Array, rows: Array, luck: Array, max_steps: int, min_share: float, centres: Array
) -> float:
    """Fill in the best two `centres` from a start for each of `luck`, and return the cost that they save.

    Each start faces a row drawn by cost. Planes pass through the mean, or else halfway, to cut off far rows.
    """
    count, width = len(rows), x.shape[1]
    mean = np.zeros(-(-width // LANES) * LANES, x.dtype)
    masses, costs, added, whole = np.empty(count), np.empty(count), np.zeros((1, len(mean))), 0.0
    for column in range(width):
        mean[column] = x[rows[0], column]
    for position in range(count):
        masses[position] = weights[rows[position]] if len(weights) else 1.0
        _move(x, rows[position], mean, masses[position], added, 0)
        whole += masses[position]
    for column in range(width):
        mean[column] += added[0, column] / whole
        centres[0, column] = centres[1, column] = mean[column]
    cost, reach, best = 0.0, 0.0, 0.0
    for position in range(count):
        square = squared_distance(x, rows[position], mean, 0)
        costs[position], cost, reach = square * masses[position], cost + square * masses[position], max(reach, square)
    if not cost:
        return best
    scale, tiles = reach**-0.5, scratch(((count + TILE) * _depth(x, mean)) + len(mean) * TILE)
    for first in range(0, count, TILE):
        stage(x, rows, first, mean, x.dtype.type(scale), tiles[first * _depth(x, mean) :])
    for first in range(0, len(luck), GROUP):
        normals, offsets = np.empty((GROUP, width), np.float32), np.empty(GROUP, np.float32)
        for start in range(GROUP):
            turn = min(first + start, len(luck) - 1)
            row = rows[weighted_choice(costs, luck[turn] * cost)[0]]
            offsets[start] = -0.5 * (turn % 2) * squared_distance(x, row, mean, 0) / reach
            for column in range(width):
                normals[start, column] = (x[row, column] - mean[column]) * scale
        sums, tallies = np.zeros((GROUP, len(mean))), np.zeros((2, GROUP + 1))
        sides = np.zeros((count // TILE + 1) * GROUP, np.int64)
        tallies[0, GROUP] = whole
        planes = _Planes(normals, offsets, sides, sums, tallies[0], tallies[1])
        _settle(x, rows, masses, mean, scale, tiles, planes, (max_steps, min_share * cost))
        for start in range(GROUP):
            if planes.gains[start] > best:
                best = planes.gains[start]
                for column in range(width):
                    centres[0, column] = mean[column] + sums[start, column] / (planes.weights[start] - whole)
                    centres[1, column] = mean[column] + sums[start, column] / planes.weights[start]
    return best
