"""Escapes local optima on a summary, after Fritzke's breathing k-means (2020).

A breath adds centres where the cost is highest, lets all settle, and then removes as many of those
that are missed least. Breaths grow shallower as they stop paying. Few centres first take one deep breath.
"""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.centroids.hartigan import regroup
from bigclust.centroids.inertia import Centres
from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.rescue import cheapest_merge
from bigclust.centroids.seeding import filled_rows, sow_centres
from bigclust.centroids.two_means import halve
from bigclust.core.block import Array, Block, dense, is_sparse
from bigclust.core.engine import Engine, add_fields
from bigclust.core.points import Points
from bigclust.core.random import Seed, draw
from bigclust.core.sums import Sums

_DEPTH = 5
_MOST_STEPS = 60
_MIN_GAIN = 1e-4  # As a share of the cost: of a step, and of a breath.
_WORK_PER_PATIENCE, _MOST_WORK, _MOST_PATIENCE = 10**5, 4 * 10**8, 5
_BLUR = 0.4
_CLEAR_SHARE = 1 / 16  # Among evenly spread rows, where breaths do pay, the share is about 1/8.
_MOST_REGROUPED, _MOST_CELLS_REGROUPED, _REGROUPINGS = 32, 2**17, 24
_PILOTS, _PILOT_STEPS = (3, 8), 3
_HALVING = 4, 10, 1e-3


class Fit(NamedTuple):
    centres: Array
    labels: Array
    squares: Array
    cost: float


class LocalSearch:
    """Lloyd steps and breaths on one summary."""

    def __init__(self, engine: Engine, summary: Block, n_clusters: int, spherical: bool) -> None:
        self._engine, self._summary = engine, summary
        self._work = summary.x.size * n_clusters
        self._lloyd = Lloyd.in_memory(engine, summary, n_clusters, spherical)
        self.blocks = self._lloyd.blocks

    def converge(self, centres: Array, min_gain: float | None = None, max_iter: int = _MOST_STEPS) -> Fit:
        """Lloyd steps, until one saves at most `min_gain`."""
        centres = self._lloyd.project(centres)
        if min_gain is None:
            min_gain = _MIN_GAIN * self.measure(Points(centres)).cost
        [outcome] = self._lloyd.run([centres], max_iter, min_gain=min_gain)
        return self.measure(outcome.state.points)

    def breathe(self, best: Fit, seed: Seed) -> Fit:
        n_clusters = len(best.centres)
        if n_clusters == 1 or self._is_clear(best, seed):
            return best
        if n_clusters <= _MOST_REGROUPED and best.centres.size <= _MOST_CELLS_REGROUPED and best.cost > 0:
            centres, cost = self._engine.checkpointed(
                "Regrouping", partial(self._regrouped, best, seed.child("pilots"))
            )
            if cost < best.cost and self._is_clear(best := self.measure(Points(centres)), seed):
                return best
        seeds = map(seed.child, itertools.count())
        for depth, patience in self._schedule(n_clusters):
            failures = 0
            while failures < patience and best.cost > 0:
                gain = best.cost * (_MIN_GAIN / 10 if patience > 2 else _MIN_GAIN)
                breath = partial(self._breath, best, depth, gain, failures, next(seeds))
                centres, cost = self._engine.checkpointed("A breath", breath)
                has_paid = cost <= best.cost * (1 - _MIN_GAIN)
                best = self.measure(Points(centres)) if cost < best.cost else best
                if has_paid and self._is_clear(best, seed):
                    return best
                failures += not has_paid
        return best

    def _regrouped(self, fit: Fit, seed: Seed) -> tuple[Array, float]:
        """The best grouping of a finer clustering. Where clusters must share centres, no shallow breath finds it."""
        generator, count = seed.generator(), len(fit.centres)
        rows = filled_rows(self._summary, self.blocks.profile.mean)
        pilots = self.converge(sow_centres(rows, _PILOTS[0] * count + _PILOTS[1], generator), 0, _PILOT_STEPS)
        weights = np.bincount(pilots.labels, self._summary.mass(), len(pilots.centres))
        points = Block(pilots.centres[weights > 0], weights[weights > 0])
        if points.n_rows <= count:
            return fit.centres, fit.cost
        orders, labels = generator.random((_REGROUPINGS, points.n_rows)).argsort(), np.zeros(points.n_rows, np.int32)
        regroup(Points(points.x).squares(points.x), points.weights, orders, count, labels)
        found = self.converge(Sums.of(points, labels, count).means(fit.centres), _MIN_GAIN * fit.cost)
        return found.centres, found.cost

    def _breath(self, fit: Fit, depth: int, min_gain: float, failures: int, seed: Seed) -> tuple[Array, float]:
        added = self._new_centres(fit, depth, seed.generator(), failures)
        wide = self.converge(np.concatenate([fit.centres, added]), min_gain).centres
        narrow = self.converge(wide[self.keepers(wide, len(fit.centres))], min_gain)
        return narrow.centres, narrow.cost

    def _is_clear(self, fit: Fit, seed: Seed) -> bool:
        """Whether halving any cluster would save far less than merging any two would cost. No breath can pay then."""
        summary, count, generator = self._summary, len(fit.centres), seed.child("halves").generator()
        if summary.has_missing or is_sparse(summary.x):
            return False
        costs = np.bincount(fit.labels, summary.weighted(fit.squares), count)
        enough = _CLEAR_SHARE * cheapest_merge(fit.centres, np.bincount(fit.labels, summary.weights, count))[0]
        cells = (np.flatnonzero(fit.labels == cluster) for cluster in np.argsort(-costs) if costs[cluster] > enough)
        return all(halve(summary, rows, *_HALVING, generator).gain <= enough for rows in cells)

    def _schedule(self, n_clusters: int) -> Iterator[tuple[int, int]]:
        """Each depth of breath, with how often it may fail. Small jobs must stay quick, and large ones too."""
        patience = int(min(math.sqrt(self._work / _WORK_PER_PATIENCE), _MOST_WORK / self._work, 1 + n_clusters / 6))
        depth = min(max(_DEPTH, n_clusters // 8), n_clusters // 2, self._summary.n_rows - n_clusters)
        while depth > 0:
            yield depth, min(max(patience, 1), _MOST_PATIENCE)
            depth = depth * 4 // 5 if patience > 1 else depth // 2

    def measure(self, points: Points) -> Fit:
        labels, squares = self._lloyd.nearest(Centres(points))
        return Fit(points.values, labels, squares, float(self._summary.weighted(squares).sum()))

    def _new_centres(self, fit: Fit, count: int, generator: np.random.Generator, failures: int) -> Array:
        """Split each of the costliest clusters, towards one of its rows drawn by cost.

        After a failure the ranking is blurred, and every other time the new centres stand on those rows.
        """
        costs = self._summary.weighted(fit.squares)
        blur = generator.lognormal(0, _BLUR if failures else 0, len(fit.centres))
        errors = np.bincount(fit.labels, costs, len(fit.centres)) * blur
        worst = np.argsort(-errors, kind="stable")[: min(count, np.count_nonzero(errors))]
        rows = [draw(generator, costs * (fit.labels == cluster), 1)[0] for cluster in worst]
        towards = np.nan_to_num(dense(self._summary.x[rows]) - fit.centres[worst])
        return fit.centres[worst] + towards / (1 if failures % 2 else 8)

    def keepers(self, centres: Array, count: int) -> Array:
        """All but the centres whose rows would lose least by going to their second nearest."""
        [utility] = self._engine.fold(self.blocks, _utility, add_fields, Points(centres, coarse=False))
        kept, shielded = np.ones(len(centres), bool), np.zeros(len(centres), bool)
        order, spare = np.argsort(utility, kind="stable"), len(centres) - count
        for centre in (*order, *order):
            if spare and kept[centre] and not shielded[centre]:
                # Two close centres are each of little use only while the other stays.
                kept[centre], spare = False, spare - 1
                gaps = np.where(kept, Points(centres[centre, None]).squares(centres)[0], np.inf)
                shielded[gaps.argmin()] = True
            shielded[centre] = False
            if not spare:
                break
        return kept


def _utility(points: Points, block: Block) -> list[Array]:
    found = points.search(block.x, np.arange(block.n_rows, dtype=np.int32))
    loss = np.maximum(np.square(found.lower, dtype=np.float64) - np.square(found.upper, dtype=np.float64), 0)
    return [np.bincount(found.labels, block.weighted(loss), len(points))]
