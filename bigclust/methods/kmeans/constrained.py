"""Semi-supervised k-means with must-link and cannot-link constraints.

The rows that appear in a constraint are gathered on the driver and assigned together. The other rows are free, and take
Lloyd steps where they are.
"""

import operator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bigclust.centroids.bounds import LloydState
from bigclust.centroids.inertia import evaluate_inertia
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.partition import Partition
from bigclust.centroids.seeding import kmeans_plus_plus
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, even_ranges
from bigclust.core.engine import add_fields
from bigclust.core.errors import InputError
from bigclust.core.method import Model
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks, join, part, take
from bigclust.core.rules import NearestCentre
from bigclust.core.stored import UNSAVED, stored
from bigclust.core.summary import sample
from bigclust.core.sums import SparseSums, Sums
from bigclust.graph.constraints import LocatedConstraints, PairConstraints

# These limits on memory and effort are heuristics.
_TILE_SIZE = 2**19
_SUMMARY_ROWS = 2**14
_WORK_FOR_STARTS = 2 * 10**7
_MAX_STARTS = 10
_TRIAL_STEPS = 30


@stored("kmeans-constrained")
@dataclass(frozen=True)
class ConstrainedModel(KMeansModel):
    """The constraints apply to the training rows only. Any other row goes to its nearest centre."""

    n_pairs: tuple[int, int] = (0, 0)
    n_displaced: int = 0
    """How many paired rows are not in the cluster of their nearest centre."""
    pins: tuple[Array, Array] | None = field(default=None, metadata=UNSAVED)
    """The positions of the paired rows in ascending order, and their clusters."""
    pinned: bool = field(default=False, metadata=UNSAVED)

    def for_training_rows(self) -> Model:
        return replace(self, pinned=self.pins is not None)

    def clusters(self, block: Block) -> Array:
        return self.nearest(block)[0]

    def labelling_rule(self) -> NearestCentre:
        return super().labelling_rule()

    def nearest(self, block: Block) -> tuple[Array, Array]:
        labels, costs = self.geometry.nearest(block, self._points)
        if self.pinned and self.pins is not None:
            rows, cut = _within(self.pins[0], block)
            moved = rows[labels[rows] != self.pins[1][cut]]
            labels[rows] = self.pins[1][cut]
            for some in np.array_split(moved, 1 + len(moved) * self.n_clusters // _TILE_SIZE) if len(moved) else ():
                every = self.geometry.costs(take(block, some, None), self._points)
                costs[some] = every[labels[some], np.arange(len(some))]
        return labels, costs

    def facts(self) -> dict[str, Any]:
        counts = dict(zip(("n_must_link", "n_cannot_link"), self.n_pairs, strict=True))
        return super().facts() | counts | {"n_displaced": self.n_displaced}

    def cautions(self) -> list[str]:
        empty = self.n_clusters - np.count_nonzero(self.weights)
        return [f"The pairs leave too few distinct groups of rows, so {empty} clusters are empty."] if empty else []


def fit_constrained(
    plain: Lloyd,
    free: KMeansModel,
    paired: LocatedConstraints,
    max_iter: int,
    tolerance: Tolerance,
    seed: Seed,
    *,
    restart: bool,
) -> ConstrainedModel:
    """Continue from the model `free`, which `plain` fitted without the constraints.

    With `restart`, other starts are tried on a sample, because the constraints may favour a very different partition.
    """
    if not isinstance(paired, LocatedConstraints):
        raise InputError("must_link and cannot_link work only where k-means is fitted to an input's own rows.")
    engine, blocks = plain.engine, plain.blocks
    links, k, order = paired.links, free.n_clusters, np.argsort(paired.positions)
    positions, row_bytes = paired.positions[order], blocks.row_bytes
    engine.reserve(3 * len(order) * row_bytes + 6 * links.n_groups * k, f"{len(order):,} paired rows")
    rows = join(engine.fold(blocks, _paired_rows, operator.add, positions, "Gathering paired rows"))
    groups = _PairedRows(links, rows, links.groups[order], float(blocks.profile.scatter.sum()) or 1.0)
    rest = blocks.map(partial(_zero_weights, positions), known_profile=blocks.profile)
    start, colours = free.embedded, links.colour(groups.costs(Points(free.embedded)), seed)

    work = (rows.n_rows * max(k, 16) + _SUMMARY_ROWS) * max(blocks.width, 16)
    if restart and (count := min(_WORK_FOR_STARTS // work, _MAX_STARTS)):
        others = sample(engine, rest, max(_SUMMARY_ROWS, 16 * k), seed.child("sample"))
        summary = as_blocks(join([others, rows._replace(weights=np.zeros(rows.n_rows))]))
        lloyd, pool = ConstrainedLloyd(plain, summary, groups, colours), join([others, rows])
        seeded = (kmeans_plus_plus(pool, k, blocks.profile.mean, seed.child(number)) for number in range(count))
        states = [outcome.state for outcome in lloyd.run([start, *seeded], _TRIAL_STEPS, tolerance)]
        costs = np.array([lloyd.evaluate(state)[0] for state in states])
        best = states[np.argmax(costs <= costs.min() * (1 + 1e-6))]  # The first of equals keeps the clusters' order.
        start, colours = best.centres.values, best.extra

    lloyd = ConstrainedLloyd(plain, rest, groups, colours)
    [(state, n_iter, converged)] = lloyd.run([start], max_iter, tolerance)
    points, shifts, (cost, weights, labels) = state.centres, state.shifts, lloyd.evaluate(state)
    return ConstrainedModel(
        *(free.geometry, points.values, weights, free.geometry.total_cost(cost, blocks), n_iter, converged, shifts),
        n_pairs=(len(links.must), len(links.cannot)),
        n_displaced=int(np.count_nonzero(points.nearest(rows)[0] != labels)),
        pins=(positions, labels),
    )


@dataclass(frozen=True)
class _PairedRows:
    """The rows that appear in a constraint, and the must-link group of each."""

    links: PairConstraints
    rows: Block
    groups: Array
    unit: float
    """Costs are divided by this, so that float32 holds them."""

    def costs(self, points: Points) -> Array:
        """Return the cost of each group at each centre. A row of zero weight still prefers its nearest centre."""
        out, mass = np.zeros((self.links.n_groups, len(points)), np.float32), self.rows.mass()
        mass = np.maximum(mass, 1e-9 * (mass.max() or 1)) / self.unit
        order = np.argsort(self.groups, kind="stable")
        for cut in even_ranges(len(order), 1 + _TILE_SIZE // max(len(points), 16)):
            rows = order[cut.start : cut.stop]
            groups, firsts = np.unique(self.groups[rows], return_index=True)
            out[groups] += np.add.reduceat(points.squares(self.rows.x[rows]) * mass[rows], firsts, axis=1).T
        return out


class ConstrainedLloyd(Lloyd):
    """Lloyd steps over the free rows, with the paired rows assigned on the driver so that every constraint holds.

    A state's `extra` holds each group's cluster, which starts at `colours`. No step raises the inertia.
    """

    first_slot = 2**20  # The paired rows weigh nothing here, so the unconstrained fit's sums do not apply.

    def __init__(self, plain: Lloyd, free_rows: Blocks, paired: _PairedRows, colours: Array) -> None:
        super().__init__(plain.engine, free_rows, plain.spherical)
        self._paired, self._colours = paired, colours

    def update(self, tolerance: Tolerance, state: LloydState, free: SparseSums) -> tuple[LloydState, bool]:
        paired, old = self._paired, state.centres.values
        costs = paired.costs(state.centres)
        colours = paired.links.improve(costs, self._colours if state.extra is None else state.extra)
        sums = add_fields(free.dense(), Sums.of(paired.rows, colours[paired.groups], len(old)))
        centres = sums.means(old)
        if (empty := np.flatnonzero(sums.counts == 0)).size:
            positions = self._positions_for_empty(state, costs, colours, len(empty))
            centres[empty[: len(positions)]] = positions
        state = state.moved_to(self.project(centres, old), colours)
        return state, state.shifts[-1] <= (0 if empty.size else tolerance.shift)

    def evaluate(self, state: LloydState) -> tuple[float, Array, Array]:
        """Return the inertia of all rows, each cluster's weight, and the labels of the paired rows."""
        paired, centres, [free] = self._paired, state.centres, evaluate_inertia(self.engine, self.blocks, [state], 1)
        labels = paired.links.improve(paired.costs(centres), state.extra)[paired.groups].astype(np.int32)
        found = Partition.of(paired.rows, centres.values, labels, centres.squares_to(paired.rows.x, labels))
        return free.inertia + found.cost, free.weights + found.weights, labels

    def _positions_for_empty(self, state: LloydState, costs: Array, colours: Array, count: int) -> Array:
        """Return the farthest free rows, followed by the means of the costliest groups that share a cluster."""
        centres, [free] = state.centres.values, evaluate_inertia(self.engine, self.blocks, [state], count)
        shared = np.flatnonzero((np.bincount(colours, minlength=len(centres)) + (free.weights > 0))[colours] > 1)
        worst = shared[np.argsort(-costs[shared, colours[shared]], kind="stable")[:count]]
        numbers = np.full(len(colours), -1)
        numbers[worst] = np.arange(len(worst))
        means = Sums.of(self._paired.rows, numbers[self._paired.groups], len(worst)).means(centres[colours[worst]])
        return np.concatenate([free.far.imputed(centres), means])[:count]


def _within(positions: Array, block: Block) -> tuple[Array, slice]:
    """Return the block's rows that are at the ascending `positions`, and the slice of `positions` that they are."""
    assert block.start >= 0
    cut = slice(*np.searchsorted(positions, [block.start, block.start + block.n_rows]))
    return positions[cut] - block.start, cut


def _paired_rows(positions: Array, block: Block) -> list[Block]:
    return [part(block, _within(positions, block)[0])]


def _zero_weights(positions: Array, block: Block) -> Block:
    mass = block.mass().copy()
    mass[_within(positions, block)[0]] = 0
    return block._replace(weights=mass)
