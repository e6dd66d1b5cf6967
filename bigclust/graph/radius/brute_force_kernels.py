"""The compiled loops of the brute-force search, behind the lower bounds of `simd.screen`. They never list pairs.

Rows and points are finite and of one type, and `limit` is a squared Euclidean distance.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigclust.simd.disjoint_sets import find, unite
from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.screen import Panel, group_scores, make_panel, open_tile, rechecks_allowed, screen_limit
from bigclust.simd.tile import GROUP, TILE, Array, scratch
from bigclust.simd.vector import at, bits, load, lowest_bit, store

_SPAN = 4096  # So many points, chosen to stay in cache, are compared with every row before the next ones.


def add_weights(x: Array, totals: Array, points: Array, weights: Array, limit: float, enough: float) -> None:
    """Add to each row's total the weights of the points within `limit`, stopping once it reaches `enough`."""
    for start, panel, allowance in _panels(points):
        if len(rows := np.flatnonzero(totals < enough).astype(np.int32)):
            _add_weights(frozen(x), rows, totals, panel, frozen(weights[start:]), limit, enough, allowance)


def link(x: Array, members: Array, points: Array, others: Array, parents: Array, limit: float, same: bool) -> None:
    """Unite the sets `members[i]` and `others[j]` wherever row i is within `limit` of point j."""
    for start, panel, allowance in _panels(points):
        rows = np.arange(start if same else 0, len(x), dtype=np.int32)
        _link(frozen(x), rows, members, panel, others[start:], parents, limit, same, allowance)


def _panels(points: Array) -> Iterator[tuple[int, Panel, float]]:
    for start in range(0, len(points), _SPAN):
        panel = make_panel(points[start : start + _SPAN])
        yield start, panel, rechecks_allowed(*panel.points.shape)


@inline
def _candidates(tile: Array, packed: Array, panel: Panel, group: int, coarse: bool, terms: Any, limit: float) -> Any:
    """Return, for each of the `GROUP` points from `group` on, a bit for each row that the screen cannot rule out."""
    _, base, step, margin = terms
    a, b, c, d = group_scores(tile, packed, panel, group, coarse, step, margin)
    most = screen_limit(limit, panel)
    return ~bits(a + base > most), ~bits(b + base > most), ~bits(c + base > most), ~bits(d + base > most)


@kernel
def _add_weights(
    x: Array, rows: Array, totals: Array, panel: Panel, weights: Array, limit: float, enough: float, allowance: float
) -> None:
    words, size, credit = panel.words.shape[1], len(panel.points), 2 * TILE * allowance
    tile, packed = scratch(len(panel.origin) * TILE), scratch(words * TILE)
    for first in range(0, len(rows), TILE):
        coarse, unfinished = words > 0 and credit > 0, (1 << min(TILE, len(rows) - first)) - 1
        terms = open_tile(x, rows, first, panel, coarse, tile, packed)
        credit += coarse * TILE * allowance
        for group in range(0, size, GROUP):
            candidates = _candidates(tile, packed, panel, group, coarse, terms, limit)
            if not unfinished & (candidates[0] | candidates[1] | candidates[2] | candidates[3]):
                continue
            for point in range(group, min(group + GROUP, size)):
                pending = unfinished & candidates[point - group]
                while pending:
                    lane, pending = lowest_bit(pending), pending & (pending - 1)
                    row = at(rows, first + lane)
                    is_near = squared_distance(x, row, panel.points, point) <= limit
                    store(totals, row, at(totals, row) + is_near * at(weights, point))
                    unfinished, credit = (
                        unfinished ^ np.int64(at(totals, row) >= enough) << lane,
                        credit - (not is_near),
                    )
            if not unfinished:
                break


@inline
def _find_roots(rows: Array, members: Array, parents: Array, roots: Array) -> Any:
    for lane in range(TILE):
        store(roots, lane, find(parents, at(members, at(rows, min(lane, len(rows) - 1)))))
    return load(roots, 0, TILE)


@kernel
def _link(
    x: Array,
    rows: Array,
    members: Array,
    panel: Panel,
    others: Array,
    parents: Array,
    limit: float,
    same: bool,
    allowance: float,
) -> None:
    """Link rows to one panel, skipping pairs already in one set. If `same`, `rows` start with the panel's points."""
    words, credit, lanes = panel.words.shape[1], 2 * TILE * allowance, np.empty(TILE, np.int32)
    tile, packed = scratch(len(panel.origin) * TILE), scratch(words * TILE)
    n_united = 0  # The points before this one are all in one set.
    for first in range(0, len(rows), TILE):
        size, live = min(len(panel.points), first + TILE if same else _SPAN), (1 << min(TILE, len(rows) - first)) - 1
        coarse, roots = words > 0 and credit > 0, _find_roots(rows[first:], members, parents, lanes)
        terms = open_tile(x, rows, first, panel, coarse, tile, packed)
        credit += coarse * TILE * allowance
        while n_united < size and find(parents, at(others, n_united)) == find(parents, at(others, 0)):
            n_united += 1
        group = 0
        while group < size:
            if group + GROUP <= n_united and not live & ~bits(roots == find(parents, at(others, 0))):
                group = n_united - n_united % GROUP
                continue
            candidates = _candidates(tile, packed, panel, group, coarse, terms, limit)
            is_far = not live & (candidates[0] | candidates[1] | candidates[2] | candidates[3])
            for point in range(group, group if is_far else min(group + GROUP, size)):
                pending = live & candidates[point - group]
                pending &= ~bits(roots == find(parents, at(others, point))) if pending else 0
                while pending:
                    row, pending = at(rows, first + lowest_bit(pending)), pending & (pending - 1)
                    if squared_distance(x, row, panel.points, point) <= limit:
                        unite(parents, at(members, row), at(others, point))
                        roots = _find_roots(rows[first:], members, parents, lanes)
                        pending &= ~bits(roots == find(parents, at(others, point)))
                    else:
                        credit -= 1
            group += GROUP
