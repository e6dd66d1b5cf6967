"""An undirected graph with weighted edges and nodes, and helpers that build sparse matrices for one."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bigclust.core.block import Array, Matrix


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

    def __len__(self) -> int:
        return len(self.node_weights)

    def degrees(self) -> Array:
        """Return the total weight of each node's edges to other nodes."""
        return self.adjacency.sum(axis=1)

    def contract(self, groups: Array) -> "WeightedGraph":
        """Return the graph with one node for each group. Groups are numbered from 0, and none may be empty."""
        members = one_hot(groups, groups.max() + 1)
        return WeightedGraph.of(members.T @ (self.adjacency @ members), np.bincount(groups, self.node_weights))

    def cut_cost(self, labels: Array) -> float:
        """Return the sum, over the clusters, of the weight of the edges that leave one over the weight of its nodes.

        If the node weights are degrees, this is the normalised cut (Shi and Malik 2000). If they are counts of rows, it
        is the ratio cut.
        """
        clusters = self.contract(labels)
        return float(clusters.degrees() @ (1 / clusters.node_weights))

    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """Return the CSR row starts, neighbours and edge weights, then the node weights, for compiled loops."""
        edges = self.adjacency
        return edges.indptr.astype(np.int64), edges.indices.astype(np.int32, copy=False), edges.data, self.node_weights


def neighbour_matrix(values: Array, neighbours: Array, width: int) -> Matrix:
    """Return the CSR array of `width` columns in which row i has `values[i]` in the columns `neighbours[i]`."""
    starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return sparse.csr_array((values.ravel(), neighbours.astype(np.int32).ravel(), starts), (len(values), width))


def one_hot(labels: Array, count: int) -> Matrix:
    """Return the one-hot encoding of labels below `count`, as a CSR array."""
    return neighbour_matrix(np.ones((len(labels), 1)), labels[:, None], count)


def renumbered(labels: Array) -> Array:
    """Renumber labels consecutively from 0, keeping their order."""
    return np.unique(labels, return_inverse=True)[1]
