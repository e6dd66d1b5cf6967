"""Scans cells for the nearest points of the rows that probe them. The results are exact.

Unlike in `simd.screen`, the points are in the tiles, and a few rows at a time meet all of a cell's tiles. Both are
centred on the cell, which keeps the 8-bit bounds tight. A row then measures the points in the order of their lower
bounds, so it measures few that it does not keep.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.heap import offer
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.screen import INFINITY, TINY, UP, Panel, score_base, screen_limit
from bigclust.simd.tile import GROUP, ROUNDER, TILE, Array, aligned, byte_products, float_products, padded, scratch
from bigclust.simd.vector import (
    HAS_BYTE_DOT,
    LANES,
    absolute,
    at,
    bits,
    convert,
    fma,
    least,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
)

_BYTE_COLUMNS = range(2 * LANES, 2**15)  # Fewer gain nothing from 8 bits, and more could overflow an int32.
_HUGE = np.float32(1e37)
_BASE, _STEP, _ERROR, _NORM, _N_TERMS = range(5)


class TiledCells(NamedTuple):
    """Points that are sorted by cell, and packed for the scan."""

    points: Array
    starts: Array
    """The first point of each cell, followed by the number of points."""
    origins: Array
    first_tiles: Array
    tiles: Array
    terms: Array
    """For each tile, its points' `score_base`, quantisation steps, quantisation errors and norms."""
    depth: int
    """The words that a point takes. If they are fewer than its columns, each holds four bytes."""
    panel: Panel
    """Only its scale and its allowance for rounding are used."""

    @staticmethod
    def of(points: Array, sizes: Array, origins: Array, panel: Panel) -> "TiledCells":
        """Pack consecutive cells of these `sizes`, each centred on its row of `origins`."""
        width, first_tiles = points.shape[1], np.append(0, np.cumsum(-(-sizes // TILE)))
        depth = padded(width, 4 * LANES) // 4 if HAS_BYTE_DOT and width in _BYTE_COLUMNS else width
        tiles, terms = (aligned(first_tiles[-1] * count * TILE, dtype=np.float32) for count in (depth, _N_TERMS))
        starts, origins = np.append(0, np.cumsum(sizes)), frozen(origins[:, :width])
        _fill_tiles(cells := TiledCells(frozen(points), starts, origins, first_tiles, tiles, terms, depth, panel))
        return cells

    @staticmethod
    def evenly(points: Array, most: int, panel: Panel) -> "TiledCells":
        """Pack points in cells of at most `most`, which are all centred on the panel's origin."""
        sizes = np.diff(np.append(np.arange(0, len(points), most), len(points)))
        return TiledCells.of(points, sizes, np.tile(panel.origin, (len(sizes), 1)), panel)

    def with_penalties(self, penalties: Array) -> "TiledCells":
        """Raise the bounds of the points of a single cell, for squared distances to which `penalties` are added."""
        terms, scaled = self.terms.copy(), penalties * float(self.panel.scale) ** 2 * (1 - self.panel.rounding)
        bases = terms.reshape(-1, _N_TERMS, TILE)[:, _BASE]
        bases += np.resize(scaled, bases.shape).astype(np.float32)
        return self._replace(terms=terms)


class Group(NamedTuple):
    """The working memory for `GROUP` rows."""

    centred: Array
    floats: Array
    words: Array
    word_starts: Array
    terms: Array
    bounds: Array
    """Each row's lower bounds on its squared distances to the points of one cell."""


@kernel
def new_group(cells: TiledCells) -> Group:
    most = np.max(cells.first_tiles[1:] - cells.first_tiles[:-1]) + 1
    return Group(
        scratch(cells.points.shape[1] + 4 * LANES),
        np.zeros((GROUP, cells.depth), np.float32),
        np.zeros((GROUP, cells.depth), np.int32),
        np.zeros(GROUP, np.int32),
        np.zeros((GROUP + 1, _N_TERMS), np.float32),
        scratch(GROUP * most * TILE)[: GROUP * most * TILE].reshape(GROUP, most * TILE),
    )


@inline
def _is_coarse(cells: TiledCells) -> bool:
    return cells.depth < cells.points.shape[1]


@inline
def _pack(x: Array, row: int, ahead: int, cells: TiledCells, cell: int, group: Group, member: int) -> None:
    """Centre, scale and perhaps quantise a row, as a member of the group. The row `ahead` is fetched meanwhile."""
    width, centred, squares = x.shape[1], group.centred, splat(np.float32(0), LANES)
    peaks = splat(TINY, LANES)
    for column in range(0, 4 * cells.depth if _is_coarse(cells) else width, LANES):
        prefetch(x, ahead * width + column)
        own = load_first(x, row * width + column, width - column, LANES)
        origin = load_first(cells.origins, cell * width + column, width - column, LANES)
        values = convert((own - origin) * cells.panel.scale, np.float32)
        squares, peaks = fma(values, values, squares), maximum(absolute(values), peaks)
        store(centred, column, values)
    step, error = np.float32(1), np.float32(0)
    if _is_coarse(cells):
        step, errors = -least(0 - peaks) / np.float32(127), splat(np.float32(0), LANES)
        sums, per_step = errors, np.float32(1) / step
        for word in range(0, cells.depth, LANES):
            four = splat(np.int32(0), LANES)
            for byte in range(4):
                values = load(centred, 4 * word + byte * LANES, LANES)
                rounded = fma(values, per_step, ROUNDER)
                residual = fma(ROUNDER - rounded, step, values)
                errors, sums = fma(residual, residual, errors), sums + (rounded - ROUNDER)
                four = four | (((reinterpret(rounded, np.int32) + 128) & 255) << (8 * byte))
            store(group.words, member * cells.depth + word, four)
        error = np.sqrt(total(errors)) * UP
        store(group.word_starts, member, -128 * np.int32(total(sums)))
    else:
        for column in range(width):
            store(group.floats, member * width + column, at(centred, column))
    square = total(squares)
    for term, value in enumerate((np.float32(score_base(square, cells.panel)), step, error, np.sqrt(square) * UP)):
        store(group.terms, member * _N_TERMS + term, value)


@kernel
def _fill_tiles(cells: TiledCells) -> None:
    """The last point of a cell fills any spare lanes."""
    group, depth, words = new_group(cells), cells.depth, cells.tiles.view(np.int32)
    for cell in range(len(cells.origins)):
        for place in range((cells.first_tiles[cell + 1] - cells.first_tiles[cell]) * TILE):
            point = min(cells.starts[cell] + place, cells.starts[cell + 1] - 1)
            tile, lane = cells.first_tiles[cell] + place // TILE, place % TILE
            _pack(cells.points, point, point + 2, cells, cell, group, 0)
            for word in range(depth):
                if _is_coarse(cells):  # The tiles' bytes are unsigned.
                    store(words, (tile * depth + word) * TILE + lane, at(group.words, word) ^ -0x7F7F7F80)
                else:
                    store(cells.tiles, (tile * depth + word) * TILE + lane, at(group.floats, word))
            for term in range(_N_TERMS):
                store(cells.terms, (tile * _N_TERMS + term) * TILE + lane, at(group.terms, term))


@inline
def _store_bounds(product: Any, cells: TiledCells, tile: int, group: Group, member: int, place: int) -> None:
    own, theirs = member * _N_TERMS, tile * _N_TERMS * TILE
    steps = load(cells.terms, theirs + _STEP * TILE, TILE) * (-2 * at(group.terms, own + _STEP))
    error, norm = at(group.terms, own + _ERROR), at(group.terms, own + _NORM)
    bounds = fma(product, steps, load(cells.terms, theirs + _BASE * TILE, TILE) + at(group.terms, own + _BASE))
    bounds = fma(load(cells.terms, theirs + _NORM * TILE, TILE), np.float32(-2.01) * error, bounds)
    bounds = fma(load(cells.terms, theirs + _ERROR * TILE, TILE), np.float32(-2.01) * (norm + error), bounds)
    # An overflow gives NaN, which must rule nothing out.
    store(group.bounds, member * group.bounds.shape[1] + place, minimum(maximum(bounds, -_HUGE), _HUGE))


@inline
def bound_group(x: Array, rows: Array, first: int, cells: TiledCells, cell: int, group: Group) -> None:
    """Fill `group.bounds` for the rows from `rows[first]` on, against one cell."""
    last, first_tile = len(rows) - 1, at(cells.first_tiles, cell)
    for member in range(GROUP):
        row, ahead = at(rows, min(first + member, last)), at(rows, min(first + member + GROUP, last))
        _pack(x, row, ahead, cells, cell, group, member)
    for tile in range(first_tile, at(cells.first_tiles, cell + 1)):
        own, place = cells.tiles[tile * cells.depth * TILE :], (tile - first_tile) * TILE
        if _is_coarse(cells):
            for member, whole in enumerate(byte_products(own, group.words, 0, group.word_starts)):
                _store_bounds(convert(whole, np.float32), cells, tile, group, member, place)
        else:
            for member, product in enumerate(float_products(own, group.floats, 0, group.terms[GROUP])):
                _store_bounds(product, cells, tile, group, member, place)
    for member in range(GROUP):
        end = member * group.bounds.shape[1] + at(cells.starts, cell + 1) - at(cells.starts, cell)
        store(group.bounds, end, splat(INFINITY, TILE))


@inline
def least_bound(group: Group, member: int, count: int) -> np.float32:
    """Return the least of a member's first `count` bounds."""
    minima, first = splat(INFINITY, TILE), member * group.bounds.shape[1]
    for place in range(first, first + count, TILE):
        minima = minimum(load(group.bounds, place, TILE), minima)
    return least(minima)


@inline
def take_bound(group: Group, member: int, bound: np.float32) -> int:
    """Remove the first of a member's bounds that equals `bound`, and return its place."""
    first = place = member * group.bounds.shape[1]
    while not bits(load(group.bounds, place, TILE) == bound):
        place += TILE
    place += lowest_bit(bits(load(group.bounds, place, TILE) == bound))
    store(group.bounds, place, INFINITY)
    return place - first


@kernel
def scan(x: Array, rows: Array, spans: Array, cells: TiledCells, names: Array, squares: Array, indices: Array) -> None:
    """Offer the points of each cell, under `names`, to the heaps of the rows that probe it.

    Those rows are `rows[spans[cell, 0] : spans[cell, 1]]`. Equal points must come in the order of their names.
    """
    group, k = new_group(cells), squares.shape[1]
    for cell in range(len(spans)):
        own, start = rows[spans[cell, 0] : spans[cell, 1]], cells.starts[cell]
        count = cells.starts[cell + 1] - start
        for first in range(0, len(own) if count else 0, GROUP):
            for row in own[first : first + GROUP]:
                prefetch(squares, row * k)
                prefetch(indices, row * k)
            bound_group(x, own, first, cells, cell, group)
            for member, row in enumerate(own[first : first + GROUP]):
                bound = least_bound(group, member, count)
                # No point can displace k earlier ones at distance 0.
                while at(squares, row * k) and bound <= min(screen_limit(at(squares, row * k), cells.panel), _HUGE):
                    point = start + take_bound(group, member, bound)
                    offer(squares, indices, row, squared_distance(x, row, cells.points, point), at(names, point))
                    bound = least_bound(group, member, count)
