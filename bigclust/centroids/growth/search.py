"""The growing search: which rows it runs on, and its rounds of Lloyd steps, splits and merges."""

import itertools
import math
from functools import partial

import numpy as np

from bigclust.centroids.bounds import LloydState
from bigclust.centroids.effort import Effort
from bigclust.centroids.growth.clusters import Clusters
from bigclust.centroids.growth.steps import CandidateLloyd, first_clusters
from bigclust.centroids.kmeans_parallel import importance_blocks
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.iterate import IterationResult
from bigclust.core.points import Points
from bigclust.core.random import Seed

# All were tuned on the benchmarks.
_MIN_CLUSTERS = 256
_MIN_WORK = 10**9  # Multiplications in one exact step. Below this, local search on a summary is quick enough.
_MAX_SEEDS = 512
_MIN_SAVING = 4  # A sample must be this many times smaller than the input to repay the exact steps that follow it.
_FLOAT32_SQUARES = 1e-20, 1e30  # Sums of squares in this range leave float32 room at both ends.


def can_grow(blocks: Blocks, n_clusters: int) -> bool:
    """Return whether the growing search suits cached blocks. It needs dense rows, and computes in their type."""
    profile = blocks.profile
    if blocks.sparse or n_clusters < _MIN_CLUSTERS or profile.n_usable * n_clusters * (blocks.width + 32) < _MIN_WORK:
        return False
    square, weight = profile.variance.sum(), profile.weight
    sizes = np.array([square, square * weight, weight, square * weight / profile.n_usable, weight / profile.n_usable])
    return blocks.dtype == np.float64 or _FLOAT32_SQUARES[0] < sizes.min() <= sizes.max() < _FLOAT32_SQUARES[1]


def n_seeds(n_clusters: int) -> int:
    """Return how many centres the search should start from."""
    return min(n_clusters // 2, _MAX_SEEDS)


class GrowingSearch:
    """Searches all the rows, or an importance sample of them that stays on the workers."""

    def __init__(self, plain: Lloyd, n_clusters: int, effort: Effort, pilot: Array, seed: Seed) -> None:
        """The `pilot` centres guide the sampling, and fill in missing values."""
        engine, blocks, size = plain.engine, plain.blocks, effort.rows_per_cluster * n_clusters
        self.is_sampled = blocks.profile.n_rows > _MIN_SAVING * size or blocks.profile.has_missing
        if self.is_sampled:
            drawn = importance_blocks(engine, blocks, pilot, size, seed.child("coreset"))
            blocks = engine.cache(drawn.map(Points(pilot).impute), "Drawing a coreset")
        self._lloyd, self._n_clusters, self._effort = Lloyd(engine, blocks, plain.spherical), n_clusters, effort

    def run(
        self, seeds: Array, max_iter: int, tolerance: Tolerance, seed: Seed
    ) -> tuple[float, IterationResult[LloydState]]:
        """Return the inertia on the searched rows, and the outcome of the last steps with the largest cluster first."""
        engine, k, effort = self._lloyd.engine, self._n_clusters, self._effort
        clusters = engine.checkpointed("Seeding", partial(first_clusters, self._lloyd, self._lloyd.project(seeds)))
        n_growing = math.ceil(math.log(k / len(seeds), effort.growth_rate))
        sizes = [*np.geomspace(len(seeds), k, n_growing + 1)[1:].round().astype(int), *[k] * effort.swap_rounds]
        for number in itertools.count():
            count, size = len(clusters.centres), sizes[number] if number < len(sizes) else k
            clusters = engine.checkpointed("Searching", partial(self._round, clusters, size, number, seed))
            # Clusters of a single row cannot split, so growth may fall behind and need further rounds.
            if number + 1 >= len(sizes) and len(clusters.centres) in (count, k):
                break
        return engine.checkpointed("Settling", partial(self._settle, clusters, max_iter, tolerance, number + 1, seed))

    def _round(self, clusters: Clusters, size: int, number: int, seed: Seed) -> Clusters:
        steps = self._steps(clusters, number, seed, f"Searching, round {number + 1}")
        steps.take_steps(self._effort.steps_per_round, Tolerance(relative_gain=-np.inf))
        return steps.clusters.split_and_merged(steps.planes.gains, steps.near.indices, size, steps.spherical)

    def _settle(
        self, clusters: Clusters, max_iter: int, tolerance: Tolerance, number: int, seed: Seed
    ) -> tuple[float, IterationResult[LloydState]]:
        steps = self._steps(clusters, number, seed, "Settling")
        outcome = steps.take_steps(max_iter, tolerance)
        # With too few distinct rows, some centres are repeated, and their clusters stay empty.
        order = np.resize(np.argsort(-steps.clusters.weights, kind="stable"), self._n_clusters)
        return steps.inertia, outcome._replace(state=outcome.state._replace(centres=Points(steps.clusters.centres[order])))

    def _steps(self, clusters: Clusters, number: int, seed: Seed, stage: str) -> CandidateLloyd:
        first_turn = number * self._effort.steps_per_round
        return CandidateLloyd(self._lloyd, clusters, first_turn, seed.child("round", number), stage)
