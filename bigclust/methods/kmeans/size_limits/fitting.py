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
_TIE_BREAK = 1e-6  # As a share of `_spacing`.
_MAX_FRUITLESS_REPAIRS = 3
_MAX_SKEW = 3  # A mean cost of over this many medians is put down to a few far rows.


class Run(NamedTuple):
    """Centres and their prices, with the way there."""

    assignment: Assignment
    inertia: float = np.inf
    shifts: tuple[float, ...] = ()
    converged: bool = False
    typical_cost: float = 0
    """A row's mean cost, up to `_MAX_SKEW` medians. The gain of a step is measured against it."""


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
        run = self._search(free.embedded, init)
        survey = self._survey(run.assignment)
        if self._size < self._blocks.profile.n_usable:
            run, survey = self._steps_over_all_rows(run, survey)
        assignment, final = self._repair(run.assignment, survey)
        centres = self._means(final.sums, assignment)
        prices = self._repriced(replace(assignment, centres=Points(centres)), survey).prices
        inertia = free.geometry.total_cost(final.inertia_after(assignment.centres.values, centres), self._blocks)
        figures = final.sizes, inertia, len(run.shifts), run.converged, run.shifts
        return SizeLimitedModel(free.geometry, centres, *figures, prices=prices, limits=settings, training=assignment)

    def _search(self, centres: Array, init: Initialisation) -> Run:
        """Try several starts on a small sample, and take ever fewer of the best on to larger ones."""
        size, runs = max(_FIRST_ROWS, _FIRST_ROWS_PER_CLUSTER * self._k), list[Run]()
        for level in count():
            size = self._size if 2 * size > self._size else size
            rows = sample(self._engine, self._blocks, size, self._seed.child("sample"))
            if level == 0:
                ties = _TIE_BREAK * self._spacing(rows), self._seed.child("ties")
                starts = [centres, *([] if init.is_given else self._starts(rows, init))]
                runs = [Run(Assignment(Points(start), np.zeros(self._k), *ties)) for start in starts]
            self._engine.progress.advance("Searching within the size limits", 0, 0)
            runs = sorted((self._converge(rows, run.assignment) for run in runs), key=lambda run: run.inertia)
            if size == self._size:
                break
            size, runs = _GROWTH * size, runs[: -(-len(runs) // _GROWTH)]
        return runs[0]

    def _spacing(self, rows: Block) -> float:
        """Return the median squared distance to the nearest of k random rows. A few far rows would decide a mean."""
        profile = self._blocks.profile
        _, squares = Points(random_centres(rows, self._k, profile.mean, self._seed.child("cost"))).nearest(rows)
        return _median_above(0, squares, float(profile.variance.sum()) or 1)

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
        limits, numbers, weight = self._limits.for_sample(mass), np.arange(rows.n_rows), float(mass.sum())
        for _ in range(self._max_iter):
            costs = assignment.costs(rows.x, draws)
            labels, prices = transport(costs, mass, limits, assignment.prices)
            assignment, own = replace(assignment, prices=prices), costs[numbers, labels]
            inertia, median = float((own * mass).sum()), _median_above(assignment.tie_break, own, np.inf)
            typical = min(inertia / weight, _MAX_SKEW * median)
            moved, shift = self._moved(assignment, Sums.of(rows, labels, self._k))
            has_converged = not shift or run.inertia - inertia <= _GAIN_ON_SAMPLES * self._tol * typical * weight
            run, assignment = Run(assignment, inertia, (*run.shifts, shift), has_converged, typical), moved
            if has_converged:
                break
        return run

    def _steps_over_all_rows(self, run: Run, survey: Survey) -> tuple[Run, Survey]:
        """Move the centres while that saves enough, and then only the prices while that halves the rows to repair."""
        assignment, shifts, before, least_gain = run.assignment, list[float](), np.inf, np.inf
        enough = max(_GAIN_ON_SAMPLES * self._tol, 1e-6) * run.typical_cost * self._limits.total
        while True:
            moved, shift = self._moved(assignment, survey.sums)
            new = survey.inertia_after(assignment.centres.values, moved.centres.values)
            gain = survey.inertia - new  # If it has doubled, the centres are chasing the prices' sampling error.
            if enough < gain < 2 * least_gain and len(shifts) < self._max_iter and before == np.inf:
                assignment, shifts, least_gain = moved, [*shifts, shift], min(gain, least_gain)
            else:
                n_misplaced = self._misplaced(survey.sizes) * self._blocks.profile.n_usable / self._limits.total
                if n_misplaced <= _REPAIRABLE_SHARE * self._size or 2 * n_misplaced > before:
                    return Run(assignment, new, (*shifts, shift), len(shifts) < self._max_iter), survey
                before = n_misplaced
            survey = self._survey(assignment := self._repriced(assignment, survey))

    def _repriced(self, assignment: Assignment, survey: Survey) -> Assignment:
        """Give new centres, or the same ones, the prices under which all the rows should meet the limits."""
        some = Borderline.join(survey.samples)
        _, prices, *_ = self._transport(assignment, some, some.rows.mass() / some.odds, survey.sizes)
        return replace(assignment, prices=prices)

    def _repair(self, assignment: Assignment, survey: Survey) -> tuple[Assignment, Survey]:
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
            after = survey.relabelled(assignment, some, labels)
            if not (misplaced := self._misplaced(after.sizes)):
                return assignment, after
            least, n_fruitless = min(least, misplaced), n_fruitless + (misplaced > 0.999 * least)
            excess = self._limits.excess(after.sizes)
            survey = self._survey(assignment, excess > 0 if excess.max() > 0 else after.sizes > self._limits.low)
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


def _median_above(floor: float, costs: Array, default: float) -> float:
    """Leave out the rows that lie on their centres, which may be most."""
    return float(np.median(above)) if len(above := costs[costs > floor]) else default
