"""The compiled loops of k-means for many small sets of rows. Distances are direct differences in float64."""

from typing import NamedTuple

import numpy as np

from bigclust.centroids.seeding_kernels import greedy_d2_sample
from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import TILE, Array
from bigclust.simd.tiled_points import as_tiles, fetch, observed_squares_to
from bigclust.simd.vector import (
    HALF,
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
    store,
    total,
    where,
)

# These were tuned on benchmarks/groups.py.
_TRIAL_GAIN = 2e-3  # Until the last run, Lloyd steps stop once one saves less than this share of the inertia.
_STEPS_TO_CATCH_UP = 2
_HOPELESS = 2  # No swap is tried if removing the centre costs this many times the inertia of the costliest cluster.


class _Run(NamedTuple):
    """One set of rows and their latest assignment. The arrays with an entry for each row are padded to whole tiles."""

    x: Array
    has_missing: bool
    tiles: Array
    mass: Array
    weight: float
    labels: Array
    nearest: Array
    """Each row's squared distance to its nearest centre."""
    second: Array
    sums: Array
    """For each cluster, the weighted sums of its rows, and the weight that is observed in each column."""


@inline
def _transfer(run: _Run, row: int, cluster: int, weight: float) -> None:
    width, stride = run.x.shape[1], run.sums.shape[2]
    for column in range(0, width, HALF):
        values = convert(load_first(run.x, row * width + column, width - column, HALF), np.float64)
        place, weights = 2 * cluster * stride + column, where(values == values, splat(weight, HALF), 0.0)
        store(run.sums, place, fma(where(values == values, values, 0.0), weights, load(run.sums, place, HALF)))
        store(run.sums, place + stride, load(run.sums, place + stride, HALF) + weights)


@inline
def _assign(run: _Run, centres: Array) -> float:
    """Assign the rows, move those that changed cluster between the sums, and return the inertia."""
    costs = splat(0.0, TILE)
    for first in range(0, len(run.labels), TILE):
        nearest, second, labels = splat(np.inf, TILE), splat(np.inf, TILE), splat(0.0, TILE)
        for cluster in range(len(centres)):
            squares = observed_squares_to(run.tiles, first, centres, cluster, run.has_missing)
            labels = where(squares < nearest, splat(np.float64(cluster), TILE), labels)
            nearest, second = minimum(nearest, squares), minimum(second, maximum(nearest, squares))
        pending = changed = bits(labels == load(run.labels, first, TILE)) ^ (2**TILE - 1)
        while pending:
            row, pending = first + lowest_bit(pending), pending & (pending - 1)
            if at(run.mass, row) and at(run.labels, row) >= 0:
                _transfer(run, row, int(at(run.labels, row)), -at(run.mass, row))
        store(run.labels, first, labels)
        while changed:
            row, changed = first + lowest_bit(changed), changed & (changed - 1)
            if at(run.mass, row):
                _transfer(run, row, int(at(run.labels, row)), at(run.mass, row))
        store(run.nearest, first, nearest)
        store(run.second, first, second)
        costs = fma(nearest, load(run.mass, first, TILE), costs)
    return total(costs)


@kernel
def _lloyd(run: _Run, centres: Array, max_iter: int, min_gain: float, rival: float) -> tuple[float, int, bool]:
    """Step until one saves at most `min_gain` of the inertia, or too little to catch up with that of a `rival`.

    Return the inertia, the number of steps, and whether they stopped before `max_iter`.
    """
    cost, rounding = _assign(run, centres), 1e-13 * run.weight
    for n_iter in range(1, max_iter + 1):
        for cluster in range(len(centres) if cost else 0):
            for column in range(centres.shape[1]):
                if run.sums[cluster, 1, column] > rounding:
                    centres[cluster, column] = run.sums[cluster, 0, column] / run.sums[cluster, 1, column]
        before, cost = cost, _assign(run, centres)
        if before - cost <= max(min_gain * cost, (cost - rival) / _STEPS_TO_CATCH_UP):
            return cost, n_iter, True
    return cost, max_iter, False


@kernel
def _imputed(run: _Run) -> Array:
    """Return the tiles with each missing value replaced by its column's mean, or by 0 if it has none."""
    tiles = run.tiles.copy()
    for column in range(run.x.shape[1]):
        summed = seen = 0.0
        for row in range(len(run.x)):
            if not np.isnan(run.x[row, column]):
                summed, seen = summed + run.mass[row] * run.x[row, column], seen + run.mass[row]
        for row in range(len(run.x)):
            if np.isnan(run.x[row, column]):
                tiles[row // TILE, column, row % TILE] = summed / seen if seen else 0
    return tiles


@kernel
def _rank_centres(run: _Run, n_clusters: int) -> Array:
    """Return what removing each centre would cost, or infinity if no other place could make up for that."""
    losses, costs = np.zeros(n_clusters), np.zeros(n_clusters)
    for row in range(len(run.x)):
        losses[int(run.labels[row])] += run.mass[row] * (run.second[row] - run.nearest[row])
        costs[int(run.labels[row])] += run.mass[row] * run.nearest[row]
    limit = _HOPELESS * costs.max()
    for cluster in range(n_clusters):
        losses[cluster] = losses[cluster] if losses[cluster] < limit else np.inf
    return losses


@kernel
def _search(run: _Run, uniform: Array, max_iter: int, patience: int, centres: Array) -> None:
    """Seed `centres`, and improve them by swaps. If too few rows are distinct, the first centre is repeated."""
    k, complete, chosen = (
        len(centres),
        _imputed(run) if run.has_missing else run.tiles,
        np.empty(len(centres), np.int64),
    )
    count = greedy_d2_sample(complete, run.mass, np.full(len(run.mass), np.inf), uniform[:k], chosen)
    for cluster in range(k):
        fetch(complete, chosen[cluster if cluster < count else 0], centres[cluster])
    cost = _lloyd(run, centres, max_iter, _TRIAL_GAIN, np.inf)[0]
    losses, squares = _rank_centres(run, k), run.nearest.copy()
    for swap in range(k, len(uniform)):
        weakest, trial = losses.argmin(), centres.copy()
        if not (patience and losses[weakest] < np.inf):
            break
        if not greedy_d2_sample(complete, run.mass, squares, uniform[swap : swap + 1], chosen):
            break
        fetch(complete, chosen[0], trial[weakest])
        after, losses[weakest] = _lloyd(run, trial, max_iter, _TRIAL_GAIN, cost)[0], np.inf
        patience -= after > cost * (1 - _TRIAL_GAIN)
        if after < cost:
            cost, losses, squares = after, _rank_centres(run, k), run.nearest.copy()
            for place in range(centres.size):
                store(centres, place, at(trial, place))


@kernel
def fit_each(
    x: Array,
    has_missing: bool,
    mass: Array,
    bounds: Array,
    wanted: Array,
    uniform: Array,
    max_iter: int,
    tol: float,
    patience: int,
    centres: Array,
    weights: Array,
    figures: Array,
) -> None:
    """Fit each `wanted` run of rows. `figures` gets its inertia, its last steps, and whether they converged."""
    for number in wanted:
        rows = x[bounds[number] : bounds[number + 1]]
        size, shape = -(-len(rows) // TILE) * TILE, (centres.shape[1], 2, -(-x.shape[1] // HALF) * HALF)
        own, labels, squares = np.zeros(size), np.full(size, -1.0), np.empty((2, size))
        for row in range(len(rows)):
            own[row] = mass[bounds[number] + row]
        run = _Run(rows, has_missing, as_tiles(rows), own, own.sum(), labels, squares[0], squares[1], np.zeros(shape))
        _search(run, uniform, max_iter, patience, centres[number])
        figures[0, number], figures[1, number], figures[2, number] = _lloyd(run, centres[number], max_iter, tol, np.inf)
        for row in range(len(rows)):
            weights[number, int(run.labels[row])] += run.mass[row]


@kernel
def nearest_in_set(x: Array, sets: Array, centres: Array, labels: Array, squares: Array) -> None:
    """Find each row's nearest centre, and its squared distance. The centres are the columns of `centres[sets[row]]`."""
    (_, width, k), lanes = centres.shape, np.empty(HALF)
    for row in range(len(x)):
        best, least = 0, np.inf
        for first in range(0, k, HALF):
            sums = splat(0.0, HALF)
            for column in range(width):
                own = load_first(centres, (at(sets, row) * width + column) * k + first, k - first, HALF)
                differences = np.float64(at(x, row * width + column)) - convert(own, np.float64)
                sums = where(differences == differences, fma(differences, differences, sums), sums)
            store(lanes, 0, sums)
            for lane in range(min(HALF, k - first)):
                best, least = first + lane if at(lanes, lane) < least else best, min(at(lanes, lane), least)
        store(labels, row, best)
        store(squares, row, least)
