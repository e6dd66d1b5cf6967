"""Ward's method (1963) on weighted centroids, in linear memory: always merge the pair that adds the least inertia."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.simd import disjoint_sets
from bigclust.simd.jit import frozen, kernel
from bigclust.simd.tile import TILE
from bigclust.simd.tiled_points import as_tiles, fetch, first_least, squares_to
from bigclust.simd.vector import at, load, store, where

_MIN_STAGE = 512  # Merges. Below this, a further stage saves too little.
_MAX_COST = 1e308  # An infinite cost could never be chosen.


class WardMerges(NamedTuple):
    """Merges in the order in which Ward's method makes them."""

    n_centres: int
    pairs: Array
    """A column for each merge, which names one original centre from each side."""
    costs: Array
    """The inertia that each merge adds."""

    def next_cost(self, count: int) -> float:
        """Return the cost of going from `count` clusters to one fewer, or 0 if there never were that many."""
        done = self.n_centres - count
        return 0.0 if done < 0 else float(self.costs[done]) if done < len(self.costs) else np.inf

    def cut(self, count: int) -> Array:
        """Return each centre's cluster once at most `count` clusters are left."""
        return self._components(self.pairs[:, : max(self.n_centres - count, 0)])

    def apply(self, chosen: Array) -> tuple[Array, "WardMerges"]:
        """Make the merges that the mask `chosen` marks. Return each centre's cluster, and the merges that remain."""
        labels = self._components(self.pairs[:, chosen])
        return labels, WardMerges(int(labels.max()) + 1, labels[self.pairs[:, ~chosen]], self.costs[~chosen])

    def _components(self, pairs: Array) -> Array:
        labels = np.arange(self.n_centres)
        disjoint_sets.unite_pairs(labels, *np.array(pairs, np.int64, order="C"))
        disjoint_sets.number_sets(labels)
        return labels.astype(np.int32)


def ward_merges(centres: Array, weights: Array, n_left: int = 1) -> WardMerges:
    """Merge dense, complete centres until `n_left` clusters remain."""
    count, n_merges = len(centres), max(len(centres) - max(n_left, 1), 0)
    members, pairs, costs = np.arange(count), np.empty((n_merges, 2), np.int64), np.empty(n_merges)
    weights, done = np.maximum(weights, np.finfo(np.float64).tiny), 0
    while done < n_merges:
        # Each stage halves the clusters, and the next one scans only those that are left.
        stage, order = slice(done, done + max(len(members) // 2, _MIN_STAGE)), np.argsort(-weights, kind="stable")
        centres, weights, members = centres[order], weights[order], members[order]
        # A merge with any heavier centre costs at least this much, which spares many centres an exact search.
        separations = Points(centres, coarse=False).search(centres, np.arange(len(order), dtype=np.int32)).lower
        bounds = weights / 2 * np.square(separations, dtype=np.float64)
        tiles, inverse_weights = as_tiles(frozen(centres)), np.append(1 / weights, np.ones(TILE))
        _merge_cheapest(tiles, inverse_weights, bounds, pairs[stage], costs[stage])
        pairs[stage], left, done = members[pairs[stage]], np.flatnonzero(inverse_weights[:-TILE] > 0), stage.stop
        centres, weights, members = tiles[left // TILE, :, left % TILE], 1 / inverse_weights[left], members[left]
    return WardMerges(count, pairs.T, costs)


@kernel
def _merge_cheapest(tiles: Array, inverse_weights: Array, bounds: Array, pairs: Array, costs: Array) -> None:
    """Fill in `pairs` and `costs`, overwriting the other arguments. NaN marks a cluster that has been absorbed.

    Each cluster has a lower bound on the cost of merging with any earlier one. A merge makes no other merge cheaper,
    so the bounds stay valid, and a cluster looks for its best partner only when its bound is the smallest.
    """
    partners, merge = np.full(len(bounds), -1), 0
    point, candidates = np.empty(tiles.shape[1]), np.empty(len(inverse_weights))
    while merge < len(costs):
        own = first_least(bounds)
        other = partners[own]
        if other < 0:
            fetch(tiles, own, point)
            for first in range(0, own, TILE):
                cost = squares_to(tiles, first, point) / (load(inverse_weights, first, TILE) + inverse_weights[own])
                store(candidates, first, where(cost > _MAX_COST, _MAX_COST, cost))
            candidates[own] = np.nan
            partners[own] = first_least(candidates[: own + 1])
            bounds[own] = candidates[partners[own]]
            continue
        pairs[merge, 0], pairs[merge, 1], costs[merge] = other, own, bounds[own]
        share = inverse_weights[own] / (inverse_weights[own] + inverse_weights[other])
        for column in range(len(point)):
            difference = tiles[other // TILE, column, other % TILE] - tiles[own // TILE, column, own % TILE]
            tiles[own // TILE, column, own % TILE] += share * difference
        inverse_weights[own] = min(inverse_weights[own], inverse_weights[other]) * max(share, 1 - share)
        inverse_weights[other] = bounds[other] = np.nan
        for later in range(other, len(bounds)):
            partner = at(partners, later)
            store(partners, later, -1 if (partner == own) | (partner == other) else partner)
        merge += 1
