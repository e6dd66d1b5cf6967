"""A kernel as the affinity, by the Nyström method with orthogonal eigenvectors (Fowlkes et al. 2004).

The affinity of all rows is `C A⁺ Cᵀ`. One pass gives its degrees `D`. A second gives `Cᵀ D⁻¹ C`, from which the
exact eigenvectors of that affinity, normalised, follow on the driver.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from bigclust.centroids.landmarks import Landmarks
from bigclust.centroids.nystrom import Nystrom, inverse_sqrt
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError
from bigclust.core.points import Points
from bigclust.core.stored import stored
from bigclust.core.strips import strips
from bigclust.core.summary import complete
from bigclust.distances.kernel_functions import KernelFunction
from bigclust.graph.weighted import Graph, Spectrum, strays
from bigclust.methods.spectral.cut import Cutter, directions
from bigclust.methods.spectral.model import SpectralModel

_FAINT = 1e-3  # A row with no larger kernel is beyond what the landmarks can extrapolate to.
# Kernels below which a few rows count as outliers: under the user's gamma, and under one that suits the dense parts.
_UNLINKED, _WEAKLY_LINKED = 1e-6, 0.1
_LEAST_DEGREE = 0.1  # As a share of a row's weighted kernels. The Nyström degree can be 0 or less.
_LEAST_VALUE = 1e-12
# A wider kernel would blur the gaps between shapes, and a narrower one fall between the landmarks.
_RANK_IN_REACH, _SHARE_IN_REACH = 4, 0.8


class MatrixKernel(KernelFunction):
    """The user's function of two matrices, as dask-ml takes it."""

    def values(self, x: Block, y: Block) -> Array:
        assert callable(self.name)
        return np.asarray(self.name(x.x, y.x, **self.parameters))


@stored("spectral affinity")
@dataclass(frozen=True)
class Affinity:
    nystrom: Nystrom
    to_degree: Array
    """What a row's kernels turn into its degree."""

    def of(self, strip: Block) -> tuple[Array, Array]:
        """Kernels to the landmarks, and degrees. A row that is far from all is replaced by the nearest."""
        landmarks, kernel = self.nystrom.landmarks, self.nystrom.kernel
        kernels = self.nystrom.to_landmarks(strip)
        if (lost := np.flatnonzero(kernels.max(axis=1) <= (_FAINT if kernel.metric else 0))).size:
            nearest = landmarks.points.search(strip.x, lost.astype(np.int32)).labels
            kernels[lost] = self.nystrom.to_landmarks(Block(landmarks.x[nearest]))
        degrees = np.maximum(kernels @ self.to_degree, kernels @ landmarks.weights * _LEAST_DEGREE)
        return kernels, np.where(degrees > 0, degrees, np.inf)

    def of_training_rows(self, block: Block) -> Iterator[tuple[Array, Array, Array]]:
        for _, strip in strips(complete(block), len(self.to_degree)):
            kernels, degrees = self.of(strip)
            _check_signs(self.nystrom.kernel, kernels)
            yield kernels, degrees, strip.mass()


@stored("spectral kernel")
@dataclass(frozen=True, kw_only=True)
class KernelModel(SpectralModel):
    affinity: Affinity
    shifts: Array
    """What each eigenvector takes from the degree that divides it."""
    centres: Array

    @property
    def cells_per_row(self) -> int:
        return len(self.vectors)

    def embed_strip(self, strip: Block) -> Array:
        return _extended(self.affinity, self.vectors, self.shifts, strip)

    def label_strip(self, strip: Block) -> dict[str, Array]:
        labels, squares = Points(self.centres).nearest(Block(directions(self.embed_strip(strip))))
        return {"cluster": labels, "distance": np.sqrt(squares).astype(strip.x.dtype)}


def fit_kernel(cutter: Cutter, blocks: Blocks, nystrom: Nystrom, has_gamma: bool) -> KernelModel:
    if not has_gamma:
        rank = min(_RANK_IN_REACH, len(nystrom.landmarks) // 2)
        nystrom = nystrom.with_bandwidth(cutter.engine, blocks, cutter.seed.child("bandwidth"), rank, _SHARE_IN_REACH)
    nystrom, among = _without_strays(nystrom, blocks, cutter.ks[-1], _UNLINKED if has_gamma else _WEAKLY_LINKED)
    landmarks = nystrom.landmarks
    affinity = Affinity(nystrom, landmarks.weights)
    if cutter.normalised:
        affinity, (values, vectors) = _normalised(cutter, blocks, affinity, inverse_sqrt(among))
    else:
        graph = Graph.of(among * np.outer(landmarks.weights, landmarks.weights), landmarks.weights)
        values, vectors = graph.spectrum(cutter.n_eigenvalues)
        vectors = vectors * landmarks.weights[:, None]
    count = cutter.count(values)
    vectors, shifts = np.ascontiguousarray(vectors[:, :count]), np.zeros(count) if cutter.normalised else values[:count]
    centres = cutter.centres(_extended(affinity, vectors, shifts, Block(landmarks.x)), landmarks.weights, count)
    return KernelModel(eigenvalues=values, vectors=vectors, affinity=affinity, shifts=shifts, centres=centres)


def _extended(affinity: Affinity, vectors: Array, shifts: Array, strip: Block) -> Array:
    """The eigenvectors' own equation, solved for one more row."""
    kernels, degrees = affinity.of(strip)
    return kernels @ vectors / np.maximum(degrees[:, None] - shifts, _LEAST_VALUE * degrees[:, None])


def _normalised(cutter: Cutter, blocks: Blocks, affinity: Affinity, to_features: Array) -> tuple[Affinity, Spectrum]:
    totals = cutter.engine.fold(blocks, _totals, operator.add, affinity, "Degrees")
    affinity = Affinity(affinity.nystrom, to_features @ (totals @ to_features))
    products = cutter.engine.fold(blocks, _products, operator.add, affinity, "Linking")
    values, vectors = np.linalg.eigh(to_features.T @ products @ to_features)
    # The kernel's rank may be less than the number of clusters, and then the rest have no eigenvectors.
    wanted = slice(-1, -1 - min(cutter.n_eigenvalues, int((values > _LEAST_VALUE).sum())), -1)
    scales = np.sqrt(totals @ affinity.to_degree / values[wanted])
    return affinity, Spectrum(np.maximum(1 - values[wanted], 0), to_features @ vectors[:, wanted] * scales)


def _totals(affinity: Affinity, block: Block) -> Array:
    parts = (mass @ kernels for kernels, _, mass in affinity.of_training_rows(block))
    return sum(parts, np.zeros(len(affinity.to_degree)))


def _products(affinity: Affinity, block: Block) -> Array:
    products = np.zeros((len(affinity.to_degree),) * 2)
    for kernels, degrees, mass in affinity.of_training_rows(block):
        kernels *= np.sqrt(mass / degrees)[:, None]
        kernels[kernels < 1e-100] = 0  # Their products would be subnormal, and very slow.
        products += kernels.T @ kernels
    return products


def _without_strays(nystrom: Nystrom, blocks: Blocks, n_clusters: int, least: float) -> tuple[Nystrom, Array]:
    """The landmarks that are not far outliers, and their kernel."""
    landmarks, among = nystrom.landmarks, nystrom.among_landmarks()
    _check_signs(nystrom.kernel, among)
    if not nystrom.kernel.metric:
        return nystrom, among
    parts = connected_components(among > least, directed=False)[1]
    rows = np.bincount(parts, landmarks.weights) * (blocks.profile.n_usable / blocks.profile.weight)
    kept = np.flatnonzero(~strays(rows, n_clusters)[parts])
    if len(kept) < n_clusters:
        return nystrom, among
    return Nystrom(nystrom.kernel, Landmarks(landmarks.x[kept], landmarks.weights[kept])), among[np.ix_(kept, kept)]


def _check_signs(kernel: KernelFunction, values: Array) -> None:
    if not kernel.definition.non_negative and (least := values.min()) < 0:
        raise InputError(
            f"An affinity cannot be negative, but the kernel {kernel.name!r} gives {least:.3g} on these rows. "
            "Use 'rbf', or KernelKMeans."
        )
