"""Cuts the dendrogram of all the rows at one height, without building it.

Single linkage's clusters are the connected components of the graph that links rows closer than the height. Average,
complete, minimax and Ward linkage are reducible: no merge is lower than the closest pair of rows that it joins. Their
clusters therefore lie inside those components, each of which is linked on its own.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, grouped
from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError
from bigclust.core.paged_table import Page, PagedTable
from bigclust.core.shuffle import Shuffled
from bigclust.distances.metrics import Metric
from bigclust.graph.radius.brute_force import BruteForceSearch
from bigclust.graph.radius.model import CorePointModel
from bigclust.graph.radius.passes import run_passes
from bigclust.graph.radius.planning import brute_force_search, partition_rows, plan_search
from bigclust.methods.agglomerative.linkage import OF_MEANS, link_rows

_JUST_BELOW = 1 - 2.0**-50  # A search includes its radius, but a cut excludes its height.
_BYTES_PER_ROW = 64  # An allowance for the driver's labels, and for sorting them.


class _RowLabels(NamedTuple):
    """The cluster of every training row, which is -1 if it was not fitted."""

    clusters: Array

    def of(self, block: Block) -> tuple[Array, Array]:
        clusters = self.clusters[block.start : block.start + block.n_rows].copy()
        return clusters, np.where(clusters < 0, np.nan, 0).astype(block.x.dtype)


@dataclass(frozen=True)
class ExactCut:
    """One cut of one linkage. Except in single linkage, a component can have at most `most_rows` distinct rows."""

    metric: Metric
    linkage: str
    height: float
    most_rows: int

    def fit(self, engine: Engine, blocks: Blocks) -> CorePointModel:
        """Cluster cached blocks that have not been embedded. Every fitted row becomes a core point."""
        search, partitioning = plan_search(engine, blocks, self._reach(engine, blocks), self.metric)
        components = run_passes(engine, blocks, search, partitioning, None)
        if self.linkage == "single" or not self.height:
            return components
        engine.reserve(_BYTES_PER_ROW * blocks.profile.n_rows, f"the labels of {blocks.profile.n_rows:,} rows")
        labels = np.concatenate(collect(engine, blocks, _fitted_labels, components.training_labels, "Labelling"))
        return _relabelled(components, *self._split_components(engine, blocks, components, labels))

    def _reach(self, engine: Engine, blocks: Blocks) -> float:
        """Return the greatest distance at which two rows can be merged."""
        reach = self.height
        if self.linkage == "ward":  # Rows of weight w are merged at √w times their distance.
            reach /= engine.fold(blocks, _least_weight, min, None) ** 0.5
        if self.linkage in OF_MEANS and (coordinates := self.metric.coordinates):
            reach = self.metric.from_squares((reach / coordinates.radius) ** 2)
        return np.float64(reach) * _JUST_BELOW

    def _split_components(
        self, engine: Engine, blocks: Blocks, components: CorePointModel, labels: Array
    ) -> tuple[Array, Array]:
        """Return each row's cluster and each cluster's weight. A component that is split is left with a weight of 0."""
        sizes = np.bincount(labels + 1)[1:]
        # Equal rows count once, but a task must hold them all to find that out.
        if sizes.max(initial=0) > max(self.most_rows, block_rows(blocks.widened_row_bytes)):
            raise self._too_large(sizes.max())
        shared = np.where(sizes > 1, sizes, 0)
        _, partitions = np.unique((shared.cumsum() - shared) // partition_rows(blocks), return_inverse=True)
        partitions = np.append(np.where(shared, partitions, -1), -1)
        search = brute_force_search(blocks, self.height, self.metric)
        numbers, nbytes = range(partitions.max() + 1), int(shared.sum()) * (blocks.widened_row_bytes + 24)
        weights, labels = [np.where(shared, 0, components.cluster_weights())], labels.copy()  # type: ignore[arg-type]
        if numbers:
            split = partial(_by_component, search, labels.copy(), partitions, len(numbers))
            shuffled = engine.shuffle(blocks, split, nbytes, "Gathering components")
            for rows, clusters, totals in engine.map(partial(self._link, search, shuffled), numbers, "Linking rows"):
                labels[rows] = clusters + sum(map(len, weights))
                weights.append(totals)
        return labels, np.concatenate(weights)

    def _link(self, search: BruteForceSearch, shuffled: Shuffled, partition: int) -> tuple[Array, Array, Array]:
        """Return the positions of a partition's rows, their clusters within it, and the weights of those."""
        rows, components, x, weights = map(np.concatenate, zip(*shuffled.pieces(partition), strict=True))
        distinct, components = np.unique(components, return_inverse=True)
        clusters, count = np.empty(len(rows), np.int32), 0
        for members in grouped(np.arange(len(rows)), components, len(distinct)):
            firsts, which = (
                _distinct_rows(x[members]) if len(members) > self.most_rows else [np.arange(len(members))] * 2
            )
            if len(firsts) > self.most_rows:
                raise self._too_large(len(firsts))
            points = search.index(x[members[firsts]], rows[members[firsts]])[0]
            tree = link_rows(points._replace(weights=np.bincount(which, weights[members])), self.linkage, self.metric)
            n_clusters = tree.count_at(self.height)
            clusters[members] = count + (tree.cut(n_clusters)[which] if n_clusters > 1 else 0)
            count += n_clusters
        return rows, clusters, np.bincount(clusters, weights)

    def _too_large(self, n_rows: int) -> InputError:
        return InputError(
            f"A cut at {self.height:g} is finer than the summary's leaves, and needs the distances among {n_rows:,} "
            f"connected rows, which is more than summary_size={self.most_rows}. Set summary_size={n_rows}, which takes "
            f"{8 * int(n_rows) ** 2 / 1e9:,.2f} GB, or else cut elsewhere, give n_clusters or use single linkage."
        )


def _least_weight(_: None, block: Block) -> float:
    return float(np.min(block.mass(), where=block.mass() > 0, initial=np.inf))


def _fitted_labels(training_labels: Any, block: Block) -> Array:
    return training_labels.of(block)[0]


def _by_component(
    search: BruteForceSearch, labels: Array, partitions: Array, n_partitions: int, block: Block
) -> list[tuple[Array, ...]]:
    """Return the positions, components, values and weights of the block's rows in each partition."""
    own, x, weights = labels[block.start : block.start + block.n_rows], search.pack(block), block.mass()
    members = grouped(np.arange(block.n_rows), partitions[own] + 1, n_partitions + 1)[1:]
    return [(rows + block.start, own[rows], x[rows], weights[rows]) for rows in members]


def _distinct_rows(x: Array) -> tuple[Array, Array]:
    """Return the first of each set of equal rows, in their own order, and which of those each row equals."""
    _, firsts, which = np.unique(x, axis=0, return_index=True, return_inverse=True)
    return np.unique(firsts[which], return_inverse=True)


def _relabelled(components: CorePointModel, labels: Array, weights: Array) -> CorePointModel:
    """Give the same core points other clusters, numbered from the heaviest."""
    used, first_rows = np.unique(labels[labels >= 0], return_index=True)
    order = used[np.lexsort((first_rows, -weights[used]))]
    numbers = np.full(len(weights) + 1, -1, np.int32)
    numbers[order] = np.arange(len(order))
    labels = numbers[labels]
    pages = [partial(_relabelled_page, page, labels) for page in components.cores.pages]
    return replace(
        components,
        cores=PagedTable(components.cores.title, pages),
        n_found=len(order),
        training_labels=_RowLabels(labels),
        training_weights=np.append(weights[order], 0),
    )


def _relabelled_page(load: Any, labels: Array) -> Page:
    page = load()
    return {**page, "cluster": labels[page["row"]]}
