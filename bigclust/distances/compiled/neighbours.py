"""The exact search for each row's k nearest points, behind the lower bounds of `simd.screen`.

A tile of rows is screened against one group of points at a time. A group that may hold a neighbour of any of the rows
is set aside as a candidate. Each candidate also tightens an upper bound on every row's k-th distance, so most
candidates are ruled out after all before their exact distances are due.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.heap import offer
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.screen import INFINITY, TINY, UP, Panel, group_scores, open_tile, rechecks_allowed, screen_limit
from bigclust.simd.tile import ALL_LANES, GROUP, TILE, Array, scratch
from bigclust.simd.vector import at, bits, fma, load, lowest_bit, maximum, minimum, splat, store

# These three were tuned on the benchmarks.
_SPAN_CELLS = 2**20  # This many values of the points stay in cache while every tile is compared with them.
_MOST_CANDIDATES = 256  # This many groups are set aside before they are measured.
_LARGEST_K_FOR_BOUND = 64  # For a larger k, keeping the upper bounds sorted costs more than it saves.


class _Heaps(NamedTuple):
    squares: Array
    indices: Array
    names: Array
    """The index by which each point is known in the heaps."""


def update_heaps(x: Array, rows: Array, panel: Panel, names: Array, squares: Array, indices: Array) -> None:
    """Offer the panel's points, under the ascending int64 indices `names`, to the neighbour heaps of `rows`.

    Any point in a row's heap that equals the row must have a lower index than those.
    """
    count, width = len(panel.floats), x.shape[1]
    span = GROUP * max(_MOST_CANDIDATES, _SPAN_CELLS // (GROUP * width))
    for first in range(0, count, span):
        last = min(first + span, count)
        allowance = rechecks_allowed(last - first, width)
        _update_heaps(frozen(x), rows, panel, first, last, allowance, _Heaps(squares, indices, frozen(names)))


@inline
def _limits(rows: Array, panel: Panel, heaps: _Heaps, lanes: Array) -> Any:
    """Return, for each row, the lower bound above which a point cannot enter its heap.

    No point can displace k earlier ones at distance 0.
    """
    for lane in range(TILE):
        square = at(heaps.squares, at(rows, lane) * heaps.squares.shape[1]) if lane < len(rows) else 0.0
        store(lanes, lane, screen_limit(square, panel) if square else -INFINITY)
    return load(lanes, 0, TILE)


@inline
def upper_bound(least: Any, squares: Any, margin: Any, panel: Panel, first: int) -> Any:
    """Turn the least lower bound of the group of points from `first` on into an upper bound on the nearest of them."""
    norm = np.float32(0)
    for point in range(first, first + GROUP):
        norm = max(norm, at(panel.norms, point))
    return (least + 2 * ((squares + norm * norm) * panel.rounding + fma(margin, norm, TINY))) * UP


@inline
def insert_bound(bounds: Array, n_bounds: int, bound: Any) -> Any:
    """Insert `bound` among the smallest bounds so far, which are sorted in each lane, and return the largest kept."""
    bound = kept = minimum(bound, INFINITY)
    for rank in range(n_bounds):
        held = load(bounds, rank * TILE, TILE)
        kept, bound = minimum(bound, held), maximum(bound, held)
        store(bounds, rank * TILE, kept)
    return kept


@inline
def _measure_candidates(
    x: Array, rows: Array, panel: Panel, scores: Array, groups: Array, limit: Any, heaps: _Heaps
) -> int:
    """Offer every point of `groups` that `limit` does not rule out, and return how many the heaps refused."""
    live, wasted = (1 << min(TILE, len(rows))) - 1, 0
    for place in range(GROUP * len(groups)):
        pending = live & ~bits(load(scores, place * TILE, TILE) > limit)
        point = at(groups, place // GROUP) + place % GROUP
        while pending and point < len(panel.points):
            row = at(rows, lowest_bit(pending))
            pending &= pending - 1
            square = squared_distance(x, row, panel.points, point)
            wasted += not offer(heaps.squares, heaps.indices, row, square, at(heaps.names, point))
    return wasted


@kernel
def _update_heaps(x: Array, rows: Array, panel: Panel, start: int, stop: int, allowance: float, heaps: _Heaps) -> None:
    words, k = panel.words.shape[1], heaps.squares.shape[1]
    tile, lanes, packed = scratch(len(panel.origin) * TILE), scratch(TILE), scratch(words * TILE)
    scores, groups = scratch(_MOST_CANDIDATES * GROUP * TILE), np.empty(_MOST_CANDIDATES, np.int64)
    n_bounds = k if k <= _LARGEST_K_FOR_BOUND else 0
    bounds, credit = scratch(n_bounds * TILE), 2 * TILE * allowance
    for first in range(0, len(rows), TILE):
        own = rows[first:]
        coarse = words > 0 and credit > 0
        squares, base, step, margin = open_tile(x, rows, first, panel, coarse, tile, packed)
        credit += coarse * TILE * allowance
        for rank in range(n_bounds):
            store(bounds, rank * TILE, splat(INFINITY, TILE))
        limit, n_candidates = _limits(own, panel, heaps, lanes), 0
        for point in range(start, stop, GROUP):
            a, b, c, d = group_scores(tile, packed, panel, point, coarse, step, margin)
            least = minimum(minimum(a, b), minimum(c, d)) + base
            if bits(least > limit) != ALL_LANES:
                for member, score in enumerate((a, b, c, d)):
                    store(scores, (n_candidates * GROUP + member) * TILE, score + base)
                store(groups, n_candidates, point)
                n_candidates += 1
                if n_bounds:
                    upper = upper_bound(least, squares, margin, panel, point)
                    limit = minimum(insert_bound(bounds, n_bounds, upper), limit)
            if n_candidates == _MOST_CANDIDATES or point + GROUP == stop:
                credit -= _measure_candidates(x, own, panel, scores, groups[:n_candidates], limit, heaps)
                limit, n_candidates = minimum(_limits(own, panel, heaps, lanes), limit), 0
