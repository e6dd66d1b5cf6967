"""Local search that escapes poor optima on a summary, after Fritzke's breathing k-means (2020).

A breath adds centres to the costliest clusters, runs Lloyd's algorithm, removes as many of the least useful centres,
and runs it again. The depth of a breath is the number of centres added, and it shrinks when breaths stop helping.
"""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bigclust.centroids.hartigan import group_points
from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.partition import Partition
from bigclust.centroids.seeding import imputed_rows, quick_centres
from bigclust.centroids.split_merge import add_centres, most_useful_centres
from bigclust.centroids.two_means import two_means
from bigclust.centroids.ward import ward_merges
from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.random import Seed

# These were tuned on the cases of benchmarks/quality.py, among others.
_MIN_DEPTH = 5
_MAX_ITER = 60
_TOL = 1e-4  # The share of the inertia that a Lloyd step, or a breath, must save.
_WORK_PER_RETRY, _MAX_WORK, _MAX_PATIENCE = 10**5, 4 * 10**8, 5
_WORK_PER_NONZERO, _WORK_PER_COLUMN = 8, 256  # A step on sparse rows spends most of its time on the dense centres.
_RANKING_NOISE = 0.4
_SEPARATION = 1 / 16  # Evenly spread rows, on which breaths do help, give a ratio of about 1/8.
_MAX_CLUSTERS_TO_REGROUP, _MAX_VALUES_TO_REGROUP, _REGROUPING_STARTS = 32, 2**17, 24


class LocalSearch:
    """Lloyd steps and breaths on one summary."""

    def __init__(self, engine: Engine, summary: Block, n_clusters: int, spherical: bool = False) -> None:
        self._engine, self._summary = engine, summary
        x = summary.x
        self._work = n_clusters * (
            _WORK_PER_NONZERO * x.size + _WORK_PER_COLUMN * x.shape[1] if is_sparse(x) else x.size
        )
        self.lloyd = InMemoryLloyd(engine, summary, n_clusters, spherical)

    def converge(self, centres: Array, min_gain: float | None = None) -> Partition:
        """Take Lloyd steps until one saves at most `min_gain`, which is by default a small share of the inertia."""
        if min_gain is None:
            min_gain = _TOL * self.lloyd.assign(Points(self.lloyd.project(centres))).cost
        return self.lloyd.converge(centres, _MAX_ITER, min_gain)

    def breathe(self, best: Partition, seed: Seed, persistence: float = 1) -> Partition:
        """Return the best partition that breaths reach from `best`. `persistence` is as in `Effort`."""
        n_clusters = best.n_clusters
        if n_clusters == 1 or self._is_well_separated(best, seed):
            return best
        if n_clusters <= _MAX_CLUSTERS_TO_REGROUP and best.centres.size <= _MAX_VALUES_TO_REGROUP and best.cost > 0:
            regroup = partial(self._regroup, best, seed.child("pilots"))
            centres, cost = self._engine.checkpointed("Regrouping", regroup)
            if cost < best.cost and self._is_well_separated(best := self.lloyd.assign(Points(centres)), seed):
                return best
        seeds = map(seed.child, itertools.count())
        schedule = list(self._schedule(n_clusters, persistence))
        for number, (depth, patience) in enumerate(schedule):
            self._engine.progress.advance("Local search", number, len(schedule))
            failures = 0
            while failures < patience and best.cost > 0:
                min_gain = best.cost * (_TOL / 10 if patience > 2 else _TOL)
                breath = partial(self._breath, best, depth, min_gain, failures, next(seeds))
                centres, cost = self._engine.checkpointed("Local search", breath)
                has_improved = cost <= best.cost * (1 - _TOL)
                best = self.lloyd.assign(Points(centres)) if cost < best.cost else best
                if has_improved and self._is_well_separated(best, seed):
                    return best
                failures += not has_improved
        return best

    def _regroup(self, best: Partition, seed: Seed) -> tuple[Array, float]:
        """Cluster the centres of a finer partition. This finds ways of sharing centres that shallow breaths miss."""
        generator, count = seed.generator(), best.n_clusters
        rows = imputed_rows(self._summary, self.lloyd.blocks.profile.mean)
        finer = self.lloyd.converge(quick_centres(rows, 3 * count + 8, generator), max_iter=3).without_empty()
        if finer.n_clusters <= count:
            return best.centres, best.cost
        groups = group_points(finer.centres, finer.weights, count, _REGROUPING_STARTS, generator)
        found = self.converge(finer.merged(groups).centres, _TOL * best.cost)
        return found.centres, found.cost

    def _breath(self, best: Partition, depth: int, min_gain: float, failures: int, seed: Seed) -> tuple[Array, float]:
        # After a failure, other clusters get a chance, and every second try puts the new centres on the drawn rows.
        step, noise = 1 if failures % 2 else 1 / 8, _RANKING_NOISE if failures else 0
        wide = self.converge(add_centres(self._summary, best, depth, seed.generator(), step, noise), min_gain).centres
        narrow = self.converge(wide[most_useful_centres(self.lloyd, wide, best.n_clusters)], min_gain)
        return narrow.centres, narrow.cost

    def _is_well_separated(self, partition: Partition, seed: Seed) -> bool:
        """Return whether splitting any cluster saves far less than merging any two costs, so no breath can help."""
        summary, generator = self._summary, seed.child("halves").generator()
        if summary.has_missing or is_sparse(summary.x):
            return False
        limit = _SEPARATION * ward_merges(partition.centres, partition.weights, partition.n_clusters - 1).costs[0]
        suspects = (cluster for cluster in np.argsort(-partition.costs) if partition.costs[cluster] > limit)
        members = (np.flatnonzero(partition.labels == cluster) for cluster in suspects)
        return all(two_means(summary, [rows], generator, max_iter=10).gains[0] <= limit for rows in members)

    def _schedule(self, n_clusters: int, persistence: float) -> Iterator[tuple[int, int]]:
        """Yield each depth with the number of failures that it is allowed. Jobs of middling size get the most."""
        usual = min(math.sqrt(self._work / _WORK_PER_RETRY), _MAX_WORK / self._work, 1 + n_clusters / 6, _MAX_PATIENCE)
        patience = max(int(persistence * max(usual, 1)), 1)
        depth = min(max(_MIN_DEPTH, n_clusters // 8), n_clusters // 2, self._summary.n_rows - n_clusters)
        while depth > 0:
            yield depth, patience
            depth = depth * 4 // 5 if patience > 1 else depth // (2 if persistence else 8)
