"""How far a summary's rows lie from their leaves, which limits how low its dendrogram can be cut."""

from typing import NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.model import distances_to
from bigclust.centroids.kmeans_tree import KMeansTree
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.distances.metrics import Metric, resolve


class LeafExtents(NamedTuple):
    """Distances from rows to their leaves. They are Euclidean if the metric is a function of that, so that they add."""

    radii: Array
    sums: Array
    """The weighted sum of each leaf's distances."""

    def merge(self, other: "LeafExtents") -> "LeafExtents":
        return LeafExtents(np.maximum(self.radii, other.radii), self.sums + other.sums)

    def highest_merge(self, linkage: str, metric: Metric, weights: Array) -> float:
        """Bound the height at which `linkage`, other than Ward's, could merge the rows of any one leaf."""
        # Of any two parts of a leaf, one is on average no farther from the centre than the whole leaf is.
        bound = (self.radii + (self.sums / weights if linkage in ("average", "centroid") else self.radii)).max()
        return float(metric.from_squares(bound**2) if metric.euclidean else bound)


def measure_extents(engine: Engine, embedded: Blocks, router: KMeansTree, leaves: Block, metric: Metric) -> LeafExtents:
    """Measure the leaves in one pass."""
    state = router, leaves, resolve("euclidean") if metric.euclidean else metric
    return engine.fold(embedded, _extents, LeafExtents.merge, state, "Measuring the leaves")


def _extents(state: tuple[KMeansTree, Block, Metric], block: Block) -> LeafExtents:
    router, leaves, metric = state
    labels = router.route(block)
    distances = np.nan_to_num(distances_to(metric, block, leaves, labels)) * (block.mass() > 0)
    radii = np.zeros(leaves.n_rows + 1)
    np.maximum.at(radii, labels + 1, distances)
    return LeafExtents(radii[1:], np.bincount(labels + 1, block.weighted(distances), len(radii))[1:])
