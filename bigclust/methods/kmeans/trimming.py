"""Trimmed k-means: each step leaves out a given share of the rows, those farthest from their centres."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.centroids.bounds import LloydState, assign_rows
from bigclust.centroids.geometry import Geometry
from bigclust.centroids.lloyd import Lloyd, Tolerance
from bigclust.centroids.model import KMeansModel
from bigclust.core.block import Array, Block, dense, filled
from bigclust.core.engine import add_fields
from bigclust.core.errors import InputError, check_number
from bigclust.core.rules import NearestCentre
from bigclust.core.stored import stored
from bigclust.core.sums import Sums

# These sizes affect only the speed, and were chosen to keep what a block returns small.
_MAX_SORTED = 2**16
_DIGIT_BITS = 12


def check_trim(share: Any, *, has_pairs: bool) -> None:
    check_number("trim", share)
    if share >= 1:
        raise InputError(f"trim is the share of rows to leave out, so it must be below 1, not {share!r}.")
    if share and has_pairs:
        raise InputError("trim cannot be combined with must_link or cannot_link.")


@stored("kmeans-trimmed")
@dataclass(frozen=True)
class TrimmedModel(KMeansModel):
    """A k-means model that labels outliers -1."""

    limit: float = math.inf
    """A row whose cost is above this limit is an outlier."""
    share: float = 0
    """The share of the training rows' weight that was left out."""

    @property
    def radius(self) -> float:
        return float(self.geometry.distance(np.array(self.limit)))

    def label(self, block: Block) -> dict[str, Array]:
        """An outlier gets the cluster -1, but keeps its distance to the nearest centre."""
        labels, costs = self.nearest(block)
        distances = np.where(labels < 0, np.nan, self.geometry.distance(costs)).astype(block.x.dtype)
        return {"cluster": np.where(costs > self.limit, np.int32(-1), labels), "distance": distances}

    def clusters(self, block: Block) -> Array:
        return self.label(block)["cluster"]

    def labelling_rule(self) -> NearestCentre:
        return super().labelling_rule()._replace(limit=self.limit / self.geometry.cost_scale)

    def nearest(self, block: Block) -> tuple[Array, Array]:
        return self.geometry.nearest(block, self._points)

    def cost(self, block: Block) -> float:
        costs = self.nearest(block)[1]
        return float(block.weighted(np.where(costs > self.limit, 0, costs)).sum())

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"trimmed_share": self.share, "outlier_distance": self.radius}


def _first_histogram(state: LloydState, block: Block) -> list[Array]:
    return _histogram((state, 0, 63), block)


class TrimmedLloyd(Lloyd):
    """Lloyd steps that leave out the farthest rows, up to `share` of the total weight."""

    block_statistic = staticmethod(_first_histogram)
    merge = staticmethod(add_fields)

    def __init__(self, plain: Lloyd, share: float) -> None:
        super().__init__(plain.engine, plain.blocks, plain.spherical)
        self.allowance = share * plain.blocks.profile.weight * (1 + 1e-12)  # 0.29 * 100 falls just short of 29.

    def fit(self, geometry: Geometry, start: Array, max_iter: int, tol: float) -> TrimmedModel:
        [(state, n_iter, converged)] = self.run([start], max_iter, Tolerance(tol))
        limit, unit = self.limit(state), geometry.cost_scale
        *_, cost, weights = self.engine.fold(self.blocks, _kept, add_fields, (state, limit), "Computing the inertia")
        figures = weights, cost * unit, n_iter, converged, state.shifts
        share = float(1 - weights.sum() / self.blocks.profile.weight)
        return TrimmedModel(geometry, state.centres.values, *figures, limit=limit * unit, share=share)

    def update(self, tolerance: Tolerance, state: LloydState, histogram: Any) -> tuple[LloydState, bool]:
        """The tolerance is a share of the kept rows' own variance, because outliers inflate that of the columns."""
        engine, blocks, old = self.engine, self.blocks, state.centres.values
        task = state, self.limit(state, histogram)
        *fields, cost, weights = engine.fold(blocks, _kept, add_fields, task)
        sums = Sums(*fields)
        centres = sums.means(old)
        if cost > 0 and not sums.counts.all():
            row = max(engine.fold(blocks, _farthest_kept, operator.add, task), key=operator.itemgetter(0))[1]
            centres[sums.counts.argmin()] = filled(row, blocks.profile.mean)
        state = state.moved_to(self.project(centres, old))
        min_shift = tolerance.shift * cost / weights.sum() / blocks.width if sums.counts.all() else 0
        return state, bool(state.shifts[-1] <= min_shift)

    def limit(self, state: LloydState, histogram: Any = None) -> float:
        """Return the smallest squared distance beyond which at most the allowed weight lies.

        It is exact, by radix selection: each pass fixes more leading bits, until few enough rows are left to sort.
        """
        engine, blocks = self.engine, self.blocks
        allowance, prefix, n_free = self.allowance, 0, 63
        while True:
            weights, counts = histogram or engine.fold(blocks, _histogram, add_fields, (state, prefix, n_free))
            digit, allowance = _last_kept(weights, allowance)
            rest, histogram = max(n_free - _DIGIT_BITS, 0), None
            prefix, n_free = prefix << (n_free - rest) | digit, rest
            if n_free == 0:
                return float(np.int64(prefix).view(np.float64))
            if counts[digit] <= _MAX_SORTED:
                found = engine.fold(blocks, _matching_rows, operator.add, (state, prefix, n_free))
                squares, mass = np.concatenate(found, axis=1)
                return trimming_limit(squares, mass, allowance)


def _last_kept(weights: Array, allowance: float) -> tuple[int, float]:
    """Drop weights from the end, up to `allowance`. Return the last position kept, and the unused allowance."""
    beyond = np.cumsum(weights[::-1])
    count = min(int(np.searchsorted(beyond, allowance, "right")), len(weights) - 1 - int(np.argmax(weights > 0)))
    return len(weights) - 1 - count, allowance - (beyond[count - 1] if count else 0)


def trimming_limit(squares: Array, mass: Array, allowance: float) -> float:
    """Return the limit of `TrimmedLloyd.limit` for squared distances that are in memory."""
    order = np.argsort(squares)
    return float(squares[order[_last_kept(mass[order], allowance)[0]]])


def _matching(task: tuple[LloydState, int, int], block: Block) -> tuple[Array, Array]:
    """Return the squared distances whose leading bits are `prefix`, and their weights.

    Positive floats sort in the same order as their bits.
    """
    state, prefix, n_free = task
    squares, mass = assign_rows(state, block)[1], block.usable_mass()
    if n_free == 63:
        return squares, mass
    rows = np.flatnonzero(squares.view(np.int64) >> n_free == prefix)
    return squares[rows], mass[rows]


def _histogram(task: tuple[LloydState, int, int], block: Block) -> list[Array]:
    """Return the weight and the number of the matching rows, binned by their next bits."""
    (squares, mass), n_free = _matching(task, block), task[2]
    digits = (squares.view(np.int64) & (1 << n_free) - 1) >> max(n_free - _DIGIT_BITS, 0)
    return [np.bincount(digits, weights, 1 << _DIGIT_BITS) for weights in (mass, None)]


def _matching_rows(task: tuple[LloydState, int, int], block: Block) -> list[Array]:
    return [np.stack(_matching(task, block))]


def _kept(task: tuple[LloydState, float], block: Block) -> list[Any]:
    """Return the fields of the kept rows' `Sums`, then their inertia, and then each cluster's weight."""
    state, limit = task
    labels, squares = assign_rows(state, block)
    far = squares > limit
    labels[far], squares[far] = -1, 0
    weights = np.bincount(labels + 1, block.weights, len(state.centres) + 1)[1:].astype(np.float64)
    return [*Sums.of(block, labels, len(weights)), float(block.weighted(squares).sum()), weights]


def _farthest_kept(task: tuple[LloydState, float], block: Block) -> list[tuple[float, Array]]:
    squares = assign_rows(task[0], block)[1]
    squares[(squares > task[1]) | (block.usable_mass() == 0)] = -1
    return [(squares.max(), dense(block.x[[squares.argmax()]]))]
