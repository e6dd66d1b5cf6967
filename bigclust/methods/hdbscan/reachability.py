"""Core distances, and the minimum spanning tree under the mutual reachability distance.

The mutual reachability distance of two points is the greatest of their core distances and their distance over `alpha`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.centroids.hierarchy.dendrogram import Dendrogram
from bigclust.centroids.micro_clusters import MicroClusters
from bigclust.core.block import WEIGHT_ROUNDING, Array, Block, Matrix, stack
from bigclust.core.blocks import even_ranges
from bigclust.core.engine import Engine, collect
from bigclust.core.points import Points
from bigclust.core.rows import as_blocks
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import Neighbours, top_k
from bigclust.distances.precomputed import least_entries
from bigclust.graph.components import Edges, connected_components, spanning_forest
from bigclust.graph.spanning_tree import spanning_tree

# These are heuristics.
_POINTS_PER_TASK, _MOST_TASKS, _MOST_NEIGHBOURS = 1024, 64, 2**18
GROWTH = 4
"""A point whose neighbours weigh less than `min_samples` is searched again for this many times as many."""

Search = Callable[[Array, int], Neighbours]
"""Finds the k nearest of all the points to those at some positions."""


class Hierarchy(NamedTuple):
    tree: Dendrogram
    cores: Array

    @staticmethod
    def of(edges: Edges, cores: Array, weights: Array) -> "Hierarchy":
        return Hierarchy(Dendrogram.from_edges(*edges, weights), cores)


@dataclass(frozen=True)
class Reachability:
    min_samples: float
    alpha: float

    def of_micro_clusters(self, engine: Engine, micro: MicroClusters, metric: Metric) -> Hierarchy:
        """Link micro-clusters under a metric that is a function of the Euclidean distance.

        A squared core distance is the mean squared distance between the rows of one and those of its core neighbour.
        """
        squares, nearest = self.core_neighbours(engine, partial(_top_k, Points(micro.means)), micro.weights)
        squares = squares + micro.spreads + micro.spreads[nearest]
        left, right, lengths = spanning_tree(micro.means, micro.spreads, self.stretched(squares, metric))
        edges = Edges(left, right, metric.from_squares(lengths) / self.alpha)
        return Hierarchy.of(edges, metric.from_squares(squares), micro.weights)

    def core_neighbours(self, engine: Engine, search: Search, weights: Array) -> Neighbours:
        """Find, for each point, the neighbour that brings the weight to `min_samples`, or else the farthest."""
        n_tasks = min(-(-len(weights) // _POINTS_PER_TASK), _MOST_TASKS)
        pieces = as_blocks(Block(weights[:, None]), n_tasks)
        found = collect(engine, pieces, self._core_neighbours, (search, weights, self.usual_count(weights)))
        return Neighbours(*map(np.concatenate, zip(*found, strict=True)))

    def usual_count(self, weights: Array) -> int:
        """Return how many points, as a rule, weigh at least `min_samples`."""
        return math.ceil(self._enough / max(weights.mean() / 2, weights.min()))

    def core_ranks(self, weights: Array) -> Array:
        """Return the place in each row of `weights` at which their sum reaches `min_samples`, or -1."""
        n_too_light = (weights.cumsum(axis=1) < self._enough).sum(axis=1)
        return np.where(n_too_light < weights.shape[1], n_too_light, -1)

    def stretched(self, cores: Array, metric: Metric) -> Array:
        """Stretch reduced core distances by `alpha`, which orders the edges as shrinking the distances would."""
        if self.alpha == 1:
            return cores
        return metric.to_squares(metric.from_squares(cores) * self.alpha) if metric.euclidean else cores * self.alpha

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
        return Hierarchy.of(Edges(sources[joined], joined, lengths[joined]), cores, weights)

    def of_graph(self, distances: Matrix, weights: Array) -> Hierarchy:
        """Link the nodes of a sparse matrix. Parts that no edge joins merge at an infinite height."""
        from scipy import sparse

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
        edges = Edges(rows, columns, reach).at(np.argsort(reach, kind="stable"))
        forest = edges.at(spanning_forest(count, edges.sources, edges.targets))
        apart = np.unique(connected_components(count, *forest[:2])[1], return_index=True)[1][1:]
        gaps = Edges(np.zeros_like(apart), apart, np.full(len(apart), np.inf))
        return Hierarchy.of(Edges.joined([forest, gaps]), cores, weights)

    @property
    def _enough(self) -> float:
        return self.min_samples * (1 - WEIGHT_ROUNDING)

    def _cores(self, distances: Array, weights: Array) -> Array:
        most = min(int(self.min_samples / weights.min()) + 1, len(weights))
        near = np.argpartition(distances, most - 1, axis=1)[:, :most]
        near = np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(axis=1), 1)
        rows = np.arange(len(near))
        return distances[rows, near[rows, self.core_ranks(weights[near])]].astype(np.float64)

    def _core_neighbours(self, state: tuple[Search, Array, int], piece: Block) -> Neighbours:
        (search, weights, k), pending = state, np.arange(piece.n_rows)
        found = Neighbours(np.empty(piece.n_rows), np.empty(piece.n_rows, np.int32))
        while len(pending):
            k, unfinished = min(k, len(weights)), []
            for cut in even_ranges(len(pending), 1 + _MOST_NEIGHBOURS // k):
                rows = pending[cut.start : cut.stop]
                distances, nearest = search(piece.start + rows, k)
                last = np.arange(len(rows)), self.core_ranks(weights[nearest])
                found.distances[rows], found.indices[rows] = distances[last], nearest[last]
                unfinished.append(rows[(last[1] < 0) & (k < len(weights))])
            pending, k = np.concatenate(unfinished), GROWTH * k
        return found


def _top_k(points: Points, positions: Array, k: int) -> Neighbours:
    return top_k(points.values[positions], points, k)
