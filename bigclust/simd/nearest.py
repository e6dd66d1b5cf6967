"""The exact search for each row's nearest point.

Every point that the lower bounds of `screen` cannot rule out is measured by `squared_distance`. The answer therefore
depends neither on the bounds nor on which rows share a tile. Ties go to the lower index.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.screen import (
    DOWN,
    INFINITY,
    TINY,
    UP,
    Panel,
    byte_scores,
    open_tile,
    rechecks_allowed,
    score_base,
)
from bigclust.simd.tile import (
    GROUP,
    TILE,
    Array,
    float_products,
    row_products,
    scratch,
)
from bigclust.simd.vector import (
    LANES,
    at,
    bits,
    convert,
    fma,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)

# With so few points and so many columns, transposing the rows costs more than the search. Tuned on the benchmarks.
_MOST_POINTS_BY_ROW, _FEWEST_COLUMNS_BY_ROW = 16, 160


class NearestBounds(NamedTuple):
    """Each row's nearest point, with bounds on Euclidean distances."""

    labels: Array
    upper: Array
    """An upper bound on the distance to the labelled point."""
    lower: Array
    """A lower bound on the distance to every other point."""
    floor: Array
    """A lower bound on the distance to every point."""


def with_margins(labels: Array, least_squares: Array) -> NearestBounds:
    """Turn each row's two least squared distances into float32 bounds."""
    roots = np.sqrt(least_squares)
    floor, lower = (np.minimum(roots, 1e38) * (1 - 1e-6) - 1e-37).astype(np.float32).clip(0)
    with np.errstate(over="ignore"):
        return NearestBounds(labels, (roots[0] * (1 + 1e-6) + 1e-37).astype(np.float32), lower, floor)


def search(x: Array, rows: Array, panel: Panel, *, settle: bool = True) -> NearestBounds:
    """Find the nearest point of each of `x[rows]`.

    With `settle=False` no distance is measured exactly. The bounds still hold, but a label may not be the nearest.
    """
    count = len(rows)
    labels, bounds = np.empty(count + TILE, np.int32), np.empty((3, count + TILE), np.float32)
    by_rows = len(panel.points) <= _MOST_POINTS_BY_ROW and x.shape[1] >= _FEWEST_COLUMNS_BY_ROW and not panel.words.size
    run = _search_by_rows if by_rows else search_into
    run(frozen(x), rows, panel, settle, rechecks_allowed(*panel.points.shape), labels, bounds)
    return NearestBounds(labels[:count], bounds[0, :count], bounds[1, :count], bounds[2, :count])


@inline
def _empty_ranking() -> tuple[Any, Any, Any]:
    """Return an empty ranking, which holds each row's best point, its score and the second-best score."""
    return splat(np.int32(0), TILE), splat(INFINITY, TILE), splat(INFINITY, TILE)


@inline
def _rank(score: Any, point: int, scores: Array, ranking: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    label, best, second = ranking
    store(scores, point * TILE, score)
    second = minimum(maximum(score, best), second)
    return where(score < best, point, label), minimum(score, best), second


@inline
def _screen_floats(tile: Array, panel: Panel, scores: Array) -> tuple[Any, Any, Any]:
    ranking = _empty_ranking()
    for first in range(0, len(panel.floats), GROUP):
        a, b, c, d = float_products(tile, panel.floats, first, panel.offsets)
        ranking = _rank(b, first + 1, scores, _rank(a, first, scores, ranking))
        ranking = _rank(d, first + 3, scores, _rank(c, first + 2, scores, ranking))
    return ranking


@inline
def _screen_bytes(packed: Array, step: Any, margin: Any, panel: Panel, scores: Array) -> tuple[Any, Any, Any]:
    ranking = _empty_ranking()
    for first in range(0, len(panel.words), GROUP):
        a, b, c, d = byte_scores(packed, panel, first, step, margin)
        ranking = _rank(b, first + 1, scores, _rank(a, first, scores, ranking))
        ranking = _rank(d, first + 3, scores, _rank(c, first + 2, scores, ranking))
    return ranking


@inline
def _measure_candidates(
    x: Array, rows: Array, panel: Panel, scores: Array, base: Any, doubtful: int, labels: Array, lanes: Array
) -> tuple[Any, int]:
    """Measure exactly the points that the screen could not rule out, for the lanes whose bit is set in `doubtful`.

    The first `TILE` entries of `lanes` receive the smallest squared distances, and the rest the second smallest that
    were measured. Returns the smallest bound that was ruled out, and the number of distances measured.
    """
    to_screen, measured = np.float64(panel.scale) ** 2, 0
    store(lanes, 0, splat(np.float64(0), TILE))
    store(lanes, TILE, splat(np.inf, TILE))
    pending = doubtful
    while pending:
        lane = lowest_bit(pending)
        pending &= pending - 1
        store(lanes, lane, squared_distance(x, at(rows, lane), panel.points, at(labels, lane)))
        measured += 1
    limit = convert(load(lanes, 0, TILE) * to_screen, np.float32) * UP + TINY
    screened, ruled_out = load(labels, 0, TILE), splat(INFINITY, TILE)
    for point in range(len(panel.points)):
        score = load(scores, point * TILE, TILE) + base
        beyond = score > limit
        ruled_out = where(beyond, minimum(score, ruled_out), ruled_out)
        pending = doubtful & ~bits(beyond | (screened == point))
        while pending:
            lane = lowest_bit(pending)
            pending &= pending - 1
            square, best = squared_distance(x, at(rows, lane), panel.points, point), at(lanes, lane)
            wins = (square < best) | ((square == best) & (point < at(labels, lane)))
            store(labels, lane, point if wins else at(labels, lane))
            store(lanes, lane, min(square, best))
            store(lanes, TILE + lane, min(max(square, best), at(lanes, TILE + lane)))
            measured += 1
    return ruled_out, measured


@inline
def _screen_tile(x: Array, rows: Array, first: int, panel: Panel, coarse: bool, work: Any, scores: Array) -> Any:
    """Screen one tile of rows against all the points."""
    tile, packed = work
    squares, base, step, margin = open_tile(x, rows, first, panel, coarse, tile, packed)
    ranking = _screen_bytes(packed, step, margin, panel, scores) if coarse else _screen_floats(tile, panel, scores)
    return squares, base, margin, ranking


@inline
def _screen_rows(x: Array, rows: Array, first: int, panel: Panel, _: bool, work: Any, scores: Array) -> Any:
    """Screen one tile of rows against all the points, without transposing the rows."""
    pair, points, norms = work
    row_products(x, rows, first, panel.origin, panel.scale, pair, points, norms, scores)
    squares, ranking = load(norms, 0, TILE), _empty_ranking()
    for point in range(len(panel.floats)):
        ranking = _rank(load(scores, point * TILE, TILE) + at(panel.offsets, point), point, scores, ranking)
    return squares, score_base(squares, panel), splat(np.float32(0), TILE), ranking


@kernel
def search_into(x: Array, rows: Array, panel: Panel, settle: bool, allowance: float, labels: Array, out: Array) -> None:
    """Run `search` from compiled code, writing the three bounds to the rows of `out`.

    `labels` and each row of `out` need `TILE` more entries than `rows` has. `allowance` comes from `rechecks_allowed`.
    """
    work = scratch(len(panel.origin) * TILE), scratch(panel.words.shape[1] * TILE)
    _search(_screen_tile, work, x, rows, panel, settle, allowance, labels, out, _workspace(panel))


@kernel
def _search_by_rows(x: Array, rows: Array, panel: Panel, settle: bool, _: float, labels: Array, out: Array) -> None:
    span = len(panel.origin)
    points = scratch(len(panel.floats) * span)[: len(panel.floats) * span]
    for point in range(len(panel.floats)):
        for column in range(0, span, LANES):
            values = load_first(panel.floats, point * x.shape[1] + column, x.shape[1] - column, LANES)
            store(points, point * span + column, values)
    work = scratch(2 * span), points, scratch(TILE)
    _search(_screen_rows, work, x, rows, panel, settle, 0.0, labels, out, _workspace(panel))


@kernel
def _workspace(panel: Panel) -> tuple[Array, Array, Array]:
    return scratch(len(panel.floats) * TILE), scratch(TILE), np.empty(2 * TILE, np.float64)


@inline
def _search(
    screen: Any,
    work: Any,
    x: Array,
    rows: Array,
    panel: Panel,
    settle: bool,
    allowance: float,
    labels: Array,
    bounds: Array,
    workspace: tuple[Array, Array, Array],
) -> None:
    count, (scores, norms, lanes) = len(rows), workspace
    to_screen, from_screen = np.float64(panel.scale) ** 2, np.float32(1 / panel.scale)
    credit = 8 * TILE * allowance  # Once exact distances have used this up, the float32 screen takes over.
    for first in range(0, count, TILE):
        coarse = panel.words.shape[1] > 0 and credit > 0
        squares, base, margin, (label, best, second) = screen(x, rows, first, panel, coarse, work, scores)
        store(labels, first, label)
        for lane in range(TILE):
            store(norms, lane, at(panel.norms, at(labels, first + lane)))
        norm = load(norms, 0, TILE)
        floor, far = best + base, second + base
        near = floor + 2 * (fma(norm, norm, squares) * panel.rounding + fma(margin, norm, TINY))
        sure = near * UP < far
        doubtful = ~bits(sure) & ((1 << min(TILE, count - first)) - 1)
        if settle and doubtful:
            ruled_out, measured = _measure_candidates(
                x, rows[first:], panel, scores, base, doubtful, labels[first:], lanes
            )
            near = where(sure, near, convert(load(lanes, 0, TILE) * to_screen, np.float32) + TINY)
            runner_up = convert(load(lanes, TILE, TILE) * to_screen, np.float32) - TINY
            far = where(sure, far, minimum(runner_up, ruled_out))
            credit -= measured
        if credit > 0:
            credit += TILE * allowance
        store(bounds, first, minimum(sqrt(near) * (from_screen * UP) + 1e-37, INFINITY))
        for kind, bound in ((1, far), (2, floor)):
            root = sqrt(minimum(maximum(bound, 0), 1e38)) * (from_screen * DOWN)
            store(bounds, kind * bounds.shape[1] + first, minimum(root, 1e38))
