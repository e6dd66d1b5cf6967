"""What DBSCAN asks of rows and points within a radius, on the screen. No pair is ever listed.

Rows and points are finite and of one type, and `reach` is a squared distance.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigclust.simd.disjoint_sets import find, unite
from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.screen import TINY, UP, Panel, byte_scores, make_panel, open_tile, rechecks_allowed
from bigclust.simd.tile import GROUP, TILE, Array, float_products, scratch
from bigclust.simd.vector import at, bits, load, lowest_bit, store

_SPAN = 4096  # Points that every row meets before the next ones, so that they stay in cache.


def add_weights(x: Array, totals: Array, points: Array, weights: Array, reach: float, enough: float) -> None:
    """Add to each row's total the weights of the points in reach, stopping once it has `enough`."""
    for start, panel, allowance in _panels(points):
        if len(rows := np.flatnonzero(totals < enough).astype(np.int32)):
            _add_weights(frozen(x), rows, totals, panel, frozen(weights[start:]), reach, enough, allowance)


def link(x: Array, members: Array, points: Array, others: Array, parents: Array, reach: float, same: bool) -> None:
    """Unite the set `members[i]` with the set `others[j]` wherever row i is in reach of point j."""
    for start, panel, allowance in _panels(points):
        rows = np.arange(start if same else 0, len(x), dtype=np.int32)
        _link(frozen(x), rows, members, panel, others[start:], parents, reach, same, allowance)


def _panels(points: Array) -> Iterator[tuple[int, Panel, float]]:
    for start in range(0, len(points), _SPAN):
        panel = make_panel(points[start : start + _SPAN])
        yield start, panel, rechecks_allowed(*panel.points.shape)


@inline
def _maybe_near(tile: Array, packed: Array, panel: Panel, group: int, coarse: bool, terms: Any, reach: float) -> Any:
    """For each of the `GROUP` points from `group`, a bit for each row that the screen cannot rule out."""
    _, base, step, margin = terms
    if coarse:
        a, b, c, d = byte_scores(packed, panel, group, step, margin)
    else:
        a, b, c, d = float_products(tile, panel.floats, group, panel.offsets)
    limit = np.float32(reach * np.float64(panel.scale) ** 2) * UP + TINY
    return ~bits(a + base > limit), ~bits(b + base > limit), ~bits(c + base > limit), ~bits(d + base > limit)


@kernel
def _add_weights(
    x: Array, rows: Array, totals: Array, panel: Panel, weights: Array, reach: float, enough: float, allowance: float
) -> None:
    words, size, credit = panel.words.shape[1], len(panel.points), 2 * TILE * allowance
    tile, packed = scratch(len(panel.origin) * TILE), scratch(words * TILE)
    for first in range(0, len(rows), TILE):
        coarse, wanting = words > 0 and credit > 0, (1 << min(TILE, len(rows) - first)) - 1
        terms = open_tile(x, rows, first, panel, coarse, tile, packed)
        credit += coarse * TILE * allowance
        for group in range(0, size, GROUP):
            marks = _maybe_near(tile, packed, panel, group, coarse, terms, reach)
            if not wanting & (marks[0] | marks[1] | marks[2] | marks[3]):
                continue
            for point in range(group, min(group + GROUP, size)):
                pending = wanting & marks[point - group]
                while pending:
                    lane, pending = lowest_bit(pending), pending & (pending - 1)
                    row = at(rows, first + lane)
                    is_near = squared_distance(x, row, panel.points, point) <= reach
                    store(totals, row, at(totals, row) + is_near * at(weights, point))
                    wanting, credit = wanting ^ np.int64(at(totals, row) >= enough) << lane, credit - (not is_near)
            if not wanting:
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
    reach: float,
    same: bool,
    allowance: float,
) -> None:
    """Pairs that are known to be in one set are not measured. If `same`, `rows` start with the panel's own points."""
    words, credit, lanes = panel.words.shape[1], 2 * TILE * allowance, np.empty(TILE, np.int32)
    tile, packed = scratch(len(panel.origin) * TILE), scratch(words * TILE)
    settled = 0  # The points before this one are all in one set.
    for first in range(0, len(rows), TILE):
        size, live = min(len(panel.points), first + TILE if same else _SPAN), (1 << min(TILE, len(rows) - first)) - 1
        coarse, roots = words > 0 and credit > 0, _find_roots(rows[first:], members, parents, lanes)
        terms = open_tile(x, rows, first, panel, coarse, tile, packed)
        credit += coarse * TILE * allowance
        while settled < size and find(parents, at(others, settled)) == find(parents, at(others, 0)):
            settled += 1
        group = 0
        while group < size:
            if group + GROUP <= settled and not live & ~bits(roots == find(parents, at(others, 0))):
                group = settled - settled % GROUP
                continue
            marks = _maybe_near(tile, packed, panel, group, coarse, terms, reach)
            is_far = not live & (marks[0] | marks[1] | marks[2] | marks[3])
            for point in range(group, group if is_far else min(group + GROUP, size)):
                pending = live & marks[point - group]
                pending &= ~bits(roots == find(parents, at(others, point))) if pending else 0
                while pending:
                    row, pending = at(rows, first + lowest_bit(pending)), pending & (pending - 1)
                    if squared_distance(x, row, panel.points, point) <= reach:
                        unite(parents, at(members, row), at(others, point))
                        roots = _find_roots(rows[first:], members, parents, lanes)
                        pending &= ~bits(roots == find(parents, at(others, point)))
                    else:
                        credit -= 1
            group += GROUP
