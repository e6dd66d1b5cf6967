"""The screen: cheap, proven lower bounds on the squared distances between rows and points.

A search computes these bounds for all pairs, and measures exactly only the pairs that they cannot rule out. A bound is
a score, `|point|² - 2 row · point`, plus a base that depends on the row alone, and both are lowered by their largest
rounding error. The dot products are taken in float32. The `coarse` screen takes them on values quantised to 8 bits,
which is up to four times as fast on processors with VNNI, but gives looser bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import (
    GROUP,
    TILE,
    Array,
    byte_products,
    float_products,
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
TINY = np.float32(1e-30)  # Covers underflow in the bounds.
UP, DOWN = np.float32(1 + 1e-6), np.float32(1 - 1e-6)  # These cover a few float32 roundings.
_MOST_BYTE_COLUMNS = 2**15  # Wider sums could overflow an int32.


class Panel(NamedTuple):
    """Points packed for the screen: centred on `origin`, multiplied by `scale`, and padded to a multiple of `GROUP`."""

    points: Array
    origin: Array
    rounding: np.float32
    """The error of the float32 screen is less than this fraction of |row|² + |point|²."""
    floats: Array
    offsets: Array
    norms: Array
    words: Array
    """The points as signed bytes, four to an int32. It is empty if the 8-bit screen would not be faster."""
    word_starts: Array
    steps: Array
    scale: Any
    byte_error: np.float32
    """The largest quantisation error of any point, as a fraction of that point's norm."""


def make_panel(points: Array, *, coarse: bool = True) -> Panel:
    """Pack points for the screen. They must be finite, and of the same type as the rows that will be searched.

    With `coarse=False` the 8-bit screen is never used, so the bounds are tight to float32 precision.
    """
    count, width = points.shape
    coarse = coarse and HAS_BYTE_DOT and width <= _MOST_BYTE_COLUMNS and byte_saving(count, width) > 0
    size, n_words = padded(count, GROUP), padded(width, 4) // 4 if coarse else 0
    # The origin is a median, because one outlier would pull a mean away from all the rows.
    some = np.sort(points[:: 1 + count // 64], axis=0)
    origin = np.zeros(padded(width, LANES), points.dtype)
    origin[:width] = some[len(some) // 2]
    (offsets, norms, steps), rounding = np.zeros((3, size), np.float32), np.float32((width + 16) * 2.0**-23)
    floats, words = np.zeros((size, width), np.float32), np.zeros((size, n_words), np.int32)
    blank = frozen(points), origin, rounding, floats, offsets, norms, words, np.zeros(size, np.int32), steps
    scale, byte_error = fill_panel(*blank)
    return Panel(*blank, points.dtype.type(scale), np.float32(byte_error))


def byte_saving(count: int, width: int) -> float:
    """Estimate the cycles that the 8-bit screen saves on one row. The coefficients were tuned on the benchmarks."""
    return count * (width * 3 / 128 - 0.1) - width / 4 - 30


def rechecks_allowed(count: int, width: int) -> float:
    """Estimate how many extra exact distances for one row would cancel what the 8-bit screen saves."""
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
    """Fill the arrays of a `Panel` from its points, and return its last two fields, `scale` and `byte_error`."""
    count, width = points.shape
    largest_square = 0.0
    for point in range(count):
        largest_square = max(largest_square, squared_distance(points, point, origin, 0))
    # A power of two is exact, and keeps the squares of any sane data inside float32's range.
    scale = 2.0 ** min(max(np.floor(16 - np.log2(largest_square) / 2), -100.0), 100.0) if largest_square > 0 else 1.0
    byte_error = 0.0
    for point in range(count):
        for column in range(width):
            offset = point * width + column
            store(floats, offset, (at(points, offset) - at(origin, column)) * (-2 * scale))
        square = squared_distance(points, point, origin, 0) * scale * scale
        offsets[point], norms[point] = square * (1 - rounding), np.sqrt(square) * UP
        if words.shape[1]:
            peak, error, byte_sum = TINY, 0.0, 0
            for column in range(width):
                peak = max(peak, abs(at(floats, point * width + column)))
            step = peak / np.float32(127)
            for column in range(width):
                value = at(floats, point * width + column)
                byte = np.rint(value / step)
                place, shift = point * words.shape[1] + column // 4, 8 * (column % 4)
                store(words, place, (at(words, place) if shift else 0) | (int(byte) & 255) << shift)
                error += (value - np.float64(byte) * step) ** 2
                byte_sum += int(byte)
            steps[point], word_starts[point] = step, -128 * byte_sum
            byte_error = max(byte_error, np.sqrt(error / square) / 2 if square else 0.0)
    for point in range(count, len(floats)):
        offsets[point] = INFINITY
    return points.dtype.type(scale), np.float32(byte_error)


@inline
def score_base(squares: Any, panel: Panel) -> Any:
    """Return the term of each row that turns a score into a lower bound.

    It is NaN for a row that has a missing value or overflows float32, so that such a row rules nothing out.
    """
    return squares * (1 - panel.rounding) + (squares - squares) - TINY


@inline
def open_tile(x: Array, rows: Array, first: int, panel: Panel, coarse: bool, tile: Array, packed: Array) -> Any:
    """Load the `TILE` rows from `rows[first]` on into `tile` and, if `coarse`, quantise them into `packed`.

    Returns the rows' squared norms, their `score_base`, their quantisation steps and the margins that cover the
    quantisation errors.
    """
    stage(x, rows, first, panel.origin, panel.scale, tile)
    squares = squared_norms(tile, x.shape[1])
    step = margin = splat(np.float32(0), TILE)
    if coarse:
        step, error = quantize(tile, panel.words.shape[1], packed)
        margin = (error + (sqrt(squares) + error) * panel.byte_error) * (2.01 + panel.rounding)
    return squares, score_base(squares, panel), step, margin


@inline
def _byte_score(product: Any, point: int, panel: Panel, step: Any, margin: Any) -> Any:
    start = fma(margin, -at(panel.norms, point), at(panel.offsets, point))
    return fma(convert(product, np.float32) * at(panel.steps, point), step, start)


@inline
def byte_scores(packed: Array, panel: Panel, first: int, step: Any, margin: Any) -> tuple[Any, Any, Any, Any]:
    """Return the 8-bit scores of a tile against the `GROUP` points from `first` on."""
    a, b, c, d = byte_products(packed, panel.words, first, panel.word_starts)
    return (
        _byte_score(a, first, panel, step, margin),
        _byte_score(b, first + 1, panel, step, margin),
        _byte_score(c, first + 2, panel, step, margin),
        _byte_score(d, first + 3, panel, step, margin),
    )


@inline
def group_scores(tile: Array, packed: Array, panel: Panel, first: int, coarse: bool, step: Any, margin: Any) -> Any:
    """Return the scores of an opened tile against the `GROUP` points from `first` on, by either screen."""
    if coarse:
        return byte_scores(packed, panel, first, step, margin)
    return float_products(tile, panel.floats, first, panel.offsets)


@inline
def screen_limit(square: float, panel: Panel) -> np.float32:
    """Return the bound above which a pair is certain to be farther apart than the squared distance `square`."""
    return np.float32(square * np.float64(panel.scale) ** 2) * UP + TINY
