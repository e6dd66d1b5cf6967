import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from bigclust.api.base import Transforming
from bigclust.centroids.model import KMeansModel
from bigclust.methods.kmeans.method import KMeansMethod


@dataclass(eq=False, repr=False)
class KMeans(KMeansMethod, Transforming):
    """k-means for data of any size: k-means|| seeding, a search on a summary, and exact Lloyd steps.

    Parameters
    ----------
    n_clusters : int
    init : "k-means||", "k-means++", "random" or array of shape (n_clusters, n_features)
        An array means plain Lloyd steps from those centres.
    oversampling_factor : float, optional
        Rows that k-means|| draws in a round; `2 * n_clusters` by default.
    max_iter : int
        The most Lloyd steps over all rows.
    tol : float
        Stop once the centres' squared moves sum to at most this times the columns' mean variance.
    init_max_iter : int, optional
        Rounds of k-means||; 5 by default.
    n_init : int or "auto"
        Restarts, of which the cheapest is kept. They share their passes. "auto" is 1.
    metric : "euclidean", "cosine" or "mahalanobis"
    metric_params : dict, optional
        `{"VI": M}` gives the Mahalanobis matrix, which is otherwise the inverse of the data's covariance.
    refine : bool
        Escape local optima by adding and removing centres on a summary, before the steps over all rows.
    trim : float
        The share of the rows, by weight, to leave out as outliers. They are labelled -1, and move no centre.
    must_link, cannot_link : pairs, or the path of a table with two columns, optional
        Rows that `labels_` must put together, or apart: up to 100,000 pairs. `predict` does not know of them.
    link_by : "auto", "row" or "id"
        What the pairs name. "auto" is ids where the input has an id column, and otherwise positions from 0.
    random_state : int, NumPy generator or None
    precompute_distances, copy_x, n_jobs, algorithm, verbose
        Taken so that code written for dask-ml or scikit-learn runs. They change nothing.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : NumPy array for input in memory, and otherwise a lazy Dask array
    inertia_ : float
        The weighted sum, over all rows, of squared distances, or of 1 - cosine. Trimmed rows add nothing.
    n_iter_ : int
    """

    _: KW_ONLY
    precompute_distances: Any = "auto"
    copy_x: bool = True
    n_jobs: int | None = 1
    algorithm: str = "lloyd"
    verbose: int = 0

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre."""
        return self._map(X, KMeansModel.distances, width=self._model.n_clusters)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        return -self._fold(X, type(self._model).cost, operator.add, sample_weight)

    def _publish(self, model: KMeansModel) -> None:
        self.cluster_centers_ = np.array(model.centres)
        self.inertia_, self.n_iter_ = model.inertia, model.n_iter
