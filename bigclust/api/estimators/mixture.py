"""The estimators for mixture models: `GaussianMixture` and `MixtureModel`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import cycle
from typing import Any, Self, cast

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from bigclust.api.base import Clusterer
from bigclust.api.outputs import for_each_row
from bigclust.core.engine import add_fields
from bigclust.core.errors import InputError, check_count, check_flag
from bigclust.fit.containers import is_instance
from bigclust.fit.dataset import as_dataset
from bigclust.fit.imputation import impute, imputed_dtype
from bigclust.fit.known import with_known
from bigclust.fit.training import seed_of
from bigclust.methods.mixture.distributions.gaussian import FullGaussian, Gaussian
from bigclust.methods.mixture.em import Likelihood
from bigclust.methods.mixture.gaussian import GaussianMethod, GaussianParameters
from bigclust.methods.mixture.mixed import MixtureMethod, MixtureModelParameters
from bigclust.methods.mixture.model import FittedMixture


class MixtureEstimator(Clusterer):
    """The methods that both mixture estimators share."""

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
        if (dataset := as_dataset(X)).roles.known:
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
        return self.fit(X, y, sample_weight, known=known).labels_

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
        return self._map(X, FittedMixture.responsibilities, np.float64, self._model.n_clusters)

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
        schema, dtype = self._model.schema, imputed_dtype(self._fitted)
        dataset, blocks = self._read(X)
        records = for_each_row(dataset, blocks, partial(impute, self._fitted), dtype)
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
        self.weights_, self.classes_ = model.mixture.weights.copy(), _classes_attribute(model.mixture.classes)
        self.n_iter_, self.converged_, self.n_parameters_ = facts["n_iter"], model.converged, facts["n_parameters"]
        self.log_likelihood_, self.bic_, self.icl_ = facts["log_likelihood"], facts["bic"], facts["icl"]
        self.lower_bounds_ = list(model.history)
        self.lower_bound_ = self.log_likelihood_ / Likelihood(*model.training_likelihood).weight
        for name in "means_", "covariances_", "precisions_", "precisions_cholesky_":
            self.__dict__.pop(name, None)
        if model.gaussian:
            self.means_ = model.gaussian.means.copy()
            self.covariances_, self.precisions_, self.precisions_cholesky_ = _covariance_attributes(model.gaussian)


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


@dataclass(eq=False, repr=False)
class _CompatibleParameters(GaussianParameters):
    """Adds the parameters of scikit-learn that a pipeline has no use for."""

    _: KW_ONLY
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10


class GaussianMixture(_CompatibleParameters, MixtureEstimator):
    """A Gaussian mixture model for data of any size.

    It is initialised on a coreset, and then takes exact EM steps over all rows. Missing values are marginalised out.

    Parameters
    ----------
    n_components : int, optional
        The number of components. By default it is the number of known classes, or else 1.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        The form of the covariance matrices, as in scikit-learn.
    tol : float, optional
        EM stops once a step changes the mean log-likelihood by less than this. The default is 1e-3 after fast
        initialisation or from given means, and otherwise 1e-5. Initialisation is fast unless there are known classes, a
        prior below 1, or a column that is not an exact Gaussian number.
    reg_covar : float, optional
        A constant that is added to every variance. By default nothing is added, and each variance has a floor that
        follows from the resolution of its column.
    max_iter : int, default=100
        The greatest number of EM steps over all rows.
    n_init : int or "auto", default="auto"
        The number of restarts on the coreset. "auto" makes from 1 to 10, depending on their cost. A larger number
        never gives a lower likelihood.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How each restart partitions the coreset.
    weight_concentration_prior : float, optional
        The concentration of a Dirichlet prior on the weights. Below 1, needless components get a weight of 0.
    random_state : int, numpy.random.Generator or None, default=None
        The seed of the coreset and the restarts.
    weights_init, means_init, precisions_init : array, optional
        Initial parameters, shaped as in scikit-learn. With `means_init`, the fit is plain EM with no restarts.
    warm_start : bool, default=False
        Whether each `fit` after the first takes further EM steps from the present parameters.
    verbose, verbose_interval
        Accepted so that code written for scikit-learn runs. They have no effect.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        The mixing proportions.
    means_ : array of shape (n_components, n_features)
        The mean of each component.
    covariances_, precisions_, precisions_cholesky_ : array
        The covariances, their inverses, and the Cholesky factors of those, shaped as in scikit-learn.
    labels_ : array of int32
        Each training row's most probable component. It is a lazy Dask array if the input is not in memory.
    classes_ : array of shape (n_components,)
        The known class that each component stands for.
    log_likelihood_, bic_, icl_ : float
        The log-likelihood, BIC and ICL of all the training rows, given their known classes.
    lower_bound_ : float
        The mean log-likelihood of the training rows.
    lower_bounds_ : list of float
        The same, before each EM step over all rows.
    n_parameters_ : int
        The number of free parameters, leaving out those of empty components.
    n_iter_ : int
        The number of EM steps over all rows.
    converged_ : bool
        Whether EM met `tol` within `max_iter` steps.

    Examples
    --------
    >>> import numpy as np
    >>> import bigclust as bc
    >>> X = np.array([[0.0], [1.0], [2.0], [20.0], [22.0]])
    >>> model = bc.GaussianMixture(2, random_state=0).fit(X)
    >>> model.means_.round(1).tolist()
    [[1.0], [21.0]]
    >>> model.predict([[3.0], [19.0]])
    array([0, 1], dtype=int32)
    """

    _method_class = GaussianMethod

    def sample(self, n_samples: int = 1) -> tuple[Any, Any]:
        """Draw random rows from the mixture, seeded by `random_state`.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.

        Returns
        -------
        X : array of shape (n_samples, n_features)
            The rows, in the units of `means_`, and grouped by component.
        y : array of shape (n_samples,)
            The component of each.

        Examples
        --------
        >>> import bigclust as bc
        >>> model = bc.GaussianMixture(2, random_state=0).fit([[0.0], [1.0], [2.0], [20.0], [22.0]])
        >>> X, y = model.sample(100)
        >>> bool((model.predict(X) == y).all())
        True
        """
        model, generator = self._model, seed_of(self.random_state).child("sample").generator()
        check_count("n_samples", n_samples)
        counts, gaussian = generator.multinomial(n_samples, model.mixture.weights), model.gaussian
        rows = []
        for count, mean, covariance in zip(counts, gaussian.means, cycle(gaussian.covariances)):
            noise = generator.standard_normal((count, len(mean)))
            rows.append(
                mean + (noise @ np.linalg.cholesky(covariance).T if covariance.ndim == 2 else noise * covariance**0.5)
            )
        return np.concatenate(rows), np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    def _checked_method(self) -> Any:
        check_flag("warm_start", self.warm_start)
        method = cast(GaussianMethod, super()._checked_method())
        if self.warm_start and hasattr(self, "_fitted"):
            if not self._fitted.preparation.changes_nothing:
                raise InputError("This model prepares its input, so continue it with `bigclust fit --warm-start`.")
            method.resumed = self._model
        return method


@dataclass(eq=False, repr=False)
class _EstimatorDefaults(MixtureModelParameters):
    _: KW_ONLY
    covariance_type: str = "diag"


class MixtureModel(_EstimatorDefaults, MixtureEstimator):
    """A mixture with a distribution for each column, for mixed types, missing values and censored or interval data.

    On categorical columns alone, it is a latent class model.

    Parameters
    ----------
    n_components : int, optional
        The number of components. By default it is the number of known classes, or else 1.
    covariance_type : {"diag", "full", "tied", "spherical", "auto"}, default="diag"
        The form of the covariance among the Gaussian columns with exact values. "auto", the command line's default,
        is "full" where all columns are of that kind and there are enough rows, and otherwise "diag".
    tol : float, optional
        EM stops once a step changes the mean log-likelihood by less than this. The default is 1e-3 after fast
        initialisation or from given means, and otherwise 1e-5. Initialisation is fast unless there are known classes, a
        prior below 1, or a column that is not an exact Gaussian number.
    reg_covar : float, optional
        A constant that is added to every variance. By default nothing is added, and each variance has a floor that
        follows from the resolution of its column.
    max_iter : int, default=100
        The greatest number of EM steps over all rows.
    n_init : int or "auto", default="auto"
        The number of restarts on the coreset. "auto" makes from 1 to 10, depending on their cost. A larger number
        never gives a lower likelihood.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How each restart partitions the coreset.
    weight_concentration_prior : float, optional
        The concentration of a Dirichlet prior on the weights. Below 1, needless components get a weight of 0.
    random_state : int, numpy.random.Generator or None, default=None
        The seed of the coreset and the restarts.
    distributions : dict, optional
        Maps a column's name or position to "gaussian", "categorical", "poisson", "ordinal", "von_mises" or
        "time_of_day", or to a dict such as `{"type": "ordinal", "levels": [...]}` or
        `{"type": "von_mises", "period": 360}`. Other numbers are Gaussian, and other text is categorical.
    uncertain : list of str, optional
        The columns that may hold intervals such as `[0.25 0.45]`, censored values such as `[5 inf]`, and sets such as
        `{red,green}`.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        The mixing proportions.
    distributions_ : dict
        For each column, its `type` and its parameters, which have a row for each component.
    means_, covariances_, precisions_, precisions_cholesky_ : array
        As in `GaussianMixture`, for the Gaussian columns with exact values. They are absent if there are none.
    labels_ : array of int32
        Each training row's most probable component. It is a lazy Dask array if the input is not in memory.
    classes_ : array of shape (n_components,)
        The known class that each component stands for.
    log_likelihood_, bic_, icl_ : float
        The log-likelihood, BIC and ICL of all the training rows, given their known classes.
    lower_bound_ : float
        The mean log-likelihood of the training rows.
    lower_bounds_ : list of float
        The same, before each EM step over all rows.
    n_parameters_ : int
        The number of free parameters, leaving out those of empty components.
    n_iter_ : int
        The number of EM steps over all rows.
    converged_ : bool
        Whether EM met `tol` within `max_iter` steps.

    Examples
    --------
    >>> import pandas as pd
    >>> import bigclust as bc
    >>> table = pd.DataFrame({"visits": [0, 1, 2, 30, 34], "plan": ["basic", "basic", None, "gold", "gold"]})
    >>> model = bc.MixtureModel(2, distributions={"visits": "poisson"}, random_state=0).fit(table)
    >>> model.distributions_["visits"]["rates"].round(1).tolist()
    [1.0, 32.0]
    >>> model.impute(table)["plan"].tolist()
    ['basic', 'basic', 'basic', 'gold', 'gold']
    """

    _method_class = MixtureMethod

    def _publish(self, model: FittedMixture) -> None:
        super()._publish(model)
        self.distributions_ = {
            column.name: {"type": column.family, **distribution.describe(column)}
            for column, distribution in model.column_distributions()
        }
