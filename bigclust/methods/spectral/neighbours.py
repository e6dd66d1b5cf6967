"""The default affinity: each row shares itself among its nearest landmarks.

With those shares as the rows of `Z`, the landmarks' graph is `ZᵀZ`, and `Z` takes its eigenvectors to those of
the rows' own graph (Liu, He and Chang 2010).
"""

import operator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bigclust.centroids.landmarks import Landmarks
from bigclust.core.block import Array, Block, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.points import Points
from bigclust.core.stored import stored
from bigclust.core.strips import strips
from bigclust.core.summary import complete, take
from bigclust.distances.neighbours import top_k
from bigclust.graph.weighted import Graph, indicators, rows_of
from bigclust.methods.spectral.cut import Cutter
from bigclust.methods.spectral.model import SpectralModel

_SHARPNESS = 2
_TETHER = 0.1  # In rows.
_BRIDGE = 1e-10, 1e-12  # The strongest and the weakest, as shares of the whole graph.
_TINY = np.finfo(float).tiny


@stored("nearest landmarks")
@dataclass(frozen=True)
class Anchors:
    landmarks: Landmarks
    n_neighbors: int

    def nearest(self, strip: Block) -> tuple[Array, Array]:
        """The distances to the nearest landmarks, and their numbers."""
        squares, which = top_k(self.landmarks.fill(strip), self.landmarks.points, self.n_neighbors)
        return np.sqrt(squares, out=squares), which

    def shares(self, distances: Array, which: Array) -> Array:
        """Gaussian, with the two ends' local scales (Zelnik-Manor and Perona 2004), and summing to 1."""
        exponents = distances / (distances.mean(axis=1, keepdims=True) + _TINY) * distances * self._sharpness[which]
        shares = np.exp(exponents.min(axis=1, keepdims=True) - exponents)
        return shares / shares.sum(axis=1, keepdims=True)

    def matrix(self, strip: Block) -> Matrix:
        distances, which = self.nearest(strip)
        return rows_of(self.shares(distances, which), which, len(self.landmarks))

    @cached_property
    def own(self) -> tuple[Array, Array]:
        return self.nearest(Block(self.landmarks.x))

    @cached_property
    def _sharpness(self) -> Array:
        scales = self.own[0].mean(axis=1)
        return _SHARPNESS / np.where(scales > 0, scales, 1)  # A lone landmark has no scale.


@stored("spectral neighbours")
@dataclass(frozen=True, kw_only=True)
class NeighboursModel(SpectralModel):
    anchors: Anchors
    labels: Array
    """Of the landmarks."""

    @property
    def cells_per_row(self) -> int:
        return self.anchors.n_neighbors + self.n_clusters // 8

    def embed_strip(self, strip: Block) -> Array:
        return self.anchors.matrix(strip) @ self.vectors

    def label_strip(self, strip: Block) -> dict[str, Array]:
        clusters, support = np.empty(strip.n_rows, np.int32), np.ones(strip.n_rows, strip.x.dtype)
        doubtful: slice | Array = slice(None)
        if self._safe_radii is not None:
            strip = self.anchors.landmarks.fill(strip)
            found = self.anchors.landmarks.points.search(strip.x, strip.valued())
            clusters = self.labels[found.labels]
            doubtful = np.flatnonzero(found.upper >= self._safe_radii[found.labels])
        if (rows := take(strip, doubtful, None)).n_rows:
            clusters[doubtful], support[doubtful] = self._vote(rows)
        return {"cluster": clusters, "probability": support}

    def _vote(self, strip: Block) -> tuple[Array, Array]:
        """The nearest landmarks vote, by their shares over their distances. So a landmark keeps its own label."""
        distances, which = self.anchors.nearest(strip)
        voters = self.labels[which]
        clusters, support = voters[:, 0].copy(), np.ones(strip.n_rows)
        if (split := np.flatnonzero((voters != voters[:, :1]).any(axis=1))).size:
            distances = distances[split] + _TINY
            ballots = self.anchors.shares(distances, which[split]) * (distances[:, :1] / distances) + _TINY
            votes = rows_of(ballots, voters[split], self.n_clusters).toarray()
            clusters[split], support[split] = votes.argmax(axis=1), votes.max(axis=1) / votes.sum(axis=1)
        return clusters, support

    @cached_property
    def _safe_radii(self) -> Array | None:
        """Within these of a landmark, the triangle inequality makes the vote unanimous. None if few rows would be."""
        x, near = self.anchors.landmarks.x, self.anchors.own[0]
        if self.n_clusters == 1:
            return np.full(len(near), np.inf)
        foreign = np.empty(len(near))
        for cluster in range(self.n_clusters):
            inside = self.labels == cluster
            foreign[inside] = np.sqrt(Points(x[~inside]).nearest(Block(x[inside]))[1])
        radii = (foreign - near[:, -1]) / 2
        return radii if np.median(radii - near[:, 1]) > 0 else None


def fit_neighbours(cutter: Cutter, blocks: Blocks, landmarks: Landmarks, n_neighbors: int) -> NeighboursModel:
    # Few landmarks for each cluster would have to find their neighbours in other clusters.
    n_neighbors = min(n_neighbors, max(len(landmarks) // cutter.ks[0], 3), len(landmarks))
    anchors = Anchors(landmarks, n_neighbors)
    affinity = cutter.engine.fold(blocks, _affinity, operator.add, anchors, "Linking")
    affinity = affinity + _tethers(anchors) * (_TETHER * blocks.profile.weight / blocks.profile.n_usable)
    affinity = affinity + _bridges(landmarks.x, affinity) * blocks.profile.weight
    graph = Graph.of(affinity, None if cutter.normalised else landmarks.weights)
    labels, values, vectors = cutter.engine.checkpointed("The cut", partial(cutter.cut, graph))
    return NeighboursModel(eigenvalues=values, vectors=vectors, anchors=anchors, labels=labels)


def _affinity(anchors: Anchors, block: Block) -> Matrix:
    total = sparse.csr_array((len(anchors.landmarks),) * 2)
    for _, strip in strips(complete(block), anchors.n_neighbors):
        shares = anchors.matrix(strip)
        total = total + shares.T @ (shares if strip.weights is None else sparse.diags_array(strip.weights) @ shares)
    return total


def _tethers(anchors: Anchors) -> Matrix:
    """Links each landmark's neighbours however far they are, so that an outlier is no cheap cluster of its own."""
    which = anchors.own[1]
    even = rows_of(np.full(which.shape, 1 / anchors.n_neighbors), which, len(which))
    return even.T @ even


def _bridges(x: Matrix, affinity: Matrix) -> Matrix:
    """Faint links that connect the components, so that where there are too many, near and light ones are joined."""
    found: dict[tuple[int, int], float] = {}
    count, parts = connected_components(affinity, directed=False)
    while count > 1:
        joins = np.empty(count, int)
        for part in range(count):
            inside, outside = np.flatnonzero(parts == part), np.flatnonzero(parts != part)
            nearest, squares = Points(x[outside]).nearest(Block(x[inside]))
            start, end = inside[squares.argmin()], outside[nearest[squares.argmin()]]
            found[start, end] = found[end, start] = np.sqrt(squares.min()) + _TINY
            joins[part] = parts[end]
        count, groups = connected_components(indicators(joins, count), directed=False)
        parts = groups[parts]
    if not found:
        return sparse.csr_array(affinity.shape)
    lengths = np.array(list(found.values()))
    strengths = np.maximum(_BRIDGE[0] * lengths.min() / lengths, _BRIDGE[1])
    return sparse.csr_array((strengths, tuple(np.transpose(list(found)))), affinity.shape)
