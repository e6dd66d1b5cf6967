"""The exact k nearest points of each row, on the screen.

A tile meets the points a group at a time, and sets aside each group in which some row may have a neighbour. Those
groups also lower a bound on each row's k-th distance, all in vectors, so that most of them are ruled out after all by
the time that they would be measured.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.heap import offer
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.screen import INFINITY, TINY, UP, Panel, byte_scores, open_tile, rechecks_allowed
from bigclust.simd.tile import (
    ALL_LANES,
    GROUP,
    TILE,
    Array,
    float_products,
    scratch,
)
from bigclust.simd.vector import at, bits, fma, load, lowest_bit, maximum, minimum, splat, store

_SPAN_CELLS = 2**20  # Points that every tile meets before the next ones, so that they stay in cache.
_SHELF = 256  # Groups set aside before they are measured.
_LONGEST_LADDER = 64  # For a larger k, the bound costs more than it saves.


class _Heaps(NamedTuple):
    squares: Array
    indices: Array
    first_index: int


def improve(x: Array, rows: Array, panel: Panel, first_index: int, squares: Array, indices: Array) -> None:
    """Offer the panel's points, numbered from `first_index`, to the heaps of `rows`, which hold only lower numbers."""
    count, width = len(panel.floats), x.shape[1]
    span = GROUP * max(_SHELF, _SPAN_CELLS // (GROUP * width))
    for first in range(0, count, span):
        last = min(first + span, count)
        allowance = rechecks_allowed(last - first, width)
        _improve(frozen(x), rows, panel, first, last, allowance, _Heaps(squares, indices, first_index))


@inline
def _limits(rows: Array, panel: Panel, heaps: _Heaps, lanes: Array) -> Any:
    """What a point's screened distance must not pass. Nothing beats k earlier points at distance 0."""
    to_screen = np.float64(panel.scale) ** 2
    for lane in range(TILE):
        square = at(heaps.squares, at(rows, lane) * heaps.squares.shape[1]) if lane < len(rows) else 0.0
        store(lanes, lane, np.float32(square * to_screen) * UP + TINY if square else -INFINITY)
    return load(lanes, 0, TILE)


@inline
def _climb(ladder: Array, rungs: int, bound: Any) -> Any:
    """Insert `bound` among the least so far, which ascend in each lane. Returns the last of them."""
    bound = kept = minimum(bound, INFINITY)
    for rung in range(rungs):
        held = load(ladder, rung * TILE, TILE)
        kept, bound = minimum(bound, held), maximum(bound, held)
        store(ladder, rung * TILE, kept)
    return kept


@inline
def _measure(x: Array, rows: Array, panel: Panel, scores: Array, groups: Array, limit: Any, heaps: _Heaps) -> int:
    """Offer every point of `groups` that `limit` does not rule out. Returns how many were not taken."""
    live, wasted = (1 << min(TILE, len(rows))) - 1, 0
    for place in range(GROUP * len(groups)):
        pending = live & ~bits(load(scores, place * TILE, TILE) > limit)
        point = at(groups, place // GROUP) + place % GROUP
        while pending and point < len(panel.points):
            row = at(rows, lowest_bit(pending))
            pending &= pending - 1
            square = squared_distance(x, row, panel.points, point)
            wasted += not offer(heaps.squares, heaps.indices, row, square, heaps.first_index + point)
    return wasted


@kernel
def _improve(x: Array, rows: Array, panel: Panel, start: int, stop: int, allowance: float, heaps: _Heaps) -> None:
    words, k = panel.words.shape[1], heaps.squares.shape[1]
    tile, lanes, packed = scratch(len(panel.origin) * TILE), scratch(TILE), scratch(words * TILE)
    scores, groups = scratch(_SHELF * GROUP * TILE), np.empty(_SHELF, np.int64)
    rungs = k if k <= _LONGEST_LADDER else 0
    ladder, credit = scratch(rungs * TILE), 2 * TILE * allowance
    for first in range(0, len(rows), TILE):
        own = rows[first:]
        coarse = words > 0 and credit > 0
        squares, base, step, margin = open_tile(x, rows, first, panel, coarse, tile, packed)
        credit += coarse * TILE * allowance
        for rung in range(rungs):
            store(ladder, rung * TILE, splat(INFINITY, TILE))
        limit, shelved = _limits(own, panel, heaps, lanes), 0
        for point in range(start, stop, GROUP):
            if coarse:
                a, b, c, d = byte_scores(packed, panel, point, step, margin)
            else:
                a, b, c, d = float_products(tile, panel.floats, point, panel.offsets)
            least = minimum(minimum(a, b), minimum(c, d)) + base
            if bits(least > limit) != ALL_LANES:
                place, norm = shelved * GROUP, np.float32(0)
                for member, score in enumerate((a, b, c, d)):
                    store(scores, (place + member) * TILE, score + base)
                    norm = max(norm, at(panel.norms, point + member))
                store(groups, shelved, point)
                shelved += 1
                if rungs:
                    most = least + 2 * ((squares + norm * norm) * panel.rounding + fma(margin, norm, TINY))
                    limit = minimum(_climb(ladder, rungs, most * UP), limit)
            if shelved == _SHELF or point + GROUP == stop:
                credit -= _measure(x, own, panel, scores, groups[:shelved], limit, heaps)
                limit, shelved = minimum(_limits(own, panel, heaps, lanes), limit), 0
