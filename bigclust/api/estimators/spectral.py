from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from bigclust.api.base import Transforming
from bigclust.methods.spectral.kernel import KernelModel
from bigclust.methods.spectral.method import SpectralMethod
from bigclust.methods.spectral.model import SpectralModel


@dataclass(eq=False, repr=False)
class SpectralClustering(SpectralMethod, Transforming):
    """Spectral clustering for data of any size, through landmarks. It labels and embeds new rows too.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" takes the widest eigengap from 2 to `max_clusters`.
    affinity : "nearest_neighbors", "rbf", another kernel that is not negative on the rows, or "precomputed"
        The last takes a square matrix of affinities, or a table of `source`, `target` and `distance`.
        A function takes two matrices of rows, as in dask-ml.
    n_components : int, optional
        Landmarks: by default 1,000, or 20 for each cluster, and half that for a kernel.
        With as many as rows, a kernel's result is exact.
    n_neighbors : int
        The landmarks that each row is linked to, under "nearest_neighbors".
    laplacian : "normalized" or "unnormalized"
    gamma : float, optional
        Of a kernel. By default it follows the landmarks' spacing.
    degree, coef0, kernel_params
        For the kernels that have them.
    max_clusters : int
    n_init : int or "auto"
        Restarts of k-means on the landmarks' embedding.
    random_state : int, NumPy generator or None
    eigen_solver, eigen_tol, assign_labels, n_jobs, persist_embedding, kmeans_params, verbose
        Taken so that code written for dask-ml or scikit-learn runs. They change nothing.

    Attributes
    ----------
    labels_ : NumPy array for input in memory and for an edge list, and otherwise a lazy Dask array
    n_clusters_ : int
    eigenvalues_ : array
        The Laplacian's least, ascending, with some beyond `n_clusters_`.
    gamma_ : float or None
    """

    _: KW_ONLY
    eigen_solver: str | None = None
    eigen_tol: float | str = 0.0
    assign_labels: Any = "kmeans"
    n_jobs: int | None = 1
    persist_embedding: bool = False
    kmeans_params: Any = None
    verbose: bool = False

    def transform(self, X: Any) -> Any:
        """The rows' values of the first `n_clusters_` eigenvectors, of the random-walk Laplacian if normalised."""
        return self._map(X, SpectralModel.embedding, width=self._model.n_clusters)

    def _publish(self, model: SpectralModel) -> None:
        self.eigenvalues_ = np.array(model.eigenvalues)
        self.n_clusters_ = model.n_clusters
        self.gamma_ = model.affinity.nystrom.kernel.parameters.get("gamma") if isinstance(model, KernelModel) else None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.takes_graph()
        return tags
