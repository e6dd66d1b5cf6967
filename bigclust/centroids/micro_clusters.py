"""Micro-clusters: a summary of all the rows in some thousands of small groups, made in four passes.

    micro = summarise(engine, cached_blocks, 4096, seed)
    micro.means, micro.weights, micro.counts, micro.spreads  # One entry for each micro-cluster.
    micro.kmeans_tree.route(block)                                # Each row's micro-cluster, in any task.

Both classes are `stored`, so a model may keep either. Distance is Euclidean: embed the blocks first for another
metric. The router is a tree of k-means centres, fitted to a coreset, in which a row meets a few times the square
root of their number. So a row's micro-cluster is a near one, and not always the one with the nearest mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.linkage import link
from bigclust.centroids.kmeans_tree import WIDEST_LAST_FORK, Fork, KMeansTree, fan_out, grow
from bigclust.centroids.lloyd import Lloyd
from bigclust.centroids.seeding import coreset, sow_centres
from bigclust.core.block import Array, Block, dense
from bigclust.core.blocks import BLOCK_BYTES, Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.stored import stored
from bigclust.core.summary import part, sample, some_complete
from bigclust.core.sums import Sums
from bigclust.distances.metrics import resolve

_FEWEST_ROWS_PER_CENTRE, _MOST_ROWS_PER_CENTRE = 4, 32
_ROUGH_CENTRES = 32
_LLOYD_STEPS = 5
_PILOTS = 1024
_CLEAR_GAP = 1.4


@stored("micro-clusters", kmeans_tree="router")
@dataclass(frozen=True)
class MicroClusters:
    """The figures cover all the rows, and none of the micro-clusters is empty."""

    kmeans_tree: KMeansTree
    means: Array
    """Of the rows' type. Rows with gaps count in the columns that they have."""
    weights: Array
    counts: Array
    """Rows of positive weight."""
    spreads: Array
    """The weighted mean of the rows' squared distances to their mean."""

    def __len__(self) -> int:
        return len(self.weights)


def fit_micro_clusters(engine: Engine, blocks: Blocks, size: int, seed: Seed, n_clusters: int = 1) -> MicroClusters:
    """At most `size` micro-clusters of cached blocks: fewer where distinct rows run short.

    If there are no more usable rows than `size`, each complete one is a micro-cluster, in the input's order.
    Equal rows then stay apart, and are all routed to the first of them.
    `n_clusters` are to be told apart: where they run to hundreds, the first fork is widened to suit.
    """
    if blocks.profile.n_usable <= size:
        rows = sample(engine, blocks, size, seed)
        kmeans_tree = KMeansTree.flat(dense(some_complete(rows).x))
        return MicroClusters(
            kmeans_tree, kmeans_tree.centres, *weigh_own_leaves(kmeans_tree, rows), np.zeros(len(kmeans_tree.centres))
        )
    drawn = draw_rows(engine, blocks, rows_to_draw(engine, blocks, size), _ROUGH_CENTRES, seed)
    generator = seed.child("centres").generator()

    def divide(rows: Array, quota: int) -> Fork:
        cell = part(drawn, rows)
        if quota == size > WIDEST_LAST_FORK:
            return settle(engine, cell, [_natural_cells(engine, cell, quota, n_clusters, generator)], _LLOYD_STEPS)
        return settle(engine, cell, [sow_centres(cell, fan_out(quota), generator)], _LLOYD_STEPS)

    return measure(
        engine, blocks, KMeansTree(*engine.checkpointed("The router", partial(grow, drawn, size, divide, generator)))
    )


def measure(engine: Engine, blocks: Blocks, kmeans_tree: KMeansTree) -> MicroClusters:
    """One pass for the figures of the router's leaves, each of which must get some weight."""
    moments = engine.fold(blocks, _moments, add_fields, kmeans_tree, "Summarising")
    means = Sums(moments.sums, moments.seen, moments.counts).means(kmeans_tree.leaves)
    offsets = np.square(means - kmeans_tree.leaves, dtype=np.float64)
    scatter = np.maximum(moments.squares - (offsets * moments.seen).sum(axis=1), 0)
    return MicroClusters(kmeans_tree, means, moments.weights, moments.counts, scatter / moments.weights)


def rows_to_draw(engine: Engine, blocks: Blocks, size: int) -> int:
    """How many rows a router with `size` leaves is fitted to. Refuses one that the budget cannot hold."""
    row_bytes = max(blocks.width, 1) * blocks.dtype.itemsize
    count = min(max(BLOCK_BYTES // row_bytes, size * _FEWEST_ROWS_PER_CENTRE), size * _MOST_ROWS_PER_CENTRE)
    sums_bytes = size * (blocks.width + 16) * 8
    nbytes = 3 * min(count, blocks.profile.n_usable) * row_bytes + 8 * sums_bytes
    engine.plan.require(nbytes, f"a summary of {size:,} micro-clusters")
    return max(count, 1024)


def draw_rows(engine: Engine, blocks: Blocks, count: int, n_rough: int, seed: Seed) -> Block:
    """About `count` complete, weighted rows: a coreset that favours those far from `n_rough` centres."""
    if blocks.profile.n_usable <= count:
        return some_complete(sample(engine, blocks, count, seed))
    some = some_complete(sample(engine, blocks, count // 4, seed.child("sample")))
    rough = sow_centres(some, n_rough, seed.child("rough").generator())
    return some_complete(coreset(engine, blocks, rough, count, seed.child("coreset")))


def settle(engine: Engine, cell: Block, starts: Sequence[Array], n_steps: int, min_gain: float = 0) -> Fork:
    """The cheapest fork that Lloyd steps reach from any of `starts`."""
    lloyd = Lloyd.in_memory(engine, cell, len(starts[0]))
    outcomes = lloyd.run(starts, n_steps, min_gain=min_gain)
    forks = (Fork(run.points.values, *lloyd.nearest(run)) for run, _, _ in outcomes)
    return min(forks, key=lambda fork: cell.weighted(fork.costs).sum()).pruned()


def weigh_own_leaves(kmeans_tree: KMeansTree, block: Block) -> tuple[Array, Array]:
    """The weights and counts of leaves that are the block's complete rows. Each other row joins its nearest."""
    complete = block.is_complete()
    leaves = np.cumsum(complete) - 1
    if not complete.all():
        leaves[~complete] = kmeans_tree.route(part(block, np.flatnonzero(~complete)))
    return np.bincount(leaves + 1, block.mass())[1:], np.bincount(leaves + 1)[1:]


def _natural_cells(engine: Engine, drawn: Block, quota: int, n_clusters: int, generator: np.random.Generator) -> Array:
    """Centres for the first fork: a cut of Ward's tree over a quick, finer k-means.

    A border between many small cells is ragged, and misplaces rows where clusters touch. So where the tree's heights
    jump, showing the data's own clusters, the cut is made there, and each cluster gets one cell with flat borders.
    """
    # A cell that holds several clusters is far from them all, and loses their rows to others.
    n_pilots, n_cells = min(quota, max(_PILOTS, 8 * n_clusters)), min(quota, max(fan_out(quota), 2 * n_clusters))
    some = part(drawn, np.arange(0, drawn.n_rows, -(-drawn.n_rows // (_MOST_ROWS_PER_CENTRE * n_pilots))))
    pilot = settle(engine, some, [sow_centres(some, n_pilots, generator)], _LLOYD_STEPS)
    if len(pilot.centres) < n_pilots // 2:  # Distinct rows are so few that the thinning may have lost some.
        return sow_centres(drawn, n_cells, generator)
    centres = Block(pilot.centres, np.bincount(pilot.labels, some.mass()))
    spreads = np.bincount(pilot.labels, some.weighted(pilot.costs)) / centres.mass()
    tree = link(engine, centres, "ward", resolve("euclidean"), spreads)
    # A few stray pilots can blur a jump among hundreds of clusters, so it may span a twentieth of them.
    heights, merges = tree.matrix[::-1, 2], np.arange(tree.n_leaves // 2)
    jumps = np.flatnonzero(heights[merges] > _CLEAR_GAP * heights[merges + 1 + merges // 20])
    count = int(jumps[-1]) + 2 if len(jumps) else min(n_cells, tree.n_leaves)
    return Sums.of(centres, tree.cut(count), count).means(pilot.centres[:count])


class _Moments(NamedTuple):
    sums: Array
    seen: Array
    counts: Array
    weights: Array
    squares: Array
    """About the router's own centres, which are near enough to the means that nothing cancels."""


def _moments(kmeans_tree: KMeansTree, block: Block) -> _Moments:
    leaves, size = kmeans_tree.route(block), len(kmeans_tree.leaves)
    sums = Sums.of(block, leaves, size)
    squares = block.weighted(Points(kmeans_tree.leaves).squares_to(block.x, leaves))
    weights, squares = (np.bincount(leaves + 1, values, size + 1)[1:] for values in (block.weights, squares))
    return _Moments(*sums, weights.astype(np.float64), squares)
