"""Greedy k-means++ on dense rows."""

import numpy as np

from bigclust.simd.jit import kernel
from bigclust.simd.random import weighted_choice
from bigclust.simd.tile import TILE, Array
from bigclust.simd.tiled_points import fetch, squares_to
from bigclust.simd.vector import fma, load, load_first, minimum, splat, store, total, where


@kernel
def choose_rows(tiles: Array, mass: Array, squares: Array, luck: Array, chosen: Array) -> int:
    """For each row of `luck`, draw that many rows by cost, and take the one that leaves least. Returns how many.

    `squares` are those to any centres so far, or infinite; then the first row is one draw, by `mass`.
    """
    n_tiles, width, n_trials = len(tiles), tiles.shape[1], luck.shape[1]
    after, points = np.zeros((n_trials, n_tiles * TILE)), np.empty((n_trials, width))
    odds, tile_odds, costs = np.empty(n_tiles * TILE), np.empty(n_tiles), np.empty((n_trials, TILE))
    for row in range(len(squares)):
        after[0, row] = squares[row]
    rows, best = np.empty(n_trials, np.int64), 0
    for number in range(len(luck)):
        known, whole = after[best], 0.0
        for first in range(0, len(odds), TILE):
            own = load(known, first, TILE)
            shares = where(own < np.inf, own, 1.0) * load_first(mass, first, len(mass) - first, TILE)
            store(odds, first, shares)
            tile_odds[first // TILE] = total(shares)
            whole += tile_odds[first // TILE]
        if not whole:
            return number
        trials, least = range(1 if known[0] == np.inf else n_trials), np.inf
        for trial in trials:
            tile, mark = weighted_choice(tile_odds, luck[number, trial] * whole)
            rows[trial] = tile * TILE + weighted_choice(odds[tile * TILE : (tile + 1) * TILE], mark)[0]
            fetch(tiles, rows[trial], points[trial])
            store(costs, trial * TILE, splat(0.0, TILE))
        for first in range(0, len(odds), TILE):
            own, weights = load(known, first, TILE), load_first(mass, first, len(mass) - first, TILE)
            for trial in trials:
                lowered = minimum(squares_to(tiles, first, points[trial]), own)
                store(after, trial * len(odds) + first, lowered)
                store(costs, trial * TILE, fma(lowered, weights, load(costs, trial * TILE, TILE)))
        for trial in trials:
            cost = total(load(costs, trial * TILE, TILE))
            if cost < least:
                best, least = trial, cost
        chosen[number] = rows[best]
    return len(luck)
