"""Choosing k for agglomerative clustering."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.centroids.hierarchy.model import TreeModel
from bigclust.core.method import Model
from bigclust.distances.metrics import Metric, resolve
from bigclust.selection.family import Columns
from bigclust.selection.sweep import with_n_clusters
from bigclust.selection.tree_family import TreeFamily, cuts_of


class AgglomerativeFamily(TreeFamily):
    """One dendrogram is built, and serves for every k."""

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        """A metric that has no means allows only the silhouette and stability."""
        metric = resolve(method.metric, method.metric_params)
        if not metric.euclidean:
            return ["silhouette"], ["stability"]
        if metric.name != "euclidean":
            return ["calinski_harabasz", "silhouette"], ["stability"]
        return super().criteria(method)

    @property
    def possible_ks(self) -> range:
        return super().possible_ks[: self._model.tree.n_leaves]

    @cached_property
    def metric(self) -> Metric:
        return self._model.metric

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        return cuts_of(self._model, ks)

    def measure(self, ks: Sequence[int], models: Sequence[TreeModel]) -> Columns:
        if self.metric.euclidean:
            return super().measure(ks, models)
        weights = [model.tree.weights[model.tree.nodes(model.n_clusters)] for model in models]
        distinct = self._model.tree.count_at(np.finfo(float).tiny)
        return {
            "n_occupied": [min(len(some), distinct) for some in weights],
            "largest_share": [float(some.max() / some.sum()) for some in weights],
        }

    @cached_property
    def _model(self) -> TreeModel:
        return with_n_clusters(self.method, 2).train(self.engine, self.blocks, self.seed)
