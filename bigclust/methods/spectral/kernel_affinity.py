"""A kernel function as the affinity, by the Nyström method with orthogonal eigenvectors (Fowlkes et al. 2004).

With `C` the kernel between rows and landmarks and `A` that among the landmarks, the affinity of all the rows is `C A⁺
Cᵀ`. One pass gives its degrees `D`. A second gives `Cᵀ D⁻¹ C`, from which the driver computes the exact eigenvectors of
the normalised affinity.
"""

import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.centroids.landmarks import Landmarks
from bigclust.centroids.nystrom import Nystrom, inverse_sqrt
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.points import Points
from bigclust.core.rows import complete
from bigclust.core.stored import stored
from bigclust.core.strips import strips
from bigclust.distances.kernel_functions import KernelFunction
from bigclust.graph.components import connected_components
from bigclust.graph.weighted import WeightedGraph
from bigclust.methods.spectral.cut import GraphPartitioner, directions
from bigclust.methods.spectral.laplacian import Spectrum, laplacian_spectrum
from bigclust.methods.spectral.model import SpectralModel
from bigclust.methods.spectral.outliers import outlier_components

# These were chosen, or tuned on the quality benchmarks.
_FAINT = 1e-3  # A row with no larger kernel value is too far from the landmarks for the Nyström extension.
# Landmarks that are linked to the rest only below these values may be outliers. The first applies if the user gave
# gamma, and the second if gamma was chosen to suit the dense regions.
_UNLINKED, _WEAKLY_LINKED = 1e-6, 0.1
_LEAST_DEGREE = 0.1  # As a fraction of a row's weighted kernel values. The Nyström degree itself can be 0 or less.
_LEAST_VALUE = 1e-12
# A wider kernel would blur the gaps between shapes, and a narrower one would not reach from landmark to landmark.
_RANK_IN_REACH, _SHARE_IN_REACH = 4, 0.8


class MatrixKernel(KernelFunction):
    """A user's kernel that takes two matrices of rows, as in dask-ml."""

    def fit(self, engine: Engine, blocks: Blocks) -> Any:
        """Return a kernel of two rows instead, as in scikit-learn, if the function gives no matrix of two matrices."""
        shape = (2, 3) if blocks.width > 3 else (4, 5)  # No side equals the width, so nothing fits by chance.
        with suppress(ValueError, TypeError, IndexError), np.errstate(all="ignore"):
            if blocks.sparse or self.values(*(Block(np.ones((n, blocks.width))) for n in shape)).shape == shape:
                return self
        return KernelFunction(self.name, self.parameters)

    def values(self, x: Block, y: Block) -> Array:
        assert callable(self.name)
        return np.asarray(self.name(x.x, y.x, **self.parameters))


@stored("spectral affinity")
@dataclass(frozen=True)
class NystromAffinity:
    nystrom: Nystrom
    to_degree: Array
    """The vector whose dot product with a row's kernel values is that row's degree."""

    def of(self, strip: Block) -> tuple[Array, Array]:
        """Return the rows' kernel values to the landmarks, and their degrees.

        A row that is far from all the landmarks is replaced by the nearest one.
        """
        landmarks, kernel = self.nystrom.landmarks, self.nystrom.kernel
        kernels = self.nystrom.to_landmarks(strip)
        if (far := np.flatnonzero(kernels.max(axis=1) <= (_FAINT if kernel.metric else 0))).size:
            nearest = landmarks.points.search(strip.x, far.astype(np.int32)).labels
            kernels[far] = self.nystrom.to_landmarks(Block(landmarks.x[nearest]))
        degrees = np.maximum(kernels @ self.to_degree, kernels @ landmarks.weights * _LEAST_DEGREE)
        return kernels, np.where(degrees > 0, degrees, np.inf)

    def of_training_rows(self, block: Block) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the kernel values, degrees and weights of the complete rows, a strip at a time."""
        for _, strip in strips(complete(block), len(self.to_degree)):
            kernels, degrees = self.of(strip)
            _check_signs(self.nystrom.kernel, kernels)
            yield kernels, degrees, strip.mass()


@stored("spectral kernel")
@dataclass(frozen=True, kw_only=True)
class KernelAffinityModel(SpectralModel):
    """Labels a row by the k-means centre that is nearest to its normalised embedding."""

    affinity: NystromAffinity
    shifts: Array
    """What is subtracted from a row's degree for each eigenvector: its eigenvalue if unnormalised, and otherwise 0."""
    centres: Array
    """They have a column for each of the eigenvectors that were clustered, which `n_components` may set."""

    @property
    def n_clusters(self) -> int:
        return len(self.centres)

    @property
    def cells_per_row(self) -> int:
        return len(self.vectors)

    def embed_strip(self, strip: Block) -> Array:
        return _extend(self.affinity, self.vectors, self.shifts, strip)[:, : self.n_clusters]

    def label_strip(self, strip: Block) -> dict[str, Array]:
        embedded = _extend(self.affinity, self.vectors, self.shifts, strip)[:, : self.centres.shape[1]]
        labels, squares = Points(self.centres).nearest(Block(directions(embedded)))
        return {"cluster": labels, "distance": np.sqrt(squares).astype(strip.x.dtype)}


def fit_kernel(partitioner: GraphPartitioner, blocks: Blocks, nystrom: Nystrom, has_gamma: bool) -> KernelAffinityModel:
    """Fit the model, choosing the kernel's bandwidth from the data unless `has_gamma`."""
    if not has_gamma:
        rank = min(_RANK_IN_REACH, len(nystrom.landmarks) // 2)
        nystrom = nystrom.with_bandwidth(
            partitioner.engine, blocks, partitioner.seed.child("bandwidth"), rank, _SHARE_IN_REACH
        )
    nystrom, among = _without_outliers(nystrom, blocks, partitioner.ks[-1], _UNLINKED if has_gamma else _WEAKLY_LINKED)
    landmarks = nystrom.landmarks
    affinity = NystromAffinity(nystrom, landmarks.weights)
    if partitioner.normalised:
        affinity, (values, vectors) = _normalised_spectrum(partitioner, blocks, affinity, inverse_sqrt(among))
    else:
        graph = WeightedGraph.of(among * np.outer(landmarks.weights, landmarks.weights), landmarks.weights)
        values, vectors = laplacian_spectrum(graph, partitioner.n_eigenvalues)
        vectors = vectors * landmarks.weights[:, None]
    count = partitioner.choose_k(values)
    vectors = np.ascontiguousarray(vectors[:, : max(count, partitioner.n_eigenvectors or 0)])
    shifts = np.zeros(vectors.shape[1]) if partitioner.normalised else values[: vectors.shape[1]]
    embedded = _extend(affinity, vectors, shifts, Block(landmarks.x))[:, : partitioner.n_eigenvectors]
    centres = partitioner.centres(embedded, landmarks.weights, count)
    weights = np.bincount(Points(centres).nearest(Block(directions(embedded)))[0], landmarks.weights)
    return KernelAffinityModel(
        eigenvalues=values, vectors=vectors, weights=weights, affinity=affinity, shifts=shifts, centres=centres
    )


def _extend(affinity: NystromAffinity, vectors: Array, shifts: Array, strip: Block) -> Array:
    """Extend the eigenvectors to new rows by their own equation, which is the Nyström extension."""
    kernels, degrees = affinity.of(strip)
    return kernels @ vectors / np.maximum(degrees[:, None] - shifts, _LEAST_VALUE * degrees[:, None])


def _normalised_spectrum(
    partitioner: GraphPartitioner, blocks: Blocks, affinity: NystromAffinity, to_features: Array
) -> tuple[NystromAffinity, Spectrum]:
    totals = partitioner.engine.fold(blocks, _column_sums, operator.add, affinity, "Computing degrees")
    affinity = NystromAffinity(affinity.nystrom, to_features @ (totals @ to_features))
    products = partitioner.engine.fold(blocks, _products, operator.add, affinity, "Building the graph")
    values, vectors = np.linalg.eigh(to_features.T @ products @ to_features)
    # The kernel's rank may be less than the number of clusters, which leaves fewer eigenvectors.
    wanted = slice(-1, -1 - min(partitioner.n_eigenvalues, int((values > _LEAST_VALUE).sum())), -1)
    scales = np.sqrt(totals @ affinity.to_degree / values[wanted])
    return affinity, Spectrum(np.maximum(1 - values[wanted], 0), to_features @ vectors[:, wanted] * scales)


def _column_sums(affinity: NystromAffinity, block: Block) -> Array:
    parts = (weights @ kernels for kernels, _, weights in affinity.of_training_rows(block))
    return sum(parts, np.zeros(len(affinity.to_degree)))


def _products(affinity: NystromAffinity, block: Block) -> Array:
    products = np.zeros((len(affinity.to_degree),) * 2)
    for kernels, degrees, weights in affinity.of_training_rows(block):
        kernels *= np.sqrt(weights / degrees)[:, None]
        kernels[kernels < 1e-100] = 0  # Their products would be subnormal, and very slow.
        products += kernels.T @ kernels
    return products


def _without_outliers(nystrom: Nystrom, blocks: Blocks, n_clusters: int, least: float) -> tuple[Nystrom, Array]:
    """Drop the landmarks that are far outliers, and also return the kernel matrix of the rest."""
    landmarks, among = nystrom.landmarks, nystrom.among_landmarks()
    _check_signs(nystrom.kernel, among)
    if not nystrom.kernel.metric:
        return nystrom, among
    parts = connected_components(len(among), *np.nonzero(among > least))[1]
    rows = np.bincount(parts, landmarks.weights) * (blocks.profile.n_usable / blocks.profile.weight)
    kept = np.flatnonzero(~outlier_components(rows, n_clusters)[parts])
    if len(kept) < n_clusters:
        return nystrom, among
    return Nystrom(nystrom.kernel, Landmarks(landmarks.x[kept], landmarks.weights[kept])), among[np.ix_(kept, kept)]


def _check_signs(kernel: KernelFunction, values: Array) -> None:
    if not kernel.definition.non_negative and (least := values.min()) < 0:
        raise InputError(
            f"An affinity cannot be negative, but the kernel {kernel.name!r} gives {least:.3g} on these rows. "
            "Use 'rbf', or KernelKMeans."
        )
