"""The fitted HDBSCAN model, which labels a row through its micro-cluster."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.micro_clusters import MicroClusters
from bigclust.core.block import Array, Block
from bigclust.core.method import Model, Remedies
from bigclust.core.points import Points
from bigclust.core.rows import take
from bigclust.core.stored import SAVED_IF_SET, UNSAVED, stored
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import NeighbourSearch
from bigclust.distances.precomputed import nearest_columns
from bigclust.graph.radius.brute_force import BruteForceSearch
from bigclust.graph.radius.kd_tree import KDTreeSearch
from bigclust.methods.hdbscan.linking import uses_kd_tree
from bigclust.simd import kdtree


@stored("hdbscan")
@dataclass(frozen=True)
class HDBSCANModel(Model):
    metric: Metric
    micro: MicroClusters
    tree: Dendrogram
    """The single-linkage dendrogram of the micro-clusters, under the mutual reachability distance."""
    owners: Array
    """The cluster of each micro-cluster, or -1."""
    exits: Array
    """The distance below which each micro-cluster falls out of its cluster."""
    bounds: Array
    """For each cluster, the distance beyond which it merges with another."""
    peaks: Array
    """For each cluster, the distance that corresponds to its highest density."""
    resolution: float
    """The smallest weight over which the summary can estimate a density, or 0 if the summary is exact."""
    _: KW_ONLY
    centroids: Array | None = field(default=None, metadata=SAVED_IF_SET)
    medoids: Array | None = field(default=None, metadata=SAVED_IF_SET)
    unmet_size: float | None = field(default=None, metadata=SAVED_IF_SET)
    """A size below `resolution` that the user gave, if the summary was not the user's choice."""

    @property
    def n_clusters(self) -> int:
        return len(self.bounds)

    def label(self, block: Block) -> dict[str, Array]:
        """Give each row its micro-cluster's cluster, at no higher a density than its distance from that allows."""
        nearest, distances = self._nearest(block)
        heights = np.maximum(distances, self.exits[nearest])
        clusters = self.owners[nearest]
        clusters[(nearest < 0) | (heights > np.append(self.bounds, 0)[clusters])] = -1
        peaks = np.append(self.peaks, 0)[clusters]
        probabilities = np.divide(peaks, heights, out=(clusters >= 0).astype(float), where=heights > peaks)
        return {"cluster": clusters, "probability": probabilities}

    def leaves(self, block: Block) -> Array:
        """Return each row's micro-cluster, or -1."""
        return self.micro.kmeans_tree.route(self.metric.embed(block))

    def dbscan_table(self, eps: float, min_cluster_size: float) -> Array:
        """Return each micro-cluster's cluster under DBSCAN*, which has no border points, followed by -1."""
        count = self.tree.count_at(eps)
        clusters, weights = self.tree.cut(count), self.tree.weights[self.tree.nodes(count)]
        return np.append(np.where(weights[clusters] < min_cluster_size, np.int32(-1), clusters), np.int32(-1))

    def strengths(self, block: Block) -> Array:
        """Return how strongly each row belongs to its cluster, from 0 to 1."""
        return self.label(block)["probability"]

    def row_metric(self) -> Metric:
        return self.metric

    def facts(self) -> dict[str, Any]:
        return {"exact": not self.resolution, "summary_size": len(self.micro), "resolution": self.resolution}

    def cluster_weights(self) -> Array:
        owners = np.where(self.exits > np.append(self.bounds, 0)[self.owners], -1, self.owners)
        return np.bincount(owners + 1, self.micro.weights, self.n_clusters + 1)[1:]

    def noise_share(self) -> float:
        return round(float(1 - self.cluster_weights().sum() / self.micro.weights.sum()), 12)

    def remedies(self) -> Remedies:
        overlap = "Groups that overlap need k-means or a mixture."
        return Remedies(
            giant=f"Try a larger min_cluster_size, or cluster_selection_method='leaf'. {overlap}",
            noise=f"Try a smaller min_samples, another min_cluster_size, or fewer columns by PCA. {overlap}",
        )

    def cautions(self) -> list[str]:
        if self.unmet_size:
            return [
                f"The input is too large to link row by row unasked, so it was summarised, and min_samples and "
                f"min_cluster_size acted as at least {self.resolution:,.0f}, not {self.unmet_size:g}. Set "
                "use_summary=False to keep them, which takes about 200 bytes a row, or True to accept the summary."
            ]
        if not self.n_clusters:
            return ["All rows are noise. Lower min_cluster_size, or set allow_single_cluster."]
        if self.n_clusters > self.micro.counts.sum() / 2:
            return [
                f"Most of the {self.n_clusters:,} clusters are single rows, because min_cluster_size is a total "
                "weight. Raise it, or use 'auto'."
            ]
        return []

    def _nearest(self, block: Block) -> tuple[Array, Array]:
        """Return each row's micro-cluster, and its distance from that."""
        block = self.metric.embed(block)
        nearest = self.micro.kmeans_tree.route(block)
        return nearest, self.metric.from_squares(Points(self.micro.means).squares_to(block.x, nearest.copy()))


@stored("hdbscan of many rows")
@dataclass(frozen=True, kw_only=True)
class LinkedRowsModel(HDBSCANModel):
    """Each micro-cluster is one complete row, whose values are not in `micro`. New rows meet only a `sample`."""

    sample: Array
    """Embedded rows, which are all of them if they are not too many."""
    sampled: Array
    """The leaf of each of those."""
    recall: float | None
    """The share of the true neighbours that the graph had, or None if the hierarchy is exact."""
    training_leaves: Array | None = field(default=None, metadata=UNSAVED)
    """The leaf of each training row, or -1 if it was not linked."""
    by_position: bool = field(default=False, metadata=UNSAVED)
    """Whether the rows to be labelled are the training rows, whose leaves are looked up."""

    def for_training_rows(self) -> Self:
        return replace(self, by_position=True)

    def leaves(self, block: Block) -> Array:
        return self._nearest(block)[0]

    def facts(self) -> dict[str, Any]:
        return super().facts() | ({} if self.recall is None else {"exact": False, "recall": self.recall})

    def _nearest(self, block: Block) -> tuple[Array, Array]:
        leaves, distances = np.full(block.n_rows, -1, np.int32), np.zeros(block.n_rows)
        if self.by_position and self.training_leaves is not None:
            leaves[:] = self.training_leaves[block.start : block.start + block.n_rows]
        if len(rows := np.flatnonzero((leaves < 0) & ~block.is_blank())):
            nearest, distances[rows] = self._nearest_sampled(take(block, rows, None))
            leaves[rows] = np.where(nearest < 0, -1, self.sampled[nearest])
        return leaves, distances

    def _nearest_sampled(self, block: Block) -> tuple[Array, Array]:
        if not uses_kd_tree(self.metric, self.sample.shape[1]):
            embedded = self.metric.embed(block)
            nearest, squares = self._points.nearest(embedded.with_x(embedded.x.astype(self.sample.dtype, copy=False)))
            return nearest, self.metric.from_squares(squares)
        search, (tree, order), reduced = KDTreeSearch(0, self.metric), self._kd_tree, np.full(block.n_rows, np.inf)
        queries = search.queries(block)
        found = search.nearest(tree, order.astype(np.int64), queries, reduced)
        nearest = np.where((found < 0) | np.isnan(queries).all(axis=0), -1, order[found])
        return nearest, self.metric.from_squares(reduced) if self.metric.euclidean else reduced

    @cached_property
    def _points(self) -> Points:
        return Points(self.sample)

    @cached_property
    def _kd_tree(self) -> tuple[kdtree.KDTree, Array]:
        return kdtree.build(self.sample)


@stored("hdbscan of rows")
@dataclass(frozen=True, kw_only=True)
class RowHDBSCANModel(HDBSCANModel):
    """Each micro-cluster is one row, whose values as `search` packs them are in `micro.means`.

    Without a `search`, a row holds its distances to the training rows, and `metric` is unused.
    """

    search: BruteForceSearch | None
    labels_training_rows: bool = field(default=False, metadata=UNSAVED)

    @property
    def columns_are_affinities(self) -> bool:
        return self.search is None

    def for_training_rows(self) -> Self:
        return replace(self, labels_training_rows=self.search is None)

    def leaves(self, block: Block) -> Array:
        return self._nearest(block)[0]

    def _nearest(self, block: Block) -> tuple[Array, Array]:
        if self.labels_training_rows:
            return np.arange(block.start, block.start + block.n_rows, dtype=np.int32), np.zeros(block.n_rows)
        if self.search is None:
            return nearest_columns(block)
        search = NeighbourSearch(self.metric, self.metric.embed(block), 1)
        search.update(self._rows, 0)
        distances, nearest = search.finish()
        return nearest[:, 0].astype(np.int32), distances[:, 0]

    @cached_property
    def _rows(self) -> Block:
        assert self.search is not None
        return self.search.index(self.micro.means, np.arange(len(self.micro)))[0]
