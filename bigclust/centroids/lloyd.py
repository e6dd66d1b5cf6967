"""Lloyd's algorithm: exact steps over all rows, with empty clusters refilled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigclust.centroids.bounds import bounds_for, movers_pay, nearest
from bigclust.centroids.inertia import Audit, Centres, FarRows, audit
from bigclust.core.block import Array, Block, dense, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields, collect
from bigclust.core.iterate import Outcome, Step, iterate
from bigclust.core.points import Points, unit_rows
from bigclust.core.summary import as_blocks
from bigclust.core.sums import Sums

_WORK_FOR_THREADS = 10**8


@dataclass(frozen=True)
class Lloyd:
    engine: Engine
    blocks: Blocks
    spherical: bool = False
    """Keep the centres at unit length, as the rows are."""

    @staticmethod
    def in_memory(engine: Engine, rows: Block, n_clusters: int, spherical: bool = False) -> "Lloyd":
        return Lloyd(engine, as_blocks(rows, 4 if rows.x.size * n_clusters > _WORK_FOR_THREADS else 1), spherical)

    def run(
        self, starts: Sequence[Array], max_iter: int, *, min_shift: float = 0, min_gain: float = 0
    ) -> list[Outcome[Centres]]:
        """Stop once a step's squared moves sum to at most `min_shift`, or it saves at most `min_gain`."""

        def update(run: Centres, sums: Sums) -> tuple[Centres, bool]:
            old = run.points.values
            new, refilled = self._move(run, sums)
            moves = np.square(new - old, dtype=np.float64)
            settled = moves.sum() <= min_shift or (min_gain > 0 and (moves * sums.weights).sum() <= min_gain)
            return Centres(Points(new), run.slot, (*run.shifts, float(moves.sum()))), bool(settled and not refilled)

        def in_one_task(run: Centres) -> Outcome[Centres]:
            [hurried] = collect(self.engine, self.blocks, _steps, (run, max_iter, min_shift, min_gain), "Lloyd steps")
            if hurried.converged or hurried.n_iter == max_iter:
                return hurried
            [rest] = iterate(self.engine, self.blocks, step, [hurried.state], max_iter - hurried.n_iter)
            return rest._replace(n_iter=hurried.n_iter + rest.n_iter)

        step = Step("Lloyd step", _sums, add_fields, update)
        runs = [Centres(Points(start), slot) for slot, start in enumerate(starts)]
        if self._is_small(len(starts[0])):
            return list(map(in_one_task, runs))
        return iterate(self.engine, self.blocks, step, runs, max_iter)

    def finish(self, runs: Sequence[Centres], n_far: int = 16) -> tuple[int, Centres, Audit]:
        """The cheapest of `runs`, with its position and audit. No cluster is left empty if any row is spare."""
        audits = audit(self.engine, self.blocks, runs, n_far)
        best = min(range(len(runs)), key=lambda number: audits[number].cost)
        run, result = runs[best], audits[best]
        while (empty := np.flatnonzero(result.weights == 0)).size:
            spare = _spare_rows(result.far, run.points.values, len(empty))
            if not len(spare.labels):
                break
            centres = run.points.values.copy()
            centres[empty[: len(spare.labels)]] = completed(spare, centres)
            refilled = run._replace(points=Points(self.project(centres, run.points.values)))
            [after] = audit(self.engine, self.blocks, [refilled], max(n_far, 2 * len(empty)))
            if not after.cost < result.cost:
                break
            run, result = refilled, after
        return best, run, result

    def nearest(self, run: Centres) -> tuple[Array, Array]:
        """Of rows in memory: each one's nearest centre, and its squared distance."""
        labels, squares = zip(*collect(self.engine, self.blocks, _nearest, run), strict=True)
        return stack(labels), stack(squares)

    def project(self, centres: Array, before: Array | None = None) -> Array:
        """`centres` where this geometry allows them. Those that stand as in `before` are not rounded again."""
        if not self.spherical:
            return centres
        unit = unit_rows(centres)
        return unit if before is None else np.where((centres == before).all(axis=1)[:, None], before, unit)

    def _is_small(self, n_centres: int) -> bool:
        """Whether the rows are one plain block, on which the interpreter would take longer over a step than they do."""
        blocks = self.blocks
        is_plain = not (self.spherical or blocks.sparse or blocks.profile.has_missing)
        is_lone = len(blocks.parts) == 1 and (blocks.on_driver or blocks.parts[0].key is not None)
        return is_plain and is_lone and not movers_pay(blocks.profile.n_rows, n_centres, blocks.width)

    def _move(self, run: Centres, sums: Sums) -> tuple[Array, bool]:
        """The next centres, and whether an empty cluster took a row from another."""
        old = run.points.values
        if sums.counts.all():
            return self.project(sums.means(old), old), False
        empty = np.flatnonzero(sums.counts == 0)
        [result] = audit(self.engine, self.blocks, [run], 2 * len(empty) + 8)
        spare = _spare_rows(result.far.pick(np.flatnonzero(sums.counts[result.far.labels] > 1)), old, len(empty))
        if len(spare.labels):
            given = Sums.of(spare.block(), spare.labels, len(old))
            left = np.where((sums.counts > given.counts)[:, None], sums.weights - given.weights, 0)
            sums = Sums(sums.sums - given.sums, np.where(left > 1e-9 * sums.weights, left, 0), sums.counts)
        new = sums.means(old)
        new[empty[: len(spare.labels)]] = completed(spare, old)
        return self.project(new, old), len(spare.labels) > 0


def completed(far: FarRows, centres: Array) -> Array:
    """The rows, dense, with their centres' values in any gaps."""
    x = dense(far.x)
    return np.where(np.isnan(x), centres[far.labels], x)


def _spare_rows(far: FarRows, centres: Array, count: int) -> FarRows:
    """Up to `count` distinct rows that differ from their centres by more than rounding."""
    x = completed(far, centres)
    rounding = np.square(4 * np.finfo(x.dtype).eps * np.abs(x).max(axis=1), dtype=np.float64)
    first = {row.tobytes(): position for position, row in reversed(list(enumerate(x)))}
    distinct = np.array(sorted(first.values()), np.intp)
    return far.pick(distinct[far.squares[distinct] > rounding[distinct]][:count])


def _sums(run: Centres, block: Block) -> Sums:
    with bounds_for(block, run.points, run.slot) as ledger:
        return ledger.tally.sums()


def _nearest(run: Centres, block: Block) -> tuple[Array, Array]:
    return nearest(run.points, block, run.slot)


def _steps(state: tuple[Centres, int, float, float], block: Block) -> Outcome[Centres]:
    run, max_iter, min_shift, min_gain = state
    with bounds_for(block, run.points, run.slot) as ledger:
        centres, shifts, settled = ledger.take_steps(block, max_iter, min_shift, min_gain)
    return Outcome(Centres(Points(centres), run.slot, tuple(shifts.tolist())), len(shifts), settled)
