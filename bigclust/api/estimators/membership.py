"""The methods that fuzzy c-means and kernel k-means share."""

from functools import partial
from typing import Any

from bigclust.api.estimators.transforming import CentreClusterer
from bigclust.centroids.memberships import MembershipModel, check_threshold
from bigclust.core.errors import InputError


class MembershipClusterer(CentreClusterer):
    """The base of the estimators whose rows have a membership in each cluster."""

    def predict_proba(self, X: Any) -> Any:
        """Compute each row's membership in each cluster.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            Each row sums to 1. It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.FuzzyCMeans(2, random_state=0).fit(X)
        >>> model.predict_proba([[1.0], [6.0]]).round(1).tolist()
        [[1.0, 0.0], [0.5, 0.5]]
        """
        return self._map_to_clusters(X, MembershipModel.memberships, 0)

    def predict_overlapping(self, X: Any, threshold: float | None = None) -> Any:
        """Find every cluster in which each row has at least a given membership.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows.
        threshold : float, optional
            The least membership that counts. The default is the estimator's `threshold`.

        Returns
        -------
        bool array of shape (n_samples, n_clusters)
            It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.FuzzyCMeans(2, random_state=0).fit(X)
        >>> model.predict_overlapping([[1.0], [6.0]], threshold=0.3).tolist()
        [[True, False], [True, True]]
        """
        if (threshold := self._model.threshold if threshold is None else threshold) is None:
            raise InputError("Give a threshold, here or to the estimator.")
        check_threshold(threshold)
        return self._map_to_clusters(X, partial(MembershipModel.overlaps, threshold=threshold), False, bool)

    def _publish(self, model: Any) -> None:
        self.inertia_, self.n_iter_ = model.inertia, model.n_iter
