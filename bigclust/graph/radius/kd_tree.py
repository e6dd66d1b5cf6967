"""The radius search with one KD-tree for each partition, which suits rows of few columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, Matrix
from bigclust.core.stored import stored
from bigclust.distances.metrics import Metric
from bigclust.graph.radius import kd_tree_kernels
from bigclust.graph.radius.search import Index, MetricSearch
from bigclust.simd import kdtree

_NORMS: dict[Any, int] = {"manhattan": 1, "chebyshev": 0}


def suits_kd_tree(metric: Metric) -> bool:
    """Return whether a KD-tree can search under this metric."""
    return metric.euclidean or metric.name in _NORMS


@stored("dbscan-trees")
@dataclass(frozen=True)
class KDTreeSearch(MetricSearch):
    @property
    def norm(self) -> int:
        """The form of the reduced distance, as `simd.kdtree` numbers them."""
        return 2 if self.metric.euclidean else _NORMS[self.metric.name]

    def queries(self, block: Block) -> Array:
        return np.array(self.metric.embed(block).x.T, np.float64, order="C")

    def queries_among(self, index: kdtree.KDTree, kept: Array) -> Array:
        return index.columns.compress(kept, axis=1)

    def index(self, x: Matrix, rows: Array) -> tuple[kdtree.KDTree, Array]:
        return kdtree.build(self._embedded(x, rows).x)

    def subset(self, index: kdtree.KDTree, kept: Array) -> kdtree.KDTree:
        return kdtree.prune(index, kept)

    def box(self, index: kdtree.KDTree) -> Array:
        margin = self.limit ** (1 / max(self.norm, 1)) * (1 + 1e-9)
        return np.nextafter(index.boxes[0] + [[-margin], [margin]], [[-np.inf], [np.inf]])

    def may_reach(self, queries: Array, box: Array) -> bool:
        return not ((queries < box[0, :, None]) | (queries > box[1, :, None])).any(axis=0).all()

    def add_weights(self, index: Index, totals: Array, other: Index, weights: Array, enough: float) -> None:
        kd_tree_kernels.add_weights(index, totals, other, weights, self.norm, self.limit, enough)

    def link(self, index: Index, members: Array, other: Index, others: Array, parents: Array) -> None:
        kd_tree_kernels.link(index, members, other, others, index is other, parents, self.norm, self.limit)

    def nearest(self, index: Index, ranks: Array, queries: Array, reduced: Array) -> Array:
        found = np.empty(len(reduced), np.int64)
        kd_tree_kernels.nearest(index, ranks, queries, self.norm, reduced, found)
        return found
