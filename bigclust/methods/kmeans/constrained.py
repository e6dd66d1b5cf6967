"""k-means under pairs. The paired rows are labelled together on the driver; the rest take Lloyd steps in place."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.centroids import seeding
from bigclust.centroids.bounds import bounds_for
from bigclust.centroids.inertia import Centres, audit
from bigclust.centroids.lloyd import Lloyd, completed
from bigclust.centroids.model import KMeansModel
from bigclust.core.block import Array, Block
from bigclust.core.blocks import even_ranges
from bigclust.core.engine import add_fields
from bigclust.core.errors import InputError
from bigclust.core.iterate import Outcome, Step, iterate
from bigclust.core.method import Model
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.stored import UNSAVED, stored
from bigclust.core.summary import as_blocks, join, part, sample, take
from bigclust.core.sums import Sums
from bigclust.methods.kmeans.links import LocatedConstraints, PairConstraints

_TILE_CELLS = 2**19
_SUMMARY_ROWS = 2**14
_WORK_FOR_STARTS = 2 * 10**7
_MOST_STARTS = 10
_TRIAL_STEPS = 30
_SLOT = 2**20  # The free rows' ledgers must not be taken for those of a restart.


@stored("kmeans-constrained")
@dataclass(frozen=True)
class ConstrainedModel(KMeansModel):
    """Other rows go to their nearest centre: the pairs speak of the training rows alone."""

    n_pairs: tuple[int, int] = (0, 0)
    n_displaced: int = 0
    pins: tuple[Array, Array] | None = field(default=None, metadata=UNSAVED)
    """The paired rows' positions, ascending, and their clusters."""
    pinned: bool = field(default=False, metadata=UNSAVED)

    def for_training_rows(self) -> Model:
        return replace(self, pinned=self.pins is not None)

    def clusters(self, block: Block) -> Array:
        return self.nearest(block)[0]

    def nearest(self, block: Block) -> tuple[Array, Array]:
        labels, costs = self.geometry.nearest(block, self._points)
        if self.pinned and self.pins is not None:
            rows, cut = _within(self.pins[0], block)
            moved = rows[labels[rows] != self.pins[1][cut]]
            labels[rows] = self.pins[1][cut]
            for some in np.array_split(moved, 1 + len(moved) * self.n_clusters // _TILE_CELLS) if len(moved) else ():
                every = self.geometry.costs(take(block, some, None), self._points)
                costs[some] = every[labels[some], np.arange(len(some))]
        return labels, costs

    def facts(self) -> dict[str, Any]:
        counts = dict(zip(("n_must_link", "n_cannot_link"), self.n_pairs, strict=True))
        return super().facts() | counts | {"n_displaced": self.n_displaced}

    def cautions(self) -> list[str]:
        empty = self.n_clusters - np.count_nonzero(self.weights)
        return [f"The pairs leave too few distinct groups of rows, so {empty} clusters are empty."] if empty else []


class _Run(NamedTuple):
    centres: Centres
    colours: Array


def constrain(
    plain: Lloyd,
    free: KMeansModel,
    paired: LocatedConstraints,
    max_iter: int,
    min_shift: float,
    seed: Seed,
    *,
    restart: bool,
) -> ConstrainedModel:
    """Go on from `free`, which `plain` fitted without the pairs.

    With `restart`, other starts are tried on a summary, since the pairs may call for quite another partition.
    """
    if not isinstance(paired, LocatedConstraints):
        raise InputError("must_link and cannot_link work only where k-means is fitted to an input's own rows.")
    engine, blocks = plain.engine, plain.blocks
    links, k, order = paired.links, free.n_clusters, np.argsort(paired.positions)
    positions, row_bytes = paired.positions[order], blocks.row_bytes
    engine.plan.require(3 * len(order) * row_bytes + 6 * links.n_groups * k, f"{len(order):,} paired rows")
    rows = join(engine.fold(blocks, _paired_rows, operator.add, positions, "Gathering paired rows"))
    groups = _Groups(links, rows, links.groups[order], float(blocks.profile.scatter.sum()) or 1.0)
    rest = blocks.map(partial(_without, positions), known_profile=blocks.profile)
    start = _Run(Centres(Points(free.embedded), _SLOT), links.colour(groups.costs(Points(free.embedded)), seed))

    work = (rows.n_rows * max(k, 16) + _SUMMARY_ROWS) * max(blocks.width, 16)
    if restart and (count := min(_WORK_FOR_STARTS // work, _MOST_STARTS)):
        others = sample(engine, rest, max(_SUMMARY_ROWS, 16 * k), seed.child("sample"))
        pool, mean = join([others, rows]), blocks.profile.mean
        lloyd = replace(plain, blocks=as_blocks(join([others, rows._replace(weights=np.zeros(rows.n_rows))])))
        seeded = (lloyd.project(seeding.kmeans_plus_plus(pool, k, mean, seed.child(number))) for number in range(count))
        trials = [start, *(_Run(Centres(Points(each), slot), start.colours) for slot, each in enumerate(seeded))]
        runs = [outcome.state for outcome in groups.run(lloyd, trials, _TRIAL_STEPS, min_shift)]
        costs = np.array([groups.finish(lloyd, run)[0] for run in runs])
        best = runs[np.argmax(costs <= costs.min() * (1 + 1e-6))]  # Of equals, the first keeps the clusters' order.
        start = _Run(Centres(best.centres.points, _SLOT), best.colours)

    lloyd = replace(plain, blocks=rest)
    [(run, n_iter, converged)] = groups.run(lloyd, [start], max_iter, min_shift)
    (points, _, shifts), (cost, weights, labels) = run.centres, groups.finish(lloyd, run)
    return ConstrainedModel(
        *(free.geometry, points.values, weights, free.geometry.total_cost(cost, blocks), n_iter, converged, shifts),
        n_pairs=(len(links.must), len(links.cannot)),
        n_displaced=int(np.count_nonzero(points.nearest(rows)[0] != labels)),
        pins=(positions, labels),
    )


@dataclass(frozen=True)
class _Groups:
    """The paired rows, in groups that must stay together."""

    links: PairConstraints
    rows: Block
    groups: Array
    unit: float
    """Costs are divided by this, so that float32 holds them."""

    def costs(self, points: Points) -> Array:
        """Of each group at each centre. A row of no weight still prefers its nearest."""
        out, mass = np.zeros((self.links.n_groups, len(points)), np.float32), self.rows.mass()
        mass = np.maximum(mass, 1e-9 * (mass.max() or 1)) / self.unit
        order = np.argsort(self.groups, kind="stable")
        for cut in even_ranges(len(order), 1 + _TILE_CELLS // max(len(points), 16)):
            rows = order[cut.start : cut.stop]
            groups, firsts = np.unique(self.groups[rows], return_index=True)
            out[groups] += np.add.reduceat(points.squares(self.rows.x[rows]) * mass[rows], firsts, axis=1).T
        return out

    def run(self, lloyd: Lloyd, starts: Sequence[_Run], max_iter: int, min_shift: float) -> list[Outcome[_Run]]:
        """No step raises the cost, and every pair holds throughout."""

        def update(run: _Run, free: Sums) -> tuple[_Run, bool]:
            points, slot, shifts = run.centres
            colours = self.links.improve(costs := self.costs(points), run.colours)
            sums = add_fields(free, Sums.of(self.rows, colours[self.groups], len(points)))
            centres = sums.means(points.values)
            if (empty := np.flatnonzero(sums.counts == 0)).size:
                spare = self._spare(lloyd, run.centres, costs, colours, len(empty))
                centres[empty[: len(spare)]] = spare
            centres = lloyd.project(centres, points.values)
            shift = float(np.square(centres - points.values, dtype=np.float64).sum())
            return _Run(Centres(Points(centres), slot, (*shifts, shift)), colours), shift <= (
                0 if empty.size else min_shift
            )

        step = Step("Lloyd step under the pairs", _free_sums, add_fields, update)
        return iterate(lloyd.engine, lloyd.blocks, step, starts, max_iter)

    def finish(self, lloyd: Lloyd, run: _Run) -> tuple[float, Array, Array]:
        """The cost of all rows, each cluster's weight, and the paired rows' labels."""
        points, [free] = run.centres.points, audit(lloyd.engine, lloyd.blocks, [run.centres], 1)
        labels = self.links.improve(self.costs(points), run.colours)[self.groups].astype(np.int32)
        cost = float(self.rows.weighted(points.squares_to(self.rows.x, labels)).sum())
        return free.cost + cost, free.weights + np.bincount(labels, self.rows.mass(), len(points)), labels

    def _spare(self, lloyd: Lloyd, centres: Centres, costs: Array, colours: Array, count: int) -> Array:
        """Places for empty clusters: the worst-served free rows, then the means of groups that share a cluster."""
        values, [free] = centres.points.values, audit(lloyd.engine, lloyd.blocks, [centres], count)
        shared = np.flatnonzero((np.bincount(colours, minlength=len(values)) + (free.weights > 0))[colours] > 1)
        worst = shared[np.argsort(-costs[shared, colours[shared]], kind="stable")[:count]]
        numbers = np.full(len(colours), -1)
        numbers[worst] = np.arange(len(worst))
        means = Sums.of(self.rows, numbers[self.groups], len(worst)).means(values[colours[worst]])
        return np.concatenate([completed(free.far, values), means])[:count]


def _within(positions: Array, block: Block) -> tuple[Array, slice]:
    """The block's rows that are at ascending `positions`, and which of those they are."""
    assert block.start >= 0
    cut = slice(*np.searchsorted(positions, [block.start, block.start + block.n_rows]))
    return positions[cut] - block.start, cut


def _paired_rows(positions: Array, block: Block) -> list[Block]:
    return [part(block, _within(positions, block)[0])]


def _without(positions: Array, block: Block) -> Block:
    mass = block.mass().copy()
    mass[_within(positions, block)[0]] = 0
    return block._replace(weights=mass)


def _free_sums(run: _Run, block: Block) -> Sums:
    with bounds_for(block, run.centres.points, run.centres.slot) as ledger:
        return ledger.tally.sums()
