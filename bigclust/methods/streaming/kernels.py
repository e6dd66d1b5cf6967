"""The kernels that sample a stream's rows as they arrive, and test them for signs of a new cluster."""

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

CUSUM, ALLOWANCE, THRESHOLD, WEIGHT = range(4)
"""The columns of a monitor, which has a row for each micro-cluster."""
# These were tuned on the trials in benchmarks/streaming.py.
_ALARM_LEVEL = 16.0
WARNING_LEVEL = 4.0
_SURE_OUTLIERS = 64  # About this many of a batch's suspicious outliers are always sampled.


@kernel
def presample_rows(x: Array, mean: Array, scale: Any, masses: Array, rate: float, uniform: Array, rows: Array) -> int:
    """Draw rows by their mass and their scaled squared distance from `mean`, and return how many were drawn.

    `rows` must list all of `x`. The positions drawn go to its front, and their importance weights go to the front of
    `uniform`. `mean` is padded to `LANES`.
    """
    tile, chances, count = np.empty(len(mean) * TILE, np.float32), np.empty(TILE), 0
    for first in range(0, len(x), TILE):
        stage(x, rows, first, mean, scale, tile)
        rates = convert(squared_norms(tile, x.shape[1]) + 1, np.float64) * rate
        chance = load_first(masses, first, len(x) - first, TILE) * rates
        store(chances, 0, minimum(chance, 1.0))
        drawn = bits(load_first(uniform, first, len(x) - first, TILE) < chance)
        while drawn:
            lane, drawn = lowest_bit(drawn), drawn & (drawn - 1)
            store(rows, count, first + lane)
            store(uniform, count, at(masses, first + lane) / at(chances, lane))
            count += 1
    return count


@inline
def _sensitivity(weight: float, cost: float, cluster_weight: float, n_clusters: int, square: float) -> float:
    """Estimate the largest share of any clustering's cost that a unit of weight can bear (Bachem et al. 2018)."""
    return 0.4 / weight + 0.2 / (n_clusters * cluster_weight) + 0.4 * (square / cost if cost > 0 else 1 / weight)


@inline
def _outlier_score(square: float, threshold: float) -> float:
    """Return 1 beyond the threshold, 2 beyond twice its distance, and otherwise 0."""
    return 1.0 * (square > threshold) + (square > 4 * threshold)


@kernel
def monitor_rows(
    x: Array,
    masses: Array,
    labels: Array,
    means: Array,
    monitor: Array,
    totals: tuple[float, float, float],
    uniform: Array,
) -> tuple[int, float, bool]:
    """Draw rows for the sample, and run a CUSUM test (Page 1954) on each micro-cluster's rate of outliers.

    `totals` are the sample's nominal size, the stream's weight with these rows, and its cost without them. The
    positions drawn go to the front of `labels`, and their importance weights to the front of `uniform`. Returns their
    count, the cost with these rows, and whether any test raised an alarm.
    """
    (size, weight, cost), squares = totals, np.empty(len(x))
    for row in range(len(x)):
        store(squares, row, squared_distance(x, row, means, at(labels, row)))
        cost += at(masses, row) * at(squares, row)
        monitor[at(labels, row), WEIGHT] += at(masses, row)
    count, n_suspicious, alarmed = 0, 0, False
    for row in range(len(x)):
        place, square = at(labels, row) * monitor.shape[1], at(squares, row)
        score, cusum = _outlier_score(square, at(monitor, place + THRESHOLD)), at(monitor, place + CUSUM)
        if cusum < _ALARM_LEVEL:
            cusum = max(cusum + score - at(monitor, place + ALLOWANCE), 0.0)
        store(monitor, place + CUSUM, cusum)
        alarmed |= cusum >= _ALARM_LEVEL
        chance = size * at(masses, row) * _sensitivity(weight, cost, at(monitor, place + WEIGHT), len(monitor), square)
        if cusum > WARNING_LEVEL and score:  # The next update must see them, however light they are.
            n_suspicious += 1
            chance = max(chance, _SURE_OUTLIERS / n_suspicious)
        is_drawn = at(uniform, row) < chance
        store(labels, count, row)
        store(uniform, count, at(masses, row) / min(chance, 1.0))
        count += is_drawn
    return count, cost, alarmed


@kernel
def resample_weights(masses: Array, labels: Array, squares: Array, weights: Array, size: float, uniform: Array) -> None:
    """Set the `masses` of all but about `size` rows to 0, and raise the rest so that each cluster keeps its weight.

    The sampling within a cluster is systematic, starting from its entry in `uniform`, so no cluster is left empty.
    """
    weight, cost, raised = 0.0, 0.0, np.zeros(len(weights))
    for row in range(len(masses)):
        weight, cost = weight + masses[row], cost + masses[row] * squares[row]
    sure, rest = np.zeros(len(masses), np.bool_), np.zeros(len(weights))
    for row in range(len(masses)):
        cluster = labels[row]
        chance = max(
            size * _sensitivity(weight, cost, weights[cluster], len(weights), squares[row]), 2 / weights[cluster]
        )
        chance *= masses[row]
        sure[row] = chance >= 1
        if not sure[row]:
            rest[cluster] += masses[row]
            uniform[cluster] += chance
            is_drawn = uniform[cluster] >= 1
            uniform[cluster] -= is_drawn
            masses[row] = masses[row] / chance if is_drawn else 0.0
            raised[cluster] += masses[row]
    for row in range(len(masses)):
        if masses[row] and not sure[row]:
            masses[row] *= rest[labels[row]] / raised[labels[row]]


@kernel
def add_outlier_weights(masses: Array, labels: Array, squares: Array, thresholds: Array, outliers: Array) -> None:
    """Add each row's weighted outlier score to its cluster's entry in `outliers`."""
    for row in range(len(masses)):
        outliers[labels[row]] += masses[row] * _outlier_score(squares[row], thresholds[labels[row]])
