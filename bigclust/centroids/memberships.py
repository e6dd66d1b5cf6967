"""Centres to which rows belong by degrees (Bezdek 1981), in any space where they are weighted means."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, Block, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.errors import InputError, NoCompleteRowError, check_number
from bigclust.core.iterate import Step, iterate
from bigclust.core.method import Model
from bigclust.core.points import Points
from bigclust.core.strips import array_for_strips, for_strips, strips
from bigclust.core.summary import complete

_MOST_LOG_PULL = 300  # Only a row that lies on a centre gets here, and then it outweighs all others anyway.
_COINCIDENT = 1e-3  # A squared distance, as a share of the rows' mean one to their nearest centre.


class _Pulls(NamedTuple):
    sums: Array
    totals: Array


class _Costs(NamedTuple):
    objective: float
    nearest: float
    weights: Array


@dataclass(frozen=True, kw_only=True)
class MembershipModel(Model):
    embedded: Array
    """The centres, in float64 and in the space's own coordinates."""
    m: float | None
    """The fuzzifier. None gives each row wholly to its nearest centre."""
    threshold: float | None = None
    """Where set, the labels also say in which clusters each row has at least this membership."""
    inertia: float = np.nan
    n_iter: int = 0
    converged: bool = False
    shifts: tuple[float, ...] = ()
    """The sum of the centres' squared moves, in each step."""
    n_distinct: int = 0
    """Centres that are nearest to some row, and that coincide with no other."""

    @abstractmethod
    def measure(self, strip: Block) -> tuple[Matrix, Array]:
        """The features of rows that all have a value, and their squared distances, with a row for each centre."""

    def locate(self, means: Array) -> Array:
        """The centres whose rows have these mean features."""
        return means

    @property
    def cells_per_row(self) -> int:
        return self.n_clusters

    @property
    def n_clusters(self) -> int:
        return len(self.embedded)

    def label(self, block: Block) -> dict[str, Array]:
        def of_strip(strip: Block) -> dict[str, Array]:
            squares = self.measure(strip)[1]
            columns = {"cluster": squares.argmin(axis=0).astype(np.int32)}
            if self.m is None:
                return {**columns, "distance": np.sqrt(squares.min(axis=0)).astype(block.x.dtype)}
            shares = self._shares(squares).astype(block.x.dtype)
            columns["probability"] = shares.max(axis=0)
            if self.threshold is not None:
                columns.update({f"in_{number}": share >= self.threshold for number, share in enumerate(shares)})
            return columns

        return for_strips(block, self.cells_per_row, of_strip)

    def clusters(self, block: Block) -> Array:
        return self._each_row(block, lambda squares: squares.argmin(axis=0).astype(np.int32))

    def memberships(self, block: Block) -> Array:
        """Each row's sum to 1. A row with no values has NaN."""
        return self._each_row(block, lambda squares: self._shares(squares).T.astype(block.x.dtype))

    def overlaps(self, block: Block, threshold: float) -> Array:
        return self.memberships(block) >= threshold

    def distances(self, block: Block) -> Array:
        return self._each_row(block, lambda squares: np.sqrt(squares).T.astype(block.x.dtype))

    def cost(self, block: Block) -> float:
        return self._costs(block).objective

    def facts(self) -> dict[str, Any]:
        steps = {"the centres' squared movement": list(self.shifts)}
        facts = {"inertia": self.inertia, "n_iter": self.n_iter, "converged": self.converged, "convergence": steps}
        return facts if self.m is None else {**facts, "m": self.m}

    def cautions(self) -> list[str]:
        if self.n_distinct == self.n_clusters:
            return []
        cause = "too few distinct rows exist" + ("" if self.m is None else ", or m is too large for this many columns")
        return [f"Only {self.n_distinct} of the {self.n_clusters} centres stand apart: {cause}."]

    def _each_row(self, block: Block, of_squares: Callable[[Array], Array]) -> Array:
        return array_for_strips(block, self.cells_per_row, lambda strip: of_squares(self.measure(strip)[1]))

    def _shares(self, squares: Array) -> Array:
        odds = self._odds(squares)[1]
        return odds / odds.sum(axis=0)

    def _odds(self, squares: Array) -> tuple[Array, Array]:
        """The least square over each square, and the memberships as multiples of the largest. Overwrites `squares`."""
        if self.m is None:
            odds = (squares.argmin(axis=0) == np.arange(len(squares))[:, None]).astype(np.float64)
            return odds, odds
        # Ratios of at most 1 can be raised to any power; a row on a centre belongs to it alone.
        np.maximum(squares, np.finfo(np.float64).tiny, out=squares)
        ratios = np.divide(squares.min(axis=0), squares, out=squares)
        return ratios, ratios if self.m == 2 else ratios ** (1 / (self.m - 1))

    def _measured(self, block: Block) -> Iterator[tuple[Matrix, Array, Array]]:
        for _, strip in strips(block, self.cells_per_row):
            yield *self.measure(strip), strip.mass()

    def _pulls(self, block: Block) -> _Pulls:
        """Weighted by `(k * membership) ** m`, whose factor keeps a large m from underflowing."""
        sums: Any = 0
        totals = np.zeros(self.n_clusters)
        for features, squares, mass in self._measured(complete(block)):
            ratios, odds = self._odds(squares)
            if self.m is not None:
                mass = mass * np.exp(np.minimum(self.m * np.log(len(odds) / odds.sum(axis=0)), _MOST_LOG_PULL))
                odds *= ratios  # Now to the power of m.
            odds *= mass
            sums += odds @ features
            totals += odds.sum(axis=1)
        return _Pulls(sums, totals)

    def _costs(self, block: Block) -> _Costs:
        costs = _Costs(0.0, 0.0, np.zeros(self.n_clusters))
        for _, squares, mass in self._measured(block):
            least, weights = mass * squares.min(axis=0), np.bincount(squares.argmin(axis=0), mass, len(squares))
            terms = least if self.m is None else least * self._odds(squares)[1].sum(axis=0) ** (1 - self.m)
            costs = add_fields(costs, (float(terms.sum()), float(least.sum()), weights))
        return costs

    def settled(self, engine: Engine, blocks: Blocks, max_iter: int, min_shift: float) -> Self:
        """Alternate memberships and means over the complete rows, until a step's squared moves sum to `min_shift`."""

        def update(model: Self, pulls: _Pulls) -> tuple[Self, bool]:
            if not (pulled := pulls.totals > 0).any():
                raise NoCompleteRowError
            centres = model.embedded.copy()
            centres[pulled] = model.locate(pulls.sums[pulled] / pulls.totals[pulled, None])
            shift = float(np.square(centres - model.embedded).sum())
            return replace(model, embedded=centres, shifts=(*model.shifts, shift)), shift <= min_shift

        [outcome] = iterate(engine, blocks, Step("Step", MembershipModel._pulls, add_fields, update), [self], max_iter)
        return replace(outcome.state, n_iter=outcome.n_iter, converged=outcome.converged)

    def audited(self, engine: Engine, blocks: Blocks) -> Self:
        """With its cost over all rows."""
        costs = engine.fold(blocks, MembershipModel._costs, add_fields, self, "Measuring")
        used = self.embedded[costs.weights > 0]
        close = Points(used).squares(used) <= _COINCIDENT * costs.nearest / costs.weights.sum()
        n_distinct = len(used) if self.m is None else np.count_nonzero(~np.tril(close, -1).any(axis=1))
        return replace(self, inertia=costs.objective, n_distinct=int(n_distinct))


def check_fuzziness(m: Any, threshold: Any) -> None:
    check_number("m", m, 1, strictly=True)
    if threshold is not None:
        check_threshold(threshold)


def check_threshold(threshold: Any) -> None:
    check_number("threshold", threshold, strictly=True)
    if threshold > 1:
        raise InputError(f"threshold is a membership, so it must be at most 1, not {threshold!r}.")
