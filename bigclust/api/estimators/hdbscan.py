"""The HDBSCAN estimator."""

from functools import partial
from typing import Any

import numpy as np

from bigclust.api.base import Clusterer, RowAttributes
from bigclust.fit.fitted import Fitted
from bigclust.methods.hdbscan.method import HDBSCANMethod, HDBSCANParameters
from bigclust.methods.hdbscan.model import HDBSCANModel


class HDBSCAN(HDBSCANParameters, Clusterer):
    """HDBSCAN for data of any size, exact up to `summary_size` rows and approximate beyond.

    The rows are summarised as weighted micro-clusters, on which HDBSCAN (Campello, Moulavi and Sander 2013) then runs.

    Parameters
    ----------
    min_cluster_size : int or "auto", default=5
        The smallest weight of a cluster. "auto", which is the command line's default, takes the square root of the
        number of rows, and makes `min_samples` default to 5. Both are then multiplied by a typical row's weight.
    min_samples : int, optional
        The weight, including a row's own, that defines its core distance. The default is `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Clusters that split below this distance are kept together.
    max_cluster_size : int, optional
        The largest weight of a cluster that "eom" may select.
    metric : str, default="euclidean"
        "euclidean", "sqeuclidean", "seuclidean", "mahalanobis", "cosine", "correlation", "haversine" or "haversine_km".
    metric_params : dict, optional
        The parameters of the metric.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        Select the most stable clusters, by excess of mass, or the leaves of the condensed tree.
    allow_single_cluster : bool, default=False
        Whether the result may be one cluster.
    summary_size : int, default=16384
        The largest number of micro-clusters. With more rows than this, `min_cluster_size` and `min_samples` act as if
        they were at least `resolution_`.
    random_state : int, NumPy generator or None, default=0
        Seeds the micro-clusters.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        Each row's cluster, or -1 for noise. It is a lazy Dask array unless the input is in memory.
    probabilities_ : array of shape (n_rows,)
        How strongly each row belongs to its cluster, from 0 for noise to 1. It is lazy if `labels_` is.
    n_clusters_ : int
        The number of clusters found.
    resolution_ : float
        The smallest weight over which a density can be estimated. It is about `4 * n_rows / summary_size`, and 0 if
        the result is exact.

    Examples
    --------
    >>> import bigclust as bc
    >>> X = [[0], [1], [2], [3], [20], [21], [22], [90]]
    >>> bc.HDBSCAN(min_cluster_size=3).fit(X).labels_.tolist()
    [0, 0, 0, 0, 1, 1, 1, -1]
    """

    _method_class = HDBSCANMethod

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

    def _row_attributes(self, fitted: Fitted) -> RowAttributes:
        strengths = partial(fitted.apply, HDBSCANModel.strengths), np.float64
        return super()._row_attributes(fitted) | {"probabilities_": strengths}

    def _publish(self, model: HDBSCANModel) -> None:
        self.n_clusters_, self.resolution_ = model.n_clusters, model.resolution
