"""Exact DBSCAN (Ester, Kriegel, Sander and Xu 1996) in four passes, whose tasks hold at most two partitions.

The partitions do not overlap. The halo of width `eps` around one is never copied, but is searched in the neighbouring
partitions, one at a time. Memory therefore does not depend on how many rows are within `eps`.

1. Shuffle the rows of each block to their partitions.
2. Gather and index each partition.
3. Find each partition's core points, and their connected components within it, which are called groups.
4. Link the groups across partitions, and give each border point to its nearest core point.

The driver then merges the linked groups into clusters.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import WEIGHT_ROUNDING, Array, Block, grouped, rows_at, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.paged_table import Page, PagedTable
from bigclust.core.shuffle import Shuffled, ShuffleStore
from bigclust.graph.components import connected_components
from bigclust.graph.radius.model import CorePointModel, CorePoints, StoredLabels, nearest_cores
from bigclust.graph.radius.partitioning import Partitioning
from bigclust.graph.radius.search import Index, RadiusSearch
from bigclust.simd import disjoint_sets


class _CoreSummary(NamedTuple):
    """What the driver learns about one partition's core points."""

    size: int
    box: Array
    first_rows: Array
    """The lowest row of each group."""


class _Links(NamedTuple):
    """What the driver learns from joining one partition to its neighbours."""

    pairs: Array
    """The linked pairs of groups, as an array of two rows."""
    groups: Array
    """The groups that the partition's rows are in, where -1 is the noise."""
    weights: Array
    """The weight of its rows in each of those."""


def run_passes(
    engine: Engine, blocks: Blocks, search: RadiusSearch, partitioning: Partitioning, min_samples: float | None
) -> CorePointModel:
    """Run the four passes, and return the model.

    Without `min_samples`, every row of positive weight is a core point and no other is fitted. The clusters are then
    the connected components, numbered from the heaviest.
    """
    n_rows, row_bytes, n_partitions = blocks.profile.n_rows, blocks.widened_row_bytes, partitioning.n_partitions
    work, kept = engine.new_store(n_rows * (2 * row_bytes + 48)), engine.new_store(n_rows * (row_bytes + 32))
    split = partial(_split, search, partitioning, min_samples is None)
    shuffled = engine.shuffle(blocks, split, n_rows * (row_bytes + 16), "Partitioning")
    tasks, numbers = _PartitionTasks(search, work, kept, np.array([*shuffled.starts, n_rows])), range(n_partitions)
    boxes = np.array(engine.map(partial(tasks.gather, shuffled), numbers, "Indexing", [work]))
    find_cores = partial(tasks.find_cores, boxes, (min_samples or 0) * (1 - WEIGHT_ROUNDING))
    found = engine.map(find_cores, numbers, "Finding core points", [work, kept])
    offsets = np.cumsum([0, *(len(partition.first_rows) for partition in found)])
    core_boxes = np.array([partition.box for partition in found])
    links = engine.map(partial(tasks.join, boxes, core_boxes, offsets), numbers, "Linking clusters", [kept])
    pairs, groups, weights = map(np.hstack, zip(*links, strict=True))
    clusters, n_clusters = _clusters(pairs, np.concatenate([partition.first_rows for partition in found]))
    totals = np.bincount(np.append(clusters, n_clusters)[groups], weights, n_clusters + 1)
    if min_samples is None:
        order = np.argsort(-totals[:-1], kind="stable")
        clusters, totals[:-1] = np.argsort(order).astype(np.int32)[clusters], totals[order]

    used = [number for number, partition in enumerate(found) if partition.size]
    pages = [partial(_core_page, kept, number, clusters[offsets[number] : offsets[number + 1]]) for number in used]
    labels = StoredLabels(kept, n_partitions, tasks.starts, np.append(clusters, np.int32(-1)))
    cores, n_cores = PagedTable("cores", pages), sum(partition.size for partition in found)
    return CorePointModel(
        search, cores, core_boxes[used], n_clusters, n_cores, training_labels=labels, training_weights=totals
    )


def _split(search: RadiusSearch, partitioning: Partitioning, needs_weight: bool, block: Block) -> list[tuple[Any, ...]]:
    """Return the positions, values and weights of the block's rows in each partition."""
    is_fitted = search.can_fit(block) & (block.mass() > 0) if needs_weight else search.can_fit(block)
    x, rows, targets = search.pack(block), np.flatnonzero(is_fitted), partitioning.assign(block)
    members = grouped(rows, targets if len(rows) == block.n_rows else targets[rows], partitioning.n_partitions)
    weights = block.weights
    return [(own + block.start, rows_at(x, own), None if weights is None else weights[own]) for own in members]


@dataclass(frozen=True)
class _PartitionTasks:
    """The tasks of passes 2 to 4, each of which takes the number of a partition."""

    search: RadiusSearch
    work: ShuffleStore
    """Holds what is needed only during training."""
    kept: ShuffleStore
    """Holds what the model needs afterwards."""
    starts: Array
    """The first row of each input block, and then the number of rows."""

    def gather(self, shuffled: Shuffled, partition: int) -> Array:
        """Collect and index a partition's rows, and return its bounding box."""
        places, matrices, piece_weights = zip(*shuffled.pieces(partition), strict=True)
        rows, x = np.concatenate(places), stack(matrices)
        index, order = self.search.index(x, rows)
        weights = None if piece_weights[0] is None else np.concatenate(piece_weights)[order]
        self.work.put(("partition", partition), (index, len(rows), weights), (rows, order), x)
        return self.search.box(index)

    def find_cores(self, boxes: Array, enough: float, partition: int) -> _CoreSummary:
        """Find the rows that have a weight of `enough` within `eps`, and group those of this partition."""
        search, (index, weights) = self.search, self._indexed(partition)
        totals = np.zeros(len(weights))
        search.add_weights(index, totals, index, weights, enough)
        unfinished = search.queries_among(index, totals < enough)
        for other in _neighbours(boxes, partition):
            if (totals < enough).any() and search.may_reach(unfinished, boxes[other]):
                search.add_weights(index, totals, *self._indexed(other), enough=enough)

        is_core, (rows, order) = totals >= enough, self.work.get(("partition", partition), 1)
        cores, places, non_cores = search.subset(index, is_core), order[is_core], order[~is_core]
        members, groups = np.arange(len(places)), np.arange(len(places))
        search.link(cores, members, cores, members, groups)
        first_rows = np.full(disjoint_sets.number_sets(groups), self.starts[-1])
        core_rows, x = rows[places], rows_at(self.work.get(("partition", partition), 2), places)
        np.minimum.at(first_rows, groups, core_rows)
        self.kept.put(("cores", partition), (core_rows, groups.astype(np.int32), x))
        group_weights = np.bincount(groups, weights[is_core], len(first_rows))
        others = rows, places, non_cores, search.queries_among(index, ~is_core), group_weights, weights[~is_core]
        self.work.put(("cores", partition), CorePoints(cores, search.ranks(x, core_rows), groups), others)
        return _CoreSummary(len(places), search.box(cores), first_rows)

    def join(self, boxes: Array, core_boxes: Array, offsets: Array, partition: int) -> _Links:
        """Store the group of every row, and link this partition's groups to those of its neighbours.

        `offsets` numbers the groups across all the partitions.
        """
        own = self.work.get(("cores", partition))
        rows, places, non_cores, queries, group_weights, non_core_weights = self.work.get(("cores", partition), 1)
        sizes, pairs = np.diff(offsets), [np.empty((2, 0), np.int64)]

        def visit() -> Iterator[CorePoints]:
            yield own._replace(groups=own.groups + offsets[partition])
            for other in _neighbours(core_boxes, partition, boxes[partition]):
                # Each pair of partitions is linked once, and each partition does so for half of its neighbours.
                links = sizes[partition] and (partition < other) == (partition + other) % 2
                if sizes[other] and (links or (len(non_cores) and self.search.may_reach(queries, core_boxes[other]))):
                    theirs = self.work.get(("cores", other))
                    if links:
                        ids = (range(offsets[n], offsets[n + 1]) for n in (partition, other))
                        pairs.append(self._linked_groups(own, theirs, *ids))
                    yield theirs._replace(groups=theirs.groups + offsets[other])

        groups, distances = np.empty(len(rows), np.int32), np.zeros(len(rows))
        groups[places] = own.groups + offsets[partition]
        groups[non_cores], distances[non_cores] = nearest_cores(self.search, queries, len(non_cores), visit())
        cuts = np.searchsorted(rows, self.starts[1:-1])
        self.kept.put(("labels", partition), *zip(*(np.split(a, cuts) for a in (rows, groups, distances)), strict=True))
        reached, which = np.unique(groups[non_cores], return_inverse=True)
        weights = np.append(group_weights, np.bincount(which, non_core_weights))
        return _Links(np.hstack(pairs), np.r_[offsets[partition] : offsets[partition + 1], reached], weights)

    def _indexed(self, partition: int) -> tuple[Index, Array]:
        index, count, weights = self.work.get(("partition", partition))
        return index, np.ones(count) if weights is None else weights

    def _linked_groups(self, own: CorePoints, theirs: CorePoints, own_ids: range, their_ids: range) -> Array:
        names = np.r_[own_ids.start : own_ids.stop, their_ids.start : their_ids.stop]
        parents = np.arange(len(names))
        self.search.link(own.index, own.groups, theirs.index, theirs.groups + len(own_ids), parents)
        return np.array([names, names[parents]])[:, names != names[parents]]


def _neighbours(boxes: Array, partition: int, box: Array | None = None) -> list[int]:
    """Return the other partitions whose boxes overlap `box`, which defaults to that of `partition`."""
    low, high = boxes[partition] if box is None else box
    overlaps = ((boxes[:, 0] <= high) & (boxes[:, 1] >= low)).all(axis=1)
    return [other for other in np.flatnonzero(overlaps).tolist() if other != partition]


def _clusters(pairs: Array, first_rows: Array) -> tuple[Array, int]:
    """Return each group's cluster, and their number. As in scikit-learn, their first core points order them."""
    ranks = np.argsort(np.argsort(first_rows))
    count, clusters = connected_components(len(ranks), ranks[pairs[0]], ranks[pairs[1]])
    return clusters[ranks].astype(np.int32), count


def _core_page(kept: ShuffleStore, partition: int, clusters: Array) -> Page:
    rows, groups, x = kept.get(("cores", partition))
    return {"row": rows, "cluster": clusters[groups], "x": x}
