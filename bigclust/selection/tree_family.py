"""Hierarchies, whose candidates are the cuts of one tree."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.centroids.hierarchy.model import TreeModel
from bigclust.core.block import Array, Block
from bigclust.core.method import Model
from bigclust.core.random import Seed
from bigclust.distances.metrics import Metric, resolve
from bigclust.scores.dispersion import Dispersion
from bigclust.selection.family import Columns, ModelFamily, columns_of
from bigclust.selection.sweep import with_n_clusters


class BisectingFamily(ModelFamily):
    """The tree is grown to the greatest k."""

    spacing = 1
    wider_spacing = 1.02

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        return ["calinski_harabasz", "gap", "silhouette"], ["stability"]

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        return _cuts(with_n_clusters(self.method, ks[-1]).train(self.engine, self.blocks, self.seed), ks)

    def refit(self, rows: Block, ks: Sequence[int], seed: Seed) -> Sequence[Model]:
        return _cuts(with_n_clusters(self.method, ks[-1], levels=()).train(self.engine, self.held(rows), seed), ks)

    def labels(self, models: Sequence[TreeModel], rows: Block) -> Iterator[Array]:
        leaves = models[0].leaves(rows)
        return (model.table(model.n_clusters)[leaves] for model in models)

    def dispersions(self, models: Sequence[TreeModel]) -> list[Dispersion]:
        """The pass measures the finest cut, whose clusters add up to those of the others."""
        finest = models[-1]
        found = self.engine.fold(self.blocks, _dispersion, Dispersion.merge, finest, "Scoring candidates")
        leaves = np.unique(finest.tree.cut(finest.n_clusters), return_index=True)[1]
        return [found.pooled(model.tree.cut(model.n_clusters)[leaves], model.n_clusters) for model in models]

    def finish(self, k: int, candidate: TreeModel) -> tuple[Model, Columns]:
        return candidate, {}


class AgglomerativeFamily(BisectingFamily):
    """One tree serves however far the search goes."""

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        """Only the silhouette and stability make sense of a metric that has no means."""
        metric = resolve(method.metric, method.metric_params)
        if not metric.euclidean:
            return ["silhouette"], ["stability"]
        return (
            super().criteria(method)
            if metric.name == "euclidean"
            else (["calinski_harabasz", "silhouette"], ["stability"])
        )

    @property
    def possible_ks(self) -> range:
        return super().possible_ks[: self._whole.tree.n_leaves]

    @cached_property
    def metric(self) -> Metric:
        return self._whole.metric

    def candidates(self, ks: Sequence[int]) -> Sequence[Model]:
        return _cuts(self._whole, ks)

    def measure(self, ks: Sequence[int], models: Sequence[TreeModel]) -> Columns:
        if self.metric.euclidean:
            return columns_of(self.dispersions(models))
        weights = [model.tree.weights[model.tree.nodes(model.n_clusters)] for model in models]
        distinct = self._whole.tree.count_at(np.finfo(float).tiny)
        return {
            "n_occupied": [min(len(some), distinct) for some in weights],
            "largest_share": [float(some.max() / some.sum()) for some in weights],
        }

    @cached_property
    def _whole(self) -> TreeModel:
        return with_n_clusters(self.method, 2).train(self.engine, self.blocks, self.seed)


def _cuts(model: TreeModel, ks: Sequence[int]) -> list[TreeModel]:
    return [model.recut(min(k, model.tree.n_leaves)) for k in ks]


def _dispersion(model: TreeModel, block: Block) -> Dispersion:
    return Dispersion.of(model.metric.embed(block), model.clusters(block), model.n_clusters)
