"""The Plackett-Luce distribution, for whole and top-t rankings (Luce 1959; Plackett 1975).

Each place in turn goes to one of the items that remain, with a probability in proportion to the item's worth. A top-t
ranking has the probability of its first t choices.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.core.stored import stored
from bigclust.methods.mixture.distributions.base import ColumnFamily, MixtureColumn, RowStrip
from bigclust.prepare.categories import category_name
from bigclust.simd.exponential import log2
from bigclust.simd.jit import frozen, kernel
from bigclust.simd.tile import TILE
from bigclust.simd.vector import at, load, splat, store, total, where

# All of these are heuristics.
_PRIOR = 1e-6  # The share of a component's weight that is spread over all pairs of items, to keep every worth above 0.
_MIN_WORTH = 1e-150
_MAX_STEP = 1e8
_SMOOTHING = 0.98


class _Choices(NamedTuple):
    ranks: Array
    """A row for each item."""
    chances: Array
    """By component, item and row: the probability that the item won its place, or 0 if it beat no other item."""
    logs: Array


@stored("mixture-plackett-luce")
@dataclass(frozen=True)
class PlackettLuce(ColumnFamily):
    parameter_names = ("worths",)
    is_ranking = True
    takes_uncertain = False

    position: int
    items: tuple[str, ...]
    worths: Array
    """The probability that each item is ranked first, with a row for each component."""

    @classmethod
    def check(cls, name: str | int, items: Any = None) -> None:  # type: ignore[override]
        is_list = isinstance(items, list | tuple | range | np.ndarray)
        if items is not None and not (is_list and 1 < len(items) == len(set(map(category_name, items)))):
            raise InputError(f"The items of column {name!r} must be two or more, without repeats, not {items!r}.")

    @classmethod
    def initial(cls, column: MixtureColumn, n_components: int, observed: Array) -> Self:
        items = tuple(column.options["items"])
        return cls(column.position, items, np.full((n_components, len(items)), 1 / len(items)))

    def read(self, strip: RowStrip) -> _Choices:
        ranks = self.kmeans_features(strip)[0]
        chances, logs = np.empty((*self.worths.shape, strip.length)), np.zeros((len(self.worths), strip.length))
        _choose(ranks, frozen(ranks.max(axis=0)), frozen(self.worths), chances, logs)
        return _Choices(ranks, frozen(chances), logs)

    def add_log_density(self, cells: _Choices, logs: Array) -> None:
        logs += cells.logs

    def statistics(self, cells: _Choices, resp: Array) -> Array:
        """Return `[component, i, j]`: the sum of j's chances of the places at which i beat it."""
        sums = np.empty((*self.worths.shape, len(self.items)))
        _sum_chances_of_winners(cells.ranks, cells.chances, frozen(resp), sums)
        return sums * (self.worths[:, None, :] / self.worths[:, :, None])

    def m_step(self, statistics: Array) -> Self:
        """Take a step of iterative Luce spectral ranking (Maystre and Grossglauser 2015).

        The statistics are the flows of a Markov chain from losers to winners, which balance at the maximum of the
        likelihood. Each worth is multiplied by the factor that would balance them.
        """
        worths, m = self.worths, len(self.items)
        totals = statistics.sum(axis=(1, 2), keepdims=True)
        pairwise = worths[:, None, :] / (worths[:, None, :] + worths[:, :, None])
        flows = np.where(totals > 0, statistics / np.where(totals > 0, totals, 1) + _PRIOR / m**2 * pairwise, 1)
        outflows = flows.sum(axis=1)
        balance = flows / outflows[:, :, None] - np.eye(m) + 1 / m  # The last term makes the factors' mean 1.
        factors = np.linalg.solve(balance, np.ones((len(worths), m, 1)))[..., 0]
        return self._with_worths(worths * np.maximum(factors, 1 / _MAX_STEP))

    def smoothed(self) -> Self:
        return self._with_worths(self.worths**_SMOOTHING)

    def n_parameters(self, n_components: int) -> int:
        return n_components * (len(self.items) - 1)

    def impute(self, cells: _Choices, resp: Array) -> Array:
        """Return the items' numbers from first to last. Those left out follow by their expected log-worths."""
        return np.lexsort([-np.log(self.worths).T @ resp, np.nan_to_num(cells.ranks)], axis=0)

    def kmeans_features(self, strip: RowStrip) -> Array:
        return strip.columns[None, self.position : self.position + len(self.items)]

    def describe(self, column: MixtureColumn) -> dict[str, Any]:
        orders = [[self.items[item] for item in np.argsort(-own, kind="stable")] for own in self.worths]
        return {"items": list(self.items), "worths": self.worths.copy(), "orders": orders}

    def _with_worths(self, worths: Array) -> Self:
        return replace(self, worths=np.maximum(worths / worths.sum(axis=1, keepdims=True), _MIN_WORTH))


@kernel
def _choose(ranks: Array, last: Array, worths: Array, chances: Array, logs: Array) -> None:
    """Fill `chances`, and add their logarithms to `logs`. The items that share a row's `last` rank were not chosen."""
    n_items, count = ranks.shape
    for first in range(0, count, TILE):
        for cell in range(worths.size):
            component, item = divmod(cell, n_items)
            own, remaining = load(ranks, item * count + first, TILE), splat(0.0, TILE)
            for other in range(n_items):
                worth = at(worths, component * n_items + other)
                remaining = where(load(ranks, other * count + first, TILE) >= own, remaining + worth, remaining)
            is_chosen, chance = own < load(last, first, TILE), splat(at(worths, cell), TILE) / remaining
            store(chances, cell * count + first, where(is_chosen, chance, 0.0))
            offset = component * count + first
            store(logs, offset, load(logs, offset, TILE) + where(is_chosen, log2(chance) * math.log(2), 0.0))


@kernel
def _sum_chances_of_winners(ranks: Array, chances: Array, resp: Array, out: Array) -> None:
    """Set `out[component, i, j]` to the weighted sum of i's chances, over the rows that rank it above j."""
    n_items, count = ranks.shape
    for cell in range(len(out) * n_items):
        component, item = divmod(cell, n_items)
        for other in range(n_items):
            sums = splat(0.0, TILE)
            for first in range(0, count, TILE):
                is_above = load(ranks, item * count + first, TILE) < load(ranks, other * count + first, TILE)
                chance = load(chances, cell * count + first, TILE) * load(resp, component * count + first, TILE)
                sums = where(is_above, sums + chance, sums)
            out[component, item, other] = total(sums)
