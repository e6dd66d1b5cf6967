import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigclust.api.base import Transforming
from bigclust.centroids.memberships import MembershipModel, check_threshold
from bigclust.core.errors import InputError
from bigclust.methods.fuzzy.method import FuzzyMethod, FuzzyModel


class MembershipClusterer(Transforming):
    """What the estimators of a `MembershipModel` share."""

    def predict_proba(self, X: Any) -> Any:
        """Each row's membership in each cluster. They sum to 1, and are lazy unless `X` is in memory."""
        return self._map(X, MembershipModel.memberships, width=self._model.n_clusters)

    def predict_overlapping(self, X: Any, threshold: float | None = None) -> Any:
        """For each row and cluster, whether the membership is at least `threshold`, by default the estimator's."""
        if (threshold := self._model.threshold if threshold is None else threshold) is None:
            raise InputError("Give a threshold, here or to the estimator.")
        check_threshold(threshold)
        return self._map(X, partial(MembershipModel.overlaps, threshold=threshold), bool, self._model.n_clusters)

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre."""
        return self._map(X, MembershipModel.distances, width=self._model.n_clusters)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        return -self._fold(X, MembershipModel.cost, operator.add, sample_weight)

    def _publish(self, model: Any) -> None:
        self.inertia_, self.n_iter_ = model.inertia, model.n_iter


@dataclass(eq=False, repr=False)
class FuzzyCMeans(FuzzyMethod, MembershipClusterer):
    """Fuzzy c-means for data of any size. The memberships are never held: `predict_proba` computes them.

    Parameters
    ----------
    n_clusters : int
    m : float or "auto"
        The fuzzifier, above 1. Near 1 the result is that of k-means; many columns call for less than 2.
        "auto", the command line's default, is the largest up to 2 under which a sample's centres keep apart.
    init : "k-means||", "k-means++", "random" or array of shape (n_clusters, n_features)
        How to seed the k-means fit that gives the first centres, or those centres themselves.
    max_iter : int
    tol : float
        Stop once the centres' squared moves sum to at most this times the columns' mean variance.
    metric : "euclidean" or "mahalanobis"
    metric_params : dict, optional
        `{"VI": M}` gives the Mahalanobis matrix, which is otherwise the inverse of the data's covariance.
    threshold : float, optional
        The membership from which a row counts as in a cluster, for `predict_overlapping` and for written labels.
    random_state : int, NumPy generator or None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : NumPy array for input in memory, and otherwise a lazy Dask array
        The cluster of the largest membership.
    inertia_ : float
        The weighted sum, over all rows and clusters, of `membership ** m` times the squared distance.
    m_ : float
    n_iter_ : int
    """

    def _publish(self, model: FuzzyModel) -> None:
        super()._publish(model)
        self.cluster_centers_, self.m_ = np.array(model.centres), model.m
