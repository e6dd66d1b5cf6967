"""Choosing k for hierarchical methods, whose candidates are the cuts of one dendrogram."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bigclust.centroids.hierarchy.model import TreeModel
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.method import Model
from bigclust.core.random import Seed
from bigclust.scores.dispersion import Dispersion
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sweep import with_n_clusters


class TreeFamily(ModelFamily):
    """Scores all the cuts of a dendrogram for the cost of one."""

    spacing = 1
    wider_spacing = 1.02

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        return ["calinski_harabasz", "gap", "silhouette"], ["stability"]

    def refit(self, rows: Block, ks: Sequence[int], seed: Seed) -> Sequence[Model]:
        finest = with_n_clusters(self.method, ks[-1], levels=()).train(self.engine, self.in_memory(rows), seed)
        return cuts_of(finest, ks)

    def labels(self, models: Sequence[TreeModel], rows: Block) -> Iterator[Array]:
        leaves = models[0].leaves(rows)
        return (model.table(model.n_clusters)[leaves] for model in models)

    def dispersions(self, models: Sequence[TreeModel], blocks: Blocks | None = None) -> list[Dispersion]:
        """Measure the finest cut in one pass. Its clusters' statistics add up to those of the other cuts."""
        finest = models[-1]
        found = self.engine.fold(blocks or self.blocks, _dispersion, Dispersion.merge, finest, "Scoring candidates")
        leaves = np.unique(finest.tree.cut(finest.n_clusters), return_index=True)[1]
        return [found.pooled(model.tree.cut(model.n_clusters)[leaves], model.n_clusters) for model in models]

    def finish(self, k: int, candidate: TreeModel) -> tuple[Model, Columns]:
        return candidate, {}


def cuts_of(model: TreeModel, ks: Sequence[int]) -> list[TreeModel]:
    """Cut a model's tree into each number of clusters, or into all its leaves if it has fewer."""
    return [model.recut(min(k, model.tree.n_leaves)) for k in ks]


def _dispersion(model: TreeModel, block: Block) -> Dispersion:
    return Dispersion.of(model.metric.embed(block), model.clusters(block), model.n_clusters)
