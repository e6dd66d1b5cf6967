"""Assigns each row to the cluster where its squared distance plus the cluster's price is least."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.blocks import even_ranges
from bigclust.core.engine import add_fields
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rows import join, part
from bigclust.core.sums import Sums
from bigclust.simd.jit import frozen, kernel
from bigclust.simd.tile import TILE
from bigclust.simd.tiled_points import as_tiles, observed_squares_to
from bigclust.simd.vector import at, fma, load_first, maximum, minimum, splat, store, where

_STRIP_CELLS = 2**17  # This many squared distances stay in the processor's cache.
_BOOST = 64.0  # The factor on the odds of a favoured cluster's rows. It was simply chosen.


@dataclass(frozen=True)
class Assignment:
    """Prices cannot separate identical rows. So each row draws a number, which adds a tiny cost in each cluster."""

    centres: Points
    prices: Array
    tie_break: float = 0
    """The most that a draw adds to a cost."""
    seed: Seed | None = None
    pinned_rows: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """The ascending positions of the rows whose clusters have been decided one by one."""
    pinned_labels: Array = field(default_factory=lambda: np.empty(0, np.int32))

    def draws(self, block: Block) -> Array:
        return self.seed.uniform(block) if self.seed else np.zeros(block.n_rows)

    def costs(self, x: Matrix, draws: Array) -> Array:
        """Return the cost, before prices, of each row in each cluster, with shape (n_rows, n_clusters)."""
        costs = np.multiply.outer(draws, self._slopes)
        for rows in self._strips(len(draws)):
            costs[rows] += self._squares(x[rows]).T
        return costs

    def assign(self, block: Block, draws: Array) -> tuple[Array, Array]:
        """Return each row's cluster, and by how much the second best is worse. A row with no values gets -1."""
        labels, margins = np.empty(block.n_rows + TILE, np.int32), np.empty(block.n_rows + TILE)
        for rows in self._strips(block.n_rows):
            out = labels[rows.start :], margins[rows.start :]
            _two_cheapest(self._squares(block.x[rows]), frozen(self.prices), self._slopes, draws[rows], *out)
        pins = slice(*self.pinned_rows.searchsorted([block.start, block.start + block.n_rows]))
        labels[self.pinned_rows[pins] - block.start] = self.pinned_labels[pins]
        if block.has_missing:
            labels[: block.n_rows][block.is_blank()] = -1
        return labels[: block.n_rows], margins[: block.n_rows]

    def inertia(self, block: Block, labels: Array) -> float:
        return float(np.sum(self.centres.squares_to(block.x, labels) * block.mass(), where=labels >= 0))

    @property
    def _slopes(self) -> Array:
        return np.linspace(0, self.tie_break, len(self.prices))

    def _strips(self, n_rows: int) -> list[slice]:
        most = max(_STRIP_CELLS // max(self.centres.values.shape), 4 * TILE)
        return [slice(rows.start, rows.stop) for rows in even_ranges(n_rows, most)]

    def _squares(self, x: Matrix) -> Array:
        if is_sparse(x):
            return self.centres.squares(x)
        out = np.empty(len(self.centres) * len(x) + TILE)
        _all_squares(as_tiles(frozen(x)), frozen(self.centres.values), len(x), out)
        return out[:-TILE].reshape(-1, len(x))


class Borderline(NamedTuple):
    """A sample of rows that favours those whose cluster a small change of prices would alter."""

    rows: Block
    positions: Array
    labels: Array
    draws: Array
    odds: Array
    """The probability with which each was sampled."""

    @staticmethod
    def join(pieces: list["Borderline"]) -> "Borderline":
        blocks, *arrays = zip(*pieces, strict=True)
        return Borderline(join(blocks), *map(np.concatenate, arrays))


class Survey(NamedTuple):
    """What one pass finds of an assignment."""

    sums: Sums
    sizes: Array
    inertia: float
    """About the assignment's centres."""
    samples: list[Borderline]

    @staticmethod
    def of(state: tuple[Assignment, float, Array, Seed], block: Block) -> "Survey":
        """The state has the share of the rows to sample, a mask of the clusters to favour in that, and the seed."""
        assignment, share, favoured, seed = state
        draws, mass, k = assignment.draws(block), block.usable_mass(), len(assignment.prices)
        labels, margins = assignment.assign(block, draws)
        size = int(np.ceil(share * np.count_nonzero(mass)))
        boosts = _BOOST ** favoured[labels] if favoured.any() else 1.0
        rows, odds = _priority_sample(margins, mass, boosts, size, seed.uniform(block))
        sample = Borderline(part(block, rows), block.start + rows, labels[rows], draws[rows], odds)
        sums = Sums.of(block, labels, k)
        sizes = np.bincount(labels + 1, mass, k + 1)[1:] if block.has_missing else sums.weights[:, 0]
        return Survey(sums, sizes, assignment.inertia(block, labels), [sample])

    def merge(self, other: "Survey") -> "Survey":
        sums, sizes = add_fields(self.sums, other.sums), self.sizes + other.sizes
        return Survey(sums, sizes, self.inertia + other.inertia, self.samples + other.samples)

    def inertia_after(self, old: Array, new: Array) -> float:
        """Return the inertia of the same clusters if their centres move from `old`, the assignment's, to `new`."""
        shifts, sums, weights = new - old.astype(np.float64), self.sums.sums, self.sums.weights
        saved = shifts * (2 * (sums - weights * old) - weights * shifts)
        return max(self.inertia - float(saved.sum()), 0.0)

    def relabelled(self, assignment: Assignment, some: Borderline, labels: Array) -> "Survey":
        """Return what a pass would find if the rows of `some` had these labels."""
        k, rows, mass = len(self.sizes), some.rows, some.rows.mass()
        terms = zip(self.sums, Sums.of(rows, some.labels, k), Sums.of(rows, labels, k), strict=True)
        return self._replace(
            sums=Sums(*(total - old + new for total, old, new in terms)),
            sizes=self.sizes - np.bincount(some.labels, mass, k) + np.bincount(labels, mass, k),
            inertia=self.inertia - assignment.inertia(rows, some.labels) + assignment.inertia(rows, labels),
        )


def _priority_sample(
    margins: Array, mass: Array, boosts: Array | float, size: int, uniform: Array
) -> tuple[Array, Array]:
    """Draw about `size` rows of positive weight, and return their probabilities too.

    Half are a priority sample (Duffield et al. 2007) with odds inverse to the margin, so that small changes of price
    find rows to move. The other half ignore the margin, so that large changes do too, however many rows are tied.
    """
    if size >= np.count_nonzero(mass):
        return np.flatnonzero(mass), np.ones(np.count_nonzero(mass))
    importance = boosts * np.where(mass > 0, mass + mass.mean(), 0)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        priorities = importance / np.maximum(margins, 1e-30 * (margins.max() or 1))
        threshold = np.partition(np.where(mass > 0, uniform / priorities, np.inf), size // 2)[size // 2]
        odds = np.fmax(threshold * priorities, importance * (size / 2 / importance.sum()))
    rows = np.flatnonzero(uniform < odds)
    return rows, np.minimum(odds[rows], 1)


@kernel
def _all_squares(tiles: Array, centres: Array, n_rows: int, out: Array) -> None:
    """Write the squared distances as (n_centres, n_rows). A last tile spills over, so it is written first."""
    for first in range((len(tiles) - 1) * TILE, -1, -TILE):
        for centre in range(len(centres)):
            store(out, centre * n_rows + first, observed_squares_to(tiles, first, centres, centre, True))


@kernel
def _two_cheapest(squares: Array, prices: Array, slopes: Array, draws: Array, labels: Array, margins: Array) -> None:
    """Fill in `labels` and `margins`, which have room for a whole last tile."""
    n_rows = len(draws)
    for first in range(0, n_rows, TILE):
        least, second, best = splat(np.inf, TILE), splat(np.inf, TILE), splat(np.int32(0), TILE)
        own = load_first(draws, first, n_rows - first, TILE)
        for cluster in range(len(prices)):
            costs = load_first(squares, cluster * n_rows + first, n_rows - first, TILE) + at(prices, cluster)
            costs = fma(own, splat(at(slopes, cluster), TILE), costs)
            best = where(costs < least, splat(np.int32(cluster), TILE), best)
            least, second = minimum(least, costs), minimum(second, maximum(least, costs))
        store(labels, first, best)
        store(margins, first, second - least)
