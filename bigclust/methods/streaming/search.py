"""Lloyd steps, splits and merges on some thousands of weighted items. A stream takes many, so each is a few calls."""

from copy import copy
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.methods.streaming import group_kernels as groups
from bigclust.methods.streaming import kernels as stream
from bigclust.simd import disjoint_sets as sets
from bigclust.simd.jit import frozen
from bigclust.simd.kdtree import LEAF
from bigclust.simd.tile import aligned, padded

_NONE = np.empty(0)
_WORK_FOR_FLOORS = 2**19


class Fit(NamedTuple):
    """The centres are the means of their items."""

    centres: Array
    weights: Array
    costs: Array
    labels: Array
    squares: Array
    """Of the items, to the centres as they were before their last step."""
    cost: float
    saved: float
    """By that step."""

    def occupied(self) -> "Fit":
        if self.weights.all():
            return self
        used = self.weights > 0
        labels = (np.cumsum(used, dtype=np.int32) - 1)[self.labels]
        return Fit(self.centres[used], self.weights[used], self.costs[used], labels, *self[4:])


class Search:
    def __init__(self, x: Array, weights: Array, scatters: Array = _NONE) -> None:
        """The first items may stand for groups of rows, whose costs about them are `scatters`."""
        self.x, self.weights, self._scatters = frozen(x), weights, scatters
        self._rows = np.arange(len(x), dtype=np.int32)

    @staticmethod
    def among(fit: Fit) -> "Search":
        """With its clusters as the items."""
        return Search(fit.centres, fit.weights, fit.costs)

    def fit(self, labels: Array, near: Array) -> Fit:
        """Of given labels. `near` has a point near each cluster, which is where an empty one stays."""
        centres, totals, squares = near.copy(), np.zeros((2, len(near))), np.empty(len(labels))
        saved = groups.move_to_means(self.x, self.weights, labels, centres, totals, squares)
        if len(self._scatters):
            totals[1] += np.bincount(labels[: len(self._scatters)], self._scatters, len(near))
        return Fit(centres, totals[0], totals[1], labels, squares, float(totals[1].sum()), saved)

    def step(self, points: Points) -> Fit:
        return self.fit(points.search(self.x, self._rows).labels, points.values)

    def settle(self, centres: Array, most_steps: int, min_gain: float = 3e-4) -> Fit:
        """Lloyd steps, until one saves at most `min_gain` of the cost. Clusters may end empty."""
        for _ in range(most_steps):
            fit = self.step(Points(centres))
            if fit.saved <= min_gain * fit.cost:
                break
            centres = fit.centres
        return fit

    def halves(
        self, fit: Fit, odds: Array, generator: np.random.Generator, *, bold: bool = False
    ) -> tuple[Array, Array]:
        """Two centres for each cluster, and what they would save.

        One starts on the side of an item drawn by `odds`, or if `bold` on that item, which suits long tails.
        """
        halves, sides, squares = fit.centres.repeat(2, axis=0), np.empty_like(self._rows), np.empty(len(odds))
        groups.face_apart(self.x, odds, fit.labels, generator.random(len(fit.centres)), halves)
        for turn, masses in enumerate((odds, self.weights, self.weights)[bold:], bold):
            totals = np.zeros((2, len(halves)))
            if turn == 1:
                halves[::2] = fit.centres
            groups.take_sides(self.x, fit.labels, halves, sides)
            groups.move_to_means(self.x, masses, sides, halves, totals, squares)
        left, right, gaps = totals[0, ::2], totals[0, 1::2], (halves[::2] - halves[1::2]).astype(np.float64)
        return halves, left / (left + right) * right * np.einsum("ij,ij->i", gaps, gaps)

    def thinned(self, fit: Fit, size: int, generator: np.random.Generator) -> tuple["Search", Array]:
        """About `size` items that stand for all, and their positions."""
        masses, luck = self.weights.copy(), generator.random(len(fit.weights))
        stream.thin_rows(masses, fit.labels, fit.squares, fit.weights, float(size), luck)
        kept = np.flatnonzero(masses > 0)
        return Search(self.x.take(kept, axis=0), masses[kept]), kept


def divided(fit: Fit, halves: Array, chosen: Array) -> Array:
    """The centres, with the `chosen` clusters' halves in their place."""
    centres = np.concatenate([fit.centres, halves[2 * chosen + 1]])
    centres[chosen] = halves[2 * chosen]
    return centres


class Merges:
    """Ward's merges of a fit's clusters, none of them empty, down to `fewest`."""

    def __init__(self, fit: Fit, fewest: int) -> None:
        (count, width), self._fit = fit.centres.shape, fit
        table = aligned(width + 1, padded(count, LEAF))
        table[:, count:] = 0
        table[:-1, :count], table[-1, :count] = fit.centres.T, fit.weights
        self.prices = np.empty(max(count - max(fewest, 1), 0))
        self._pairs = np.empty((2, len(self.prices)), np.int64)
        floors = np.zeros(count)
        if count * count * width > _WORK_FOR_FLOORS:  # These spare most clusters the search for a partner.
            gaps = Points(fit.centres, coarse=False).search(fit.centres, np.arange(count, dtype=np.int32)).lower
            floors = fit.weights / 2 * np.square(gaps, dtype=np.float64)
        groups.merge_cheapest(table[:-1], table[-1], floors, self._pairs, self.prices)

    def price(self, count: int) -> float:
        """Of going from `count` clusters to one fewer; 0 if there are not so many."""
        done = len(self._fit.centres) - count
        return 0.0 if done < 0 else float(self.prices[done]) if done < len(self.prices) else np.inf

    def cut(self, count: int) -> Fit:
        """At most `count` clusters, whose items are the fit's clusters."""
        return self._made(self._pairs[:, : max(len(self._fit.centres) - count, 0)])

    def towards(self, count: int, size: int) -> tuple[Fit, "Merges"]:
        """`size` clusters on the way to `count`, and the merges that are left. Light pairs far apart wait longest."""
        centres, rest = self._fit.centres, copy(self)
        left, right = self._pairs[:, : len(centres) - count]
        gaps = np.subtract(centres[left], centres[right], dtype=np.float64)
        reluctance = np.sqrt(self.prices[: len(gaps)]) * np.sqrt(np.einsum("ij,ij->i", gaps, gaps))
        is_made = np.zeros(len(self.prices), bool)
        is_made[np.argsort(reluctance, kind="stable")[: len(centres) - size]] = True
        rest._fit = fewer = self._made(self._pairs[:, is_made])
        rest.prices, rest._pairs = self.prices[~is_made], fewer.labels[self._pairs[:, ~is_made]]
        return fewer, rest

    def _made(self, pairs: Array) -> Fit:
        centres, labels = self._fit.centres, np.arange(len(self._fit.centres))
        sets.unite_pairs(labels, *np.array(pairs, np.int64, order="C"))
        members = np.empty(sets.number_sets(labels), np.intp)
        members[labels] = np.arange(len(labels))
        return Search.among(self._fit).fit(labels.astype(np.int32), centres[members])
