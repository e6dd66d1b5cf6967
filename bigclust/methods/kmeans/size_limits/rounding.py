"""Brings whole rows of unequal weights within the limits, by moving and swapping rows between adjacent clusters.

Whether that is possible is a bin-packing problem. So this is a local search, which may miss a way where there are few.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from bigclust.core.block import Array, grouped
from bigclust.methods.kmeans.size_limits.limits import Limits

# These limits on effort are heuristics.
_CANDIDATES = 16, 256
_ROWS_PER_ARC = 4
_ORDERLY_TRIES_PER_CLUSTER, _RANDOM_TRIES = 8, 1000


class Rounding:
    """Changes `labels` in place. `costs` include the prices, so that they tell how near a row is to a border."""

    def __init__(self, costs: Array, mass: Array, labels: Array, limits: Limits) -> None:
        self._costs, self._mass, self._labels, self._limits = costs, mass, labels, limits
        self._sizes = np.bincount(labels, mass, costs.shape[1])

    def run(self, generator: np.random.Generator) -> None:
        k, lengths, (low, high, *_), slack = len(self._sizes), None, self._limits, self._limits.slack
        if not low.sum() - slack <= self._sizes.sum() <= high.sum() + slack:  # These rows alone cannot mend the sizes.
            return
        for number in range((n_orderly := _ORDERLY_TRIES_PER_CLUSTER * k) + _RANDOM_TRIES):
            if not (excess := self._limits.excess(self._sizes)).any():
                return
            n_candidates = min(_CANDIDATES[0] << number // k, _CANDIDATES[1])
            if number < n_orderly:
                lengths = self._border_costs() if lengths is None else lengths
                for cluster, other in pairwise(self._path_to_room(lengths, excess)):
                    self._settle(cluster, other, n_candidates)
                continue
            cluster = generator.choice(np.flatnonzero(excess))
            other = (cluster + generator.integers(1, k)) % k
            source, target = (cluster, other) if excess[cluster] > 0 else (other, cluster)
            if number % 2 and len(rows := self._cheapest(source, target, _CANDIDATES[0])[0]):
                self._move(generator.choice(rows), target)  # This leaves a local optimum.
            self._settle(cluster, other, n_candidates)

    def _border_costs(self) -> Any:
        """Return the mean cost of the few cheapest moves between each two clusters."""
        from scipy.sparse import csr_array

        k = len(self._sizes)
        lengths = np.full((k, k), np.inf)
        for cluster, rows in enumerate(grouped(np.arange(len(self._labels)), self._labels, k)):
            if count := min(len(rows), _ROWS_PER_ARC):
                moves = np.abs(self._costs[rows] - self._costs[rows, cluster, None])
                lengths[cluster] = np.partition(moves, count - 1, axis=0)[:count].mean(axis=0)
        lengths = np.minimum(lengths, lengths.T)
        longest = lengths.max(where=lengths < np.inf, initial=0) or 1
        return csr_array(np.clip(lengths / longest, 1e-7, 1))

    def _path_to_room(self, lengths: Any, excess: Array) -> list[int]:
        """Return the clusters from the worst one to the nearest that can make up for it, or else can do the most."""
        from scipy.sparse.csgraph import dijkstra

        start = int(np.abs(excess).argmax())
        room = self._limits.high - self._sizes if excess[start] > 0 else self._sizes - self._limits.low
        distances, parents = dijkstra(lengths, indices=start, return_predecessors=True)
        path = [int(np.lexsort((distances, -np.minimum(room, abs(excess[start]))))[0])]
        while path[-1] != start:
            path.append(parents[path[-1]])
        return path[::-1]

    def _settle(self, cluster: int, other: int, n_candidates: int) -> None:
        """Exchange rows with `other` for as long as that brings `cluster` nearer to its limits."""
        while miss := self._miss(cluster, np.zeros(1))[0]:
            leaving, leaving_costs = self._cheapest(cluster, other, n_candidates)
            coming, coming_costs = self._cheapest(other, cluster, n_candidates)
            gains = np.subtract.outer(np.append(self._mass[coming], 0), np.append(self._mass[leaving], 0)).ravel()
            costs = np.add.outer(np.append(coming_costs, 0), np.append(leaving_costs, 0)).ravel()
            misses = self._miss(cluster, gains)
            if misses.min() > miss - self._limits.slack and misses.min():
                return
            options = np.flatnonzero(misses == misses.min())
            best = options[np.lexsort((costs[options], self._miss(other, -gains[options])))[0]]
            comes, leaves = divmod(best, len(leaving) + 1)
            for rows, target in (coming[comes : comes + 1], cluster), (leaving[leaves : leaves + 1], other):
                for row in rows:
                    self._move(row, target)

    def _miss(self, cluster: int, gains: Array) -> Array:
        low, high, total, _ = self._limits
        return np.abs(Limits(low[cluster], high[cluster], total).excess(self._sizes[cluster] + gains))

    def _cheapest(self, source: int, target: int, count: int) -> tuple[Array, Array]:
        """Return the rows of `source` that are nearest to its border with `target`, and what moving each costs."""
        rows = np.flatnonzero(self._labels == source)
        margins = self._costs[rows, target] - self._costs[rows, source]
        order = np.argsort(margins, kind="stable")[:count]
        return rows[order], margins[order] * self._mass[rows[order]]

    def _move(self, row: int, target: int) -> None:
        self._sizes[self._labels[row]] -= self._mass[row]
        self._sizes[target] += self._mass[row]
        self._labels[row] = target
