"""The exact nearest point of each row, found by a cheap screen whose near ties are rechecked.

The screen gives, for every point, a value that is provably below the true squared distance. It runs
in float32 or, where the processor multiplies bytes four times as fast, in 8 bits. Any point that
the screen cannot rule out is measured by `distance.exact`. So the answer depends neither on the
screen nor on which rows share a tile, and ties go to the lower index.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.kernels.distance import exact
from bigclust.kernels.jit import frozen, inline, kernel
from bigclust.kernels.simd import (
    HAS_BYTE_DOT,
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
from bigclust.kernels.tile import (
    GROUP,
    TILE,
    Array,
    byte_products,
    float_products,
    padded,
    quantize,
    row_products,
    scratch,
    squared_norms,
    stage,
)

INFINITY = np.float32(np.inf)
TINY = np.float32(1e-30)  # Covers underflow in the screen.
UP, DOWN = np.float32(1 + 1e-6), np.float32(1 - 1e-6)
_MOST_BYTE_COLUMNS = 2**15  # Wider sums could overflow an int32.
_MOST_POINTS_BY_ROW, _FEWEST_COLUMNS_BY_ROW = 16, 160  # There, transposing rows costs more than meeting the points.


class Panel(NamedTuple):
    """Points as the screens want them: centred on `origin`, times `scale`, and padded to `GROUP`."""

    points: Array
    origin: Array
    rounding: np.float32
    """The float32 screen errs by less than this share of |row|² + |point|²."""
    floats: Array
    offsets: Array
    norms: Array
    words: Array
    """Signed bytes, four to an int32. Empty where the byte screen would not pay."""
    word_starts: Array
    steps: Array
    scale: Any
    byte_error: np.float32
    """The largest error of a point's bytes, as a share of its length."""


class Found(NamedTuple):
    labels: Array
    upper: Array
    """At least the distance to the labelled point."""
    lower: Array
    """At most the distance to any other point."""
    floor: Array
    """At most the distance to any point."""


def make_panel(points: Array, *, coarse: bool = True) -> Panel:
    """Prepare finite points, of the rows' type. Without `coarse`, the bounds found are tight to float32."""
    count, width = points.shape
    coarse = coarse and HAS_BYTE_DOT and width <= _MOST_BYTE_COLUMNS and byte_saving(count, width) > 0
    size, n_words = padded(count, GROUP), padded(width, 4) // 4 if coarse else 0
    # A median, because one far point would drag a mean away from all the rows.
    some = np.sort(points[:: 1 + count // 64], axis=0)
    origin = np.zeros(padded(width, LANES), points.dtype)
    origin[:width] = some[len(some) // 2]
    (offsets, norms, steps), rounding = np.zeros((3, size), np.float32), np.float32((width + 16) * 2.0**-23)
    floats, words = np.zeros((size, width), np.float32), np.zeros((size, n_words), np.int32)
    blank = frozen(points), origin, rounding, floats, offsets, norms, words, np.zeros(size, np.int32), steps
    scale, byte_error = fill_panel(*blank)
    return Panel(*blank, points.dtype.type(scale), np.float32(byte_error))


def search(x: Array, rows: Array, panel: Panel, *, settle: bool = True) -> Found:
    """The nearest point of each of `x[rows]`. Without `settle`, the bounds hold but labels may be off."""
    count = len(rows)
    labels, bounds = np.empty(count + TILE, np.int32), np.empty((3, count + TILE), np.float32)
    is_flat = len(panel.points) <= _MOST_POINTS_BY_ROW and x.shape[1] >= _FEWEST_COLUMNS_BY_ROW and not panel.words.size
    run = _search_by_rows if is_flat else search_into
    run(frozen(x), rows, panel, settle, rechecks_allowed(*panel.points.shape), labels, bounds)
    return Found(labels[:count], bounds[0, :count], bounds[1, :count], bounds[2, :count])


def byte_saving(count: int, width: int) -> float:
    """Roughly the cycles that the byte screen saves on one row."""
    return count * (width * 3 / 128 - 0.1) - width / 4 - 30


def rechecks_allowed(count: int, width: int) -> float:
    """How many needless measurings of one row would use up what the byte screen saves."""
    return byte_saving(count, width) / (30 + width / 4)


@kernel
def fill_panel(
    points: Array,
    origin: Array,
    rounding: float,
    floats: Array,
    offsets: Array,
    norms: Array,
    words: Array,
    word_starts: Array,
    steps: Array,
) -> tuple[Any, np.float32]:
    """Takes a panel's fields but for the last two, which it gives."""
    count, width = points.shape
    reach = 0.0
    for point in range(count):
        reach = max(reach, exact(points, point, origin, 0))
    # A power of two is exact, and keeps the squares of any sane data inside float32's range.
    scale = 2.0 ** min(max(np.floor(16 - np.log2(reach) / 2), -100.0), 100.0) if reach > 0 else 1.0
    byte_error = 0.0
    for point in range(count):
        for column in range(width):
            offset = point * width + column
            store(floats, offset, (at(points, offset) - at(origin, column)) * (-2 * scale))
        square = exact(points, point, origin, 0) * scale * scale
        offsets[point], norms[point] = square * (1 - rounding), np.sqrt(square) * UP
        if words.shape[1]:
            peak, lost, byte_sum = TINY, 0.0, 0
            for column in range(width):
                peak = max(peak, abs(at(floats, point * width + column)))
            step = peak / np.float32(127)
            for column in range(width):
                value = at(floats, point * width + column)
                byte = np.rint(value / step)
                place, shift = point * words.shape[1] + column // 4, 8 * (column % 4)
                store(words, place, (at(words, place) if shift else 0) | (int(byte) & 255) << shift)
                lost += (value - np.float64(byte) * step) ** 2
                byte_sum += int(byte)
            steps[point], word_starts[point] = step, -128 * byte_sum
            byte_error = max(byte_error, np.sqrt(lost / square) / 2 if square else 0.0)
    for point in range(count, len(floats)):
        offsets[point] = INFINITY
    return points.dtype.type(scale), np.float32(byte_error)


@inline
def _base(squares: Any, panel: Panel) -> Any:
    """A row with a gap, or too far out for float32, gets NaN, and so rules nothing out."""
    return squares * (1 - panel.rounding) + (squares - squares) - TINY


@inline
def open_tile(x: Array, rows: Array, first: int, panel: Panel, coarse: bool, tile: Array, packed: Array) -> Any:
    """Stage rows. Returns their squares, what turns a score into a lower bound, and their bytes' step and margin."""
    stage(x, rows, first, panel.origin, panel.scale, tile)
    squares = squared_norms(tile, x.shape[1])
    step = margin = splat(np.float32(0), TILE)
    if coarse:
        step, lost = quantize(tile, panel.words.shape[1], packed)
        margin = (lost + (sqrt(squares) + lost) * panel.byte_error) * (2.01 + panel.rounding)
    return squares, _base(squares, panel), step, margin


@inline
def _unranked() -> tuple[Any, Any, Any]:
    """For each row: the best point, its score and the next best."""
    return splat(np.int32(0), TILE), splat(INFINITY, TILE), splat(INFINITY, TILE)


@inline
def _rank(score: Any, point: int, scores: Array, ranking: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    label, best, second = ranking
    store(scores, point * TILE, score)
    second = minimum(maximum(score, best), second)
    return where(score < best, point, label), minimum(score, best), second


@inline
def _screen_floats(tile: Array, panel: Panel, scores: Array) -> tuple[Any, Any, Any]:
    ranking = _unranked()
    for first in range(0, len(panel.floats), GROUP):
        a, b, c, d = float_products(tile, panel.floats, first, panel.offsets)
        ranking = _rank(b, first + 1, scores, _rank(a, first, scores, ranking))
        ranking = _rank(d, first + 3, scores, _rank(c, first + 2, scores, ranking))
    return ranking


@inline
def _byte_score(product: Any, point: int, panel: Panel, step: Any, margin: Any) -> Any:
    start = at(panel.offsets, point) - margin * at(panel.norms, point)
    return fma(convert(product, np.float32) * at(panel.steps, point), step, start)


@inline
def byte_scores(packed: Array, panel: Panel, first: int, step: Any, margin: Any) -> tuple[Any, Any, Any, Any]:
    """Of the `GROUP` points from `first`."""
    a, b, c, d = byte_products(packed, panel.words, first, panel.word_starts)
    return (
        _byte_score(a, first, panel, step, margin),
        _byte_score(b, first + 1, panel, step, margin),
        _byte_score(c, first + 2, panel, step, margin),
        _byte_score(d, first + 3, panel, step, margin),
    )


@inline
def _screen_bytes(packed: Array, step: Any, margin: Any, panel: Panel, scores: Array) -> tuple[Any, Any, Any]:
    ranking = _unranked()
    for first in range(0, len(panel.words), GROUP):
        a, b, c, d = byte_scores(packed, panel, first, step, margin)
        ranking = _rank(b, first + 1, scores, _rank(a, first, scores, ranking))
        ranking = _rank(d, first + 3, scores, _rank(c, first + 2, scores, ranking))
    return ranking


@inline
def _settle(
    x: Array, rows: Array, panel: Panel, scores: Array, base: Any, doubtful: int, labels: Array, lanes: Array
) -> tuple[Any, int]:
    """Measure whatever the screen could not rule out, for the `doubtful` lanes.

    Leaves their exact nearest squared distance in `lanes[0]`, and the next measured in `lanes[1]`.
    Returns the least score that was ruled out, and the number of distances measured.
    """
    to_screen, measured = np.float64(panel.scale) ** 2, 0
    store(lanes, 0, splat(np.float64(0), TILE))
    store(lanes, TILE, splat(np.inf, TILE))
    pending = doubtful
    while pending:
        lane = lowest_bit(pending)
        pending &= pending - 1
        store(lanes, lane, exact(x, at(rows, lane), panel.points, at(labels, lane)))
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
            square, best = exact(x, at(rows, lane), panel.points, point), at(lanes, lane)
            wins = (square < best) | ((square == best) & (point < at(labels, lane)))
            store(labels, lane, point if wins else at(labels, lane))
            store(lanes, lane, min(square, best))
            store(lanes, TILE + lane, min(max(square, best), at(lanes, TILE + lane)))
            measured += 1
    return ruled_out, measured


@inline
def _by_tile(x: Array, rows: Array, first: int, panel: Panel, coarse: bool, work: Any, scores: Array) -> Any:
    tile, packed = work
    squares, base, step, margin = open_tile(x, rows, first, panel, coarse, tile, packed)
    ranking = _screen_bytes(packed, step, margin, panel, scores) if coarse else _screen_floats(tile, panel, scores)
    return squares, base, margin, ranking


@inline
def _by_rows(x: Array, rows: Array, first: int, panel: Panel, _: bool, work: Any, scores: Array) -> Any:
    pair, points, norms = work
    row_products(x, rows, first, panel.origin, panel.scale, pair, points, norms, scores)
    squares, ranking = load(norms, 0, TILE), _unranked()
    for point in range(len(panel.floats)):
        ranking = _rank(load(scores, point * TILE, TILE) + at(panel.offsets, point), point, scores, ranking)
    return squares, _base(squares, panel), splat(np.float32(0), TILE), ranking


@kernel
def search_into(x: Array, rows: Array, panel: Panel, settle: bool, allowance: float, labels: Array, out: Array) -> None:
    """`labels`, and the three rows of bounds in `out`, need room for a tile more than there are `rows`."""
    work = scratch(len(panel.origin) * TILE), scratch(panel.words.shape[1] * TILE)
    _search(_by_tile, work, x, rows, panel, settle, allowance, labels, out, _workspace(panel))


@kernel
def _search_by_rows(x: Array, rows: Array, panel: Panel, settle: bool, _: float, labels: Array, out: Array) -> None:
    span = len(panel.origin)
    points = scratch(len(panel.floats) * span)[: len(panel.floats) * span]
    for point in range(len(panel.floats)):
        for column in range(0, span, LANES):
            values = load_first(panel.floats, point * x.shape[1] + column, x.shape[1] - column, LANES)
            store(points, point * span + column, values)
    work = scratch(2 * span), points, scratch(TILE)
    _search(_by_rows, work, x, rows, panel, settle, 0.0, labels, out, _workspace(panel))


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
    credit = 8 * TILE * allowance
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
            ruled_out, measured = _settle(x, rows[first:], panel, scores, base, doubtful, labels[first:], lanes)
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
