"""The settings of spectral clustering, and the choice among its affinities."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

from bigclust.centroids.landmarks import choose_landmarks
from bigclust.centroids.nystrom import Nystrom, has_gamma, resolve_kernel
from bigclust.core.blas import one_blas_thread
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count
from bigclust.core.method import Method, check_enough_rows
from bigclust.core.random import Seed
from bigclust.distances.kernel_functions import KERNELS, KernelFunction
from bigclust.graph.edge_lists import distances_of_edges, graph_of_edges
from bigclust.methods.spectral.cut import GraphPartitioner, most_dense_nodes
from bigclust.methods.spectral.kernel_affinity import MatrixKernel, fit_kernel
from bigclust.methods.spectral.model import SpectralModel
from bigclust.methods.spectral.neighbour_affinity import fit_neighbours
from bigclust.methods.spectral.precomputed_affinity import fit_precomputed, nearest_as_affinities
from bigclust.methods.spectral.rounding import K_MEANS, ROUNDINGS
from bigclust.methods.spectral.selection import SpectralFamily
from bigclust.selection.sweep import Sweep

_OF_DISTANCES = "precomputed_nearest_neighbors"
_GRAPHS = "nearest_neighbors", "precomputed", _OF_DISTANCES
_AFFINITIES = *_GRAPHS, *(name for name, rule in KERNELS.items() if rule.definite), "gaussian", "poly"
# Tuned on the quality benchmarks. A kernel takes half as many, because each row costs the square of their number.
_LANDMARKS, _LANDMARKS_PER_CLUSTER = 1000, 20


@dataclass(eq=False, repr=False)
class SpectralParameters:
    """The parameters of `bigclust.SpectralClustering`, which describes them."""

    n_clusters: int | str = 8
    _: KW_ONLY
    affinity: Any = "nearest_neighbors"
    n_components: int | None = None
    n_neighbors: int = 10
    laplacian: str = "normalized"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: Mapping[str, Any] | None = None
    max_clusters: int = 20
    n_init: int | str = "auto"
    assign_labels: Any = "kmeans"
    random_state: Any = None


class SpectralMethod(SpectralParameters, Method):
    name: ClassVar[str] = "spectral"
    takes_sparse: ClassVar[bool] = True
    weights_edges: ClassVar[bool] = True

    def model_family(self) -> Any:
        return SpectralFamily

    def check(self) -> None:
        if self.n_clusters != "auto":
            check_count("n_clusters (or else 'auto')", self.n_clusters)
        check_count("max_clusters", self.max_clusters, 2)
        check_count("n_neighbors", self.n_neighbors, 2)
        check_choice("laplacian", self.laplacian, ("normalized", "unnormalized"))
        if self.n_components is not None:
            check_count("n_components", self.n_components, 2 if self.n_clusters == "auto" else 1)
        if self.n_init != "auto":
            check_count("n_init", self.n_init)
        if not hasattr(self.assign_labels, "fit"):
            check_choice("assign_labels", self.assign_labels, ROUNDINGS)
        if self._n_eigenvectors and self.assign_labels not in K_MEANS:
            raise InputError("Only assign_labels='kmeans' can take more or fewer eigenvectors (n_components) than k.")
        if isinstance(self.affinity, str) and self.affinity == "sigmoid":
            raise InputError("An affinity cannot be negative, as the sigmoid kernel can. Use 'rbf', or KernelKMeans.")
        if not callable(self.affinity):
            check_choice("affinity", self.affinity, _AFFINITIES)
        self._kernel()

    def reservation(self, n_rows: int | None) -> tuple[int, str] | None:
        size = min(self._n_landmarks, n_rows or self._n_landmarks)
        nbytes = (
            16 * min(size, most_dense_nodes(self._candidate_ks[-1])) ** 2 if self.affinity in _GRAPHS else 64 * size**2
        )
        return nbytes, f"the graph of {size:,} landmarks (lower n_components)"

    def keeps_units(self) -> bool:
        return self.takes_graph() or has_gamma(self.gamma, self.kernel_params)

    def takes_graph(self) -> bool:
        return self.affinity in _GRAPHS[1:]

    def graph_of(self, engine: Engine, edges: Blocks) -> Blocks:
        return (distances_of_edges if self.affinity == _OF_DISTANCES else graph_of_edges)(engine, edges)

    def affinities(self, blocks: Blocks) -> Blocks:
        """Return a precomputed graph as affinities. Of distances, each row's nearest get an affinity of 1."""
        if self.affinity != _OF_DISTANCES:
            return blocks
        return blocks.map(partial(nearest_as_affinities, self.n_neighbors), sparse=True, known_profile=blocks.profile)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> SpectralModel:
        if self.n_clusters == "auto":
            return SpectralFamily(engine, blocks, self, Sweep(), seed).train_with_default_k()
        return self.train_by_eigengap(engine, blocks, seed)

    def train_by_eigengap(self, engine: Engine, blocks: Blocks, seed: Seed) -> SpectralModel:
        """Fit the given number of clusters or, for "auto", the number with the widest eigengap."""
        check_enough_rows(blocks, self._candidate_ks[0])
        normalised = self.laplacian == "normalized"
        partitioner = GraphPartitioner(
            engine,
            self._candidate_ks,
            self.max_clusters + 1,
            self.n_init,
            normalised,
            seed.child("cut"),
            self.assign_labels,
            self._n_eigenvectors,
        )
        # Threads gain little on matrices this small, and would let the number of cores change their rounding.
        with one_blas_thread():
            model = (
                fit_precomputed(
                    partitioner, self.affinities(blocks), self.n_neighbors if self.affinity == _OF_DISTANCES else None
                )
                if self.takes_graph()
                else self._fit_landmarks(partitioner, blocks, seed)
            )
        if model.n_clusters < self._candidate_ks[0]:
            warning = f"The affinity can tell only {model.n_clusters} distinct rows apart, which limits the clusters."
            model = replace(model, warnings=(*model.warnings, warning))
        return model

    def _fit_landmarks(self, partitioner: GraphPartitioner, blocks: Blocks, seed: Seed) -> SpectralModel:
        engine = partitioner.engine
        landmarks = choose_landmarks(engine, blocks, self._n_landmarks, seed.child("landmarks"))
        if self.affinity == "nearest_neighbors":
            return fit_neighbours(partitioner, blocks, landmarks, self.n_neighbors, seed.child("links"))
        nystrom = Nystrom(self._kernel().fit(engine, blocks), landmarks)
        return fit_kernel(partitioner, blocks, nystrom, has_gamma(self.gamma, self.kernel_params))

    @property
    def _n_landmarks(self) -> int:
        usual = max(_LANDMARKS, _LANDMARKS_PER_CLUSTER * self._candidate_ks[-1])
        given = None if self._counts_eigenvectors else self.n_components
        return given or (usual if self.affinity in _GRAPHS else usual // 2)

    @property
    def _counts_eigenvectors(self) -> bool:
        """Whether `n_components` has scikit-learn's meaning. As dask-ml's landmarks, so few could trace no shape."""
        return self.n_clusters != "auto" and (self.n_components or 0) <= 2 * int(self.n_clusters)

    @property
    def _n_eigenvectors(self) -> int | None:
        """The number of eigenvectors to cluster, unless that is the number of clusters."""
        return self.n_components if self._counts_eigenvectors and self.n_components != self.n_clusters else None

    @property
    def _candidate_ks(self) -> range:
        if self.n_clusters == "auto":
            return range(2, self.max_clusters + 1)
        return range(int(self.n_clusters), int(self.n_clusters) + 1)

    def _kernel(self) -> KernelFunction:
        """Return the kernel function. Its settings are checked even if the affinity is not a kernel."""
        settings = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        kernel = resolve_kernel("rbf" if self.affinity in _GRAPHS else self.affinity, settings, self.kernel_params)
        if not callable(self.affinity):
            return kernel
        return MatrixKernel(self.affinity, {**({"gamma": self.gamma} if self.gamma else {}), **kernel.parameters})
