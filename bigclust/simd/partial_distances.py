"""The exact search among many wide points, for rows whose nearest point can be guessed.

This is the partial distance search of Bei and Gray (1985). The columns are cut into slices, and the screen's lower
bounds on the slices add up. A point is abandoned once their sum passes the row's distance from its guess.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.nearest import NearestBounds, with_margins
from bigclust.simd.screen import (
    INFINITY,
    Panel,
    group_scores,
    make_panel,
    open_tile,
    rechecks_allowed,
    screen_limit,
)
from bigclust.simd.tile import ALL_LANES, GROUP, TILE, Array, padded, scratch
from bigclust.simd.vector import at, bits, load, lowest_bit, minimum, splat, store, where

# All were tuned on benchmarks/many_clusters.py.
_MIN_ROWS, _MIN_POINTS, _MIN_COLUMNS = 1024, 4096, 128
_SLICE = 64
_CELLS_AT_ONCE = 2**18
_MAX_SHARE_OF_SCATTER = 0.75


def is_large(n_rows: int, points: Array) -> bool:
    """Return whether a search is large enough to repay the slicing."""
    return n_rows >= _MIN_ROWS and len(points) >= _MIN_POINTS and points.shape[1] >= _MIN_COLUMNS


class _Best(NamedTuple):
    """What is known so far of each row."""

    labels: Array
    squares: Array
    runners_up: Array
    """The least squared distance that was measured to any other point."""
    ruled_out: Array
    """The least bound that ruled a point out, in the screen's scale."""
    slack: Array
    """The most by which rounding, while centring, can have lengthened a distance from the row."""


class _Tiles(NamedTuple):
    """The slices of `TILE` rows, one after another, as `open_tile` leaves them."""

    floats: Array
    packed: Array
    steps: Array
    margins: Array
    bases: Array
    """These are summed over the slices so far."""


class SlicedPoints:
    """Finite points, packed slice by slice. They must have the type of the rows."""

    def __init__(self, points: Array) -> None:
        self._points, self._origin = frozen(points), np.median(points[:: 1 + len(points) // 64], axis=0)
        # The last point is repeated to fill the last group.
        slices, squares = self._sliced(points[np.minimum(np.arange(padded(len(points), GROUP)), len(points) - 1)])
        self._panel, self._radius, self._scatter = make_panel(slices), np.sqrt(squares.max()), np.median(squares)

    def pays(self, squares: Array) -> bool:
        """Return whether rows at these squared distances from their guesses will mostly need only a few slices."""
        return np.median(squares) < _MAX_SHARE_OF_SCATTER * self._scatter

    def search(self, x: Array, rows: Array, guesses: Array, squares: Array) -> NearestBounds:
        """Find the nearest point of each of `x[rows]`, which must be complete, and lie `squares` from `guesses`."""
        labels, least = np.empty(len(rows), np.int32), np.empty((2, len(rows)))
        # A tile takes as many slices as its worst row needs, so rows with like distances should share one.
        order, step = np.argsort(squares), padded(1 + _CELLS_AT_ONCE // x.shape[1], TILE)
        for own in np.split(order, range(step, len(order), step)):
            labels[own], least[:, own] = self._improve(x[rows[own]], guesses[own], squares[own])
        return with_margins(labels, least)

    def _improve(self, x: Array, labels: Array, squares: Array) -> tuple[Array, Array]:
        slices, norms = self._sliced(x)
        slack = np.finfo(x.dtype).eps * (np.sqrt(norms) + self._radius)
        best = _Best(labels, squares, np.full(len(x), np.inf), np.empty(len(x) + TILE, np.float32), slack)
        allowance = rechecks_allowed(*self._points.shape) / 2
        _search(frozen(x), self._points, frozen(slices), self._panel, allowance, best)
        beyond = np.sqrt(best.ruled_out[: len(x)].clip(0, 1e38), dtype=np.float64) / self._panel.scale - slack
        return labels, np.stack([squares, np.minimum(best.runners_up, beyond.clip(0) ** 2)])

    def _sliced(self, x: Array) -> tuple[Array, Array]:
        """Centre some rows, and return the first slice of each, then the second and so on, and their squared norms."""
        slices = np.zeros((-(-x.shape[1] // _SLICE), len(x), _SLICE), x.dtype)
        for number, first in enumerate(range(0, x.shape[1], _SLICE)):
            columns = slice(first, first + _SLICE)
            np.subtract(x[:, columns], self._origin[columns], out=slices[number, :, : x.shape[1] - first])
        return slices.reshape(-1, _SLICE), np.einsum("srj,srj->r", slices, slices, dtype=np.float64)


@kernel
def _search(x: Array, points: Array, slices: Array, panel: Panel, allowance: float, best: _Best) -> None:
    count = len(slices) // len(x) * TILE
    tiles = _Tiles(
        scratch(count * _SLICE), scratch(count * _SLICE // 4), scratch(count), scratch(count), scratch(count)
    )
    rows, limits = np.arange(len(slices), dtype=np.int32), scratch(TILE)
    credit = 8 * TILE * allowance  # Once exact distances have used this up, the float32 screen takes over.
    for first in range(0, len(x), TILE):
        coarse, bases = panel.words.shape[1] > 0 and credit > 0, splat(np.float32(0), TILE)
        for number in range(count // TILE):
            own, lane = rows[number * len(x) : (number + 1) * len(x)], number * TILE
            floats, packed = tiles.floats[lane * _SLICE :], tiles.packed[lane * _SLICE // 4 :]
            _, base, step, margin = open_tile(slices, own, first, panel, coarse, floats, packed)
            bases = bases + base
            store(tiles.steps, lane, step)
            store(tiles.margins, lane, margin)
            store(tiles.bases, lane, bases)
        for lane in range(TILE):
            store(limits, lane, _limit(best, min(first + lane, len(x) - 1), panel))
        credit += coarse * TILE * allowance - _search_tile(x, first, points, panel, tiles, coarse, best, limits)


@inline
def _search_tile(
    x: Array, first: int, points: Array, panel: Panel, tiles: _Tiles, coarse: bool, best: _Best, limits: Array
) -> int:
    """Search all the points for the rows from `first` on, and return how many distances were measured exactly."""
    n_slices = -(-x.shape[1] // _SLICE)
    stride, live = len(panel.points) // n_slices, (1 << min(TILE, len(x) - first)) - 1
    ruled_out, n_measured = splat(INFINITY, TILE), 0
    for point in range(0, stride, GROUP):
        a, b, c, d = _slice_scores(tiles, 0, panel, point, coarse)
        for number in range(1, n_slices + 1):
            base, limit = load(tiles.bases, (number - 1) * TILE, TILE), load(limits, 0, TILE)
            least = minimum(minimum(a, b), minimum(c, d)) + base
            if bits(least > limit) == ALL_LANES:
                ruled_out = minimum(least, ruled_out)
                break
            if number < n_slices:
                e, f, g, h = _slice_scores(tiles, number, panel, number * stride + point, coarse)
                a, b, c, d = a + e, b + f, c + g, d + h
                continue
            for member, score in enumerate((a, b, c, d)):
                is_beyond = score + base > limit
                ruled_out = where(is_beyond, minimum(score + base, ruled_out), ruled_out)
                n_measured += _measure(x, first, live & ~bits(is_beyond), points, point + member, panel, best, limits)
    store(best.ruled_out, first, ruled_out)
    return n_measured


@inline
def _slice_scores(tiles: _Tiles, number: int, panel: Panel, first: int, coarse: bool) -> Any:
    lane = number * TILE
    step, margin = load(tiles.steps, lane, TILE), load(tiles.margins, lane, TILE)
    floats, packed = tiles.floats[lane * _SLICE :], tiles.packed[lane * _SLICE // 4 :]
    return group_scores(floats, packed, panel, first, coarse, step, margin)


@inline
def _limit(best: _Best, row: int, panel: Panel) -> np.float32:
    return screen_limit((np.sqrt(at(best.squares, row)) + at(best.slack, row)) ** 2, panel)


@inline
def _measure(
    x: Array, first: int, lanes: int, points: Array, point: int, panel: Panel, best: _Best, limits: Array
) -> int:
    """Measure a point exactly against the rows of a tile whose bit is set in `lanes`, and count those."""
    count = 0
    while lanes and point < len(points):
        row = first + lowest_bit(lanes)
        lanes &= lanes - 1
        if point != at(best.labels, row):
            square, least = squared_distance(x, row, points, point), at(best.squares, row)
            store(best.runners_up, row, min(max(square, least), at(best.runners_up, row)))
            if (square < least) | ((square == least) & (point < at(best.labels, row))):
                store(best.labels, row, point)
                store(best.squares, row, square)
                store(limits, row - first, _limit(best, row, panel))
            count += 1
    return count
