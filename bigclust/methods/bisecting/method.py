"""Bisecting k-means (Steinbach, Karypis and Kumar 2000). The splits are chosen on a coreset and fitted on all rows.

A pass routes each row down the whole tree and sums the rows of each leaf. Those sums add up to the sums of every node,
so one pass updates every split of every level.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bigclust.centroids.coreset import summary_size
from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.hierarchy.model import check_cuts
from bigclust.centroids.kmeans_tree import KMeansTree
from bigclust.centroids.micro_clusters import MicroClusters, complete_coreset, measure_leaves
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.errors import check_choice, check_count, check_number
from bigclust.core.iterate import Step, iterate
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.random import Seed
from bigclust.core.sums import Sums
from bigclust.distances.metrics import resolve
from bigclust.methods.bisecting.model import BisectingModel
from bigclust.methods.bisecting.selection import BisectingFamily
from bigclust.methods.bisecting.splits import choose_splits, split_in_two

_STRATEGIES = "biggest_gain", "biggest_inertia", "largest_cluster"


@dataclass(eq=False, repr=False)
class BisectingParameters:
    """The parameters of `bigclust.BisectingKMeans`, which describes them."""

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    bisecting_strategy: str = "biggest_gain"
    n_init: int = 4
    max_iter: int = 300
    tol: float = 1e-4
    levels: Sequence[int] = ()
    heights: Sequence[float] = ()
    random_state: Any = None


class BisectingMethod(BisectingParameters, Method):
    name: ClassVar[str] = "bisecting"
    may_have_rule: ClassVar[bool] = True
    takes_sparse: ClassVar[bool] = True

    def model_family(self) -> Any:
        return BisectingFamily

    def check(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_cuts(levels=self.levels, heights=self.heights)
        check_choice("bisecting_strategy", self.bisecting_strategy, _STRATEGIES)
        if not callable(self.init):
            check_choice("init", self.init, ("k-means++", "random"))
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)

    def keeps_units(self) -> bool:
        return len(self.heights) > 0

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> BisectingModel:
        n_leaves = max([self.n_clusters, *self.levels])
        check_enough_rows(blocks, n_leaves)
        engine.reserve(128 * n_leaves * blocks.width, f"{n_leaves:,} centres of this width")
        # The coreset is larger than that of flat k-means, because later steps can hardly correct an upper split.
        coreset = complete_coreset(engine, blocks, summary_size(blocks, 4 * n_leaves), seed, n_leaves)
        split = partial(split_in_two, engine, self.init, self.n_init, seed.child("splits").generator())
        planned, cost = choose_splits(coreset, n_leaves, self.bisecting_strategy, split)
        update = partial(_move_centres, blocks.profile.mean, self.tol * cost)
        step = Step("Bisecting step", _leaf_sums, add_fields, update)
        [(state, n_iter, converged)] = iterate(engine, blocks, step, [_BisectingState(planned, planned)], self.max_iter)
        leaves = measure_leaves(engine, blocks, state.best)
        model = BisectingModel(
            _dendrogram(leaves),
            resolve("euclidean"),
            leaves.kmeans_tree,
            self.n_clusters,
            tuple(self.levels),
            tuple(self.heights),
            leaves.means,
            leaves.spreads,
            n_iter=n_iter,
            converged=converged,
            savings=state.savings,
            resolution=leaves.highest_ward_merge() or None,
        )
        model.check_heights(self.heights)
        return model


class _BisectingState(NamedTuple):
    kmeans_tree: KMeansTree
    best: KMeansTree
    """The best tree so far that leaves no leaf empty."""
    savings: tuple[float, ...] = ()
    """The inertia that each successive best tree saved, compared with a single cluster."""


def _leaf_sums(state: _BisectingState, block: Block) -> Sums:
    return Sums.of(block, state.kmeans_tree.route(block), len(state.kmeans_tree.leaves))


def _move_centres(mean: Array, min_gain: float, state: _BisectingState, leaves: Sums) -> tuple[_BisectingState, bool]:
    """Move every centre to the mean of the rows under it. Stop if the last move did not lower the leaves' inertia."""
    kmeans_tree = state.kmeans_tree
    explained = (np.square(leaves.means(kmeans_tree.leaves.astype(np.float64)) - mean) * leaves.weights).sum()
    gain = explained - max(state.savings, default=-np.inf)
    if not leaves.counts.all() or gain <= 0:
        return state, True
    nodes = Sums(*(field[np.maximum(kmeans_tree.targets, 0)] for field in leaves))
    for centre in np.flatnonzero(kmeans_tree.targets < 0)[::-1]:
        first = -2 * kmeans_tree.targets[centre]
        for field in nodes:
            field[centre] = field[first] + field[first + 1]
    moved = replace(kmeans_tree, centres=nodes.means(kmeans_tree.centres))
    return _BisectingState(moved, kmeans_tree, (*state.savings, float(explained))), bool(gain <= min_gain)


def _dendrogram(leaves: MicroClusters) -> Dendrogram:
    """Give each node the square root of twice its inertia as its height. For two rows, that is their distance."""
    n_nodes, targets = len(leaves) - 1, leaves.kmeans_tree.targets
    weights, means, costs = leaves.weights.copy(), leaves.means.astype(np.float64), leaves.weights * leaves.spreads
    # From the last split up, each node gathers the statistics of its two sides in the entry of its leftmost leaf.
    left, right, heights = np.empty(n_nodes, np.intp), np.empty(n_nodes, np.intp), np.empty(n_nodes)
    for node in reversed(range(n_nodes)):
        a, b = (target if target >= 0 else left[-target] for target in targets[2 * node : 2 * node + 2])
        difference, share = means[b] - means[a], weights[b] / (weights[a] + weights[b])
        costs[a] += costs[b] + weights[a] * share * np.square(difference).sum()
        means[a] += share * difference
        weights[a] += weights[b]
        left[node], right[node], heights[node] = a, b, np.sqrt(2 * costs[a])
    return Dendrogram.from_edges(left[::-1], right[::-1], heights[::-1], leaves.weights)
