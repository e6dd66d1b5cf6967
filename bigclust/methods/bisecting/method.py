"""Bisecting k-means (Steinbach, Karypis and Kumar 2000), with the splits chosen on a coreset and fitted on all rows.

A pass routes each row down the whole tree and sums the leaves. Those sums add up to the sums of every node, so one
pass is a Lloyd step for every split of every level.
"""

import heapq
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bigclust.centroids.coreset import summary_size
from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.hierarchy.model import TreeModel, check_cuts
from bigclust.centroids.kmeans_tree import KMeansTree, number_leaves
from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.micro_clusters import MicroClusters, complete_coreset, measure_leaves
from bigclust.centroids.model import KMeansModel
from bigclust.centroids.partition import Partition
from bigclust.centroids.seeding import quick_centres
from bigclust.centroids.two_means import two_means
from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.errors import check_choice, check_count, check_number
from bigclust.core.iterate import Step, iterate
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.points import Points
from bigclust.core.profile import Profile
from bigclust.core.random import Seed
from bigclust.core.stored import stored
from bigclust.core.summary import part
from bigclust.core.sums import Sums
from bigclust.distances.metrics import resolve
from bigclust.methods.bisecting.kernels import descend
from bigclust.selection.tree_family import BisectingFamily
from bigclust.simd.jit import frozen

_STRATEGIES = "biggest_gain", "biggest_inertia", "largest_cluster"
_SPLIT_MAX_ITER = 50
_SPLIT_TOL = 1e-5


@stored("binary-router")
@dataclass(frozen=True)
class BinaryRouter(KMeansTree):
    """Fork i has centres 2i and 2i + 1."""

    def _descend(self, block: Block) -> Array:
        if is_sparse(block.x):
            return super()._descend(block)
        leaves = np.full(block.n_rows, -1, np.int32)
        descend(frozen(block.x), block.valued(), frozen(self.centres), frozen(self.targets), leaves)
        return leaves


@stored("bisecting")
@dataclass(frozen=True)
class BisectingModel(TreeModel):
    n_iter: int = 0
    converged: bool = True
    savings: tuple[float, ...] = ()
    """The inertia that the leaves saved at each pass, beside one cluster."""

    @property
    def measures_from_centres(self) -> bool:
        return True

    def distances(self, block: Block) -> Array:
        """From each row to each cluster's mean."""
        return KMeansModel.from_centres(self.centres).distances(block)

    def facts(self) -> dict[str, Any]:
        steps = {"the inertia that the leaves save": list(self.savings)}
        return {**super().facts(), "n_iter": self.n_iter, "converged": self.converged, "convergence": steps}

    def _cut_parameters(self, height: float | None) -> dict[str, Any]:
        return {"n_clusters": self.count}


@dataclass(eq=False, repr=False)
class BisectingMethod(Method):
    name: ClassVar[str] = "bisecting"
    takes_sparse: ClassVar[bool] = True

    n_clusters: int = 8
    _: KW_ONLY
    bisecting_strategy: str = "biggest_gain"
    n_init: int = 4
    max_iter: int = 300
    tol: float = 1e-4
    levels: Sequence[int] = ()
    heights: Sequence[float] = ()
    random_state: Any = None

    def model_family(self) -> Any:
        return BisectingFamily

    def check(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_cuts(levels=self.levels, heights=self.heights)
        check_choice("bisecting_strategy", self.bisecting_strategy, _STRATEGIES)
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)

    def keeps_units(self) -> bool:
        return len(self.heights) > 0

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> BisectingModel:
        n_leaves = max([self.n_clusters, *self.levels])
        check_enough_rows(blocks, n_leaves)
        engine.plan.require(128 * n_leaves * blocks.width, f"{n_leaves:,} centres of this width")
        # More rows than flat k-means searches on, since later steps cannot turn an upper split far.
        drawn = complete_coreset(engine, blocks, summary_size(blocks, 4 * n_leaves), seed, n_leaves)
        planned, cost = self._plan(engine, drawn, n_leaves, seed.child("splits").generator())
        step = Step("Bisecting step", _leaf_sums, add_fields, partial(_move, blocks.profile.mean, self.tol * cost))
        [(trial, n_iter, converged)] = iterate(engine, blocks, step, [_Trial(planned, planned)], self.max_iter)
        leaves = measure_leaves(engine, blocks, trial.best)
        return BisectingModel(
            _tree_of(leaves),
            resolve("euclidean"),
            leaves.kmeans_tree,
            self.n_clusters,
            tuple(self.levels),
            tuple(self.heights),
            leaves.means,
            leaves.spreads,
            n_iter=n_iter,
            converged=converged,
            savings=trial.savings,
        )

    def _plan(
        self, engine: Engine, drawn: Block, n_leaves: int, generator: np.random.Generator
    ) -> tuple[KMeansTree, float]:
        """Split one leaf at a time. Returns the router and the leaves' cost."""
        whole = Profile.of(drawn)
        centres: list[Array] = []
        targets: list[int] = []
        # A cell waits under its cost, which bounds its gain, and is split only once it has come to the front.
        queue: list[tuple[float, int, float, Block, Partition | None]] = []

        def offer(cell: Block, cost: float, centre: int) -> None:
            merit = cell.mass().sum() if self.bisecting_strategy == "largest_cluster" else cost
            heapq.heappush(queue, (-merit, centre, cost, cell, None))

        offer(drawn, total := float(whole.scatter.sum()), -1)
        while queue and len(centres) < n_leaves - 1:
            merit, centre, cost, cell, fork = heapq.heappop(queue)
            if fork is None:
                fork = self._split(engine, cell, cost, generator)
                if fork.n_clusters == 2:
                    merit = fork.cost - cost if self.bisecting_strategy == "biggest_gain" else merit
                    heapq.heappush(queue, (merit, centre, cost, cell, fork))
                continue
            if centres:
                targets[centre] = -len(centres)
            centres.append(fork.centres)
            total += fork.cost - cost
            for side in 0, 1:
                offer(part(cell, np.flatnonzero(fork.labels == side)), fork.costs[side], len(targets))
                targets.append(0)
        if not centres:
            return KMeansTree.flat(whole.mean.astype(drawn.x.dtype)[None]), total
        starts = 2 * np.arange(len(centres) + 1)
        return BinaryRouter(np.concatenate(centres), starts, number_leaves(targets)), max(total, 0)

    def _split(self, engine: Engine, cell: Block, cost: float, generator: np.random.Generator) -> Partition:
        if is_sparse(cell.x):
            lloyd = InMemoryLloyd(engine, cell, 2)
            starts = (quick_centres(cell, 2, generator) for _ in range(self.n_init))
            splits = (lloyd.converge(start, _SPLIT_MAX_ITER, _SPLIT_TOL * cost) for start in starts)
            return min(splits, key=lambda split: split.cost).without_empty()
        [centres] = two_means(cell, [cell.valued()], generator, _SPLIT_MAX_ITER, _SPLIT_TOL, self.n_init).centres
        return Partition.of(cell, centres, *Points(centres).nearest(cell)).without_empty()


class _Trial(NamedTuple):
    kmeans_tree: KMeansTree
    best: KMeansTree
    """Of those tried so far that leave no leaf empty."""
    savings: tuple[float, ...] = ()
    """The inertia that each best so far has saved, beside one cluster."""


def _leaf_sums(trial: _Trial, block: Block) -> Sums:
    return Sums.of(block, trial.kmeans_tree.route(block), len(trial.kmeans_tree.leaves))


def _move(mean: Array, min_gain: float, trial: _Trial, leaves: Sums) -> tuple[_Trial, bool]:
    """Every centre goes to the mean of the rows under it. That may not help the leaves, whose inertia decides."""
    kmeans_tree = trial.kmeans_tree
    explained = (np.square(leaves.means(kmeans_tree.leaves.astype(np.float64)) - mean) * leaves.weights).sum()
    gain = explained - max(trial.savings, default=-np.inf)
    if not leaves.counts.all() or gain <= 0:
        return trial, True
    nodes = Sums(*(field[np.maximum(kmeans_tree.targets, 0)] for field in leaves))
    for centre in np.flatnonzero(kmeans_tree.targets < 0)[::-1]:
        first = -2 * kmeans_tree.targets[centre]
        for field in nodes:
            field[centre] = field[first] + field[first + 1]
    moved = replace(kmeans_tree, centres=nodes.means(kmeans_tree.centres))
    return _Trial(moved, kmeans_tree, (*trial.savings, float(explained))), bool(gain <= min_gain)


def _tree_of(leaves: MicroClusters) -> Dendrogram:
    """A node's height is the root of twice its rows' squared distances to their mean: for two rows, their distance."""
    n_forks, targets = len(leaves) - 1, leaves.kmeans_tree.targets
    weights, means, costs = leaves.weights.copy(), leaves.means.astype(np.float64), leaves.weights * leaves.spreads
    # From the last fork up, each gathers its two sides' figures in the entry of its leftmost leaf.
    left, right, heights = np.empty(n_forks, np.intp), np.empty(n_forks, np.intp), np.empty(n_forks)
    for fork in reversed(range(n_forks)):
        a, b = (target if target >= 0 else left[-target] for target in targets[2 * fork : 2 * fork + 2])
        gap, share = means[b] - means[a], weights[b] / (weights[a] + weights[b])
        costs[a] += costs[b] + weights[a] * share * np.square(gap).sum()
        means[a] += share * gap
        weights[a] += weights[b]
        left[fork], right[fork], heights[fork] = a, b, np.sqrt(2 * costs[a])
    return Dendrogram.from_edges(left[::-1], right[::-1], heights[::-1], leaves.weights)
