"""Points stored as tiles, for algorithms that compare one point after another with all of them.

Distances are computed by direct differences in float64.
"""

from typing import Any

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import TILE, Array
from bigclust.simd.vector import at, bits, convert, fma, load, splat, store, where


@kernel
def as_tiles(x: Array) -> Array:
    """Rearrange rows so that `tiles[i // TILE, :, i % TILE]` is row i. The last tile is padded with zeros."""
    count, width = x.shape
    tiles = np.zeros((-(-count // TILE), width, TILE), x.dtype)
    for row in range(count):
        for column in range(width):
            store(tiles, (row // TILE * width + column) * TILE + row % TILE, at(x, row * width + column))
    return tiles


@inline
def fetch(tiles: Array, row: int, point: Array) -> None:
    """Copy one row out of `tiles` into `point`."""
    for column in range(len(point)):
        store(point, column, at(tiles, (row // TILE * len(point) + column) * TILE + row % TILE))


@inline
def squares_to(tiles: Array, first: int, point: Array) -> Any:
    """Return the squared distances from `point` to the tile that starts at row `first`."""
    sums = splat(0.0, TILE)
    for column in range(len(point)):
        differences = convert(load(tiles, first * len(point) + column * TILE, TILE), np.float64) - at(point, column)
        sums = fma(differences, differences, sums)
    return sums


@inline
def observed_squares_to(tiles: Array, first: int, points: Array, point: int, has_missing: bool) -> Any:
    """Do as `squares_to` for `points[point]`, skipping the columns in which a row has no value."""
    sums, width = splat(0.0, TILE), points.shape[1]
    for column in range(width):
        values = convert(load(tiles, first * width + column * TILE, TILE), np.float64)
        differences = values - at(points, point * width + column)
        added = fma(differences, differences, sums)
        sums = where(values == values, added, sums) if has_missing else added
    return sums


@inline
def first_least(values: Array) -> int:
    """Return the position of the first minimum, as `np.argmin` does."""
    place, least = 0, np.inf
    for first in range(0, len(values), TILE):
        if first + TILE > len(values) or bits(load(values, first, TILE) < least):
            for position in range(first, min(first + TILE, len(values))):
                if at(values, position) < least:
                    place, least = position, at(values, position)
    return place
