"""Lloyd steps in which a row is compared with only a few candidate centres."""

import numpy as np

from bigclust.centroids.bounds import LloydState
from bigclust.centroids.effort import Effort
from bigclust.centroids.growth.clusters import Ancestry, Clusters, Swaps
from bigclust.centroids.growth.moves import Moves, StepInput, first_moves, narrowed, next_moves
from bigclust.centroids.growth.neighbours import NearCentres
from bigclust.centroids.growth.schedule import neighbour_work, step_work
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.core.block import Array
from bigclust.core.engine import add_fields
from bigclust.core.iterate import IterationResult
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.sums import Sums

_NEVER = Tolerance(relative_gain=-np.inf)
_MAX_WIDE_SEARCHES = 3  # Each costs half an exact pass. The limit is a heuristic.


class CandidateLloyd(Lloyd):
    """Steps that improve `clusters`, using up its sums.

    A row's next cluster depends on its last. The labels therefore travel with the state and not in a memo, whose loss
    would change the result. The caller keeps their number within a multiple of the number of clusters.
    """

    block_statistic = staticmethod(next_moves)
    merge = staticmethod(add_fields)

    def __init__(self, plain: Lloyd, clusters: Clusters, effort: Effort, seed: Seed, stage: str) -> None:
        super().__init__(plain.engine, plain.blocks, plain.spherical)
        self.stage, self._max_missed, self._seed = f"{stage}, step", effort.max_missed, seed
        n_rows, width = plain.blocks.profile.n_rows, plain.blocks.width
        can_search_all = neighbour_work(len(clusters.centres), width) < effort.neighbour_steps * step_work(
            n_rows, width
        )
        self.near = NearCentres.of(self.engine, clusters.centres, None if can_search_all else clusters.ancestry)
        self.inertia, self.misses_much, self._n_wide = np.inf, False, 0
        self._adopt(clusters)

    def take_steps(self, max_iter: int, tolerance: Tolerance = _NEVER) -> IterationResult[LloydState]:
        [outcome] = self.resume([self._state(())], max_iter, tolerance)
        return outcome._replace(state=outcome.state._replace(extra=None))

    def update(self, tolerance: Tolerance, state: LloydState, moves: Moves) -> tuple[LloydState, bool]:
        """Hartigan's rule can keep rows moving for ever, so a step also converges if the last one gained little."""
        self._adopt(_after(moves, self.clusters, self.spherical))
        squares = state.squared_moves(self.clusters.centres)
        gain, self.inertia = min((squares * self.clusters.masses).sum(), self.inertia - moves.inertia), moves.inertia
        # After a wide search, an ordinary step must show whether much is still being missed.
        was_wide = state.extra.searches_widely
        self._n_wide += was_wide
        may_widen = not was_wide and self._n_wide < _MAX_WIDE_SEARCHES
        self.misses_much = may_widen and moves.missed > self._max_missed * moves.inertia
        converged = gain <= tolerance.relative_gain * moves.inertia and not (self.misses_much or was_wide)
        return self._state((*state.shifts, float(squares.sum()))), converged

    def choose_swaps(self, n_clusters: int, optimism: float) -> Swaps:
        return self.clusters.choose_swaps(self.planes.gains, self.near.indices, n_clusters, optimism)

    def after(self, swaps: Swaps) -> Clusters:
        return self.clusters.after(swaps, self.spherical)._replace(ancestry=Ancestry(swaps, self.near.indices))

    @property
    def labels(self) -> Array:
        return self.clusters.halves // 2

    def _adopt(self, clusters: Clusters) -> None:
        self.clusters, self.planes = clusters, clusters.planes(self._seed.child("planes", clusters.n_steps).generator())

    def _state(self, shifts: tuple[float, ...]) -> LloydState:
        centres, masses, _, halves, n_steps, _ = self.clusters
        extra = StepInput(
            centres, masses, self.planes, self.near, narrowed(halves, len(centres)), n_steps, self.misses_much
        )
        return LloydState(Points(centres), shifts=shifts, extra=extra)


def first_clusters(lloyd: Lloyd, centres: Array) -> Clusters:
    """Assign every row to the nearest of `centres`, and move those to the means."""
    moves = lloyd.engine.fold(lloyd.blocks, first_moves, add_fields, Points(centres), "Seeding")
    sums = Sums.zeros(2 * len(centres), centres.shape[1], centres.dtype)
    empty = Clusters(centres, np.zeros(len(centres)), sums, np.empty(lloyd.blocks.profile.n_rows, np.int32), 0)
    return _after(moves, empty, lloyd.spherical)


def _after(moves: Moves, clusters: Clusters, spherical: bool) -> Clusters:
    halves = clusters.halves.copy()
    for rows, new in zip(moves.rows, moves.halves, strict=True):
        halves[rows] = new
    moves.sums.add_to(clusters.sums)
    return clusters._replace(halves=halves, n_steps=clusters.n_steps + 1).at_means(spherical)
