"""Core distances, and the minimum spanning tree under the mutual reachability distance.

The mutual reachability distance of two points is the greatest of their core distances and their distance over `alpha`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.micro_clusters import MicroClusters
from bigclust.core.block import WEIGHT_ROUNDING, Array, Block, Matrix, stack
from bigclust.core.blocks import even_ranges
from bigclust.core.engine import Engine, collect
from bigclust.core.points import Points
from bigclust.core.summary import as_blocks
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import top_k
from bigclust.distances.precomputed import least_entries
from bigclust.graph.components import connected_components
from bigclust.graph.spanning_tree import spanning_tree

_MICRO_CLUSTERS_PER_TASK, _MOST_NEIGHBOURS = 1024, 2**20  # Both were simply chosen.


class Hierarchy(NamedTuple):
    tree: Dendrogram
    cores: Array


@dataclass(frozen=True)
class Reachability:
    min_samples: float
    alpha: float

    def of_micro_clusters(self, engine: Engine, micro: MicroClusters, metric: Metric) -> Hierarchy:
        """Link micro-clusters under a metric that is a function of the Euclidean distance."""
        pieces = as_blocks(Block(micro.means), -(-len(micro) // _MICRO_CLUSTERS_PER_TASK))
        squares = stack(collect(engine, pieces, _squared_core_distances, (micro, Points(micro.means), self._enough)))
        cores = metric.from_squares(squares)
        # Stretching the core distances orders the edges as shrinking the distances would.
        stretched = squares if self.alpha == 1 else metric.to_squares(cores * self.alpha)
        left, right, lengths = spanning_tree(micro.means, micro.spreads, stretched)
        tree = Dendrogram.from_edges(left, right, metric.from_squares(lengths) / self.alpha, micro.weights)
        return Hierarchy(tree, cores)

    def of_rows(self, distances_from: Callable[[slice], Array], weights: Array) -> Hierarchy:
        """Link rows by Prim's algorithm. `distances_from` gives the distances from some of them to all."""
        count = len(weights)
        strips = even_ranges(count, 1 + _MOST_NEIGHBOURS // count)
        cores = stack([self._cores(distances_from(slice(rows.start, rows.stop)), weights) for rows in strips])
        lengths, sources, outside = np.full(count, np.inf), np.zeros(count, np.intp), np.arange(1, count)
        order = [0]
        while len(outside):
            distances = distances_from(slice(order[-1], order[-1] + 1))[0, outside]
            reach = np.maximum(np.maximum(distances / self.alpha, cores[outside]), cores[order[-1]])
            closer = reach < lengths[outside]
            lengths[outside[closer]], sources[outside[closer]] = reach[closer], order[-1]
            order.append(outside[position := lengths[outside].argmin()])
            outside = np.delete(outside, position)
        joined = np.array(order[1:], np.intp)
        return Hierarchy(Dendrogram.from_edges(sources[joined], joined, lengths[joined], weights), cores)

    def of_graph(self, distances: Matrix, weights: Array) -> Hierarchy:
        """Link the nodes of a sparse matrix. Parts that no edge joins merge at an infinite height."""
        from scipy import sparse
        from scipy.sparse.csgraph import minimum_spanning_tree

        count, given = len(weights), distances.tocoo()
        nodes, is_edge = np.arange(count), given.row != given.col
        ends, lengths = np.array(given.coords, np.int64)[:, is_edge], given.data[is_edge]
        # An edge counts both ways, at the least length that it is given, and each node is at 0 from itself.
        ends, lengths = np.hstack([ends, ends[::-1], [nodes, nodes]]), np.r_[lengths, lengths, np.zeros(count)]
        order = np.argsort(lengths, kind="stable")
        order = order[np.unique((ends[0] * count + ends[1])[order], return_index=True)[1]]
        rows, columns, lengths = least_entries(sparse.coo_array((lengths[order], ends[:, order]), given.shape), count)
        totals = np.append(0, weights[columns].cumsum())
        is_enough = totals[1:] - totals[np.searchsorted(rows, rows)] >= self._enough
        cores = np.full(count, np.inf)
        np.minimum.at(cores, rows[is_enough], lengths[is_enough])

        reach = np.maximum(lengths / self.alpha, np.maximum(cores[rows], cores[columns]))
        heights, ranks = np.unique(reach, return_inverse=True)  # SciPy takes a length of 0 for no edge.
        forest = minimum_spanning_tree(sparse.csr_array((ranks + 1.0, (rows, columns)), given.shape)).tocoo()
        apart = np.unique(connected_components(count, forest.row, forest.col)[1], return_index=True)[1][1:]
        lengths = np.append(heights[forest.data.astype(np.intp) - 1], np.full(len(apart), np.inf))
        left, right = np.append(forest.row, np.zeros_like(apart)), np.append(forest.col, apart)
        return Hierarchy(Dendrogram.from_edges(left, right, lengths, weights), cores)

    @property
    def _enough(self) -> float:
        return self.min_samples * (1 - WEIGHT_ROUNDING)

    def _cores(self, distances: Array, weights: Array) -> Array:
        most = min(int(self.min_samples / weights.min()) + 1, len(weights))
        near = np.argpartition(distances, most - 1, axis=1)[:, :most]
        near = np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(axis=1), 1)
        last = np.minimum((weights[near].cumsum(axis=1) < self._enough).sum(axis=1), most - 1)
        rows = np.arange(len(near))
        return distances[rows, near[rows, last]].astype(np.float64)


def _squared_core_distances(state: tuple[MicroClusters, Points, float], piece: Block) -> Array:
    """Return the squared core distances of some micro-clusters.

    Each is the mean squared distance between its rows and those of the neighbour that brings the weight to
    `min_samples`.
    """
    micro, points, min_samples = state
    size, cores, pending = len(micro), np.empty(piece.n_rows), np.arange(piece.n_rows)
    k = int(min_samples / max(micro.weights.mean() / 2, micro.weights.min())) + 1
    while len(pending):
        k, unfinished = min(k, size), []
        for cut in even_ranges(len(pending), 1 + _MOST_NEIGHBOURS // k):
            rows = pending[cut.start : cut.stop]
            squares, nearest = top_k(piece.x[rows], points, k)
            n_too_light = (micro.weights[nearest].cumsum(axis=1) < min_samples).sum(axis=1)
            last = np.arange(len(rows)), np.minimum(n_too_light, k - 1)
            cores[rows] = squares[last] + micro.spreads[piece.start + rows] + micro.spreads[nearest[last]]
            unfinished.append(rows[(n_too_light == k) & (k < size)])
        pending, k = np.concatenate(unfinished), 4 * k
    return cores
