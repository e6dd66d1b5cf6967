"""The HDBSCAN estimator."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from bigclust.api.base import Clusterer, RowAttributes
from bigclust.api.outputs import look_up
from bigclust.core.errors import InputError, check_choice, check_count
from bigclust.core.method import Method
from bigclust.distances.metrics import resolve
from bigclust.distances.precomputed import is_precomputed
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import Adjust
from bigclust.methods.hdbscan.method import HDBSCANMethod, HDBSCANParameters
from bigclust.methods.hdbscan.model import HDBSCANModel
from bigclust.selection.sweep import Sweep

_INFINITE = -2
_MINKOWSKI = "euclidean", "manhattan", "chebyshev", "minkowski"
_NO_TRIANGLE_INEQUALITY = "sqeuclidean", "cosine", "correlation", "spearman", "kendall", "chi2", "yule", "nan_euclidean"


@dataclass(eq=False, repr=False)
class _CompatibleHDBSCANParameters(HDBSCANParameters):
    """Adds the parameters that only tune scikit-learn's speed and memory, and have no effect here."""

    _: KW_ONLY
    algorithm: str = "auto"
    leaf_size: int = 40
    n_jobs: int | None = None
    copy: bool = False


class HDBSCAN(_CompatibleHDBSCANParameters, Clusterer):
    """HDBSCAN (Campello, Moulavi and Sander 2013) for data of any size.

    It is exact on a small input, and in up to 8 columns. In more it runs on an approximate neighbour graph. Beyond 2.5
    million rows it runs on a summary of weighted micro-clusters, and warns if that raises the sizes that were given.

    Parameters
    ----------
    min_cluster_size : int or "auto", default=5
        The smallest weight of a cluster. "auto", which is the command line's default, takes the square root of the
        number of rows, and makes `min_samples` default to 5. Both are then multiplied by a typical row's weight. On
        ratings, both exceed the weight of the most common row.
    min_samples : int, optional
        The weight, including a row's own, that defines its core distance. The default is `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Clusters that split below this distance are kept together.
    max_cluster_size : int, optional
        The largest weight of a cluster that "eom" may select.
    metric : str or callable, default="euclidean"
        A metric of `pairwise_distances`, or "precomputed" for a square matrix, dense or sparse, or an edge list. Only
        dense rows under the Euclidean, Mahalanobis, cosine, correlation and haversine kinds of metric are summarised.
        Other rows can be at most `summary_size` in number, except under "manhattan" or "chebyshev" in few columns.
    metric_params : dict, optional
        The parameters of the metric.
    alpha : float, default=1.0
        Distances between rows, but not core distances, are divided by this.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        Select the most stable clusters, by excess of mass, or the leaves of the condensed tree.
    allow_single_cluster : bool, default=False
        Whether the result may be one cluster.
    store_centers : {"centroid", "medoid", "both"}, optional
        Which centres of the clusters to compute.
    summary_size : int, default=16384
        The largest number of micro-clusters in a summary. On one, `min_cluster_size` and `min_samples` act as if they
        were at least `resolution_`.
    use_summary : bool or "auto", default="auto"
        Whether to summarise more rows than `summary_size`, or else link them all, which takes about 200 bytes a row.
        "auto" summarises very large inputs, and also where `summary_size` is changed or both sizes are left to "auto".
    random_state : int, NumPy generator or None, default=0
        Seeds the micro-clusters and the samples.
    algorithm, leaf_size, n_jobs, copy
        Accepted so that code written for scikit-learn runs. They have no effect, and the input is never changed.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster, or -1 for noise. It is a lazy Dask array unless the input is in memory. A row of a NumPy
        array that holds infinity is left out of the fit, and labelled -2.
    probabilities_ : array of shape (n_rows,)
        How strongly each row belongs to its cluster, from 0 for noise to 1. It is lazy if `labels_` is.
    n_clusters_ : int
        The number of clusters found.
    centroids_, medoids_ : array of shape (n_clusters_, n_columns)
        As `store_centers` asks. Rows count by their weight times their strength. A medoid is the most central of the
        cluster's rows in a sample of up to `4 * summary_size`.
    resolution_ : float
        The smallest weight over which a density can be estimated. It is about `4 * n_rows / summary_size`, and 0 if
        there is no summary.

    Examples
    --------
    >>> import bigclust as bc
    >>> X = [[0], [1], [2], [3], [20], [21], [22], [90]]
    >>> bc.HDBSCAN(min_cluster_size=3).fit(X).labels_.tolist()
    [0, 0, 0, 0, 1, 1, 1, -1]
    """

    _method_class = HDBSCANMethod
    _infinite_rows: Any = None

    def predict_strength(self, X: Any) -> Any:
        """Return how strongly each row belongs to the cluster that `predict` gives it.

        Parameters
        ----------
        X : array, data frame, path or dataset
            The rows, with the columns of the training input.

        Returns
        -------
        strengths : array of shape (n_rows,)
            From 0 for noise to 1, like `probabilities_`. It is a lazy Dask array unless X is in memory.

        Examples
        --------
        >>> import bigclust as bc
        >>> model = bc.HDBSCAN(min_cluster_size=3).fit([[0], [1], [2], [20], [21], [22]])
        >>> model.predict_strength([[1], [6], [99]]).tolist()
        [1.0, 0.5, 0.0]
        """
        return self._map(X, HDBSCANModel.strengths, np.float64)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Any:
        """Label the training rows as DBSCAN* would, which is DBSCAN without border points. No data is read.

        Parameters
        ----------
        cut_distance : float
            The mutual reachability distance at which to cut the hierarchy, which is DBSCAN's `eps`.
        min_cluster_size : int, default=5
            Clusters of less weight become noise.

        Returns
        -------
        labels : array of shape (n_rows,)
            Each row's cluster, or -1 for noise. On a summary, it is that of the row's micro-cluster.

        Examples
        --------
        >>> import bigclust as bc
        >>> model = bc.HDBSCAN(min_cluster_size=2).fit([[0], [1], [2], [6], [7], [30]])
        >>> model.dbscan_clustering(1.5, 2).tolist(), model.dbscan_clustering(5, 2).tolist()
        ([0, 0, 0, 1, 1, -1], [0, 0, 0, 0, 0, -1])
        """
        check_count("min_cluster_size", min_cluster_size)
        table = self._model.dbscan_table(cut_distance, min_cluster_size)
        if not hasattr(self, "_leaves"):
            raise InputError("A saved model does not keep its training rows. Fit it again, or use DBSCAN.")
        labels = look_up(table, self._leaves)
        return labels if self._infinite_rows is None else np.where(self._infinite_rows, _INFINITE, labels)

    def _fit(self, X: Any, sample_weight: Any, adjust: Adjust | None = None, sweep: Sweep | None = None) -> Self:
        """Take infinity in a NumPy array as scikit-learn does: it is no edge, or it sets its row aside."""
        self.__dict__.pop("_infinite_rows", None)
        if not (type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and np.isinf(X).any()):
            return super()._fit(X, sample_weight, adjust, sweep)
        if is_precomputed(self.metric):
            edges = np.nonzero(~np.isposinf(X))
            return super()._fit(sparse.csr_array((X[edges], edges), X.shape), sample_weight, adjust, sweep)
        is_infinite: Any = np.isinf(X).any(axis=1)
        super()._fit(np.where(is_infinite[:, None], np.nan, X), sample_weight, adjust, sweep)
        self._infinite_rows, self.labels_[is_infinite] = is_infinite, _INFINITE
        return self

    def _checked_method(self) -> Method:
        """`algorithm` has no effect, but is checked so that the same code also runs on scikit-learn."""
        method = super()._checked_method()
        check_choice("algorithm", self.algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
        if self.algorithm.endswith("tree"):
            name = None if is_precomputed(self.metric) else resolve(self.metric, self.metric_params).name
            if not name or name in _NO_TRIANGLE_INEQUALITY or (self.algorithm == "kd_tree" and name not in _MINKOWSKI):
                raise InputError(f"A {self.algorithm} cannot search by the metric {self.metric!r}. Use 'auto'.")
        return method

    def _row_attributes(self, fitted: Fitted) -> RowAttributes:
        apply, model = fitted.for_training_rows().apply, cast(HDBSCANModel, fitted.model)
        strengths, leaves = partial(apply, HDBSCANModel.strengths), partial(apply, type(model).leaves)
        return super()._row_attributes(fitted) | {
            "probabilities_": (strengths, np.float64),
            "_leaves": (leaves, np.int32),
        }

    def _publish(self, model: HDBSCANModel) -> None:
        self.n_clusters_, self.resolution_ = model.n_clusters, model.resolution
        for name, centres in ("centroids_", model.centroids), ("medoids_", model.medoids):
            self.__dict__.pop(name, None)
            if centres is not None:
                self.__dict__[name] = self._by_id(centres)
