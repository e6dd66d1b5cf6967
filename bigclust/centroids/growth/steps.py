"""Lloyd steps in which a row is compared with only a few candidate centres."""

import numpy as np

from bigclust.centroids.bounds import LloydState
from bigclust.centroids.growth.clusters import Clusters, Swaps
from bigclust.centroids.growth.moves import Moves, StepInput, first_moves, next_moves
from bigclust.centroids.growth.neighbours import NearCentres
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.core.block import Array
from bigclust.core.engine import add_fields
from bigclust.core.iterate import IterationResult
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.sums import Sums


class CandidateLloyd(Lloyd):
    """Steps that improve `clusters`, using up its sums.

    A row's next cluster depends on its last. The labels therefore travel with the state and not in a memo, whose loss
    would change the result. The caller keeps their number within a multiple of the number of clusters.
    """

    block_statistic = staticmethod(next_moves)
    merge = staticmethod(add_fields)

    def __init__(self, plain: Lloyd, clusters: Clusters, first_turn: int, seed: Seed, stage: str) -> None:
        super().__init__(plain.engine, plain.blocks, plain.spherical)
        self.stage, self._first_turn, self._generator = (
            f"{stage}, step",
            first_turn,
            seed.child("planes", first_turn).generator(),
        )
        self.near = NearCentres.of(self.engine, clusters.centres)
        self.clusters, self.planes, self.inertia = clusters, clusters.planes(self._generator), np.inf

    def take_steps(self, max_iter: int, tolerance: Tolerance) -> IterationResult[LloydState]:
        start = LloydState(Points(self.clusters.centres), extra=self._input(0))
        [outcome] = self.resume([start], max_iter, tolerance)
        return outcome._replace(state=outcome.state._replace(extra=None))

    def update(self, tolerance: Tolerance, state: LloydState, moves: Moves) -> tuple[LloydState, bool]:
        """Hartigan's rule can keep rows moving for ever, so a step also converges if the last one gained little."""
        self.clusters = _after(moves, self.clusters, self.spherical)
        self.planes = self.clusters.planes(self._generator)
        squares = state.squared_moves(self.clusters.centres)
        gain, self.inertia = min((squares * self.clusters.masses).sum(), self.inertia - moves.inertia), moves.inertia
        shifts, extra = (*state.shifts, float(squares.sum())), self._input(len(state.shifts) + 1)
        state = LloydState(Points(self.clusters.centres), shifts=shifts, extra=extra)
        return state, gain <= tolerance.relative_gain * moves.inertia

    def choose_swaps(self, n_clusters: int, optimism: float) -> Swaps:
        return self.clusters.choose_swaps(self.planes.gains, self.near.indices, n_clusters, optimism)

    def _input(self, step: int) -> StepInput:
        centres, masses, _, halves = self.clusters
        return StepInput(centres, masses, self.planes, self.near, halves, self._first_turn + step)


def first_clusters(lloyd: Lloyd, centres: Array) -> Clusters:
    """Assign every row to the nearest of `centres`, and move those to the means."""
    moves = lloyd.engine.fold(lloyd.blocks, first_moves, add_fields, Points(centres), "Seeding")
    sums = Sums.zeros(2 * len(centres), centres.shape[1], centres.dtype)
    empty = Clusters(centres, np.zeros(len(centres)), sums, np.empty(lloyd.blocks.profile.n_rows, np.int32))
    return _after(moves, empty, lloyd.spherical)


def _after(moves: Moves, clusters: Clusters, spherical: bool) -> Clusters:
    halves = clusters.halves.copy()
    for rows, new in zip(moves.rows, moves.halves, strict=True):
        halves[rows] = new
    moves.sums.add_to(clusters.sums)
    return Clusters.at_means(clusters.centres, clusters.sums, halves, spherical)
