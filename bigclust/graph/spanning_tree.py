"""Prim's minimum spanning tree of points, in memory that is linear in their number.

Each point that joins the tree is screened against all the points outside it (see `simd.screen`). Exact distances are
computed only where they might improve a point's best edge.
"""

from typing import NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import inline, kernel
from bigclust.simd.screen import TINY, UP, Panel, group_scores, make_panel, open_tile, rechecks_allowed
from bigclust.simd.tile import GROUP, TILE, Array, scratch
from bigclust.simd.tiled_points import first_least
from bigclust.simd.vector import at, bits, load, lowest_bit, store

_FEWEST_STEPS = 64  # At least so many points join between two rebuilds of the tiles. Simply chosen.


class _PrimState(NamedTuple):
    spreads: Array
    cores: Array
    values: Array
    """The value of each point's best edge to the tree."""
    sources: Array
    order: Array
    """The points, in the order in which they join the tree."""


class _OutsideTiles(NamedTuple):
    """The points that were outside the tree when the tiles were last built, with the results of `open_tile`."""

    rows: Array
    tiles: Array
    bases: Array
    steps: Array
    margins: Array
    limits: Array
    """For each point, the lower bound above which a new edge cannot improve its value."""
    values: Array
    """Each point's value, which becomes infinite once it has joined."""
    minima: Array
    """The smallest value in each tile."""
    live: Array
    """For each tile, a bit for each point whose value can still fall."""


def spanning_tree(points: Array, spreads: Array, cores: Array) -> tuple[Array, Array, Array]:
    """Return the sources, targets and values of the tree's edges, in the order in which they join it from point 0.

    An edge's value is the squared distance between its ends plus both their `spreads`, or either end's entry in `cores`
    if that is larger. With squared core distances, this is the squared mutual reachability distance. Ties go to the
    lowest point, and then to its earliest source.
    """
    count = len(points)
    panel = make_panel(np.concatenate([points, points[[0] * (GROUP - 1)]]))  # Padding lets any point start a group.
    tree = _PrimState(spreads, cores, np.full(count, np.inf), np.zeros(count, np.int64), np.zeros(count, np.int64))
    outside, size, coarse = np.arange(1, count, dtype=np.int32), 1, panel.words.size > 0
    while size < count:
        # Rebuilding the tiles without the points that have joined is costly, so it is done only now and then.
        stop = min(size + max(len(outside) // 4, _FEWEST_STEPS), count)
        size = _grow(panel, outside, coarse, rechecks_allowed(*points.shape), tree, size, stop)
        outside, coarse = np.delete(np.arange(count, dtype=np.int32), tree.order[:size]), coarse and size == stop
    return tree.sources[tree.order[1:]], tree.order[1:], tree.values[tree.order[1:]]


@inline
def _set_value(outside: _OutsideTiles, place: int, value: float, tree: _PrimState, to_screen: float) -> None:
    row, tile, lane = at(outside.rows, place), place // TILE, place % TILE
    store(outside.values, place, value)
    store(outside.limits, place, (value - at(tree.spreads, row)) * to_screen * UP + TINY)
    store(outside.minima, tile, min(at(outside.minima, tile), value))
    store(outside.live, tile, at(outside.live, tile) & ~(1 << lane) | np.int64(value > at(tree.cores, row)) << lane)


@inline
def _relax_edges(point: int, outside: _OutsideTiles, panel: Panel, coarse: bool, tree: _PrimState) -> int:
    """Update the best edges with those from a new `point`, and return how many exact distances improved nothing."""
    x, to_screen, wasted = panel.points, np.float64(panel.scale) ** 2, 0
    spread, core, depth = at(tree.spreads, point), at(tree.cores, point), _depth(panel, coarse)
    extra = np.float32(spread * to_screen / UP)
    for tile in range(len(outside.live)):
        pending = at(outside.live, tile)
        if not pending:
            continue
        first, own = tile * TILE, outside.tiles[tile * TILE * depth :]
        step, margin = load(outside.steps, first, TILE), load(outside.margins, first, TILE)
        score = group_scores(own, own, panel, point, coarse, step, margin)[0]
        pending &= ~bits(score + load(outside.bases, first, TILE) + extra > load(outside.limits, first, TILE))
        pending &= bits(load(outside.values, first, TILE) > core) if pending else 0
        while pending:
            place, pending = first + lowest_bit(pending), pending & (pending - 1)
            row = at(outside.rows, place)
            value = max(
                squared_distance(x, row, x, point) + (at(tree.spreads, row) + spread), at(tree.cores, row), core
            )
            if value < at(outside.values, place):
                _set_value(outside, place, value, tree, to_screen)
                store(tree.values, row, value)
                store(tree.sources, row, point)
            else:
                wasted += 1
    return wasted


@inline
def _pop_nearest(outside: _OutsideTiles) -> int:
    tile = first_least(outside.minima)
    values = outside.values[tile * TILE : (tile + 1) * TILE]
    lane = first_least(values)
    store(values, lane, np.inf)
    store(outside.minima, tile, at(values, first_least(values)))
    store(outside.live, tile, at(outside.live, tile) & ~(1 << lane))
    return at(outside.rows, tile * TILE + lane)


@inline
def _depth(panel: Panel, coarse: bool) -> int:
    return panel.words.shape[1] if coarse else panel.floats.shape[1]


@kernel
def _grow(panel: Panel, rows: Array, coarse: bool, allowance: float, tree: _PrimState, size: int, stop: int) -> int:
    """Grow the tree from `size` points to `stop`, and return the size reached.

    It stops early if the 8-bit screen leaves too many distances to compute.
    """
    count, depth, spare = -(-len(rows) // TILE), _depth(panel, coarse), scratch(len(panel.origin) * TILE)
    terms = scratch(count * TILE), scratch(count * TILE), scratch(count * TILE), scratch(count * TILE)
    marks = np.full(count * TILE, np.inf), np.full(count, np.inf), np.zeros(count, np.int64)
    outside = _OutsideTiles(rows, scratch(count * depth * TILE + len(spare)), *(terms + marks))
    for first in range(0, len(rows), TILE):
        own = outside.tiles[first * depth :]
        _, base, step, margin = open_tile(panel.points, rows, first, panel, coarse, spare if coarse else own, own)
        store(outside.bases, first, base)
        store(outside.steps, first, step)
        store(outside.margins, first, margin)
    for place in range(len(rows)):
        _set_value(outside, place, tree.values[rows[place]], tree, np.float64(panel.scale) ** 2)
    credit = _FEWEST_STEPS * allowance
    while size < stop and (credit > 0 or not coarse):
        credit += allowance - _relax_edges(tree.order[size - 1], outside, panel, coarse, tree)
        tree.order[size], size = _pop_nearest(outside), size + 1
    return size
