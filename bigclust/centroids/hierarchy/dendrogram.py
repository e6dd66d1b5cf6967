"""The dendrogram: a SciPy linkage matrix, with the weight of the rows under each node.

    tree = Dendrogram.from_edges(left, right, lengths, weights)  # A minimum spanning tree gives single linkage.
    tree.cut(8)                                                  # Each leaf's cluster.
    tree.cut(tree.count_at(0.5))                                 # The same, by height.

Nodes are numbered as in SciPy: the n leaves come first, and row i of the matrix is node n + i.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError, check_count, check_number
from bigclust.core.stored import stored
from bigclust.simd.disjoint_sets import number_merges


@stored("tree")
@dataclass(frozen=True)
class Dendrogram:
    """A binary tree of merges over weighted leaves."""

    matrix: Array
    """A row for each merge: its two nodes, its height, and the number of leaves under it."""
    weights: Array
    """The weight of the rows under each of the 2n - 1 nodes."""
    prototypes: Array | None = None
    """In minimax linkage, the leaf at the centre of each node."""

    @staticmethod
    def from_edges(left: Array, right: Array, lengths: Array, weights: Array | None = None) -> "Dendrogram":
        """Build it from the n - 1 edges of a spanning tree over the leaves. Ties are merged in the order given."""
        order = np.argsort(lengths, kind="stable")
        return Dendrogram.from_merges(left[order], right[order], lengths[order], weights)

    @staticmethod
    def from_merges(left: Array, right: Array, heights: Array, weights: Array | None = None) -> "Dendrogram":
        """Build it from merges in the order in which they are made. Each names any one leaf of either side."""
        n_leaves = len(heights) + 1
        ends = np.array([left, right], np.int64)
        matrix, node_weights = np.empty((n_leaves - 1, 4)), np.empty(2 * n_leaves - 1)
        matrix[:, 2], node_weights[:n_leaves] = heights, 1 if weights is None else weights
        if ((ends < 0) | (ends >= n_leaves)).any() or not number_merges(*ends, matrix, node_weights):
            raise ValueError(f"The edges are not a spanning tree of {n_leaves} leaves.")
        return Dendrogram(matrix, node_weights)

    @property
    def n_leaves(self) -> int:
        return len(self.matrix) + 1

    @property
    def children(self) -> Array:
        """The two nodes of each merge, as integers."""
        return self.matrix[:, :2].astype(np.intp)

    @property
    def heights(self) -> Array:
        """The height of every node, which is 0 for a leaf."""
        return np.concatenate([np.zeros(self.n_leaves), self.matrix[:, 2]])

    def count_at(self, height: float) -> int:
        """Count the clusters that are left if merging stops at the first merge at or above `height`."""
        check_number("The height of a cut", height)
        return self.n_leaves - int(np.searchsorted(np.maximum.accumulate(self.matrix[:, 2]), height))

    def cut(self, n_clusters: int) -> Array:
        """Return each leaf's cluster as int32, with the heaviest cluster first.

        The last merges are undone whatever their heights, so ties and inversions cannot change the count.
        """
        nodes, roots = self.nodes(n_clusters), self._roots(n_clusters)
        numbers = np.empty(len(self.weights), np.int32)
        numbers[nodes] = np.arange(n_clusters)
        return numbers[roots]

    def nodes(self, n_clusters: int) -> Array:
        """Return the node of each cluster of `cut(n_clusters)`."""
        nodes, first_leaves = np.unique(self._roots(n_clusters), return_index=True)
        return nodes[np.lexsort((first_leaves, -self.weights[nodes]))]

    def cophenetic(self) -> Array:
        """Return the height at which each pair of leaves is merged, in the order of SciPy's `pdist`."""
        from scipy.cluster.hierarchy import cophenet

        return cophenet(self.matrix) if len(self.matrix) else np.empty(0)

    def newick(self, names: Sequence[object] | None = None) -> str:
        """Return the tree in Newick format. Leaves are numbered unless named, and weights are NHX comments."""
        if names is not None and len(names) != self.n_leaves:
            raise InputError(f"There are {len(names):,} names for {self.n_leaves:,} leaves.")
        n_leaves, children, heights = self.n_leaves, self.children.tolist(), self.heights.tolist()
        # A chain of merges can be deeper than Python's recursion limit, so nodes and finished text go on a stack.
        pieces: list[str] = []
        pending: list[int | str] = [";", self._nhx_comment(2 * n_leaves - 2), 2 * n_leaves - 2]
        while pending:
            node = pending.pop()
            if isinstance(node, str):
                pieces.append(node)
            elif node < n_leaves:
                pieces.append(str(node) if names is None else _quoted(str(names[node])))
            else:
                pieces.append("(")
                for child, ending in zip(reversed(children[node - n_leaves]), "),", strict=True):
                    pending += [f":{heights[node] - heights[child]!r}{self._nhx_comment(child)}{ending}", child]
        return "".join(pieces)

    def _nhx_comment(self, node: int) -> str:
        return f"[&&NHX:weight={self.weights[node]:.15g}]"

    def _roots(self, n_clusters: int) -> Array:
        """Return the highest node over each leaf once the last `n_clusters - 1` merges are undone."""
        check_count("n_clusters", n_clusters)
        if n_clusters > self.n_leaves:
            raise InputError(f"A tree of {self.n_leaves:,} leaves cannot be cut into {n_clusters:,} clusters.")
        n_merges = self.n_leaves - int(n_clusters)
        roots = np.arange(self.n_leaves + n_merges)
        roots[self.children[:n_merges]] = roots[self.n_leaves :, None].copy()
        for _ in range(n_merges.bit_length()):  # Each round doubles how far a node looks up.
            roots = roots[roots]
        return roots[: self.n_leaves]


def _quoted(name: str) -> str:
    return name if name.isalnum() else "'" + name.replace("'", "''") + "'"
