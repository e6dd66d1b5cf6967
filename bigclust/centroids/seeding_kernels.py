"""The compiled loop of greedy k-means++, for dense rows."""

import numpy as np

from bigclust.simd.jit import kernel
from bigclust.simd.random import weighted_choice
from bigclust.simd.tile import TILE, Array
from bigclust.simd.tiled_points import fetch, squares_to
from bigclust.simd.vector import fma, load, load_first, minimum, splat, store, total, where


@kernel
def greedy_d2_sample(tiles: Array, mass: Array, squares: Array, uniform: Array, chosen: Array) -> int:
    """Fill in `chosen` by D² sampling, and return how many distinct rows were found.

    Each row of `uniform` draws some candidates, and the one that leaves the least inertia is kept. `squares` are the
    squared distances to any earlier centres. If they are infinite, the first row is a single draw by `mass`.
    """
    n_tiles, width, n_trials = len(tiles), tiles.shape[1], uniform.shape[1]
    after, points = np.zeros((n_trials, n_tiles * TILE)), np.empty((n_trials, width))
    odds, tile_odds, costs = np.empty(n_tiles * TILE), np.empty(n_tiles), np.empty((n_trials, TILE))
    for row in range(len(squares)):
        after[0, row] = squares[row]
    rows, best = np.empty(n_trials, np.int64), 0
    for number in range(len(uniform)):
        current, total_odds = after[best], 0.0
        for first in range(0, len(odds), TILE):
            own = load(current, first, TILE)
            row_odds = where(own < np.inf, own, 1.0) * load_first(mass, first, len(mass) - first, TILE)
            store(odds, first, row_odds)
            tile_odds[first // TILE] = total(row_odds)
            total_odds += tile_odds[first // TILE]
        if not total_odds:
            return number
        trials, least_cost = range(1 if current[0] == np.inf else n_trials), np.inf
        for trial in trials:
            tile, remainder = weighted_choice(tile_odds, uniform[number, trial] * total_odds)
            rows[trial] = tile * TILE + weighted_choice(odds[tile * TILE : (tile + 1) * TILE], remainder)[0]
            fetch(tiles, rows[trial], points[trial])
            store(costs, trial * TILE, splat(0.0, TILE))
        for first in range(0, len(odds), TILE):
            own, weights = load(current, first, TILE), load_first(mass, first, len(mass) - first, TILE)
            for trial in trials:
                lowered = minimum(squares_to(tiles, first, points[trial]), own)
                store(after, trial * len(odds) + first, lowered)
                store(costs, trial * TILE, fma(lowered, weights, load(costs, trial * TILE, TILE)))
        for trial in trials:
            cost = total(load(costs, trial * TILE, TILE))
            if cost < least_cost:
                best, least_cost = trial, cost
        chosen[number] = rows[best]
    return len(uniform)
