"""Choosing k for kernel k-means."""

from functools import cached_property
from typing import Any

import numpy as np

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.rows import as_blocks
from bigclust.core.summary import sample
from bigclust.selection.kmeans_family import KMeansProxyFamily
from bigclust.selection.sweep import with_n_clusters

_ROWS_WITH_FEATURES = 2**12  # A heuristic sample size.


class KernelFamily(KMeansProxyFamily):
    """Runs k-means on the Nyström features of a sample, in which the clusters are compact."""

    @classmethod
    def criteria(cls, method: Any) -> tuple[list[str], list[str]]:
        """The gap statistic is left out: the features lie on a thin surface, so they always beat uniform noise."""
        return ["calinski_harabasz", "silhouette", "stability"], []

    @property
    def possible_ks(self) -> range:
        return super().possible_ks[: min(self.blocks.width, self.blocks.profile.n_usable // 3)]

    @cached_property
    def blocks(self) -> Blocks:
        rows = sample(self.engine, self.input_blocks, _ROWS_WITH_FEATURES, self.seed.child("features"))
        model: Any = with_n_clusters(self.method, 2).train(self.engine, as_blocks(rows), self.seed)
        features = model.locate(model.measure(rows)[0])
        return as_blocks(Block(np.ascontiguousarray(features, np.float32), rows.weights))
