"""Clusters that are each kept as two halves, so that what a split would save is always known.

Cluster `c` has the halves `2 * c` and `2 * c + 1`. Each Lloyd step is also a step of 2-means within every cluster.
"""

from typing import NamedTuple

import numpy as np

from bigclust.centroids.growth import cluster_kernels as kernels
from bigclust.core.block import Array
from bigclust.core.sums import Sums
from bigclust.simd.jit import frozen

_MERGE_PARTNERS = 8  # So many of the nearest centres are tried. It is a heuristic.
_SECOND_NEIGHBOURS = 8  # It was tuned on the benchmarks.
_SLIGHT_HALF, _PROMISING_QUANTILE = 0.01, 0.9  # Both are heuristics, which were checked on heavy-tailed weights.


class Planes(NamedTuple):
    """The plane that divides each cluster into halves, and the inertia that splitting it there would save."""

    normals: Array
    thresholds: Array
    gains: Array


class Swaps(NamedTuple):
    """Splits and merges, of which no two involve the same cluster."""

    n_parts: Array
    """It is 2 for a cluster that splits, 0 for one that merges into its partner, and otherwise 1."""
    partners: Array
    saving: float
    """By how much they lower the inertia, before any row moves."""

    def new_halves(self) -> Array:
        """Return what each half becomes. A split makes each half a cluster, and a merge makes each cluster a half."""
        firsts, merged = 2 * (np.cumsum(self.n_parts, dtype=np.int32) - self.n_parts), np.flatnonzero(self.n_parts == 0)
        targets, hosts = np.column_stack([firsts, firsts + self.n_parts]), self.partners[merged]
        targets[hosts], targets[merged] = firsts[hosts, None], firsts[hosts, None] + 1
        return targets.ravel()


class Ancestry(NamedTuple):
    """The swaps from which some clusters came, and the neighbours that each cluster had before them."""

    swaps: Swaps
    neighbours: Array

    def relatives(self, clusters: range) -> Array:
        """Return, with repeats, the clusters that came from each one's parent, its neighbours or their nearest ones."""
        n_parts = self.swaps.n_parts
        parents = np.repeat(np.arange(len(n_parts)), n_parts)[clusters]
        near = self.neighbours[parents]
        second = self.neighbours[near[:, :_SECOND_NEIGHBOURS], :_SECOND_NEIGHBOURS].reshape(len(near), -1)
        offspring = self.swaps.new_halves().reshape(-1, 2) // 2
        return offspring[np.hstack([parents[:, None], near, second])].reshape(len(near), -1)


class Clusters(NamedTuple):
    centres: Array
    masses: Array
    """The weight of each cluster, as `cluster_kernels.recentre` defines it."""
    sums: Sums
    """For each half, the sum of its rows' differences from the centre. They are small, so the rows' type suffices."""
    halves: Array
    """The half that each row is in."""
    n_steps: int
    """The number of steps that led here."""
    ancestry: Ancestry | None = None

    def at_means(self, spherical: bool) -> "Clusters":
        """Move the centres to the means of their rows. The sums are updated in place."""
        means, masses = np.empty_like(self.centres), np.empty(len(self.centres))
        kernels.recentre(frozen(self.centres), self.sums, spherical, means, masses)
        return self._replace(centres=means, masses=masses)

    @property
    def weights(self) -> Array:
        return self.sums.weights.reshape(-1, 2).sum(axis=1)

    def planes(self, generator: np.random.Generator) -> Planes:
        """Return the planes that bisect the halves' means. A cluster with an empty half gets a random one.

        So does one with a very light half that gains little. Its heavy rows would otherwise never be parted.
        """
        planes = Planes(np.empty_like(self.centres), *np.empty((2, len(self.centres))))
        direction = generator.standard_normal(self.centres.shape[1], self.centres.dtype)
        kernels.bisect(self.sums, self.masses, direction, *planes)
        is_uneven = self.sums.weights.reshape(-1, 2).min(axis=1) < _SLIGHT_HALF * self.weights
        is_stuck = is_uneven & (planes.gains < np.quantile(planes.gains, _PROMISING_QUANTILE))
        planes.normals[is_stuck], planes.thresholds[is_stuck] = direction, 0
        return planes

    def choose_swaps(self, gains: Array, neighbours: Array, n_clusters: int, optimism: float) -> Swaps:
        """Choose the best splits until there are `n_clusters`, and then more for as long as merges pay for them."""
        count = len(self.centres)
        partners, costs, n_parts = np.empty(count, np.int32), np.empty(count), np.ones(count, np.int32)
        nearest = frozen(neighbours[:, :_MERGE_PARTNERS])
        kernels.cheapest_merges(frozen(self.centres), self.masses, nearest, partners, costs)
        splits, merges = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)], np.argsort(costs, kind="stable")
        kernels.choose_splits(splits, optimism * gains, merges, partners, costs, n_clusters - count, n_parts)
        return Swaps(n_parts, partners, gains[n_parts == 2].sum() - costs[n_parts == 0].sum())

    def after(self, swaps: Swaps, spherical: bool) -> "Clusters":
        """Make the splits and merges. A cluster's parts stay next to each other, so near centres are near in memory."""
        targets, centres = swaps.new_halves(), np.repeat(self.centres, swaps.n_parts, axis=0)
        sums = Sums.zeros(2 * len(centres), centres.shape[1], centres.dtype)
        kernels.regroup(frozen(self.centres), self.sums, targets, frozen(centres), sums)
        return self._replace(centres=centres, sums=sums, halves=targets[self.halves]).at_means(spherical)
