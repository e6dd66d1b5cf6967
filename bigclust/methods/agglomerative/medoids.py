"""A summary for metrics that have no mean: a tree like the k-means tree, whose centres are all rows of the data."""

from collections.abc import Hashable
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bigclust.centroids.kmeans_tree import KMeansTree, fan_out, grow_tree
from bigclust.centroids.micro_clusters import coreset_size, leaf_weights
from bigclust.centroids.partition import Partition
from bigclust.centroids.seeding import d2_sample, keep_distinct
from bigclust.core.block import Array, Block, CategoryCodes, grouped
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.random import Seed, draw
from bigclust.core.rows import part, some_complete, take
from bigclust.core.stored import stored
from bigclust.core.summary import sample
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import NeighbourSearch

# Both sample sizes are heuristics.
_CANDIDATES = 64
_REFERENCE_ROWS = 64


@stored("medoid-router")
@dataclass(frozen=True)
class MedoidTree(KMeansTree):
    """Routes embedded rows to the nearest medoid under any metric."""

    metric: Metric
    words: tuple[Array, ...]
    """The centres' text columns."""

    def leaf_rows(self) -> Block:
        return take(self._rows, np.flatnonzero(self.targets >= 0), None)

    def _nearest(self, node: int, block: Block, rows: Array) -> Array:
        centres = take(self._rows, slice(self.starts[node], self.starts[node + 1]), None)
        return _nearest_medoid(self.metric, take(block, rows, None), centres)[0]

    @cached_property
    def _rows(self) -> Block:
        text = (CategoryCodes(np.arange(len(column), dtype=np.int32), column.tolist()) for column in self.words)
        return Block(self.centres, text=tuple(text))

    @cached_property
    def _identity(self) -> Hashable:
        return super()._identity, repr(self.metric), *(column.tobytes() for column in self.words)


class MedoidSummary(NamedTuple):
    kmeans_tree: MedoidTree
    rows: Array
    """Each leaf's medoid, as it was before being embedded."""
    weights: Array
    margins: Array
    """How much farther a leaf's rows lie from the rest of the data than its medoid does, on average."""


def summarise_by_medoids(engine: Engine, blocks: Blocks, metric: Metric, size: int, seed: Seed) -> MedoidSummary:
    """Summarise cached blocks, which have not been embedded, as at most `size` medoids. It takes two passes."""
    is_exact = blocks.profile.n_usable <= size
    drawn = sample(engine, blocks, size if is_exact else coreset_size(engine, blocks, size), seed.child("sample"))
    embedded = metric.embed(drawn)
    pool, generator = some_complete(embedded), seed.child("medoids").generator()

    def divide(rows: Array, quota: int) -> Partition:
        node = _divide(metric, part(pool, rows), fan_out(quota), generator)
        return node._replace(centres=rows[node.centres])

    if is_exact:
        chosen, starts, targets = astuple(KMeansTree.flat(np.arange(pool.n_rows)))
    else:
        chosen, starts, targets = grow_tree(pool, size, divide, generator)
    words = tuple(np.array([*column.levels, ""])[column.codes[chosen]] for column in pool.text)
    kmeans_tree = MedoidTree(pool.x[chosen], starts, targets, metric, words)
    if is_exact:
        weights, margins = leaf_weights(kmeans_tree, embedded)[0], np.zeros(pool.n_rows)
    else:
        weights = engine.fold(blocks, _leaf_weights, np.add, kmeans_tree, "Weighing the leaves")
        margins = _margins(kmeans_tree, pool, chosen[targets >= 0], generator)
    rows = np.flatnonzero(embedded.is_complete())[chosen[targets >= 0]]
    return MedoidSummary(kmeans_tree, drawn.x[rows], weights, margins)


def _nearest_medoid(metric: Metric, block: Block, centres: Block) -> tuple[Array, Array]:
    """Return each embedded row's nearest centre, the first among equals, and its distance."""
    search = NeighbourSearch(metric, block, 1)
    search.update(centres, 0)
    distances, labels = search.finish()
    return np.maximum(labels[:, 0], 0), distances[:, 0]


def _divide(metric: Metric, cell: Block, count: int, generator: np.random.Generator) -> Partition:
    """Seed medoids by D² sampling, and move each once to the most central of some of its rows.

    The centres of the result are the medoids' positions in `cell`.
    """

    def assign(medoids: Array) -> tuple[Array, Array]:
        labels, distances = _nearest_medoid(metric, cell, take(cell, medoids, None))
        return labels, np.square(distances)

    mass = cell.mass()
    medoids = d2_sample(mass, count, generator, partial(keep_distinct, assign))
    for centre, rows in enumerate(grouped(np.arange(cell.n_rows), assign(medoids)[0], len(medoids))):
        if len(rows) > 1:
            candidates = np.append(medoids[centre], generator.permutation(rows)[:_CANDIDATES])
            distances = metric.values(take(cell, candidates, None), take(cell, rows, None))
            medoids[centre] = candidates[(distances * mass[rows]).sum(axis=1).argmin()]
    return Partition.of(cell, medoids, *assign(medoids)).without_empty()


def _margins(kmeans_tree: MedoidTree, pool: Block, medoids: Array, generator: np.random.Generator) -> Array:
    """Estimate the margins. With many columns, the medoids of large leaves lie closer together than their rows do."""
    mass, mean_distances = pool.mass(), np.zeros(pool.n_rows)
    references = take(pool, draw(generator, mass, _REFERENCE_ROWS), None)
    for rows, _, values in kmeans_tree.metric.pieces(pool, references):
        mean_distances[rows] += values.sum(axis=1, dtype=np.float64) / _REFERENCE_ROWS
    leaves = kmeans_tree.route(pool)
    return np.maximum(
        np.bincount(leaves, mass * mean_distances) / np.bincount(leaves, mass) - mean_distances[medoids], 0
    )


def _leaf_weights(kmeans_tree: MedoidTree, block: Block) -> Array:
    leaves = kmeans_tree.route(kmeans_tree.metric.embed(block))
    return np.bincount(leaves + 1, block.usable_mass(), len(kmeans_tree.leaves) + 1)[1:]
