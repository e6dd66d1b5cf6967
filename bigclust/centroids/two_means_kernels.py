"""The compiled loop of 2-means, which advances several starts at once.

Two centres divide the rows by a hyperplane, so one dot product assigns a row, and the sum of one side gives both means.
No centre search, bounds or empty clusters are involved.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import inline, kernel
from bigclust.simd.random import weighted_choice
from bigclust.simd.tile import GROUP, TILE, Array, float_products, scratch, stage
from bigclust.simd.vector import LANES, at, bits, convert, fma, load, load_first, lowest_bit, store, total


class _Hyperplanes(NamedTuple):
    """`GROUP` hyperplanes, each of the form `normal . (row - mean) * scale + offset = 0`."""

    normals: Array
    offsets: Array
    sides: Array
    """For each tile and hyperplane, a bit for each row that is on the positive side."""
    sums: Array
    """The weighted sums of `row - mean` over those rows, with the columns padded to `LANES`."""
    weights: Array
    """The weight of those rows for each hyperplane, followed by the weight of all rows."""
    gains: Array


@inline
def _add_row(x: Array, row: int, mean: Array, weight: float, sums: Array, start: int) -> None:
    width = x.shape[1]
    for column in range(0, width, LANES):
        values = convert(load_first(x, row * width + column, width - column, LANES), np.float64)
        offset = start * len(mean) + column
        offsets = values - convert(load(mean, column, LANES), np.float64)
        store(sums, offset, fma(offsets, weight, load(sums, offset, LANES)))


@inline
def _squared_norm(sums: Array, start: int) -> float:
    square = 0.0
    for offset in range(start * sums.shape[1], (start + 1) * sums.shape[1], LANES):
        values = load(sums, offset, LANES)
        square += total(values * values)
    return square


@inline
def _iterate(
    x: Array, rows: Array, masses: Array, mean: Array, scale: float, tiles: Array, planes: _Hyperplanes, limits: Any
) -> None:
    """Take at most `limits[0]` steps, and stop once no hyperplane gains more than `limits[1]`."""
    (normals, offsets, sides, sums, weights, gains), count, width = planes, len(rows), x.shape[1]
    for _ in range(limits[0]):
        for first in range(0, count, TILE):
            products = float_products(tiles[first * _tile_depth(x, mean) :], normals, 0, offsets)
            for start in range(GROUP):
                side, place = bits(products[start] > 0) & ((1 << min(TILE, count - first)) - 1), first // TILE * GROUP
                changed = side ^ at(sides, place + start)
                store(sides, place + start, side)
                while changed:
                    lane, changed = lowest_bit(changed), changed & (changed - 1)
                    weight = at(masses, first + lane) * (2 * (side >> lane & 1) - 1)
                    _add_row(x, at(rows, first + lane), mean, weight, sums, start)
                    store(weights, start, at(weights, start) + weight)
        settled, total_weight = True, at(weights, GROUP)
        for start in range(GROUP):
            mass, square, before = at(weights, start), _squared_norm(sums, start), at(gains, start)
            is_split = square > 0 and 0 < mass < total_weight
            store(gains, start, square * total_weight / (mass * (total_weight - mass)) if is_split else 0.0)
            settled &= at(gains, start) <= before + limits[1]
            if is_split:
                length = np.sqrt(square)
                store(offsets, start, length * (1 / (total_weight - mass) - 1 / mass) * scale / 2)
                for column in range(width):
                    store(normals, start * width + column, at(sums, start * len(mean) + column) / length)
        if settled:
            break


@inline
def _tile_depth(x: Array, mean: Array) -> int:
    """Return the stride of the tiles. Narrow tiles need their padding only while they are being filled."""
    return x.shape[1] if x.shape[1] < LANES else len(mean)


@kernel
def _split(x: Array, weights: Array, rows: Array, uniform: Array, limits: Any, centres: Array) -> float:
    """Fill in the best two `centres` for one cluster, and return the inertia that they save.

    There is one start for each number in `uniform`. Its hyperplane is normal to the line from the mean to a drawn row.
    Even starts cut at the mean, and odd ones halfway to the row, which separates far rows.
    """
    count, width = len(rows), x.shape[1]
    mean = np.zeros(-(-width // LANES) * LANES, x.dtype)
    masses, costs, added, total_weight = np.empty(count), np.empty(count), np.zeros((1, len(mean))), 0.0
    for column in range(width):
        mean[column] = x[rows[0], column]
    for position in range(count):
        masses[position] = weights[rows[position]] if len(weights) else 1.0
        _add_row(x, rows[position], mean, masses[position], added, 0)
        total_weight += masses[position]
    for column in range(width):
        mean[column] += added[0, column] / total_weight
        centres[0, column] = centres[1, column] = mean[column]
    cost, max_square, best = 0.0, 0.0, 0.0
    for position in range(count):
        square = squared_distance(x, rows[position], mean, 0)
        costs[position], cost, max_square = (
            square * masses[position],
            cost + square * masses[position],
            max(max_square, square),
        )
    if not cost:
        return best
    scale, tiles = max_square**-0.5, scratch(((count + TILE) * _tile_depth(x, mean)) + len(mean) * TILE)
    for first in range(0, count, TILE):
        stage(x, rows, first, mean, x.dtype.type(scale), tiles[first * _tile_depth(x, mean) :])
    for first in range(0, len(uniform), GROUP):
        normals, offsets = np.empty((GROUP, width), np.float32), np.empty(GROUP, np.float32)
        for start in range(GROUP):
            turn = min(first + start, len(uniform) - 1)
            row = rows[weighted_choice(costs, uniform[turn] * cost)[0]]
            offsets[start] = -0.5 * (turn % 2) * squared_distance(x, row, mean, 0) / max_square
            for column in range(width):
                normals[start, column] = (x[row, column] - mean[column]) * scale
        sums, totals = np.zeros((GROUP, len(mean))), np.zeros((2, GROUP + 1))
        sides = np.zeros((count // TILE + 1) * GROUP, np.int64)
        totals[0, GROUP] = total_weight
        planes = _Hyperplanes(normals, offsets, sides, sums, totals[0], totals[1])
        _iterate(x, rows, masses, mean, scale, tiles, planes, (limits[0], limits[1] * cost))
        for start in range(GROUP):
            if planes.gains[start] > best:
                best = planes.gains[start]
                for column in range(width):
                    centres[0, column] = mean[column] + sums[start, column] / (planes.weights[start] - total_weight)
                    centres[1, column] = mean[column] + sums[start, column] / planes.weights[start]
    return best


@kernel
def split_each(
    x: Array, weights: Array, members: Array, starts: Array, uniform: Array, limits: Any, gains: Array, centres: Array
) -> None:
    """Fill in `gains` and `centres`. Cluster i has the rows `members[starts[i] : starts[i + 1]]`."""
    for cluster in range(len(gains)):
        rows = members[starts[cluster] : starts[cluster + 1]]
        gains[cluster] = _split(x, weights, rows, uniform[cluster], limits, centres[cluster])
