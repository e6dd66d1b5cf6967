"""Turns the eigenvectors of a graph into its clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.kmeans import fit_kmeans
from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.points import Points, unit_rows
from bigclust.core.random import Seed
from bigclust.core.rows import as_blocks
from bigclust.core.sums import Sums
from bigclust.graph.coarsening import greedy_groups, heavy_edge_groups
from bigclust.graph.local_moves import refine_cut
from bigclust.graph.weighted import WeightedGraph, heaviest_first, renumbered
from bigclust.methods.spectral.eigengap import best_k
from bigclust.methods.spectral.laplacian import Spectrum, laplacian_spectrum
from bigclust.methods.spectral.rounding import K_MEANS, round_embedding

_DENSE_NODES = 2048  # Chosen to keep the dense eigensolver's time to about a second or less.
_ROUNDING = 1e-14
# The rest were tuned on the quality benchmarks.
_RESTARTS = 4
_DIFFUSION = 0.75  # The diffusion time, in units of the inverse of the k-th eigenvalue.
_MOST_SPARE_PIECES = 64
# A cut that is only somewhat cheaper has often just traded a large cluster for a small one.
_CLEARLY_LESS, _BALANCE = 0.85, 3


class GraphCut(NamedTuple):
    labels: Array
    """Each node's cluster. Clusters are numbered from the heaviest down."""
    eigenvalues: Array
    vectors: Array
    """The eigenvectors, with one column for each cluster."""


@dataclass(frozen=True)
class GraphPartitioner:
    """The settings with which the graph of any affinity is clustered."""

    engine: Engine
    ks: range
    """The numbers of clusters among which the eigengap chooses."""
    fewest_eigenvalues: int
    n_init: int | str
    normalised: bool
    seed: Seed
    assign_labels: Any = "kmeans"
    n_eigenvectors: int | None = None
    """If it is given, k-means on this many eigenvectors gives the clusters."""

    @property
    def n_eigenvalues(self) -> int:
        """The number of eigenvalues to compute."""
        return max(_piece_counts(self.ks[-1])[-1], self.fewest_eigenvalues, self.n_eigenvectors or 0)

    def choose_k(self, eigenvalues: Array) -> int:
        """Return the number of clusters, by the eigengap if there is a choice."""
        return min(best_k(eigenvalues, self.ks), len(eigenvalues))

    def centres(self, vectors: Array, weights: Array, count: int) -> Array:
        """Run k-means on the normalised rows of the embedding (Ng, Jordan and Weiss 2001), and return its centres."""
        if self.assign_labels in K_MEANS:
            centres = self._k_means(vectors, weights, count, _RESTARTS if self.n_init == "auto" else self.n_init)
        else:
            nodes, labels = Block(directions(vectors), weights), self._rounded(vectors, weights)
            centres = Sums.of(nodes, labels, count).means(nodes.x[:count])
        return centres[heaviest_first(Points(centres).nearest(Block(directions(vectors)))[0], weights, count)]

    def cut(self, graph: WeightedGraph, *variants: WeightedGraph) -> GraphCut:
        """Cluster a graph. Any `variants` weigh the same nodes' edges otherwise, and have an equal say in the labels.

        A large one is coarsened first, and its cut is refined at each level on the way back (Dhillon, Guan and Kulis
        2007).
        """
        if len(graph) > (most := most_dense_nodes(self.ks[-1])):
            groups = heavy_edge_groups(graph, most // 2, self.seed.child("pairs", len(graph)).generator())
            labels, values, vectors = self.cut(*(each.contract(groups) for each in (graph, *variants)))
            labels, vectors = refine_cut(variants[-1] if variants else graph, labels[groups]), vectors[groups]
        else:
            values, vectors = spectrum = laplacian_spectrum(graph, self.n_eigenvalues)
            count = self.choose_k(values)
            vectors = np.ascontiguousarray(vectors[:, :count])
            if self.n_eigenvectors:
                own = spectrum.vectors[:, : self.n_eigenvectors]
                labels = _nearest(own, self.centres(own, graph.node_weights, count))
            elif self.assign_labels in K_MEANS:
                candidates = self._candidates(graph, spectrum, count)
                for each in variants:
                    candidates += self._candidates(each, laplacian_spectrum(each, _piece_counts(count)[-1]), count)
                labels = _cheapest(candidates, [graph, *variants])
            else:
                labels = self._rounded(vectors, graph.node_weights)
        order = heaviest_first(labels, graph.node_weights, labels.max() + 1)
        return GraphCut(np.argsort(order).astype(np.int32)[labels], values, vectors)

    def _rounded(self, vectors: Array, weights: Array) -> Array:
        labels = round_embedding(vectors, weights, self.assign_labels)
        if (found := labels.max() + 1) != vectors.shape[1]:
            raise InputError(f"assign_labels gave {found} clusters, and not {vectors.shape[1]}. Try 'kmeans'.")
        return labels

    def _candidates(self, graph: WeightedGraph, spectrum: Spectrum, count: int) -> list[Array]:
        """Return the labels of k-means on the diffusion map (Coifman and Lafon 2006), and of merging small pieces."""
        values, vectors = (part[..., : _piece_counts(count)[-1]] for part in spectrum)
        # After a clear eigengap, this keeps `count` vectors. Without one their order is arbitrary, so more take part.
        diffused = vectors * np.exp(-_DIFFUSION * values / (values[count - 1] + _ROUNDING))
        candidates = [_nearest(diffused, self.centres(diffused, graph.node_weights, count))]
        # Eigenvectors that vary along a long shape can have smaller eigenvalues than the one that shows the best cut.
        # Splitting the graph by more eigenvectors, and merging the pieces again, can still find that cut.
        for n_pieces in _piece_counts(count):
            more = vectors[:, :n_pieces]
            pieces = _nearest(more, self._k_means(more, graph.node_weights, more.shape[1], 1))
            candidates.append(greedy_groups(graph.contract(pieces), count)[pieces])
        return [refine_cut(graph, labels) for labels in candidates]

    def _k_means(self, vectors: Array, weights: Array, count: int, n_init: int | str) -> Array:
        init = Initialisation("k-means++", n_init, refine=False)
        return fit_kmeans(self.engine, as_blocks(Block(directions(vectors), weights)), count, self.seed, init).centres


def most_dense_nodes(n_clusters: int) -> int:
    """Return the size of the largest graph that is solved without coarsening."""
    return max(_DENSE_NODES, 4 * n_clusters)


def directions(vectors: Array) -> Array:
    """Normalise each row of an embedding to unit length."""
    return unit_rows(np.ascontiguousarray(vectors))


def _cheapest(candidates: Sequence[Array], graphs: Sequence[WeightedGraph]) -> Array:
    """Return the first candidate, unless another has a clearly lower cost.

    The cost is the geometric mean of its cut in each graph, discounted by the entropy of its clusters' shares.
    """

    def cost(labels: Array) -> float:
        shares = np.bincount(labels, graphs[-1].node_weights) / graphs[-1].node_weights.sum()
        cut = np.prod([graph.cut_cost(labels) ** (1 / len(graphs)) for graph in graphs])
        return float(cut * np.prod(shares**shares) ** _BALANCE)

    first, *others = candidates
    best = min(others, key=cost)
    return best if cost(best) < _CLEARLY_LESS * cost(first) else first


def _nearest(vectors: Array, centres: Array) -> Array:
    return renumbered(Points(centres).nearest(Block(directions(vectors)))[0])


def _piece_counts(n_clusters: int) -> tuple[int, int]:
    """Return the two numbers of pieces into which the graph is split before merging."""
    spare = min(2 * n_clusters + 8, _MOST_SPARE_PIECES)
    return n_clusters + spare // 2 - 2, n_clusters + spare
