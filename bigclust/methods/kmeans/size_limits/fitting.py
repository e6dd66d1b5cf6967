"""Fits k-means within size limits: a search on samples, steps over all rows, and an exact repair of what remains."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from bigclust.centroids.effort import EFFORTS
from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.seeding import kmeans_plus_plus, random_centres
from bigclust.core.block import Array, Block
from bigclust.core.blocks import BLOCK_BYTES
from bigclust.core.errors import InputError
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import sample
from bigclust.core.sums import Sums
from bigclust.methods.kmeans.size_limits.assignment import Assignment, Borderline, Survey
from bigclust.methods.kmeans.size_limits.limits import Limits
from bigclust.methods.kmeans.size_limits.model import SizeLimitedModel
from bigclust.methods.kmeans.size_limits.rounding import Rounding
from bigclust.methods.kmeans.size_limits.transport import transport

# These were tuned on benchmarks/size_limits.py.
_SAMPLE_ROWS, _SAMPLE_CELLS, _MIN_ROWS_PER_CLUSTER = 2**16, 2**22, 16
_FIRST_ROWS, _FIRST_ROWS_PER_CLUSTER, _GROWTH = 1024, 32, 4
_WORK_FOR_STARTS, _MAX_STARTS = 2 * 10**6, 16
_GAIN_ON_SAMPLES = 5  # On samples, and in passes that cost many plain steps, a step must save this many times `tol`.
_REPAIRABLE_SHARE = 1 / 32  # With more of the sample's rows to move than this, the prices are first improved.
_TIE_BREAK = 1e-6  # As a share of a row's mean cost.
_MAX_FRUITLESS_REPAIRS = 3


class Run(NamedTuple):
    """Centres and their prices, with the way there."""

    assignment: Assignment
    inertia: float = np.inf
    shifts: tuple[float, ...] = ()
    converged: bool = False


class SizeLimitedFit:
    def __init__(self, lloyd: Lloyd, limits: Limits, max_iter: int, tol: float, seed: Seed) -> None:
        self._engine, self._blocks, self._project = lloyd.engine, lloyd.blocks, lloyd.project
        self._limits, self._max_iter, self._tol, self._seed = limits, max_iter, tol, seed
        self._k = k = len(limits.low)
        most = min(_SAMPLE_ROWS, _SAMPLE_CELLS // k, BLOCK_BYTES // self._blocks.row_bytes)
        self._size = min(max(most, _MIN_ROWS_PER_CLUSTER * k), self._blocks.profile.n_usable)
        self._passes = count()

    def run(self, free: KMeansModel, init: Initialisation, settings: Mapping[str, float]) -> SizeLimitedModel:
        """Continue from the model `free`, which was fitted without the limits. `settings` are kept for the report."""
        if not self._misplaced(free.weights):
            figures = free.weights, free.inertia, free.n_iter, free.converged, free.shifts
            return SizeLimitedModel(free.geometry, free.embedded, *figures, prices=np.zeros(self._k), limits=settings)
        self._engine.reserve(self._size * (24 * self._k + 2 * self._blocks.row_bytes), "the size limits")
        profile = self._blocks.profile
        cost = (free.inertia / free.geometry.cost_scale or profile.scatter.sum()) / profile.weight or 1.0
        start = Assignment(Points(free.embedded), np.zeros(self._k), _TIE_BREAK * cost, self._seed.child("ties"))
        run = self._search(start, init)
        survey = self._survey(run.assignment)
        if self._size < profile.n_usable:
            run, survey = self._steps_over_all_rows(run.assignment, survey)
        assignment, sums, sizes = self._repair(run.assignment, survey)
        centres = self._means(sums, assignment)
        prices = self._repriced(replace(assignment, centres=Points(centres)), survey).prices
        inertia = free.geometry.total_cost(self._inertia(sums, centres), self._blocks)
        figures = sizes, inertia, len(run.shifts), run.converged, run.shifts
        return SizeLimitedModel(free.geometry, centres, *figures, prices=prices, limits=settings, training=assignment)

    def _search(self, start: Assignment, init: Initialisation) -> Run:
        """Try several starts on a small sample, and take ever fewer of the best on to larger ones."""
        size, runs = max(_FIRST_ROWS, _FIRST_ROWS_PER_CLUSTER * self._k), [Run(start)]
        for level in count():
            size = self._size if 2 * size > self._size else size
            rows = sample(self._engine, self._blocks, size, self._seed.child("sample"))
            if level == 0 and not init.is_given:
                runs += [Run(replace(start, centres=Points(centres))) for centres in self._starts(rows, init)]
            self._engine.progress.advance("Searching within the size limits", 0, 0)
            runs = sorted((self._converge(rows, run.assignment) for run in runs), key=lambda run: run.inertia)
            if size == self._size:
                break
            size, runs = _GROWTH * size, runs[: -(-len(runs) // _GROWTH)]
        return runs[0]

    def _starts(self, rows: Block, init: Initialisation) -> list[Array]:
        """Tight limits want centres where rows are dense, as random rows are, and loose ones want them spread out."""
        affordable = min(_WORK_FOR_STARTS // (rows.n_rows * self._k), _MAX_STARTS)
        n_starts = max(int(affordable * EFFORTS[init.effort].persistence * init.refine), init.n_starts)
        seedings, mean = (random_centres, kmeans_plus_plus), self._blocks.profile.mean
        starts = (seedings[n % 2](rows, self._k, mean, self._seed.child("start", n)) for n in range(n_starts - 1))
        return list(map(self._project, starts))

    def _converge(self, rows: Block, assignment: Assignment) -> Run:
        """Take Lloyd steps on rows in memory, each with the best assignment that the limits allow."""
        mass, draws, run = rows.mass(), assignment.draws(rows), Run(assignment)
        limits, numbers = self._limits.for_sample(mass), np.arange(rows.n_rows)
        for _ in range(self._max_iter):
            costs = assignment.costs(rows.x, draws)
            labels, prices = transport(costs, mass, limits, assignment.prices)
            assignment, inertia = replace(assignment, prices=prices), float((costs[numbers, labels] * mass).sum())
            moved, shift = self._moved(assignment, Sums.of(rows, labels, self._k))
            has_converged = not shift or run.inertia - inertia <= _GAIN_ON_SAMPLES * self._tol * inertia
            run, assignment = Run(assignment, inertia, (*run.shifts, shift), has_converged), moved
            if has_converged:
                break
        return run

    def _steps_over_all_rows(self, assignment: Assignment, survey: Survey) -> tuple[Run, Survey]:
        """Move the centres while that saves enough, and then only the prices while that halves the rows to repair."""
        shifts, before = list[float](), np.inf
        while True:
            moved, shift = self._moved(assignment, survey.sums)
            old, new = (self._inertia(survey.sums, one.centres.values) for one in (assignment, moved))
            has_converged = old - new <= max(_GAIN_ON_SAMPLES * self._tol, 1e-6) * new
            if not has_converged and len(shifts) < self._max_iter and before == np.inf:
                assignment, shifts = moved, [*shifts, shift]
            else:
                n_misplaced = self._misplaced(survey.sizes) * self._blocks.profile.n_usable / self._limits.total
                if n_misplaced <= _REPAIRABLE_SHARE * self._size or 2 * n_misplaced > before:
                    return Run(assignment, new, (*shifts, shift), len(shifts) < self._max_iter), survey
                before = n_misplaced
            survey = self._survey(assignment := self._repriced(assignment, survey))

    def _repriced(self, assignment: Assignment, survey: Survey) -> Assignment:
        """Give new centres, or the same ones, the prices under which all the rows should meet the limits."""
        some = Borderline.join(survey.samples)
        return replace(
            assignment, prices=self._transport(assignment, some, some.rows.mass() / some.odds, survey.sizes)[1]
        )

    def _repair(self, assignment: Assignment, survey: Survey) -> tuple[Assignment, Sums, Array]:
        """Reassign sampled rows one by one, and pin them, until all the rows together are within the limits."""
        least, n_fruitless = np.inf, 0
        while n_fruitless < _MAX_FRUITLESS_REPAIRS or self._limits.are_attainable:
            some = Borderline.join(survey.samples)
            mass = some.rows.mass()
            labels, prices, costs, limits = self._transport(assignment, some, mass, survey.sizes)
            Rounding(costs + prices, mass, labels, limits).run(self._seed.child(n_fruitless).generator())
            rows, firsts = np.unique(np.append(some.positions, assignment.pinned_rows), return_index=True)
            pins = np.append(labels, assignment.pinned_labels)[firsts]
            assignment = replace(assignment, pinned_rows=rows, pinned_labels=pins)
            sizes = survey.sizes - np.bincount(some.labels, mass, self._k) + np.bincount(labels, mass, self._k)
            if not (misplaced := self._misplaced(sizes)):
                before, after = (Sums.of(some.rows, own, self._k) for own in (some.labels, labels))
                sums = Sums(*(all - old + new for all, old, new in zip(survey.sums, before, after, strict=True)))
                return assignment, sums, sizes
            least, n_fruitless = min(least, misplaced), n_fruitless + (misplaced > 0.999 * least)
            excess = self._limits.excess(sizes)
            survey = self._survey(assignment, excess > 0 if excess.max() > 0 else sizes > self._limits.low)
        raise InputError(
            "No way was found to share out rows of these weights within min_size and max_size, and there may be none. "
            f"The best left a weight of {least:,.6g} outside the limits. Widen them."
        )

    def _transport(
        self, assignment: Assignment, some: Borderline, mass: Array, sizes: Array
    ) -> tuple[Array, Array, Array, Limits]:
        """Solve as if only the sample could move. Return its labels, the prices, its costs and its limits."""
        limits = self._limits.beside(sizes - np.bincount(some.labels, mass, self._k))
        costs = assignment.costs(some.rows.x, some.draws)
        return *transport(costs, mass, limits, assignment.prices), costs, limits

    def _survey(self, assignment: Assignment, donors: Array | None = None) -> Survey:
        """Make a pass. The sample favours the clusters in the mask `donors`, which must give up rows."""
        share, seed = self._size / self._blocks.profile.n_usable, self._seed.child("pass", next(self._passes))
        state = assignment, share, np.zeros(self._k, bool) if donors is None else donors, seed
        return self._engine.fold(self._blocks, Survey.of, Survey.merge, state, "Meeting the size limits")

    def _misplaced(self, sizes: Array) -> float:
        return float(np.abs(self._limits.excess(sizes)).sum())

    def _means(self, sums: Sums, assignment: Assignment) -> Array:
        old = assignment.centres.values
        return self._project(sums._replace(weights=sums.weights * (sums.weights > self._limits.slack)).means(old), old)

    def _moved(self, assignment: Assignment, sums: Sums) -> tuple[Assignment, float]:
        centres = self._means(sums, assignment)
        shift = float(np.square(centres - assignment.centres.values, dtype=np.float64).sum())
        return replace(assignment, centres=Points(centres)), shift

    def _inertia(self, sums: Sums, centres: Array) -> float:
        """Return the rows' total scatter, less what measuring from their `centres` saves."""
        profile = self._blocks.profile
        offsets = centres - profile.mean
        saved = offsets * (2 * (sums.sums - sums.weights * profile.mean) - sums.weights * offsets)
        return max(float(profile.scatter.sum() - saved.sum()), 0.0)
