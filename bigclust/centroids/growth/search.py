"""The growing search: which rows it runs on, and its rounds of Lloyd steps, splits and merges."""

import itertools
from functools import partial

import numpy as np

from bigclust.centroids.bounds import LloydState
from bigclust.centroids.effort import Effort
from bigclust.centroids.growth.clusters import Clusters
from bigclust.centroids.growth.schedule import Round, exact_pass_work, plan_rounds, search_work, step_work
from bigclust.centroids.growth.steps import CandidateLloyd, first_clusters
from bigclust.centroids.kmeans_parallel import importance_blocks
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.core.block import Array, Block, dense
from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.iterate import IterationResult
from bigclust.core.points import Points
from bigclust.core.random import Seed

# All were tuned on the benchmarks.
_MIN_CLUSTERS = 256
_MIN_WORK = 10**9  # Multiplications in one exact step. Below this, local search on a summary is quick enough.
_MAX_SEEDS = 512
_MIN_SAVING = 4  # A sample must be this many times smaller than the input to repay the exact steps that follow it.
_CLEAR_FAULT = 1 / 4  # The optimism at which only splits that save four times what a merge costs are made.
_MAX_REPAIRS = 12
_TABLES_ON_DRIVER, _MAX_TABLES_IN_FLIGHT = 5, 11  # The memory that a step takes, in tables of all the halves' sums.
_USUAL_STEPS = 4  # It serves only to estimate the time left.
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
        # One-hot columns that are kept as codes are expanded in each pass, a little at a time.
        blocks = blocks.split(2 * block_rows(blocks.row_bytes)).map(_expanded, known_profile=blocks.profile)
        self.is_sampled = blocks.profile.n_rows > _MIN_SAVING * size or blocks.profile.has_missing
        if self.is_sampled:
            drawn = importance_blocks(engine, blocks, pilot, size, seed.child("coreset"))
            blocks = engine.cache(drawn.map(Points(pilot).impute), "Drawing a coreset")
        self._lloyd, self._n_clusters, self._effort = Lloyd(engine, blocks, plain.spherical), n_clusters, effort
        n_tables = _TABLES_ON_DRIVER + min(len(blocks.parts) // 2, _MAX_TABLES_IN_FLIGHT)
        nbytes = n_tables * 2 * n_clusters * blocks.row_bytes + 8 * blocks.profile.n_rows
        engine.reserve(nbytes, f"the search for {n_clusters:,} centres of this width")
        self._shape = blocks.profile.n_rows, blocks.width
        n_exact_passes = 1 + _USUAL_STEPS * self.is_sampled
        self._work_afterwards = n_exact_passes * exact_pass_work(plain.blocks.profile.n_rows, n_clusters, blocks.width)

    def run(
        self, seeds: Array, max_iter: int, tolerance: Tolerance, seed: Seed
    ) -> tuple[float, IterationResult[LloydState]]:
        """Return the inertia on the searched rows, and the outcome of the last steps with the largest cluster first."""
        engine, (n_rows, width) = self._lloyd.engine, self._shape
        rounds = plan_rounds(len(seeds), self._n_clusters, self._effort)
        with engine.progress.expecting(1 + self._work_left(rounds) / exact_pass_work(n_rows, len(seeds), width)):
            clusters = first_clusters(self._lloyd, self._lloyd.project(seeds))
        for number in range(len(rounds)):
            clusters = engine.checkpointed("Searching", partial(self._round, clusters, rounds[number:], seed))
        return engine.checkpointed("Settling", partial(self._settle, clusters, max_iter, tolerance, seed))

    def _round(self, clusters: Clusters, rounds: list[Round], seed: Seed) -> Clusters:
        """Carry out the first of the remaining `rounds`."""
        plan, steps = rounds[0], CandidateLloyd(self._lloyd, clusters, self._effort, seed, "Searching")
        with steps.engine.progress.expecting(self._work_left(rounds) / step_work(*self._shape)):
            steps.take_steps(self._effort.steps_per_round)
            while steps.misses_much:
                steps.take_steps(2)
        return steps.after(steps.choose_swaps(plan.n_clusters, plan.optimism))

    def _work_left(self, rounds: list[Round]) -> float:
        return search_work(rounds, self._effort.steps_per_round, *self._shape) + self._work_afterwards

    def _settle(
        self, clusters: Clusters, max_iter: int, tolerance: Tolerance, seed: Seed
    ) -> tuple[float, IterationResult[LloydState]]:
        """Take steps to convergence, and go on while clusters are lacking or a swap would clearly repair a fault."""
        effort = self._effort._replace(max_missed=self._effort.max_missed / 2)
        for n_repairs in itertools.count():
            steps = CandidateLloyd(self._lloyd, clusters, effort, seed, "Settling")
            with steps.engine.progress.expecting(_USUAL_STEPS + self._work_afterwards / step_work(*self._shape)):
                state, n_iter, converged = steps.take_steps(max_iter, tolerance)
            swaps = steps.choose_swaps(self._n_clusters, _CLEAR_FAULT)
            is_worthwhile = n_repairs < _MAX_REPAIRS and swaps.saving > tolerance.relative_gain / 10 * steps.inertia
            if swaps.n_parts.sum() == len(clusters.centres) and not is_worthwhile:
                break
            clusters = steps.after(swaps)
        # With too few distinct rows, some centres are repeated, and their clusters stay empty.
        order = np.resize(np.argsort(-steps.clusters.weights, kind="stable"), self._n_clusters)
        guesses = None if self.is_sampled else np.argsort(order[: len(clusters.centres)]).astype(np.int32)[steps.labels]
        state = state._replace(centres=Points(state.centres.values[order]), guesses=guesses)
        return steps.inertia, IterationResult(state, n_iter, converged)


def _expanded(block: Block) -> Block:
    return block if isinstance(block.x, np.ndarray) else block.with_x(dense(block.x))
