"""The methods and attributes that `GaussianMixture` and `MixtureModel` share."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from bigclust.api.base import Clusterer, given
from bigclust.api.outputs import for_each_row
from bigclust.core.engine import add_fields
from bigclust.core.errors import InputError
from bigclust.fit.containers import is_instance
from bigclust.fit.dataset import as_dataset
from bigclust.fit.imputation import impute, imputed_dtype, imputed_matrix
from bigclust.fit.known import with_known
from bigclust.methods.mixture.distributions.gaussian import FullGaussian, Gaussian
from bigclust.methods.mixture.em import Likelihood
from bigclust.methods.mixture.model import FittedMixture


class MixtureEstimator(Clusterer):
    """The base of the mixture estimators."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, known: Any = None) -> Self:
        """Estimate the mixture's parameters by EM.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.
        y : None
            Ignored.
        sample_weight : array or float, optional
            The weight of each row.
        known : array, list or Series, optional
            Labels for semi-supervised fitting. Each row has a class, a set of classes, or -1, None or NaN if its class
            is unknown. A boolean matrix may instead mark each row's possible components. `labels_` obeys these
            labels, whereas `predict` uses only the columns.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> bc.GaussianMixture(2, random_state=0).fit(X).weights_.round(2)
        array([0.6, 0.4])
        """
        if known is None:
            return self._fit(X, sample_weight)
        self._checked_method()
        if (dataset := as_dataset(X, may_prepare=True)).roles.known:
            raise InputError("Give the known classes as a column or as known=, but not both.")
        return self._fit(dataset, sample_weight, partial(with_known, known))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, *, known: Any = None) -> Any:
        """Fit the mixture, and return the most probable component of each training row.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.
        y : None
            Ignored.
        sample_weight : array or float, optional
            The weight of each row.
        known : array, list or Series, optional
            Labels for semi-supervised fitting. Each row has a class, a set of classes, or -1, None or NaN if its class
            is unknown. A boolean matrix may instead mark each row's possible components. `labels_` obeys these
            labels, whereas `predict` uses only the columns.

        Returns
        -------
        array of int32
            The same as `labels_`.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> bc.GaussianMixture(2, random_state=0).fit_predict(X, known=[1, -1, -1, 0, -1])
        array([1, 1, 1, 0, 0], dtype=int32)
        """
        return self.fit(X, y, **given(sample_weight=sample_weight, known=known)).labels_

    def predict_proba(self, X: Any) -> Any:
        """Return the responsibilities: each row's posterior probability of each component.

        A row with no values gets the mixture's weights.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.

        Returns
        -------
        array of shape (n_rows, n_components)
            It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> model = bc.GaussianMixture(2, random_state=0).fit(X)
        >>> model.predict_proba([[1.0], [np.nan]]).round(2).tolist()
        [[1.0, 0.0], [0.6, 0.4]]
        """
        return self._map_to_clusters(X, FittedMixture.responsibilities, 0, np.float64)

    def score_samples(self, X: Any) -> Any:
        """Return the log-likelihood of each row's observed values.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.

        Returns
        -------
        array of shape (n_rows,)
            It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> model = bc.GaussianMixture(2, random_state=0).fit(X)
        >>> model.score_samples([[1.0], [21.0]]).round(2)
        array([-1.23, -1.84])
        """
        return self._map(X, FittedMixture.log_densities, np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the rows that have a value.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.
        y : None
            Ignored.
        sample_weight : array or float, optional
            The weight of each row.

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> model = bc.GaussianMixture(2, random_state=0).fit(X)
        >>> round(model.score(X), 2)
        -1.97
        """
        likelihood = self._likelihood(X, sample_weight)
        return likelihood.log_likelihood / likelihood.weight

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion (AIC) on `X`.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.
        sample_weight : array or float, optional
            The weight of each row.

        Returns
        -------
        float
            Lower is better.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> model = bc.GaussianMixture(2, random_state=0).fit(X)
        >>> round(model.aic(X), 1)
        29.7
        """
        return self._likelihood(X, sample_weight).criteria(self.n_parameters_)["aic"]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion (BIC) on `X`.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.
        sample_weight : array or float, optional
            The weight of each row.

        Returns
        -------
        float
            Lower is better.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> model = bc.GaussianMixture(2, random_state=0).fit(X)
        >>> round(model.bic(X), 1)
        27.8
        """
        return self._likelihood(X, sample_weight).criteria(self.n_parameters_)["bic"]

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """Return the integrated completed likelihood (ICL): BIC plus an entropy penalty for overlapping components.

        The penalty is twice the sum of minus the logarithm of each row's highest responsibility.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.
        sample_weight : array or float, optional
            The weight of each row.

        Returns
        -------
        float
            Lower is better.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> model = bc.GaussianMixture(2, random_state=0).fit(X)
        >>> round(model.icl(X), 1)  # These components do not overlap, so it equals BIC.
        27.8
        """
        return self._likelihood(X, sample_weight).criteria(self.n_parameters_)["icl"]

    def impute(self, X: Any) -> Any:
        """Fill in missing values and uncertain cells, given the rest of each row.

        A number gets its conditional mean, and a category gets its most probable level.

        Parameters
        ----------
        X : array, DataFrame, path or Dataset
            Any input that `bigclust.read` takes or gives.

        Returns
        -------
        array or DataFrame
            The model's columns of `X`. It is an array if `X` has neither column names nor text, and a lazy Dask
            collection if `X` is not in memory.

        Examples
        --------
        >>> import numpy as np
        >>> import bigclust as bc
        >>> X = np.array([[0.0, 1.0], [1.0, 2.0], [2.0, 1.0], [20.0, 5.0], [21.0, 8.0], [22.0, 5.0]])
        >>> bc.GaussianMixture(2, random_state=0).fit(X).impute([[21.0, np.nan]]).round(1).tolist()
        [[21.0, 6.0]]
        """
        fitted, dataset, blocks = self._read(X)
        schema, dtype = self._model.schema, imputed_dtype(fitted)
        if blocks.grid:
            return for_each_row(dataset, blocks, partial(imputed_matrix, fitted), np.float64, len(schema.columns))
        records = for_each_row(dataset, blocks, partial(impute, fitted), dtype)
        in_memory, width = dataset.source.in_memory, len(schema.columns)
        if not dataset.source.has_names and not dtype.hasobject:
            if in_memory:
                return structured_to_unstructured(records)
            chunks, meta = (*records.chunks, (width,)), np.empty((0, width))
            return records.map_blocks(structured_to_unstructured, new_axis=1, chunks=chunks, meta=meta)
        positions = {column.name: position for position, column in enumerate(dataset.source.columns)}
        order = sorted(dtype.names or (), key=lambda name: positions.get(name, len(positions)))
        if not in_memory:
            return records.to_dask_dataframe()[order]
        import pandas as pd

        return pd.DataFrame(records, index=X.index if is_instance(X, "pandas", "DataFrame") else None)[order]

    def _likelihood(self, X: Any, sample_weight: Any) -> Likelihood:
        likelihood = self._fold(X, FittedMixture.likelihood, add_fields, sample_weight)
        if not likelihood.weight:
            raise InputError("No row has both a value and a weight above zero.")
        return likelihood

    def _publish(self, model: FittedMixture) -> None:
        facts = model.facts()
        self.weights_ = self._by_id(model.mixture.weights, 0)
        self.classes_ = _classes_attribute(tuple(self._by_id(np.array(model.mixture.classes, object), None)))
        self.n_iter_, self.converged_, self.n_parameters_ = facts["n_iter"], model.converged, facts["n_parameters"]
        self.log_likelihood_, self.bic_, self.icl_ = facts["log_likelihood"], facts["bic"], facts["icl"]
        self.lower_bounds_ = list(model.history)
        self.lower_bound_ = self.log_likelihood_ / Likelihood(*model.training_likelihood).weight
        for name in "means_", "covariances_", "precisions_", "precisions_cholesky_":
            self.__dict__.pop(name, None)
        if model.gaussian:
            self.means_ = self._by_id(model.gaussian.means)
            matrices = _covariance_attributes(model.gaussian)
            by_id: list[Any] = (
                matrices if model.gaussian.covariance_type == "tied" else list(map(self._by_id, matrices))
            )
            self.covariances_, self.precisions_, self.precisions_cholesky_ = by_id


def _covariance_attributes(gaussian: Gaussian) -> list[Any]:
    """Return the covariances, the precisions and the precisions' Cholesky factors, in scikit-learn's shapes."""
    if isinstance(gaussian, FullGaussian):
        values = gaussian.covariances, gaussian.precisions, gaussian.inverse_cholesky.mT
    else:
        values = gaussian.covariances, 1 / gaussian.covariances, gaussian.covariances**-0.5
    cut: Any = {"tied": np.s_[0], "spherical": np.s_[:, 0]}.get(gaussian.covariance_type, ...)
    return [np.array(value[cut]) for value in values]


def _classes_attribute(classes: tuple[str | None, ...]) -> Any:
    """Return integers if all the classes are integers. A component with no class then has its own number, or -1."""
    if not all(name is None or name.removeprefix("-").isdecimal() for name in classes):
        return np.array(classes, object)
    own = all(name in (None, str(number)) for number, name in enumerate(classes))
    return np.arange(len(classes)) if own else np.array([int(name or -1) for name in classes])
