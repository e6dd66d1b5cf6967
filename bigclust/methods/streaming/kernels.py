"""Samples and watches the rows of a stream as they arrive."""

from typing import Any

import numpy as np

from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import TILE, Array, squared_norms, stage
from bigclust.simd.vector import (
    at,
    bits,
    convert,
    load_first,
    lowest_bit,
    minimum,
    store,
)

UNEASE, ALLOWANCE, FENCE, WEIGHT = range(4)
"""The columns of a watch, which has a row for each cell."""
_ALARM = 16.0
SUSPICION = 4.0
_SURE_SUSPECTS = 64


@kernel
def sift_rows(x: Array, mean: Array, scale: Any, masses: Array, rate: float, luck: Array, rows: Array) -> int:
    """Draw `rows`, which are all of `x`, by their mass and their scaled distance from `mean`. Returns how many.

    Their positions go to the front of `rows`, and their masses, weighed up by their chances, to that of `luck`.
    `mean` is padded to `LANES`.
    """
    tile, chances, count = np.empty(len(mean) * TILE, np.float32), np.empty(TILE), 0
    for first in range(0, len(x), TILE):
        stage(x, rows, first, mean, scale, tile)
        rates = convert(squared_norms(tile, x.shape[1]) + 1, np.float64) * rate
        chance = load_first(masses, first, len(x) - first, TILE) * rates
        store(chances, 0, minimum(chance, 1.0))
        drawn = bits(load_first(luck, first, len(x) - first, TILE) < chance)
        while drawn:
            lane, drawn = lowest_bit(drawn), drawn & (drawn - 1)
            store(rows, count, first + lane)
            store(luck, count, at(masses, first + lane) / at(chances, lane))
            count += 1
    return count


@inline
def _importance(weight: float, cost: float, cell_weight: float, n_cells: int, square: float) -> float:
    """A bound on the share of any clustering's cost that a unit of weight can bear (Bachem et al. 2018)."""
    return 0.4 / weight + 0.2 / (n_cells * cell_weight) + 0.4 * (square / cost if cost > 0 else 1 / weight)


@inline
def _farness(square: float, fence: float) -> float:
    return 1.0 * (square > fence) + (square > 4 * fence)


@kernel
def watch_rows(
    x: Array, masses: Array, labels: Array, means: Array, watch: Array, totals: tuple[float, float, float], luck: Array
) -> tuple[int, float, bool]:
    """Draw rows for the summary, and test whether they pass some cell's fence too often: Page's CUSUM (1954).

    `totals` are the summary's size, the stream's weight with these rows, and its cost without them. The drawn rows'
    positions go to the front of `labels`, and their weights to that of `luck`. Returns their count, the cost with
    these rows, and whether any cell is alarmed.
    """
    (size, weight, cost), squares = totals, np.empty(len(x))
    for row in range(len(x)):
        store(squares, row, squared_distance(x, row, means, at(labels, row)))
        cost += at(masses, row) * at(squares, row)
        watch[at(labels, row), WEIGHT] += at(masses, row)
    count, n_suspects, alarmed = 0, 0, False
    for row in range(len(x)):
        place, square = at(labels, row) * watch.shape[1], at(squares, row)
        farness, unease = _farness(square, at(watch, place + FENCE)), at(watch, place + UNEASE)
        if unease < _ALARM:
            unease = max(unease + farness - at(watch, place + ALLOWANCE), 0.0)
        store(watch, place + UNEASE, unease)
        alarmed |= unease >= _ALARM
        chance = size * at(masses, row) * _importance(weight, cost, at(watch, place + WEIGHT), len(watch), square)
        if unease > SUSPICION and farness:  # A review must see them, however little they weigh.
            n_suspects += 1
            chance = max(chance, _SURE_SUSPECTS / n_suspects)
        is_drawn = at(luck, row) < chance
        store(labels, count, row)
        store(luck, count, at(masses, row) / min(chance, 1.0))
        count += is_drawn
    return count, cost, alarmed


@kernel
def thin_rows(masses: Array, labels: Array, squares: Array, weights: Array, size: float, luck: Array) -> None:
    """Lower to 0 the `masses` of all but about `size` rows, and raise the rest so that the cells' `weights` hold.

    Each cell's rows are drawn at even steps from its `luck`, so none is left empty.
    """
    weight, cost, raised = 0.0, 0.0, np.zeros(len(weights))
    for row in range(len(masses)):
        weight, cost = weight + masses[row], cost + masses[row] * squares[row]
    sure, rest = np.zeros(len(masses), np.bool_), np.zeros(len(weights))
    for row in range(len(masses)):
        cell = labels[row]
        chance = max(size * _importance(weight, cost, weights[cell], len(weights), squares[row]), 2 / weights[cell])
        chance *= masses[row]
        sure[row] = chance >= 1
        if not sure[row]:
            rest[cell] += masses[row]
            luck[cell] += chance
            is_drawn = luck[cell] >= 1
            luck[cell] -= is_drawn
            masses[row] = masses[row] / chance if is_drawn else 0.0
            raised[cell] += masses[row]
    for row in range(len(masses)):
        if masses[row] and not sure[row]:
            masses[row] *= rest[labels[row]] / raised[labels[row]]


@kernel
def weigh_far_rows(masses: Array, labels: Array, squares: Array, fences: Array, far: Array) -> None:
    """Add to `far` the weight beyond each cell's fence, counted as the watch counts it."""
    for row in range(len(masses)):
        far[labels[row]] += masses[row] * _farness(squares[row], fences[labels[row]])
