"""Fuzzy memberships (Bezdek 1981), in any feature space in which the centres are weighted means."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, Block, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.errors import InputError, NoCompleteRowError, check_number
from bigclust.core.iterate import Step, iterate
from bigclust.core.method import Model
from bigclust.core.points import Points
from bigclust.core.rows import complete
from bigclust.core.stored import UNSAVED
from bigclust.core.strips import array_for_strips, for_strips, strips

_MAX_LOG_WEIGHT = 300  # Prevents overflow. Only a row that lies on a centre reaches it.
_COINCIDENT = 1e-3  # Centres coincide within this share of the rows' mean squared distance. It is a heuristic.


class _WeightedSums(NamedTuple):
    sums: Array
    totals: Array


class _FuzzyCosts(NamedTuple):
    objective: float
    nearest: float
    weights: Array


@dataclass(frozen=True, kw_only=True)
class MembershipModel(Model):
    """The base of fuzzy c-means and kernel k-means. A subclass says how rows are measured against the centres."""

    embedded: Array
    """The centres, in float64 and in the coordinates of the feature space."""
    m: float | None
    """The fuzzifier. With None, each row belongs wholly to its nearest centre."""
    threshold: float | None = None
    """If set, the labels also say in which clusters each row has at least this membership."""
    inertia: float = np.nan
    n_iter: int = 0
    converged: bool = False
    shifts: tuple[float, ...] = ()
    """The sum of the centres' squared moves in each step."""
    n_distinct: int = 0
    """How many centres are the nearest of some row and coincide with no other."""
    weights: Array | None = field(default=None, metadata=UNSAVED)
    """The weight of the training rows that are nearest to each centre."""

    @abstractmethod
    def measure(self, strip: Block) -> tuple[Matrix, Array]:
        """Return the rows' features, and their squared distances with shape (n_clusters, n_rows). No row is blank."""

    def squares(self, strip: Block) -> Array:
        """Return only the squared distances of `measure`."""
        return self.measure(strip)[1]

    def measurable(self, block: Block) -> Block:
        """Return the block with no values in the rows that cannot be measured."""
        return block

    def locate(self, means: Array) -> Array:
        """Return the centres of clusters whose rows have these mean features."""
        return means

    @property
    def cells_per_row(self) -> int:
        return self.n_clusters

    @property
    def n_clusters(self) -> int:
        return len(self.embedded)

    def label(self, block: Block) -> dict[str, Array]:
        if self.m is None:
            clusters, squares = self._nearest(block)
            return {"cluster": clusters, "distance": np.sqrt(squares).astype(block.x.dtype)}

        def of_strip(strip: Block) -> dict[str, Array]:
            squares = self.squares(strip)
            columns = {"cluster": squares.argmin(axis=0).astype(np.int32)}
            memberships = self._normalised(squares).astype(block.x.dtype)
            columns["probability"] = memberships.max(axis=0)
            if self.threshold is not None:
                columns.update(
                    {f"in_{number}": membership >= self.threshold for number, membership in enumerate(memberships)}
                )
            return columns

        return for_strips(self.measurable(block), self.cells_per_row, of_strip)

    def clusters(self, block: Block) -> Array:
        if self.m is None:
            return self._nearest(block)[0]
        return self._each_row(block, lambda squares: squares.argmin(axis=0).astype(np.int32))

    def memberships(self, block: Block) -> Array:
        """Return each row's memberships, which sum to 1. A row with no values gets NaN."""
        return self._each_row(block, lambda squares: self._normalised(squares).T.astype(block.x.dtype))

    def overlaps(self, block: Block, threshold: float) -> Array:
        return self.memberships(block) >= threshold

    def distances(self, block: Block) -> Array:
        return self._each_row(block, lambda squares: np.sqrt(squares).T.astype(block.x.dtype))

    def cost(self, block: Block) -> float:
        return self._costs(block).objective

    def cluster_weights(self) -> Array | None:
        return self.weights

    def facts(self) -> dict[str, Any]:
        steps = {"the centres' squared movement": list(self.shifts)}
        facts = {"inertia": self.inertia, "n_iter": self.n_iter, "converged": self.converged, "convergence": steps}
        return facts if self.m is None else {**facts, "m": self.m}

    def cautions(self) -> list[str]:
        if self.n_distinct == self.n_clusters:
            return []
        cause = "too few distinct rows exist" + ("" if self.m is None else ", or m is too large for this many columns")
        return [f"Only {self.n_distinct} of the {self.n_clusters} centres stand apart: {cause}."]

    def _nearest(self, block: Block) -> tuple[Array, Array]:
        """Return each row's nearest centre and squared distance. A cached block remembers them for the labelling."""

        def of_strip(strip: Block) -> dict[str, Array]:
            squares = self.squares(strip)
            return {"cluster": squares.argmin(axis=0).astype(np.int32), "square": squares.min(axis=0)}

        known = block.memo.take("nearest")
        if not (known and np.array_equal(known[0], self.embedded)):
            known = self.embedded, *for_strips(self.measurable(block), self.cells_per_row, of_strip).values()
        _, clusters, squares = known
        block.memo.put("nearest", known, clusters.nbytes + squares.nbytes)
        return clusters.copy(), squares

    def _each_row(self, block: Block, of_squares: Callable[[Array], Array]) -> Array:
        return array_for_strips(
            self.measurable(block), self.cells_per_row, lambda strip: of_squares(self.squares(strip))
        )

    def _normalised(self, squares: Array) -> Array:
        odds = self._odds(squares)[1]
        return odds / odds.sum(axis=0)

    def _odds(self, squares: Array) -> tuple[Array, Array]:
        """Return the least square over each square, and each membership over the largest. Overwrites `squares`."""
        if self.m is None:
            odds = (squares.argmin(axis=0) == np.arange(len(squares))[:, None]).astype(np.float64)
            return odds, odds
        # Ratios of at most 1 cannot overflow under any power. A row on a centre belongs to that centre alone.
        np.maximum(squares, np.finfo(np.float64).tiny, out=squares)
        ratios = np.divide(squares.min(axis=0), squares, out=squares)
        return ratios, ratios if self.m == 2 else ratios ** (1 / (self.m - 1))

    def _weighted_sums(self, block: Block) -> _WeightedSums:
        """Sum the features, weighted by `(k * membership) ** m`. The factor k prevents underflow when m is large."""
        sums: Any = 0
        totals = np.zeros(self.n_clusters)
        for _, strip in strips(self.measurable(complete(block)), self.cells_per_row):
            (features, squares), mass = self.measure(strip), strip.mass()
            ratios, odds = self._odds(squares)
            if self.m is not None:
                mass = mass * np.exp(np.minimum(self.m * np.log(len(odds) / odds.sum(axis=0)), _MAX_LOG_WEIGHT))
                odds *= ratios  # This raises the odds to the power of m.
            odds *= mass
            sums += odds @ features
            totals += odds.sum(axis=1)
        return _WeightedSums(sums, totals)

    def _costs(self, block: Block) -> _FuzzyCosts:
        if self.m is None:
            clusters, squares = self._nearest(block)
            inertia = float(block.weighted(squares)[clusters >= 0].sum())
            return _FuzzyCosts(inertia, inertia, np.bincount(clusters + 1, block.mass(), self.n_clusters + 1)[1:])
        costs = _FuzzyCosts(0.0, 0.0, np.zeros(self.n_clusters))
        for _, strip in strips(self.measurable(block), self.cells_per_row):
            squares, mass = self.squares(strip), strip.mass()
            nearest, weights = mass * squares.min(axis=0), np.bincount(squares.argmin(axis=0), mass, len(squares))
            terms = nearest * self._odds(squares)[1].sum(axis=0) ** (1 - self.m)
            costs = add_fields(costs, (float(terms.sum()), float(nearest.sum()), weights))
        return costs

    def fitted(self, engine: Engine, blocks: Blocks, max_iter: int, min_shift: float) -> Self:
        """Alternate memberships and means over the complete rows, until the centres' shift is within `min_shift`."""

        def update(model: Self, weighted: _WeightedSums) -> tuple[Self, bool]:
            if not (used := weighted.totals > 0).any():
                raise NoCompleteRowError
            centres = model.embedded.copy()
            centres[used] = model.locate(weighted.sums[used] / weighted.totals[used, None])
            shift = float(np.square(centres - model.embedded).sum())
            return replace(model, embedded=centres, shifts=(*model.shifts, shift)), shift <= min_shift

        [outcome] = iterate(
            engine,
            blocks,
            Step("Membership step", MembershipModel._weighted_sums, add_fields, update),
            [self],
            max_iter,
        )
        return replace(outcome.state, n_iter=outcome.n_iter, converged=outcome.converged)

    def evaluated(self, engine: Engine, blocks: Blocks) -> Self:
        """Return the model with its inertia over all rows, and its count of distinct centres."""
        costs = engine.fold(blocks, MembershipModel._costs, add_fields, self, "Computing the inertia")
        used = self.embedded[costs.weights > 0]
        close = Points(used).squares(used) <= _COINCIDENT * costs.nearest / costs.weights.sum()
        n_distinct = len(used) if self.m is None else np.count_nonzero(~np.tril(close, -1).any(axis=1))
        return replace(self, inertia=costs.objective, n_distinct=int(n_distinct), weights=costs.weights)


def check_fuzziness(m: Any, threshold: Any) -> None:
    check_number("m", m, 1, strictly=True)
    if threshold is not None:
        check_threshold(threshold)


def check_threshold(threshold: Any) -> None:
    check_number("threshold", threshold, strictly=True)
    if threshold > 1:
        raise InputError(f"threshold is a membership, so it must be at most 1, not {threshold!r}.")
