"""Trimmed k-means: each step leaves out the given share of rows that lie farthest from their centres."""

import math
import operator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigclust.centroids.bounds import nearest
from bigclust.centroids.geometry import Geometry
from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.local_search import LocalSearch
from bigclust.centroids.model import KMeansModel
from bigclust.core.block import Array, Block, dense, filled, is_sparse
from bigclust.core.engine import add_fields
from bigclust.core.errors import InputError, check_number
from bigclust.core.iterate import Outcome, Step, iterate
from bigclust.core.points import Points
from bigclust.core.random import Seed, draw
from bigclust.core.stored import stored
from bigclust.core.summary import as_blocks, sample, take
from bigclust.core.sums import Sums

_MOST_SORTED = 2**16
_DIGIT_BITS = 12
_TRIAL_STEPS, _TRIAL_TOL = 20, 1e-3
_CANDIDATES = 24
_PATIENCE = 4


def check_trim(share: Any, *, has_pairs: bool) -> None:
    check_number("trim", share)
    if share >= 1:
        raise InputError(f"trim is the share of rows to leave out, so it must be below 1, not {share!r}.")
    if share and has_pairs:
        raise InputError("trim cannot be combined with must_link or cannot_link.")


@stored("kmeans-trimmed")
@dataclass(frozen=True)
class TrimmedModel(KMeansModel):
    limit: float = math.inf
    """A row that costs more is an outlier."""
    share: float = 0
    """Of the training rows' weight that was left out."""

    @property
    def radius(self) -> float:
        return float(self.geometry.distance(np.array(self.limit)))

    def label(self, block: Block) -> dict[str, Array]:
        """An outlier keeps its distance."""
        labels, costs = self.nearest(block)
        distances = np.where(labels < 0, np.nan, self.geometry.distance(costs)).astype(block.x.dtype)
        return {"cluster": np.where(costs > self.limit, np.int32(-1), labels), "distance": distances}

    def clusters(self, block: Block) -> Array:
        return self.label(block)["cluster"]

    def nearest(self, block: Block) -> tuple[Array, Array]:
        return self.geometry.nearest(block, self._points)

    def cost(self, block: Block) -> float:
        costs = self.nearest(block)[1]
        return float(block.weighted(np.where(costs > self.limit, 0, costs)).sum())

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"trimmed_share": self.share, "outlier_distance": self.radius}


class _Kept(NamedTuple):
    sums: Sums
    cost: float
    weights: Array


class _Run(NamedTuple):
    points: Points
    shifts: tuple[float, ...] = ()


@dataclass(frozen=True)
class Trimmer:
    lloyd: Lloyd
    share: float

    def fit(self, geometry: Geometry, start: Array, max_iter: int, tol: float) -> TrimmedModel:
        (points, shifts), n_iter, converged = self.run(start, max_iter, tol)
        limit = self.limit(points)
        _, cost, weights = self.lloyd.engine.fold(self.lloyd.blocks, _kept, _merge, (points, limit), "Measuring")
        share, unit = float(1 - weights.sum() / self.lloyd.blocks.profile.weight), 0.5 if geometry.spherical else 1
        return TrimmedModel(
            geometry, points.values, weights, cost * unit, n_iter, converged, shifts, limit=limit * unit, share=share
        )

    def run(self, start: Array, max_iter: int, tol: float) -> Outcome[_Run]:
        """`tol` is relative to the kept rows' own spread, since outliers inflate that of the columns."""
        engine, blocks = self.lloyd.engine, self.lloyd.blocks

        def update(run: _Run, cells: Any) -> tuple[_Run, bool]:
            state, old = (run.points, self.limit(run.points, cells)), run.points.values
            sums, cost, weights = engine.fold(blocks, _kept, _merge, state)
            centres = sums.means(old)
            if cost > 0 and not sums.counts.all():
                row = max(engine.fold(blocks, _farthest_kept, operator.add, state), key=operator.itemgetter(0))[1]
                centres[sums.counts.argmin()] = filled(row, blocks.profile.mean)
            centres = self.lloyd.project(centres, old)
            shift = float(np.square(centres - old, dtype=np.float64).sum())
            least = tol * cost / weights.sum() / blocks.width if sums.counts.all() else 0
            return _Run(Points(centres), (*run.shifts, shift)), bool(shift <= least)

        step = Step("Trimmed step", _first_cells, add_fields, update)
        [outcome] = iterate(engine, blocks, step, [_Run(Points(self.lloyd.project(start)))], max_iter)
        return outcome

    def limit(self, points: Points, cells: Any = None) -> float:
        """The least squared distance beyond which at most the share lies. Exact, by narrowing down its bits."""
        engine, blocks = self.lloyd.engine, self.lloyd.blocks
        spare, prefix, n_free = _allowance(self.share, blocks.profile.weight), 0, 63
        while True:
            weights, counts = cells or engine.fold(blocks, _cells, add_fields, (points, prefix, n_free))
            digit, spare = _last_kept(weights, spare)
            rest, cells = max(n_free - _DIGIT_BITS, 0), None
            prefix, n_free = prefix << (n_free - rest) | digit, rest
            if n_free == 0:
                return float(np.int64(prefix).view(np.float64))
            if counts[digit] <= _MOST_SORTED:
                found = engine.fold(blocks, _listed, operator.add, (points, prefix, n_free))
                squares, mass = np.concatenate(found, axis=1)
                return _limit(squares, mass, spare)


class TrimmedSearch:
    """Chooses centres on a summary. Costs are capped at the limit throughout, so outliers cannot draw a centre."""

    def __init__(self, lloyd: Lloyd, share: float, size: int, seed: Seed) -> None:
        summary = sample(lloyd.engine, lloyd.blocks, size, seed.child("sample"))
        if summary.n_rows < lloyd.blocks.profile.n_usable:
            # A sample may hold more than its share of outliers, and those left over would each take a centre.
            share = min(share + 4 * math.sqrt(share / summary.n_rows) + 4 / summary.n_rows, (1 + share) / 2)
        else:
            summary = _distinct(summary)
        self._summary, self._mass, self._seed, blocks = summary, summary.mass(), seed, as_blocks(summary)
        self._trimmer, self._mean = Trimmer(replace(lloyd, blocks=blocks), share), blocks.profile.mean
        self._spare = _allowance(share, blocks.profile.weight)

    def best(self, n_clusters: int, n_init: int | None, refine: bool) -> Array:
        """Largest cluster first."""
        seeds = (self._seed.child("restart", number) for number in range(n_init or 1))
        fits = (self._search(n_clusters, seed, refine) for seed in seeds)
        centres = min(fits, key=operator.itemgetter(1))[0]
        labels, squares = Points(centres).nearest(self._summary)
        sizes = np.bincount(labels, self._mass * (squares <= self._cap(squares)), n_clusters)
        return centres[np.argsort(-sizes, kind="stable")]

    def _search(self, n_clusters: int, seed: Seed, refine: bool) -> tuple[Array, float]:
        """Greedy seeding, and breaths on the kept rows. Then swaps, which can bring back a cluster that was trimmed."""
        generator, squares, centres = seed.generator(), np.full(self._summary.n_rows, np.inf), list[Array]()
        for _ in range(n_clusters):
            centre, squares = self._addition(squares, n_clusters, 2 + int(math.log(n_clusters)), generator)
            centres.append(centre)
        (best, least), failures = self._settle(np.array(centres)), 0
        if refine and least > 0:
            best, least = min((best, least), self._settle(self._breathe(best, seed)), key=operator.itemgetter(1))
        while refine and least > 0 and failures < _PATIENCE:
            centre, _ = self._addition(Points(best).nearest(self._summary)[1], n_clusters, _CANDIDATES, generator)
            wide, _ = self._settle(np.concatenate([best, [centre]]), 3)
            narrow, cost = self._settle(np.delete(wide, self._least_useful(wide), axis=0))
            failures = 0 if cost < least * (1 - _TRIAL_TOL) else failures + 1
            best, least = (narrow, cost) if cost < least else (best, least)
        return best, least

    def _addition(
        self, squares: Array, n_clusters: int, count: int, generator: np.random.Generator
    ) -> tuple[Array, Array]:
        """The best of `count` new centres, each the mean of the rows about one drawn by cost; and the new squares."""
        cap = self._cap(squares)
        odds = self._mass * (np.minimum(squares, cap) if 0 < cap < np.inf else (squares > 0) + 1e-12)
        drawn = dense(filled(self._summary.x[draw(generator, odds, count)], self._mean))
        size, trials = max(self._summary.n_rows // (8 * n_clusters), 1), []
        for row in drawn[:, None]:
            near = np.argpartition(Points(row).squares(self._summary.x)[0], size - 1)[:size]
            centre = Sums.of(take(self._summary, near, self._mass[near]), np.zeros(size), 1).means(row)
            centre = self._trimmer.lloyd.project(centre)
            after = np.minimum(Points(centre).squares(self._summary.x)[0], squares)
            trials.append((self._cost(after, cap if cap < np.inf else self._cap(after)), centre[0], after))
            trials = [min(trials, key=operator.itemgetter(0))]
        return trials[0][1:]

    def _breathe(self, centres: Array, seed: Seed) -> Array:
        lloyd, squares = self._trimmer.lloyd, Points(centres).nearest(self._summary)[1]
        kept = np.flatnonzero(squares <= self._cap(squares))
        search = LocalSearch(lloyd.engine, take(self._summary, kept, self._mass[kept]), len(centres), lloyd.spherical)
        return search.breathe(search.converge(centres), seed.child("breaths")).centres

    def _settle(self, centres: Array, max_iter: int = _TRIAL_STEPS) -> tuple[Array, float]:
        points = self._trimmer.run(centres, max_iter, _TRIAL_TOL).state.points
        squares = points.nearest(self._summary)[1]
        return points.values, self._cost(squares, self._cap(squares))

    def _least_useful(self, centres: Array) -> int:
        found = Points(centres, coarse=False).search(self._summary.x, np.arange(self._summary.n_rows, dtype=np.int32))
        first, second = (np.square(bound, dtype=np.float64) for bound in (found.upper, found.lower))
        cap = self._cap(first) or np.inf
        losses = np.minimum(second, cap) - np.minimum(first, cap)
        return int(np.bincount(found.labels, self._mass * losses, len(centres)).argmin())

    def _cap(self, squares: Array) -> float:
        return _limit(squares, self._mass, self._spare)

    def _cost(self, squares: Array, cap: float) -> float:
        """That of the kept rows, if `cap` is their limit; rows at the limit then count in part."""
        return float((np.minimum(squares, cap) * self._mass).sum() - cap * self._spare)


def _distinct(block: Block) -> Block:
    """Each row once, sorted and with its whole weight, so that no draw depends on the order or on repeats."""
    keys = block.x
    if is_sparse(keys):
        entries = [(*keys.indices[a:b].tolist(), *keys.data[a:b].tolist()) for a, b in pairwise(keys.indptr.tolist())]
        ranks = {row: rank for rank, row in enumerate(sorted(set(entries)))}
        keys = np.array([ranks[row] for row in entries])
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    return take(block, firsts, np.bincount(places, block.mass()))


def _allowance(share: float, weight: float) -> float:
    return share * weight * (1 + 1e-12)  # 0.29 * 100 falls just short of 29.


def _last_kept(weights: Array, spare: float) -> tuple[int, float]:
    """Leave out the last weights, up to `spare`. The position of the last that stays, and what is still to spare."""
    beyond = np.cumsum(weights[::-1])
    count = min(int(np.searchsorted(beyond, spare, "right")), len(weights) - 1 - int(np.argmax(weights > 0)))
    return len(weights) - 1 - count, spare - (beyond[count - 1] if count else 0)


def _limit(squares: Array, mass: Array, spare: float) -> float:
    order = np.argsort(squares)
    return float(squares[order[_last_kept(mass[order], spare)[0]]])


def _matching(state: tuple[Points, int, int], block: Block) -> tuple[Array, Array]:
    """The squares whose leading bits are `prefix`, and their weights. Positive floats sort as their bits do."""
    points, prefix, n_free = state
    squares, mass = nearest(points, block)[1], block.usable_mass()
    if n_free == 63:
        return squares, mass
    rows = np.flatnonzero(squares.view(np.int64) >> n_free == prefix)
    return squares[rows], mass[rows]


def _cells(state: tuple[Points, int, int], block: Block) -> list[Array]:
    """The weight and the number of matching rows, by their next bits."""
    (squares, mass), n_free = _matching(state, block), state[2]
    digits = (squares.view(np.int64) & (1 << n_free) - 1) >> max(n_free - _DIGIT_BITS, 0)
    return [np.bincount(digits, weights, 1 << _DIGIT_BITS) for weights in (mass, None)]


def _first_cells(run: _Run, block: Block) -> list[Array]:
    return _cells((run.points, 0, 63), block)


def _listed(state: tuple[Points, int, int], block: Block) -> list[Array]:
    return [np.stack(_matching(state, block))]


def _kept(state: tuple[Points, float], block: Block) -> _Kept:
    points, limit = state
    labels, squares = nearest(points, block)
    far = squares > limit
    labels[far], squares[far] = -1, 0
    weights = np.bincount(labels + 1, block.weights, len(points) + 1)[1:].astype(np.float64)
    return _Kept(Sums.of(block, labels, len(points)), float(block.weighted(squares).sum()), weights)


def _merge(left: _Kept, right: _Kept) -> _Kept:
    return _Kept(add_fields(left.sums, right.sums), left.cost + right.cost, left.weights + right.weights)


def _farthest_kept(state: tuple[Points, float], block: Block) -> list[tuple[float, Array]]:
    squares = nearest(state[0], block)[1]
    squares[(squares > state[1]) | (block.usable_mass() == 0)] = -1
    return [(squares.max(), dense(block.x[[squares.argmax()]]))]
