"""Chooses the splits of bisecting k-means on a coreset."""

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from bigclust.centroids.kmeans_tree import KMeansTree, number_leaves
from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.partition import Partition
from bigclust.centroids.seeding import centres_from, quick_centres
from bigclust.centroids.two_means import two_means
from bigclust.core.block import Array, Block, dense, is_sparse
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.profile import Profile
from bigclust.core.rows import part
from bigclust.methods.bisecting.model import BinaryKMeansTree

_SPLIT_MAX_ITER, _SPLIT_TOL = 50, 1e-5  # Heuristic limits on the 2-means of each split.


def choose_splits(
    coreset: Block, n_leaves: int, strategy: str, divide: Callable[[Block, float], Partition]
) -> tuple[KMeansTree, float]:
    """Split one leaf at a time, in the order that `strategy` gives. Return the tree and its leaves' inertia."""
    profile = Profile.of(coreset)
    centres: list[Array] = []
    targets: list[int] = []
    # A leaf is queued by its cost, which bounds its gain, and 2-means runs only once it reaches the front.
    queue: list[tuple[float, int, float, Block, Partition | None]] = []

    def enqueue(rows: Block, cost: float, centre: int) -> None:
        priority = rows.mass().sum() if strategy == "largest_cluster" else cost
        heapq.heappush(queue, (-priority, centre, cost, rows, None))

    enqueue(coreset, total := float(profile.scatter.sum()), -1)
    while queue and len(centres) < n_leaves - 1:
        priority, centre, cost, rows, split = heapq.heappop(queue)
        if split is None:
            split = divide(rows, cost)
            if split.n_clusters == 2:
                priority = split.cost - cost if strategy == "biggest_gain" else priority
                heapq.heappush(queue, (priority, centre, cost, rows, split))
            continue
        if centres:
            targets[centre] = -len(centres)
        centres.append(split.centres)
        total += split.cost - cost
        for side in 0, 1:
            enqueue(part(rows, np.flatnonzero(split.labels == side)), split.costs[side], len(targets))
            targets.append(0)
    if not centres:
        return KMeansTree.flat(profile.mean.astype(coreset.x.dtype)[None]), total
    starts = 2 * np.arange(len(centres) + 1)
    return BinaryKMeansTree(np.concatenate(centres), starts, number_leaves(targets)), max(total, 0)


def split_in_two(
    engine: Engine, init: Any, n_init: int, generator: np.random.Generator, rows: Block, cost: float
) -> Partition:
    """Run 2-means on rows whose inertia is `cost`. The result has one cluster if they cannot be split."""
    if is_sparse(rows.x) or (init != "k-means++" and rows.n_rows > 1):
        lloyd = InMemoryLloyd(engine, rows, 2)
        starts = (_start(rows, init if rows.n_rows > 1 else "k-means++", generator) for _ in range(n_init))
        splits = (lloyd.converge(start, _SPLIT_MAX_ITER, _SPLIT_TOL * cost) for start in starts)
        return min(splits, key=lambda split: split.cost).without_empty()
    [centres] = two_means(rows, [rows.valued()], generator, _SPLIT_MAX_ITER, _SPLIT_TOL, n_init).centres
    return Partition.of(rows, centres, *Points(centres).nearest(rows)).without_empty()


def _start(rows: Block, init: Any, generator: np.random.Generator) -> Array:
    if callable(init):
        return centres_from(init, rows, 2, generator)
    if init == "random":
        return dense(rows.x[generator.choice(rows.n_rows, 2, replace=False, p=rows.mass() / rows.mass().sum())])
    return quick_centres(rows, 2, generator)
