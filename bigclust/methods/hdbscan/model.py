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
from bigclust.core.stored import SAVED_IF_SET, UNSAVED, stored
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import NeighbourSearch
from bigclust.distances.precomputed import nearest_columns
from bigclust.graph.radius.brute_force import BruteForceSearch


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
