"""The summary for metrics that have no mean: the leaves are rows of the data, and so is every centre of the router."""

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
from bigclust.core.points import Points
from bigclust.core.random import Seed, draw
from bigclust.core.stored import stored
from bigclust.core.summary import part, sample, some_complete, take
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import NeighbourSearch

_CANDIDATES = 64
_BEACONS = 64


@stored("medoid-router")
@dataclass(frozen=True)
class MedoidRouter(KMeansTree):
    """Routes embedded rows by any metric."""

    metric: Metric
    words: tuple[Array, ...]
    """The centres' text columns."""

    def leaf_rows(self) -> Block:
        return take(self._rows, np.flatnonzero(self.targets >= 0), None)

    def _nearest(self, node: int, block: Block, rows: Array) -> Array:
        centres = take(self._rows, slice(self.starts[node], self.starts[node + 1]), None)
        return nearest(self.metric, take(block, rows, None), centres)[0]

    @cached_property
    def _rows(self) -> Block:
        text = (CategoryCodes(np.arange(len(column), dtype=np.int32), column.tolist()) for column in self.words)
        return Block(self.centres, text=tuple(text))

    @cached_property
    def _identity(self) -> Hashable:
        return super()._identity, repr(self.metric), *(column.tobytes() for column in self.words)


class Medoids(NamedTuple):
    kmeans_tree: MedoidRouter
    rows: Array
    """The numbers of each leaf's medoid, before it was embedded."""
    weights: Array
    margins: Array
    """How much farther than its medoid a leaf's rows lie, on average, from the rest of the data."""


def summarise_by_medoids(engine: Engine, blocks: Blocks, metric: Metric, size: int, seed: Seed) -> Medoids:
    """Like `micro.fit_micro_clusters`, in two passes, for cached blocks that have not been embedded."""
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
    kmeans_tree = MedoidRouter(pool.x[chosen], starts, targets, metric, words)
    if is_exact:
        weights, margins = leaf_weights(kmeans_tree, embedded)[0], np.zeros(pool.n_rows)
    else:
        weights = engine.fold(blocks, _weights, np.add, kmeans_tree, "Summarising")
        margins = _margins(kmeans_tree, pool, chosen[targets >= 0], generator)
    rows = np.flatnonzero(embedded.is_complete())[chosen[targets >= 0]]
    return Medoids(kmeans_tree, drawn.x[rows], weights, margins)


def nearest(metric: Metric, block: Block, centres: Block) -> tuple[Array, Array]:
    """Each embedded row's nearest centre, the first among equals, and its distance."""
    search = NeighbourSearch(metric, block, 1)
    search.update(centres, 0)
    distances, labels = search.finish()
    return np.maximum(labels[:, 0], 0), distances[:, 0]


def distances_to(metric: Metric, block: Block, centres: Block, labels: Array) -> Array:
    """From each embedded row to the centre that it is labelled with; NaN for -1."""
    if metric.euclidean:
        return np.where(labels < 0, np.nan, metric.from_squares(Points(centres.x).squares_to(block.x, labels)))
    distances = np.full(block.n_rows, np.nan)
    for centre, rows in enumerate(grouped(np.arange(block.n_rows), labels + 1, centres.n_rows + 1)[1:]):
        if len(rows):
            distances[rows] = metric.values(take(centres, slice(centre, centre + 1), None), take(block, rows, None))[0]
    return distances


def _divide(metric: Metric, cell: Block, count: int, generator: np.random.Generator) -> Partition:
    """Sow medoids, and move each once, to the most central of some of its rows. The centres are their positions."""

    def assign(medoids: Array) -> tuple[Array, Array]:
        labels, distances = nearest(metric, cell, take(cell, medoids, None))
        return labels, np.square(distances)

    mass = cell.mass()
    medoids = d2_sample(mass, count, generator, partial(keep_distinct, assign))
    for centre, rows in enumerate(grouped(np.arange(cell.n_rows), assign(medoids)[0], len(medoids))):
        if len(rows) > 1:
            candidates = np.append(medoids[centre], generator.permutation(rows)[:_CANDIDATES])
            distances = metric.values(take(cell, candidates, None), take(cell, rows, None))
            medoids[centre] = candidates[(distances * mass[rows]).sum(axis=1).argmin()]
    return Partition.of(cell, medoids, *assign(medoids)).without_empty()


def _margins(kmeans_tree: MedoidRouter, pool: Block, medoids: Array, generator: np.random.Generator) -> Array:
    """In many dimensions the medoids of big leaves are central, and so nearer to each other than their rows are."""
    mass, remoteness = pool.mass(), np.zeros(pool.n_rows)
    beacons = take(pool, draw(generator, mass, _BEACONS), None)
    for rows, _, values in kmeans_tree.metric.pieces(pool, beacons):
        remoteness[rows] += values.sum(axis=1, dtype=np.float64) / _BEACONS
    leaves = kmeans_tree.route(pool)
    return np.maximum(np.bincount(leaves, mass * remoteness) / np.bincount(leaves, mass) - remoteness[medoids], 0)


def _weights(kmeans_tree: MedoidRouter, block: Block) -> Array:
    leaves = kmeans_tree.route(kmeans_tree.metric.embed(block))
    return np.bincount(leaves + 1, block.usable_mass(), len(kmeans_tree.leaves) + 1)[1:]
