"""The fuzzy c-means estimator."""

from bigclust.api.estimators.membership import MembershipClusterer
from bigclust.methods.fuzzy.method import FuzzyMethod, FuzzyParameters
from bigclust.methods.fuzzy.model import FuzzyModel


class FuzzyCMeans(FuzzyParameters, MembershipClusterer):
    """Fuzzy c-means clustering for data of any size.

    Each row has a membership in every cluster. The memberships are never stored: `predict_proba` computes them.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    m : float or "auto", default=2
        The fuzzifier, above 1. Near 1 the result is that of k-means, and many columns call for less than 2.
        "auto", the command line's default, is the largest m up to 2 that keeps the centres of a sample apart.
    init : "k-means||", "k-means++", "random" or array of shape (n_clusters, n_features), default="k-means||"
        How to seed the k-means fit that gives the starting centres, or those centres themselves.
    max_iter : int, default=300
        The maximum number of steps over all rows.
    tol : float, default=1e-6
        Iteration stops once the centres' squared moves sum to at most `tol` times the columns' mean variance.
    metric : "euclidean", "mahalanobis", "haversine" or "haversine_km", default="euclidean"
        The distance. On the sphere, memberships and the inertia go by chords.
    metric_params : dict, optional
        `{"VI": M}` gives the Mahalanobis matrix, which is otherwise the inverse of the data's covariance.
    threshold : float, optional
        The membership from which a row counts as in a cluster, for `predict_overlapping` and for written labels.
    random_state : int, NumPy generator or None, default=None
        The seed. With an int, the result does not depend on the number of threads or workers.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centres.
    labels_ : array of shape (n_samples,)
        The cluster of each row's largest membership. It is a lazy Dask array unless the input is in memory.
    inertia_ : float
        The weighted sum, over all rows and clusters, of `membership ** m` times the squared distance.
    m_ : float
        The fuzzifier that was used.
    n_iter_ : int
        The number of steps over all rows.

    Examples
    --------
    >>> import bigclust as bc
    >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
    >>> model = bc.FuzzyCMeans(2, random_state=0).fit(X)
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1]
    >>> model.cluster_centers_.round(1).tolist()
    [[1.0], [11.0]]
    """

    _method_class = FuzzyMethod

    def _publish(self, model: FuzzyModel) -> None:
        super()._publish(model)
        self.cluster_centers_, self.m_ = self._by_id(model.centres), model.m
