"""Prim's minimum spanning tree with no matrix, on the screen.

Each point that joins the tree meets all those outside it, and is measured only against those that it may bring nearer.
"""

from typing import NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import inline, kernel
from bigclust.simd.screen import TINY, UP, Panel, byte_scores, make_panel, open_tile, rechecks_allowed
from bigclust.simd.tile import GROUP, TILE, Array, float_products, scratch
from bigclust.simd.tiled_points import first_least
from bigclust.simd.vector import at, bits, load, lowest_bit, store

_FEWEST_STEPS = 64


class _Growth(NamedTuple):
    spreads: Array
    cores: Array
    values: Array
    """Of each point's best edge to the tree."""
    sources: Array
    order: Array
    """In which the points join."""


class _Outside(NamedTuple):
    """Points that were outside the tree when they were staged, and what `open_tile` gave for them."""

    rows: Array
    tiles: Array
    bases: Array
    steps: Array
    margins: Array
    limits: Array
    """What a screened distance must not pass, to lower a point's value."""
    values: Array
    """Infinite once a point has joined."""
    lows: Array
    """The least value in each tile."""
    live: Array
    """For each tile, a bit for each point whose value can still fall."""


def spanning_tree(points: Array, spreads: Array, cores: Array) -> tuple[Array, Array, Array]:
    """The ends and values of the edges, in the order in which they join the tree that grows from point 0.

    An edge's value is the greatest of its ends' `cores` and their squared distance plus both `spreads`.
    Ties go to the lowest point, and to its earliest source.
    """
    count = len(points)
    panel = make_panel(np.concatenate([points, points[[0] * (GROUP - 1)]]))  # So that any point can head a group.
    tree = _Growth(spreads, cores, np.full(count, np.inf), np.zeros(count, np.int64), np.zeros(count, np.int64))
    outside, size, coarse = np.arange(1, count, dtype=np.int32), 1, panel.words.size > 0
    while size < count:
        # Points that have joined are dropped from the tiles only now and then.
        stop = min(size + max(len(outside) // 4, _FEWEST_STEPS), count)
        size = _grow(panel, outside, coarse, rechecks_allowed(*points.shape), tree, size, stop)
        outside, coarse = np.delete(np.arange(count, dtype=np.int32), tree.order[:size]), coarse and size == stop
    return tree.sources[tree.order[1:]], tree.order[1:], tree.values[tree.order[1:]]


@inline
def _lower(outside: _Outside, place: int, value: float, tree: _Growth, to_screen: float) -> None:
    row, tile, lane = at(outside.rows, place), place // TILE, place % TILE
    store(outside.values, place, value)
    store(outside.limits, place, (value - at(tree.spreads, row)) * to_screen * UP + TINY)
    store(outside.lows, tile, min(at(outside.lows, tile), value))
    store(outside.live, tile, at(outside.live, tile) & ~(1 << lane) | np.int64(value > at(tree.cores, row)) << lane)


@inline
def _meet(point: int, outside: _Outside, panel: Panel, coarse: bool, tree: _Growth) -> int:
    """Returns how many points were measured in vain."""
    x, to_screen, wasted = panel.points, np.float64(panel.scale) ** 2, 0
    spread, core, depth = at(tree.spreads, point), at(tree.cores, point), _depth(panel, coarse)
    extra = np.float32(spread * to_screen / UP)
    for tile in range(len(outside.live)):
        pending = at(outside.live, tile)
        if not pending:
            continue
        first, own = tile * TILE, outside.tiles[tile * TILE * depth :]
        if coarse:
            step, margin = load(outside.steps, first, TILE), load(outside.margins, first, TILE)
            score = byte_scores(own, panel, point, step, margin)[0]
        else:
            score = float_products(own, panel.floats, point, panel.offsets)[0]
        pending &= ~bits(score + load(outside.bases, first, TILE) + extra > load(outside.limits, first, TILE))
        pending &= bits(load(outside.values, first, TILE) > core) if pending else 0
        while pending:
            place, pending = first + lowest_bit(pending), pending & (pending - 1)
            row = at(outside.rows, place)
            value = max(
                squared_distance(x, row, x, point) + (at(tree.spreads, row) + spread), at(tree.cores, row), core
            )
            if value < at(outside.values, place):
                _lower(outside, place, value, tree, to_screen)
                store(tree.values, row, value)
                store(tree.sources, row, point)
            else:
                wasted += 1
    return wasted


@inline
def _take_nearest(outside: _Outside) -> int:
    tile = first_least(outside.lows)
    values = outside.values[tile * TILE : (tile + 1) * TILE]
    lane = first_least(values)
    store(values, lane, np.inf)
    store(outside.lows, tile, at(values, first_least(values)))
    store(outside.live, tile, at(outside.live, tile) & ~(1 << lane))
    return at(outside.rows, tile * TILE + lane)


@inline
def _depth(panel: Panel, coarse: bool) -> int:
    return panel.words.shape[1] if coarse else panel.floats.shape[1]


@kernel
def _grow(panel: Panel, rows: Array, coarse: bool, allowance: float, tree: _Growth, size: int, stop: int) -> int:
    """From `size` points to `stop`, unless a `coarse` screen leaves too much to measure. Returns the size reached."""
    count, depth, spare = -(-len(rows) // TILE), _depth(panel, coarse), scratch(len(panel.origin) * TILE)
    terms = scratch(count * TILE), scratch(count * TILE), scratch(count * TILE), scratch(count * TILE)
    marks = np.full(count * TILE, np.inf), np.full(count, np.inf), np.zeros(count, np.int64)
    outside = _Outside(rows, scratch(count * depth * TILE + len(spare)), *(terms + marks))
    for first in range(0, len(rows), TILE):
        own = outside.tiles[first * depth :]
        _, base, step, margin = open_tile(panel.points, rows, first, panel, coarse, spare if coarse else own, own)
        store(outside.bases, first, base)
        store(outside.steps, first, step)
        store(outside.margins, first, margin)
    for place in range(len(rows)):
        _lower(outside, place, tree.values[rows[place]], tree, np.float64(panel.scale) ** 2)
    credit = _FEWEST_STEPS * allowance
    while size < stop and (credit > 0 or not coarse):
        credit += allowance - _meet(tree.order[size - 1], outside, panel, coarse, tree)
        tree.order[size], size = _take_nearest(outside), size + 1
    return size
