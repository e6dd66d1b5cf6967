"""The hierarchies in which a training row's label does not follow from the nearest leaf alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.hierarchy.model import TreeModel, height_column
from bigclust.core.block import Array, Block
from bigclust.core.method import Remedies
from bigclust.core.rows import take
from bigclust.core.stored import SAVED_IF_SET, UNSAVED, stored
from bigclust.distances.precomputed import nearest_columns
from bigclust.graph.radius.model import CorePointModel


@stored("hierarchy with exact cuts")
@dataclass(frozen=True, kw_only=True)
class ExactlyCutModel(TreeModel):
    """In an exact cut, a row takes the cluster of the nearest training row, or -1 if none is within reach."""

    exact_cuts: Mapping[float, CorePointModel]
    """The clusters at each of some heights."""
    labels_training_rows: bool = field(default=False, metadata=UNSAVED)

    @property
    def n_clusters(self) -> int:
        return super().n_clusters if self._main is None else self._main.n_clusters

    @property
    def measures_from_centres(self) -> bool:
        return self._main is None and super().measures_from_centres

    def exact_heights(self) -> list[float]:
        return list(self.exact_cuts)

    def clusters_at(self, block: Block, height: float) -> Array:
        return self._label_at(block, height)["cluster"]

    def clusters(self, block: Block) -> Array:
        return super().clusters(block) if self._main is None else self._label_at(block, self.threshold)["cluster"]

    def label(self, block: Block) -> dict[str, Array]:
        columns = super().label(block) if self._main is None or self.levels or self.heights else {}
        if self._main is not None:
            columns |= self._label_at(block, self.threshold)
        further = (height for height in self.heights if height in self.exact_cuts)
        return columns | {height_column(height): self.clusters_at(block, height) for height in further}

    def for_training_rows(self) -> Self:
        return replace(self, labels_training_rows=True)

    def in_memory(self) -> Self:
        return replace(self, exact_cuts={height: cut.in_memory() for height, cut in self.exact_cuts.items()})

    def dendrogram(self) -> Dendrogram | None:
        return self.tree if self._main is None else None

    def facts(self) -> dict[str, Any]:
        facts = super().facts() if self._main is None else {}
        return {**facts, "exact_cuts": self.exact_heights()}

    def cluster_weights(self) -> Array | None:
        return super().cluster_weights() if self._main is None else self._main.cluster_weights()

    def remedies(self) -> Remedies:
        return super().remedies() if self._main is None else Remedies("Try a lower distance_threshold.")

    def _n_merged(self) -> int:
        return super()._n_merged() if self._main is None else self._main.n_core_points - self._main.n_clusters

    @property
    def _main(self) -> CorePointModel | None:
        """The cut that gives the clusters, if it is an exact one."""
        return None if self.threshold is None else self.exact_cuts.get(self.threshold)

    def _label_at(self, block: Block, height: Any) -> dict[str, Array]:
        cut = self.exact_cuts[height]
        if not self.labels_training_rows or cut.training_labels is None:
            return cut.label(block)
        clusters, distances = cut.training_labels.of(block)
        if (rows := np.flatnonzero(clusters < 0)).size:  # These have missing values, or a weight of 0.
            clusters[rows], distances[rows] = cut.label(take(block, rows, None)).values()
        return {"cluster": clusters, "distance": distances}


@stored("hierarchy of rows")
@dataclass(frozen=True, kw_only=True)
class RowTreeModel(TreeModel):
    """Leaf i is training row i, as a connectivity graph or a matrix of distances needs. A new row takes the nearest."""

    is_precomputed: bool
    """Whether a row holds its distances to the training rows. `metric` and `kmeans_tree` are then unused."""
    n_connected_components: int
    n_attached: int | None = field(default=None, metadata=SAVED_IF_SET)
    """If the graph was a cube's grid, the number of small islands that were joined to the nearest cells."""
    left_out: Array = field(default_factory=lambda: np.arange(0), metadata=UNSAVED)
    """The positions of the training rows that have no leaf. The later rows' leaves move up."""
    labels_training_rows: bool = field(default=False, metadata=UNSAVED)

    @property
    def columns_are_affinities(self) -> bool:
        return self.is_precomputed

    def for_training_rows(self) -> Self:
        return replace(self, labels_training_rows=True)

    def cautions(self) -> list[str]:
        count, cautions = self.n_connected_components, []
        if count > 1 and self.n_attached is None:
            cautions = [f"The connectivity graph has {count:,} components. They were joined by their closest rows."]
        elif self.n_attached:
            cautions = [
                f"The mask cuts the grid into {count + self.n_attached:,} islands, which is more than there are "
                f"clusters. The {self.n_attached:,} smallest count as adjoining the cells nearest to them."
            ]
        return cautions + (super().cautions() if self.threshold is not None else [])

    def _route(self, block: Block, embedded: Block) -> Array:
        if self.labels_training_rows:
            rows = np.arange(block.start, block.start + block.n_rows)
            return np.where(np.isin(rows, self.left_out), -1, rows - self.left_out.searchsorted(rows)).astype(np.int32)
        return nearest_columns(block)[0] if self.is_precomputed else super()._route(block, embedded)

    def _distances(self, embedded: Block, leaves: Array, clusters: Array) -> Array:
        if self.is_precomputed:
            return np.where(leaves < 0, np.nan, embedded.x[np.arange(embedded.n_rows), leaves])
        return super()._distances(embedded, leaves, clusters)
