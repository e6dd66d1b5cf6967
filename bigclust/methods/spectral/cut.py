"""From a graph's eigenvectors to its clusters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigclust.centroids.initialisation import Initialisation
from bigclust.centroids.kmeans import fit_kmeans
from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine
from bigclust.core.points import Points, unit_rows
from bigclust.core.random import Seed
from bigclust.core.summary import as_blocks
from bigclust.graph.weighted import Graph, Spectrum, renumbered
from bigclust.methods.spectral.eigengap import best_k

_DENSE_NODES = 2048
_RESTARTS = 4
_DIFFUSION = 0.75
_ROUNDING = 1e-14
_MOST_SPARE_PIECES = 64
_CLEARLY_LESS = 0.5  # A cut that is only somewhat cheaper has usually just traded a large cluster for a small one.


class Cut(NamedTuple):
    labels: Array
    """The heaviest cluster is 0."""
    eigenvalues: Array
    vectors: Array
    """One column for each cluster."""


@dataclass(frozen=True)
class Cutter:
    engine: Engine
    ks: range
    """The numbers of clusters among which the eigengap chooses."""
    fewest_eigenvalues: int
    n_init: int | str
    normalised: bool
    seed: Seed

    @property
    def n_eigenvalues(self) -> int:
        return max(_piece_counts(self.ks[-1])[-1], self.fewest_eigenvalues)

    def count(self, eigenvalues: Array) -> int:
        return min(best_k(eigenvalues, self.ks), len(eigenvalues))

    def centres(self, vectors: Array, masses: Array, count: int) -> Array:
        """k-means on the directions of the nodes' embedding (Ng, Jordan and Weiss 2001)."""
        centres = self._k_means(vectors, masses, count, _RESTARTS if self.n_init == "auto" else self.n_init)
        return centres[_heaviest_first(Points(centres).nearest(Block(directions(vectors)))[0], masses, count)]

    def cut(self, graph: Graph) -> Cut:
        """A large graph is contracted first, and its cut polished on the way back (Dhillon, Guan and Kulis 2007)."""
        if len(graph) > (most := dense_nodes(self.ks[-1])):
            groups = graph.paired(most // 2, self.seed.child("pairs", len(graph)).generator())
            labels, values, vectors = self.cut(graph.contracted(groups))
            labels, vectors = graph.polished(labels[groups]), vectors[groups]
        else:
            values, vectors = spectrum = graph.spectrum(self.n_eigenvalues)
            count = self.count(values)
            labels, vectors = self._round(graph, spectrum, count), np.ascontiguousarray(vectors[:, :count])
        order = _heaviest_first(labels, graph.masses, labels.max() + 1)
        return Cut(np.argsort(order).astype(np.int32)[labels], values, vectors)

    def _round(self, graph: Graph, spectrum: Spectrum, count: int) -> Array:
        """k-means on the diffusion map (Coifman and Lafon 2006), unless merging smaller pieces cuts far less."""
        values, vectors = (part[..., : _piece_counts(count)[-1]] for part in spectrum)
        # After a clear gap this keeps `count` vectors. Without one, chance decides which are the first, so more count.
        diffused = vectors * np.exp(-_DIFFUSION * values / (values[count - 1] + _ROUNDING))
        candidates = [_nearest(diffused, self.centres(diffused, graph.masses, count))]
        # The eigenvalue of a wave along a ring falls with the square of its length, and the cost of cutting it only
        # with the length. So the least eigenvectors can miss a cheaper cut, which more of them still show.
        for n_pieces in _piece_counts(count):
            more = vectors[:, :n_pieces]
            pieces = _nearest(more, self._k_means(more, graph.masses, more.shape[1], 1))
            candidates.append(graph.contracted(pieces).merged(count)[pieces])
        plain, *others = map(graph.polished, candidates)
        cheapest = min(others, key=graph.cost)
        return cheapest if graph.cost(cheapest) < _CLEARLY_LESS * graph.cost(plain) else plain

    def _k_means(self, vectors: Array, masses: Array, count: int, n_init: int | str) -> Array:
        init = Initialisation("k-means++", n_init, refine=False)
        return fit_kmeans(self.engine, as_blocks(Block(directions(vectors), masses)), count, self.seed, init).centres


def dense_nodes(n_clusters: int) -> int:
    """The largest graph that is solved as it stands."""
    return max(_DENSE_NODES, 4 * n_clusters)


def directions(vectors: Array) -> Array:
    return unit_rows(np.ascontiguousarray(vectors))


def _nearest(vectors: Array, centres: Array) -> Array:
    return renumbered(Points(centres).nearest(Block(directions(vectors)))[0])


def _heaviest_first(labels: Array, masses: Array, count: int) -> Array:
    """An order of the clusters that rounding cannot change, as it can which of several equal restarts wins."""
    firsts = np.full(count, len(labels))
    np.minimum.at(firsts, labels, np.arange(len(labels)))
    return np.lexsort((firsts, -np.round(np.bincount(labels, masses, count) / masses.sum(), 9)))


def _piece_counts(n_clusters: int) -> tuple[int, int]:
    spare = min(2 * n_clusters + 8, _MOST_SPARE_PIECES)
    return n_clusters + spare // 2 - 2, n_clusters + spare
