"""The spectral clustering estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NoReturn

import numpy as np

from bigclust.api.estimators.transforming import Transforming
from bigclust.centroids.nystrom import has_gamma
from bigclust.core.errors import InputError
from bigclust.methods.spectral.kernel_affinity import KernelAffinityModel
from bigclust.methods.spectral.method import SpectralMethod, SpectralParameters
from bigclust.methods.spectral.model import SpectralModel


@dataclass(eq=False, repr=False)
class _CompatibleSpectralParameters(SpectralParameters):
    """Adds the parameters that tune other libraries' solvers, and a default affinity that obeys their `gamma`."""

    _: KW_ONLY
    affinity: Any = "auto"
    eigen_solver: str | None = None
    eigen_tol: float | str = 0.0
    n_jobs: int | None = 1
    persist_embedding: bool = False
    kmeans_params: Any = None
    verbose: bool = False


class SpectralClustering(_CompatibleSpectralParameters, Transforming):
    """Spectral clustering for data of any size, through a graph on landmarks.

    The clusters of the graph are extended to every row, so the model can also label and embed new rows.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        The number of clusters. "auto" chooses it from 2 to `max_clusters`, as `select_k` does by default: by the
        widest eigengap if that is a clear one.
    affinity : str or callable, default="auto"
        "nearest_neighbors", "rbf" or another kernel that is not negative on the rows, "precomputed", or a function of
        two rows or of two matrices of rows. "auto" means "rbf" if `gamma` is given, and otherwise "nearest_neighbors".
        A precomputed affinity is a square matrix, or an edge list with the
        columns `source`, `target` and optionally `distance`. "precomputed_nearest_neighbors" takes distances in either
        form, and links each row to its `n_neighbors` nearest.
    n_components : int, optional
        The number of landmarks. The default is 1,000 or 20 for each cluster, whichever is more, and half of that for
        a kernel. With as many landmarks as rows, the result for a kernel is exact. A value of up to twice `n_clusters`
        counts the eigenvectors that are clustered, as in scikit-learn.
    n_neighbors : int, default=10
        The number of landmarks that each row is linked to, under "nearest_neighbors".
    laplacian : {"normalized", "unnormalized"}, default="normalized"
        Whether to relax the normalised cut or the ratio cut.
    gamma : float, optional
        The kernel's inverse bandwidth. By default it is chosen from the spacing of the landmarks.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant term of the polynomial kernel.
    kernel_params : dict, optional
        Further parameters of the kernel.
    max_clusters : int, default=20
        The largest number of clusters that "auto" considers.
    n_init : int or "auto", default="auto"
        The number of restarts of k-means on the landmarks' embedding. "auto" means 4.
    assign_labels : {"kmeans", "cluster_qr", "discretize"} or estimator, default="kmeans"
        How the landmarks' embedding becomes clusters. Only "kmeans" goes on to search for a cheaper cut.
    random_state : int, NumPy generator or None, default=None
        Seeds the landmarks and k-means.
    kmeans_params : dict, optional
        As in dask-ml. Its `n_init` is obeyed, and the rest only tunes that library's k-means.
    eigen_solver, eigen_tol, n_jobs, persist_embedding, verbose
        Ignored. They are accepted for compatibility with dask-ml and scikit-learn.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster. It is a lazy Dask array unless the input is in memory or is an edge list.
    n_clusters_ : int
        The number of clusters found.
    eigenvalues_ : array
        The smallest eigenvalues of the Laplacian in ascending order, including some beyond `n_clusters_`.
    gamma_ : float or None
        The value of `gamma` that was used, if the affinity has one.

    Examples
    --------
    >>> import numpy as np
    >>> import bigclust as bc
    >>> angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    >>> ring = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> labels = bc.SpectralClustering(2, random_state=0).fit_predict(np.vstack([ring, 3 * ring]))
    >>> len(set(labels[:200])), len(set(labels[200:])), bool(labels[0] != labels[200])
    (1, 1, True)
    """

    _method_class = SpectralMethod

    def transform(self, X: Any) -> Any:
        """Return the spectral embedding of the rows.

        Parameters
        ----------
        X : array, sparse matrix, data frame, path or dataset
            The rows, with the columns of the training input.

        Returns
        -------
        embedding : array of shape (n_rows, n_clusters_)
            The rows' values of the first eigenvectors, which are those of the random-walk Laplacian if `laplacian` is
            "normalized". It is a lazy Dask array unless X is in memory.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.random.default_rng(0).normal(size=(100, 3))
        >>> bc.SpectralClustering(2, random_state=0).fit(X).transform(X).shape
        (100, 2)
        """
        return self._map(X, SpectralModel.embedding, width=self._model.n_clusters)

    @property
    def affinity_matrix_(self) -> NoReturn:
        """Not available, because the affinities of all pairs of rows are never computed."""
        raise AttributeError(
            "There is no affinity_matrix_, since rows are compared only with landmarks. The Laplacian's spectrum is "
            "in eigenvalues_. To compare all the rows, use bigclust.pairwise_kernels or bigclust.nearest_neighbors."
        )

    def _method(self) -> Any:
        if not isinstance(extra := self.kmeans_params or {}, Mapping):
            raise InputError(f"kmeans_params must be a mapping of names to values, not {extra!r}.")
        affinity = self.affinity
        if isinstance(affinity, str) and affinity == "auto":
            affinity = "rbf" if has_gamma(self.gamma, self.kernel_params) else "nearest_neighbors"
        return replace(super()._method(), affinity=affinity, n_init=extra.get("n_init", self.n_init))

    def _publish(self, model: SpectralModel) -> None:
        self.eigenvalues_ = np.array(model.eigenvalues)
        self.n_clusters_ = model.n_clusters
        self.gamma_ = (
            model.affinity.nystrom.kernel.parameters.get("gamma") if isinstance(model, KernelAffinityModel) else None
        )
