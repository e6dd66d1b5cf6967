"""The k-means estimator."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from bigclust.api.estimators.transforming import CentreClusterer
from bigclust.centroids.model import KMeansModel
from bigclust.core.errors import InputError
from bigclust.methods.kmeans.method import KMeansMethod, KMeansParameters


@dataclass(eq=False, repr=False)
class _CompatibleKMeansParameters(KMeansParameters):
    """Adds the parameters that only tune other libraries, and have no effect here."""

    _: KW_ONLY
    precompute_distances: Any = "auto"
    copy_x: bool = True
    n_jobs: int | None = 1
    algorithm: str = "lloyd"
    verbose: int = 0


class KMeans(_CompatibleKMeansParameters, CentreClusterer):
    """k-means clustering for data of any size.

    The centres are seeded by k-means||, improved by local search on a coreset, and then by Lloyd steps over all rows.
    Hundreds or thousands of clusters are instead grown by splitting, with steps that compare a row only with nearby
    centres. The labels and the inertia are always exact. Rows may be sparse, weighted, or have missing values.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : "k-means||", "k-means++", "random", callable or array of shape (n_clusters, n_features), default="k-means||"
        How to seed the centres. With an array, plain Lloyd steps start from those centres. A function
        `init(X, n_clusters, random_state)` is given a sample of the rows.
    oversampling_factor : float, optional
        The number of rows that k-means|| draws in each round. The default is `2 * n_clusters`.
    max_iter : int, default=300
        The maximum number of Lloyd steps over all rows.
    tol : float, default=1e-4
        Iteration stops once the centres' squared moves sum to at most `tol` times the columns' mean variance, or
        once a step saves a share of the inertia that is proportional to `tol`. With 0, it runs to convergence.
    init_max_iter : int, optional
        The number of rounds of k-means||. The default is 5.
    n_init : int or "auto", default="auto"
        The number of starts, of which the best is kept. They share their passes over the data. "auto" means 1.
    metric : "euclidean", "cosine", "correlation", "mahalanobis", "haversine" or "haversine_km", default="euclidean"
        The distance. "cosine" gives spherical k-means, and "correlation" does so after subtracting each row's mean. A
        constant row has no correlation, and is labelled -1. "haversine_km" takes a latitude and a longitude in degrees,
        in that order unless their names say otherwise, and "haversine" takes radians. Both have spherical means.
    metric_params : dict, optional
        `{"VI": M}` gives the Mahalanobis matrix, which is otherwise the inverse of the data's covariance.
    refine : bool, default=True
        Whether to escape local optima by adding and removing centres. Without it, the fit is textbook k-means.
    effort : "fast", "balanced" or "thorough", default="balanced"
        How hard to search, and how small a saving ends the Lloyd steps. It has no effect if `init` is an array.
    trim : float, default=0
        The share of the rows, by weight, to leave out as outliers. They are labelled -1, and move no centre.
    min_size, max_size : float, optional
        Limits on each cluster's total weight, which is its number of rows if there are no weights. `labels_` always
        meet them. `predict` adds a price for each cluster to the squared distance, so that new rows like the training
        rows fill the clusters in about the same proportions, but it enforces no limit.
    must_link, cannot_link : pairs, or the path of a table with two columns, optional
        Semi-supervised constraints: up to 100,000 pairs of rows that `labels_` must put together, or apart.
        `predict` does not apply them.
    link_by : "auto", "row" or "id", default="auto"
        How the pairs name rows. "auto" means ids if the input has an id column, and otherwise positions from 0.
    random_state : int, NumPy generator or None, default=None
        The seed. With an int, the result does not depend on the number of threads or workers.
    precompute_distances, copy_x, n_jobs, algorithm, verbose
        Accepted so that code written for dask-ml or scikit-learn runs. They have no effect.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centres, roughly from the largest cluster to the smallest. Assigning others changes the predictions.
    labels_ : array of shape (n_samples,)
        Each row's cluster. It is a NumPy array for input in memory, and otherwise a lazy Dask array.
    inertia_ : float
        The weighted sum over all rows of the squared distance, or of 1 - cosine or correlation. Rows labelled -1 add
        nothing.
    n_iter_ : int
        The number of Lloyd steps over all rows.

    Examples
    --------
    >>> import bigclust as bc
    >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
    >>> model = bc.KMeans(2, random_state=0).fit(X)
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1]
    >>> model.cluster_centers_.tolist()
    [[1.0], [11.0]]
    """

    _method_class = KMeansMethod

    def __setattr__(self, name: str, value: Any) -> None:
        is_fitted = hasattr(self, "_fitted")
        if name != "cluster_centers_" or (is_fitted and name not in self._read_only):
            return super().__setattr__(name, value)
        centres = np.array(value, np.float64, order="C")
        if not is_fitted and self.metric == "mahalanobis" and not self.metric_params:
            raise InputError("Centres alone do not define the metric 'mahalanobis'. Give metric_params, or fit first.")
        method = KMeansMethod(len(centres), init=centres, metric=self.metric, metric_params=self.metric_params)
        fitted: Any = self._fitted if is_fitted else self._fitted_to_centres(method, centres)
        return self._adopt_assigned(fitted, fitted.model.own.with_centres(centres), n_clusters=len(centres))

    def _publish(self, model: KMeansModel) -> None:
        self.cluster_centers_ = self._by_id(model.centres)
        self.inertia_, self.n_iter_ = model.inertia, model.n_iter
