"""An undirected graph with weighted edges and nodes, and helpers that build sparse matrices for one."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bigclust.core.block import Array, Matrix
from bigclust.simd.jit import kernel


@dataclass(frozen=True)
class WeightedGraph:
    adjacency: Matrix
    """The weights of the edges, as a symmetric CSR array with an empty diagonal."""
    node_weights: Array

    @staticmethod
    def of(affinity: Matrix, node_weights: Array | None = None) -> "WeightedGraph":
        """Build a graph from a symmetric matrix. The node weights default to the degrees, self-loops included."""
        matrix = sparse.csr_array(affinity)
        node_weights = matrix.sum(axis=1) if node_weights is None else node_weights
        return WeightedGraph(matrix - sparse.diags_array(matrix.diagonal()), node_weights)

    @staticmethod
    def of_neighbours(neighbours: Array, row_weights: Array | None = None) -> "WeightedGraph":
        """Link each row to the rows that it lists in `neighbours`, where -1 is none.

        Two rows that list each other are linked twice as strongly. A link is multiplied by the weights of both rows.
        """
        count = len(neighbours)
        is_link = (neighbours >= 0) & (neighbours != np.arange(count)[:, None])
        strengths = is_link.astype(np.float32)
        if row_weights is not None:
            relative = row_weights / row_weights.mean()
            strengths *= relative[:, None] * relative[neighbours]
        listed = neighbour_matrix(strengths, np.maximum(neighbours, 0), count)
        adjacency = listed + listed.T
        return WeightedGraph(adjacency, adjacency.sum(axis=1, dtype=np.float64))

    def __len__(self) -> int:
        return len(self.node_weights)

    def degrees(self) -> Array:
        """Return the total weight of each node's edges to other nodes."""
        return self.adjacency.sum(axis=1)

    def contract(self, groups: Array) -> "WeightedGraph":
        """Return the graph with one node for each group. Groups are numbered from 0, and none may be empty."""
        groups, count = groups.astype(np.int32, copy=False), int(groups.max()) + 1
        starts, neighbours, weights = _contract(*self.arrays()[:3], groups, np.argsort(groups, kind="stable"), count)
        starts = starts.astype(np.int32 if len(weights) < 2**31 else np.int64)
        adjacency = sparse.csr_array((weights, neighbours, starts), (count, count))
        return WeightedGraph(adjacency, np.bincount(groups, self.node_weights))

    def cut_cost(self, labels: Array) -> float:
        """Return the sum, over the clusters, of the weight of the edges that leave one over the weight of its nodes.

        If the node weights are degrees, this is the normalised cut (Shi and Malik 2000). If they are counts of rows, it
        is the ratio cut.
        """
        clusters = self.contract(labels)
        return float(clusters.degrees() @ (1 / clusters.node_weights))

    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """Return the CSR row starts, neighbours and edge weights, then the node weights, for compiled loops."""
        return *csr_arrays(self.adjacency), self.node_weights


def csr_arrays(x: Matrix) -> tuple[Array, Array, Array]:
    """Return the row starts, columns and values of a CSR array, in the types that compiled loops take."""
    return x.indptr.astype(np.int64), x.indices.astype(np.int32, copy=False), x.data


def neighbour_matrix(values: Array, neighbours: Array, width: int) -> Matrix:
    """Return the CSR array of `width` columns in which row i has `values[i]` in the columns `neighbours[i]`."""
    starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return sparse.csr_array((values.ravel(), neighbours.astype(np.int32).ravel(), starts), (len(values), width))


def one_hot(labels: Array, count: int) -> Matrix:
    """Return the one-hot encoding of labels below `count`, as a CSR array."""
    return neighbour_matrix(np.ones((len(labels), 1)), labels[:, None], count)


def renumbered(labels: Array) -> Array:
    """Renumber labels, none of them negative, consecutively from 0, keeping their order."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def heaviest_first(labels: Array, weights: Array, count: int) -> Array:
    """Order the clusters by weight, so that their numbers do not depend on which of several equal restarts won."""
    firsts = np.full(count, len(labels))
    np.minimum.at(firsts, labels, np.arange(len(labels)))
    return np.lexsort((firsts, -np.round(np.bincount(labels, weights, count) / weights.sum(), 9)))


@kernel
def _contract(
    starts: Array, neighbours: Array, edge_weights: Array, groups: Array, order: Array, count: int
) -> tuple[Array, Array, Array]:
    """Return the CSR row starts, neighbours and weights of the edges between groups. `order` sorts nodes by group."""
    new_starts, totals, size = np.zeros(count + 1, np.int64), np.zeros(count), 0
    # There is room for every edge, but only the pages that are written take memory.
    new_neighbours, new_weights = np.empty(len(neighbours) + 1, np.int32), np.empty_like(edge_weights)
    position = 0
    for group in range(count):
        while position < len(order) and groups[order[position]] == group:
            for edge in range(starts[order[position]], starts[order[position] + 1]):
                new_neighbours[size] = other = groups[neighbours[edge]]
                size += (other != group) & (totals[other] == 0) & (edge_weights[edge] > 0)
                totals[other] += edge_weights[edge]
            position += 1
        for edge in range(new_starts[group], size):
            new_weights[edge], totals[new_neighbours[edge]] = totals[new_neighbours[edge]], 0
        new_starts[group + 1], totals[group] = size, 0
    return new_starts, new_neighbours[:size], new_weights[:size]
