"""Lloyd's algorithm: assign each row to its nearest centre, move each centre to the mean of its rows, and repeat.

`Lloyd` runs on cached blocks of any size, and `InMemoryLloyd` runs the same loop on a summary. A variant, such as
trimmed k-means, is a subclass that overrides `update` and perhaps `block_statistic`.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from bigclust.centroids.bounds import LloydState, assign_rows, cluster_sums
from bigclust.centroids.inertia import Evaluation, FarRows, evaluate_inertia
from bigclust.centroids.partition import Partition
from bigclust.core.block import Array, Block, ratio, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.iterate import IterationResult, Step, iterate
from bigclust.core.points import Points, unit_rows
from bigclust.core.rows import as_block, as_blocks
from bigclust.core.sums import Sums

_MIN_WORK_FOR_THREADS = 10**8  # Multiplications in one step. It is a heuristic.


class Tolerance(NamedTuple):
    """A run has converged once a step is within any of the limits."""

    shift: float = 0
    """The limit on the sum of the centres' squared moves."""
    gain: float = 0
    """The limit on the inertia that the step saves."""
    relative_gain: float = 0
    """The same, as a share of the inertia."""

    @staticmethod
    def relative_to(blocks: Blocks, tol: float, min_gain: float = 0) -> "Tolerance":
        """Interpret `tol` as scikit-learn does: as a share of the columns' mean variance.

        A step must also save `min_gain` times `tol` of the inertia. With `tol=0`, steps therefore go on to the end.
        """
        return Tolerance(tol * float(blocks.profile.variance.mean()), relative_gain=tol * min_gain)


class Lloyd:
    """Exact Lloyd steps over cached blocks. With `spherical`, the centres are kept at unit length like the rows."""

    block_statistic: Callable[[LloydState, Block], Any] = staticmethod(cluster_sums)
    """What each step computes from each block. The results are combined by `merge`, and passed to `update`."""
    merge: Callable[[Any, Any], Any] = staticmethod(operator.add)
    stage = "Lloyd step"
    first_slot = 0

    def __init__(self, engine: Engine, blocks: Blocks, spherical: bool = False) -> None:
        self.engine, self.blocks, self.spherical = engine, blocks, spherical

    def run(self, starts: Sequence[Array], max_iter: int, tolerance: Tolerance) -> list[IterationResult[LloydState]]:
        """Iterate from each set of starting centres. All the runs share each pass over the rows."""
        states = [LloydState(Points(self.project(start)), slot) for slot, start in enumerate(starts, self.first_slot)]
        return self.resume(states, max_iter, tolerance)

    def resume(
        self, states: Sequence[LloydState], max_iter: int, tolerance: Tolerance
    ) -> list[IterationResult[LloydState]]:
        step = Step(self.stage, self.block_statistic, self.merge, partial(self.update, tolerance))
        return iterate(self.engine, self.blocks, step, states, max_iter)

    def update(self, tolerance: Tolerance, state: LloydState, statistic: Any) -> tuple[LloydState, bool]:
        """Return the next state, and whether the run has converged."""
        old, sums = state.centres.values, statistic.dense()
        new, relocated = (sums.means(old), False) if sums.counts.all() else self._relocate_empty(state, sums)
        state = state.moved_to(new := self.project(new, old))
        converged = state.shifts[-1] <= tolerance.shift
        if (tolerance.gain or tolerance.relative_gain) and not converged:
            limit = tolerance.gain or tolerance.relative_gain * self._inertia(sums)
            converged = (np.square(new - old, dtype=np.float64) * sums.weights).sum() <= limit
        return state, bool(converged and not relocated)

    def finish(self, states: Sequence[LloydState], n_far: int = 16) -> tuple[int, LloydState, Evaluation]:
        """Return the position, state and evaluation of the run with the least inertia.

        Any cluster that the last step left empty is moved to a far row, if there is a distinct one.
        """
        results = evaluate_inertia(self.engine, self.blocks, states, n_far)
        best = min(range(len(states)), key=lambda number: results[number].inertia)
        state, result = states[best], results[best]
        while (empty := np.flatnonzero(result.weights == 0)).size:
            centres = state.centres.values.copy()
            far = _distinct_far_rows(result.far, centres, len(empty))
            if not len(far.labels):
                break
            centres[empty[: len(far.labels)]] = far.imputed(centres)
            trial = state._replace(centres=Points(self.project(centres, state.centres.values)))
            [after] = evaluate_inertia(self.engine, self.blocks, [trial], max(n_far, 2 * len(empty)))
            if not after.inertia < result.inertia:
                break
            state, result = trial, after
        return best, state, result

    def project(self, centres: Array, before: Array | None = None) -> Array:
        """Scale spherical centres to unit length. Those that equal `before` are left, to avoid rounding them again."""
        if not self.spherical:
            return centres
        unit = unit_rows(centres)
        return unit if before is None else np.where((centres == before).all(axis=1)[:, None], before, unit)

    def _inertia(self, sums: Sums) -> float:
        """Return a lower bound on the inertia about the means: the total scatter minus that between the clusters."""
        profile = self.blocks.profile
        between = ratio(np.square(sums.sums - sums.weights * profile.mean), sums.weights).sum()
        return float(profile.scatter.sum() * (1 - 1e-9) - between)

    def _relocate_empty(self, state: LloydState, sums: Sums) -> tuple[Array, bool]:
        """Return the means after each empty cluster has taken a far row from another, and whether any did."""
        old, empty = state.centres.values, np.flatnonzero(sums.counts == 0)
        [result] = evaluate_inertia(self.engine, self.blocks, [state], 2 * len(empty) + 8)
        far = _distinct_far_rows(result.far.take(np.flatnonzero(sums.counts[result.far.labels] > 1)), old, len(empty))
        if len(far.labels):
            taken = Sums.of(as_block(far.x)._replace(weights=far.weights), far.labels, len(old))
            left = np.where((sums.counts > taken.counts)[:, None], sums.weights - taken.weights, 0)
            sums = Sums(sums.sums - taken.sums, np.where(left > 1e-9 * sums.weights, left, 0), sums.counts)
        new = sums.means(old)
        new[empty[: len(far.labels)]] = far.imputed(old)
        return new, len(far.labels) > 0


class InMemoryLloyd(Lloyd):
    """Lloyd steps on rows in memory. They use the threads of `engine`, if there is one and enough work."""

    def __init__(self, engine: Engine | None, rows: Block, n_clusters: int, spherical: bool = False) -> None:
        self.rows = rows
        if engine is not None and rows.x.size * n_clusters > _MIN_WORK_FOR_THREADS:
            super().__init__(engine, as_blocks(rows, 4), spherical)
        else:
            super().__init__(cast(Engine, _SingleBlockEngine), as_blocks(rows), spherical)

    def assign(self, centres: Points) -> Partition:
        """Assign each row to its nearest centre."""
        labels, squares = zip(*collect(self.engine, self.blocks, assign_rows, LloydState(centres)), strict=True)
        return Partition.of(self.rows, centres.values, stack(labels), stack(squares))

    def converge(self, start: Array, max_iter: int, min_gain: float = 0) -> Partition:
        """Iterate until a step saves at most `min_gain`, and assign the rows to the final centres."""
        [outcome] = self.run([start], max_iter, Tolerance(gain=min_gain))
        return self.assign(outcome.state.centres)


class _SingleBlockEngine:
    """Computes a statistic of one block in the calling thread, which may itself be running a task."""

    @staticmethod
    def fold(blocks: Blocks, stat: Callable[[Any, Block], Any], merge: Any, state: Any, stage: str = "") -> Any:
        [block] = blocks.parts[0].load()
        return stat(state, block)


def _distinct_far_rows(far: FarRows, centres: Array, count: int) -> FarRows:
    """Return up to `count` distinct rows that differ from their centres by more than rounding."""
    x = far.imputed(centres)
    rounding = np.square(4 * np.finfo(x.dtype).eps * np.abs(x).max(axis=1), dtype=np.float64)
    first = {row.tobytes(): position for position, row in reversed(list(enumerate(x)))}
    distinct = np.array(sorted(first.values()), np.intp)
    return far.take(distinct[far.squares[distinct] > rounding[distinct]][:count])
