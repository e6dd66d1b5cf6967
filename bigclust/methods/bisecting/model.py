"""A fitted bisecting k-means model, and the binary tree that routes its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.centroids.hierarchy.model import TreeModel
from bigclust.centroids.kmeans_tree import KMeansTree
from bigclust.centroids.model import KMeansModel
from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.method import Remedies
from bigclust.core.rules import NearestCentre
from bigclust.core.stored import stored
from bigclust.methods.bisecting.kernels import descend
from bigclust.simd.jit import frozen


@stored("binary-router")
@dataclass(frozen=True)
class BinaryKMeansTree(KMeansTree):
    """A k-means tree in which node i has the centres 2i and 2i + 1."""

    def _descend(self, block: Block) -> Array:
        if is_sparse(block.x):
            return super()._descend(block)
        leaves = np.full(block.n_rows, -1, np.int32)
        descend(frozen(block.x), block.valued(), frozen(self.centres), frozen(self.targets), leaves)
        return leaves


@stored("bisecting")
@dataclass(frozen=True)
class BisectingModel(TreeModel):
    """A hierarchy of splits, with the statistics of the passes that fitted it."""

    n_iter: int = 0
    converged: bool = True
    savings: tuple[float, ...] = ()
    """The inertia that the leaves saved after each pass, compared with a single cluster."""

    _for_finer_cuts = "Fit again with a larger n_clusters, or with levels."

    measures_from_centres = True

    def distances(self, block: Block) -> Array:
        """Return the distance from each row to each cluster's mean."""
        return KMeansModel.from_centres(self.centres).distances(block)

    def labelling_rule(self) -> NearestCentre:
        return super().labelling_rule()  # An inherited rule is not exported, so this confirms that it still holds.

    def facts(self) -> dict[str, Any]:
        steps = {"the inertia that the leaves save": list(self.savings)}
        return {**super().facts(), "n_iter": self.n_iter, "converged": self.converged, "convergence": steps}

    def remedies(self) -> Remedies:
        return Remedies()

    def _cut_parameters(self, height: float | None) -> dict[str, Any]:
        return {"n_clusters": self.count}
