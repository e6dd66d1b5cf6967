"""The bases of the estimators that are also scikit-learn transformers."""

import operator
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from bigclust.api.base import Clusterer


class Transforming(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """An estimator whose `transform` gives a column for each cluster."""

    @property
    def _n_features_out(self) -> int:
        return self._fitted.model.n_clusters

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class CentreClusterer(Transforming):
    """An estimator whose clusters have centres, and so distances from them and an inertia."""

    def transform(self, X: Any) -> Any:
        """Compute the distance from each row to each centre, in feature space if there is a kernel.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.KMeans(2, random_state=0).fit(X)
        >>> model.transform([[3.0]]).tolist()
        [[2.0, 8.0]]
        """
        return self._map_to_clusters(X, type(self._model).distances, np.inf)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative of the inertia of `X`, so that higher is better.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> model = bc.KMeans(2, random_state=0).fit(X)
        >>> round(model.score(X), 1)
        -4.0
        """
        return -self._fold(X, type(self._model).cost, operator.add, sample_weight)
