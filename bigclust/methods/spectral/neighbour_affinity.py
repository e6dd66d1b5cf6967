"""The default affinity, an anchor graph in which each row is linked to its nearest landmarks.

With each row's weights on the landmarks as a row of `Z`, the graph of the landmarks is `ZᵀZ`. `Z` maps its eigenvectors
to those of the graph of the rows (Liu, He and Chang 2010).
"""

import operator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from bigclust.centroids.landmarks import Landmarks
from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.random import Seed
from bigclust.core.rows import complete, take
from bigclust.core.stored import stored
from bigclust.core.strips import strips
from bigclust.core.summary import importance_sample
from bigclust.distances.neighbours import top_k
from bigclust.graph.components import connected_components, connecting_edges
from bigclust.graph.weighted import WeightedGraph, neighbour_matrix
from bigclust.methods.spectral.cut import GraphPartitioner
from bigclust.methods.spectral.model import SpectralModel
from bigclust.methods.spectral.unanimity import unanimous_clusters
from bigclust.methods.spectral.valleys import weaken_valleys

# These were tuned on the quality benchmarks.
_SHARPNESS = 2
_REGULARISATION = 0.1  # The weight, in rows, with which each landmark links its own neighbours.
_BRIDGE = 1e-10, 1e-12  # The strongest and the weakest edge between components, as fractions of the total weight.
_ROWS_PER_LANDMARK = 512  # The graph of a larger input is built from about this many rows of each landmark.
_MIN_UNANIMOUS = 0.5  # The search for unanimous votes costs about this share of a vote.
_TINY = np.finfo(float).tiny


@stored("nearest landmarks")
@dataclass(frozen=True)
class AnchorWeights:
    """Computes the rows of `Z`."""

    landmarks: Landmarks
    n_neighbors: int

    def nearest(self, strip: Block) -> tuple[Array, Array]:
        """Return the distances to each row's nearest landmarks, and the numbers of those landmarks."""
        squares, which = top_k(self.landmarks.fill(strip), self.landmarks.points, self.n_neighbors)
        return np.sqrt(squares, out=squares), which

    def weights(self, distances: Array, which: Array) -> Array:
        """Return Gaussian weights that sum to 1, with local scaling at both ends (Zelnik-Manor and Perona 2004)."""
        exponents = distances / (distances.mean(axis=1, keepdims=True) + _TINY) * distances * self._sharpness[which]
        weights = np.exp(exponents.min(axis=1, keepdims=True) - exponents)
        return weights / weights.sum(axis=1, keepdims=True)

    def matrix(self, strip: Block) -> Matrix:
        """Return these rows of `Z`, as a CSR array."""
        distances, which = self.nearest(strip)
        return neighbour_matrix(self.weights(distances, which), which, len(self.landmarks))

    @cached_property
    def landmark_neighbours(self) -> tuple[Array, Array]:
        """The result of `nearest` for the landmarks themselves."""
        return self.nearest(Block(self.landmarks.x))

    @cached_property
    def _sharpness(self) -> Array:
        scales = self.landmark_neighbours[0].mean(axis=1)
        return _SHARPNESS / np.where(scales > 0, scales, 1)  # A lone landmark has no scale.


@stored("spectral neighbours")
@dataclass(frozen=True, kw_only=True)
class NeighbourAffinityModel(SpectralModel):
    """Labels a row by a weighted vote of its nearest landmarks."""

    anchors: AnchorWeights
    labels: Array
    """The cluster of each landmark."""

    @property
    def cells_per_row(self) -> int:
        return self.anchors.n_neighbors + self.n_clusters // 8

    def embed_strip(self, strip: Block) -> Array:
        return self.anchors.matrix(strip) @ self.vectors

    def label_strip(self, strip: Block) -> dict[str, Array]:
        clusters, support = np.full(strip.n_rows, -1, np.int32), np.ones(strip.n_rows, strip.x.dtype)
        if self._is_often_unanimous and not is_sparse(strip.x):
            clusters = self._unanimous((strip := self.anchors.landmarks.fill(strip)).x)
        uncertain = np.flatnonzero(clusters < 0)
        if (rows := take(strip, uncertain, None)).n_rows:
            clusters[uncertain], support[uncertain] = self._vote(rows)
        return {"cluster": clusters, "probability": support}

    def _vote(self, strip: Block) -> tuple[Array, Array]:
        """Return each row's winning cluster, and its share of the vote.

        A landmark votes with its weight over its distance, so a row that equals a landmark gets that landmark's label.
        """
        distances, which = self.anchors.nearest(strip)
        voters = self.labels[which]
        clusters, support = voters[:, 0].copy(), np.ones(strip.n_rows)
        if (split := np.flatnonzero((voters != voters[:, :1]).any(axis=1))).size:
            # This keeps each column contiguous, which makes the sums over a row several times as fast.
            distances, which, voters = (each.T.take(split, axis=1).T for each in (distances + _TINY, which, voters))
            ballots = self.anchors.weights(distances, which) * (distances[:, :1] / distances) + _TINY
            votes = neighbour_matrix(ballots, voters, self.n_clusters).toarray(order="F")
            clusters[split], support[split] = votes.argmax(axis=1), votes.max(axis=1) / votes.sum(axis=1)
        return clusters, support

    def _unanimous(self, x: Array) -> Array:
        points = self.anchors.landmarks.points
        x = x.astype(points.values.dtype, copy=False)
        return unanimous_clusters(x, points.panel, self.labels, self.anchors.n_neighbors)

    @cached_property
    def _is_often_unanimous(self) -> bool:
        """Whether looking for unanimous votes first will save time, judging by the landmarks' own votes."""
        x = self.anchors.landmarks.x
        return not is_sparse(x) and (self._unanimous(x) >= 0).mean() > _MIN_UNANIMOUS


def fit_neighbours(
    partitioner: GraphPartitioner, blocks: Blocks, landmarks: Landmarks, n_neighbors: int, seed: Seed
) -> NeighbourAffinityModel:
    """Build the anchor graph in one pass, and cut it."""
    # If a cluster has few landmarks, more neighbours would have to come from other clusters.
    n_neighbors = min(n_neighbors, max(len(landmarks) // partitioner.ks[0], 3), len(landmarks))
    anchors = AnchorWeights(landmarks, n_neighbors)
    total, n_rows = blocks.profile.weight, blocks.profile.n_usable
    n_linked = _ROWS_PER_LANDMARK * len(landmarks)
    n_linked, links = (n_linked, partial(_sampled_affinity, seed)) if n_rows > 2 * n_linked else (n_rows, _affinity)
    affinity = partitioner.engine.fold(blocks, links, operator.add, anchors, "Building the graph")
    # A row's link to itself would make a lone outlier look like a tight cluster.
    own_links = sparse.diags_array(np.minimum(affinity.diagonal(), total / n_rows))
    affinity = affinity + _regulariser(anchors) * (_REGULARISATION * total / n_rows)
    affinities = [affinity]
    if partitioner.normalised and n_neighbors > 2:
        affinities.append(weaken_valleys(affinity - own_links, *anchors.landmark_neighbours, n_linked))
    bridges, node_weights = (
        _bridges(landmarks.x, affinity) * total,
        None if partitioner.normalised else landmarks.weights,
    )
    graphs = (WeightedGraph.of(each + bridges, node_weights) for each in affinities)
    labels, values, vectors = partitioner.engine.checkpointed("Cutting the graph", partial(partitioner.cut, *graphs))
    weights = np.bincount(labels, landmarks.weights)
    return NeighbourAffinityModel(eigenvalues=values, vectors=vectors, weights=weights, anchors=anchors, labels=labels)


def _affinity(anchors: AnchorWeights, block: Block) -> Matrix:
    total = sparse.csr_array((len(anchors.landmarks),) * 2)
    for _, strip in strips(complete(block), anchors.n_neighbors):
        weights = anchors.matrix(strip)
        total = total + weights.T @ (weights if strip.weights is None else sparse.diags_array(strip.weights) @ weights)
    return total


def _sampled_affinity(seed: Seed, anchors: AnchorWeights, block: Block) -> Matrix:
    """Draw equally from the rows of each landmark, so that a small cluster keeps all of its rows."""
    landmarks, rows, chances = anchors.landmarks, block.valued(), np.zeros(block.n_rows)
    chances[rows] = _ROWS_PER_LANDMARK / landmarks.weights[landmarks.points.search(block.x, rows).labels]
    return _affinity(anchors, importance_sample(block, block.weighted(chances), seed))


def _regulariser(anchors: AnchorWeights) -> Matrix:
    """Link each landmark's neighbours evenly, however far they are, so that an outlier is not cheap to cut off."""
    which = anchors.landmark_neighbours[1]
    even = neighbour_matrix(np.full(which.shape, 1 / anchors.n_neighbors), which, len(which))
    return even.T @ even


def _bridges(x: Matrix, affinity: Matrix) -> Matrix:
    """Return very weak edges that connect the components, so that surplus ones merge with those nearest to them."""
    found = connecting_edges(x, connected_components(x.shape[0], *affinity.nonzero())[1])
    if not found:
        return sparse.csr_array(affinity.shape)
    lengths = np.array(list(found.values())) + _TINY
    strengths = np.maximum(_BRIDGE[0] * lengths.min() / lengths, _BRIDGE[1])
    return sparse.csr_array((strengths, tuple(np.transpose(list(found)))), affinity.shape)
