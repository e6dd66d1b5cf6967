"""The screen: for rows and points, cheap values that are provably below their true squared distances.

It runs in float32 or, where the processor multiplies bytes four times as fast, in 8 bits.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import exact
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import (
    GROUP,
    TILE,
    Array,
    byte_products,
    padded,
    quantize,
    squared_norms,
    stage,
)
from bigclust.simd.vector import (
    HAS_BYTE_DOT,
    LANES,
    at,
    convert,
    fma,
    splat,
    sqrt,
    store,
)

INFINITY = np.float32(np.inf)
TINY = np.float32(1e-30)  # Covers underflow in the screen.
UP, DOWN = np.float32(1 + 1e-6), np.float32(1 - 1e-6)
_MOST_BYTE_COLUMNS = 2**15  # Wider sums could overflow an int32.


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
def score_base(squares: Any, panel: Panel) -> Any:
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
    return squares, score_base(squares, panel), step, margin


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
