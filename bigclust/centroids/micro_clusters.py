"""Micro-clusters: a summary of all the rows as some thousands of small groups, made in four passes.

    micro = fit_micro_clusters(engine, cached_blocks, 4096, seed)
    micro.means, micro.weights, micro.counts, micro.spreads  # One entry for each micro-cluster.
    micro.kmeans_tree.route(block)                           # Each row's micro-cluster, in any task.

Distance is Euclidean, so embed the blocks first for another metric. The micro-clusters are the leaves of a k-means tree
that is fitted to a coreset. A row is compared with only a few times the square root of their number, so it goes to a
near micro-cluster, which is not always the nearest.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.centroids.coreset import build_coreset
from bigclust.centroids.kmeans_tree import MAX_LEAVES_PER_NODE, KMeansTree, fan_out, grow_tree
from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.partition import Partition
from bigclust.centroids.seeding import quick_centres
from bigclust.centroids.ward import ward_merges
from bigclust.core.block import Array, Block, dense
from bigclust.core.blocks import BLOCK_BYTES, Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rows import part, some_complete
from bigclust.core.stored import stored
from bigclust.core.summary import sample
from bigclust.core.sums import Sums

# These are heuristics.
_MIN_ROWS_PER_CENTRE, _MAX_ROWS_PER_CENTRE = 4, 32
_LLOYD_STEPS = 5
_PILOT_CENTRES = 1024
_MIN_JUMP = 1.4  # The ratio of successive heights in Ward's dendrogram that marks a natural number of clusters.


@stored("micro-clusters", kmeans_tree="router")
@dataclass(frozen=True)
class MicroClusters:
    """Statistics of the micro-clusters over all rows. None of them is empty."""

    kmeans_tree: KMeansTree
    means: Array
    """The means, in the rows' type. A row with missing values counts in the columns that it has."""
    weights: Array
    counts: Array
    """The number of rows of positive weight."""
    spreads: Array
    """The weighted mean of the rows' squared distances to their mean."""

    def __len__(self) -> int:
        return len(self.weights)

    def highest_ward_merge(self) -> float:
        """Bound the height of Ward's merges inside any micro-cluster, whose costs add up to its inertia."""
        return float(np.sqrt(2 * (self.weights * self.spreads).max()))


def fit_micro_clusters(engine: Engine, blocks: Blocks, size: int, seed: Seed, n_clusters: int = 1) -> MicroClusters:
    """Summarise cached blocks as `size` micro-clusters, or fewer if there are too few distinct rows.

    If there are at most `size` usable rows, each complete row is a micro-cluster, in the input's order. Equal rows then
    stay separate, and are all routed to the first of them. `n_clusters` is how many clusters the caller will look for;
    if it runs to hundreds, the root of the tree is widened to match.
    """
    if blocks.profile.n_usable <= size:
        rows = sample(engine, blocks, size, seed)
        tree = KMeansTree.flat(dense(some_complete(rows).x))
        return MicroClusters(tree, tree.centres, *leaf_weights(tree, rows), np.zeros(len(tree.centres)))
    summary = complete_coreset(engine, blocks, coreset_size(engine, blocks, size), seed)
    generator = seed.child("centres").generator()

    def divide(rows: Array, quota: int) -> Partition:
        cell = part(summary, rows)
        if quota == size > MAX_LEAVES_PER_NODE:
            return quick_kmeans(engine, cell, _root_centres(engine, cell, quota, n_clusters, generator))
        return quick_kmeans(engine, cell, quick_centres(cell, fan_out(quota), generator))

    fields = engine.checkpointed("Growing the k-means tree", partial(grow_tree, summary, size, divide, generator))
    return measure_leaves(engine, blocks, KMeansTree(*fields))


def measure_leaves(engine: Engine, blocks: Blocks, tree: KMeansTree) -> MicroClusters:
    """Compute the statistics of the tree's leaves in one pass. Every leaf must receive some weight."""
    moments = engine.fold(blocks, _moments, add_fields, tree, "Measuring the micro-clusters")
    means = Sums(moments.sums, moments.seen, moments.counts).means(tree.leaves)
    offsets = np.square(means - tree.leaves, dtype=np.float64)
    scatter = np.maximum(moments.squares - (offsets * moments.seen).sum(axis=1), 0)
    return MicroClusters(tree, means, moments.weights, moments.counts, scatter / moments.weights)


def coreset_size(engine: Engine, blocks: Blocks, size: int) -> int:
    """Return how many rows a tree with `size` leaves is fitted to. Raises if they would exceed the memory budget."""
    row_bytes = max(blocks.width, 1) * blocks.dtype.itemsize
    count = min(max(BLOCK_BYTES // row_bytes, size * _MIN_ROWS_PER_CENTRE), size * _MAX_ROWS_PER_CENTRE)
    sums_bytes = size * (blocks.width + 16) * 8
    nbytes = 3 * min(count, blocks.profile.n_usable) * row_bytes + 8 * sums_bytes
    engine.reserve(nbytes, f"a summary of {size:,} micro-clusters")
    return max(count, 1024)


def complete_coreset(engine: Engine, blocks: Blocks, size: int, seed: Seed, n_centres: int = 32) -> Block:
    """Return the complete rows of a coreset of about `size` rows."""
    return some_complete(build_coreset(engine, blocks, size, n_centres, seed))


def quick_kmeans(engine: Engine, rows: Block, start: Array, n_steps: int = _LLOYD_STEPS) -> Partition:
    """Take a few Lloyd steps on rows in memory, and drop any empty cluster."""
    return InMemoryLloyd(engine, rows, len(start)).converge(start, n_steps).without_empty()


def leaf_weights(tree: KMeansTree, block: Block) -> tuple[Array, Array]:
    """Return the weights and counts of leaves that are the block's complete rows. Other rows join the nearest."""
    complete = block.is_complete()
    leaves = np.cumsum(complete) - 1
    if not complete.all():
        leaves[~complete] = tree.route(part(block, np.flatnonzero(~complete)))
    return np.bincount(leaves + 1, block.mass())[1:], np.bincount(leaves + 1)[1:]


def _root_centres(engine: Engine, rows: Block, quota: int, n_clusters: int, generator: np.random.Generator) -> Array:
    """Return the centres of the root: a cut of Ward's dendrogram over a finer k-means.

    A border between many small cells is ragged, and misplaces rows where clusters touch. So if the dendrogram's heights
    jump, which shows the data's own clusters, it is cut there. Each cluster then has one cell with flat borders.
    """
    # A centre that serves several clusters is far from them all, and loses their rows to other centres.
    n_pilots, n_cells = min(quota, max(_PILOT_CENTRES, 8 * n_clusters)), min(quota, max(fan_out(quota), 2 * n_clusters))
    some = part(rows, np.arange(0, rows.n_rows, -(-rows.n_rows // (_MAX_ROWS_PER_CENTRE * n_pilots))))
    pilot = quick_kmeans(engine, some, quick_centres(some, n_pilots, generator))
    if pilot.n_clusters < n_pilots // 2:  # There are so few distinct rows that the subsample may have lost some.
        return quick_centres(rows, n_cells, generator)
    merges = ward_merges(pilot.centres, pilot.weights)
    # A few stray centres can blur a jump among hundreds of clusters, so a jump may span a twentieth of the merges.
    heights, ranks = np.sqrt(merges.costs[::-1]), np.arange(pilot.n_clusters // 2)
    jumps = np.flatnonzero(heights[ranks] > _MIN_JUMP * heights[ranks + 1 + ranks // 20])
    return pilot.merged(merges.cut(int(jumps[-1]) + 2 if len(jumps) else n_cells)).centres


class _LeafMoments(NamedTuple):
    sums: Array
    seen: Array
    counts: Array
    weights: Array
    squares: Array
    """The inertia about the tree's own centres, which are so near the means that no precision is lost."""


def _moments(tree: KMeansTree, block: Block) -> _LeafMoments:
    leaves, size = tree.route(block), len(tree.leaves)
    sums = Sums.of(block, leaves, size)
    squares = block.weighted(Points(tree.leaves).squares_to(block.x, leaves))
    weights, squares = (np.bincount(leaves + 1, values, size + 1)[1:] for values in (block.weights, squares))
    return _LeafMoments(*sums, weights.astype(np.float64), squares)
