from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from bigclust.api.base import Clusterer
from bigclust.api.outputs import for_each_row
from bigclust.core.engine import add_fields
from bigclust.core.errors import InputError
from bigclust.fit.dataset import as_dataset, is_instance
from bigclust.fit.imputation import impute, record_type
from bigclust.fit.known import with_known
from bigclust.methods.mixture.em import Score
from bigclust.methods.mixture.gaussian import GaussianMethod
from bigclust.methods.mixture.mixed import MixtureMethod
from bigclust.methods.mixture.model import FittedMixture
from bigclust.methods.mixture.normal import Correlated, Normal


class _Mixture(Clusterer):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, known: Any = None) -> Self:
        """Fit any input that `bigclust.read` takes or gives. `y` is ignored.

        `known` has for each row a class, a set of classes, or -1, None or NaN for unknown. It may also be a boolean
        matrix that marks each row's possible components. `labels_` honours it; `predict` goes by the columns alone.
        """
        if known is None:
            return self._fit(X, sample_weight)
        self.check()
        if (dataset := as_dataset(X)).roles.known:
            raise InputError("Give the known classes as a column or as known=, but not both.")
        return self._fit(dataset, sample_weight, partial(with_known, known))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, *, known: Any = None) -> Any:
        return self.fit(X, y, sample_weight, known=known).labels_

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each component. A row with no values gets the proportions."""
        return self._map(X, FittedMixture.probabilities, np.float64, self._model.n_clusters)

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row's observed cells."""
        return self._map(X, FittedMixture.log_densities, np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows that have a value."""
        score = self._score(X, sample_weight)
        return score.log_likelihood / score.weight

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return self._score(X, sample_weight).criteria(self.n_parameters_)["aic"]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        return self._score(X, sample_weight).criteria(self.n_parameters_)["bic"]

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """The integrated completed likelihood: BIC with a price on overlap. Lower is better."""
        return self._score(X, sample_weight).criteria(self.n_parameters_)["icl"]

    def impute(self, X: Any) -> Any:
        """The model's columns of `X`, with missing and uncertain cells filled in: an array, or else a DataFrame."""
        dataset, layout = as_dataset(X), self._model.layout
        dtype, blocks = record_type(self._fitted), self._fitted.blocks(dataset, type(self).__name__)
        records = for_each_row(dataset, blocks, partial(impute, self._fitted), dtype)
        in_memory, width = dataset.source.in_memory, len(layout.fields)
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

    def _score(self, X: Any, sample_weight: Any) -> Score:
        score = self._fold(X, FittedMixture.score, add_fields, sample_weight)
        if not score.weight:
            raise InputError("No row has both a value and a weight above zero.")
        return score

    def _publish(self, model: FittedMixture) -> None:
        facts = model.facts()
        self.weights_, self.classes_ = model.mixture.weights.copy(), _typed(model.mixture.classes)
        self.n_iter_, self.converged_, self.n_parameters_ = facts["n_iter"], model.converged, facts["n_parameters"]
        self.log_likelihood_, self.bic_, self.icl_ = facts["log_likelihood"], facts["bic"], facts["icl"]
        self.lower_bound_ = self.log_likelihood_ / Score(*model.figures).weight
        for name in "means_", "covariances_", "precisions_", "precisions_cholesky_":
            self.__dict__.pop(name, None)
        if model.normal:
            self.means_ = model.normal.means.copy()
            self.covariances_, self.precisions_, self.precisions_cholesky_ = _spreads(model.normal)


def _spreads(normal: Normal) -> list[Any]:
    """The covariances, precisions and their roots, in scikit-learn's shapes."""
    if isinstance(normal, Correlated):
        values = normal.covariances, normal.precisions, normal.whiteners.mT
    else:
        values = normal.covariances, 1 / normal.covariances, normal.covariances**-0.5
    cut: Any = {"tied": np.s_[0], "spherical": np.s_[:, 0]}.get(normal.covariance_type, ...)
    return [np.array(value[cut]) for value in values]


def _typed(classes: tuple[str | None, ...]) -> Any:
    """Whole numbers where all the classes are; a component with no class then has its own number, or -1."""
    if not all(name is None or name.removeprefix("-").isdecimal() for name in classes):
        return np.array(classes, object)
    own = all(name in (None, str(number)) for number, name in enumerate(classes))
    return np.arange(len(classes)) if own else np.array([int(name or -1) for name in classes])


@dataclass(eq=False, repr=False)
class GaussianMixture(GaussianMethod, _Mixture):
    """A Gaussian mixture for data of any size: a search on a summary, then exact EM steps over all rows.

    Parameters
    ----------
    n_components : int, optional
        By default the number of known classes, or else 1.
    covariance_type : "full", "tied", "diag" or "spherical"
    tol : float, optional
        Stop once a step changes the mean log-likelihood by less. By default that is scikit-learn's 1e-3, after a brisk
        search. Any number asks for a thorough one, as do known classes and a prior below 1, which default to 1e-5.
    reg_covar : float, optional
        Added to every variance. By default nothing is, and variances have a floor that follows each column's unit.
    max_iter : int
        The most EM steps over all rows.
    n_init : int or "auto"
        Starts to try on the summary. "auto" is from 1 to 10, by their cost.
    init_params : "kmeans", "k-means++", "random" or "random_from_data"
    weight_concentration_prior : float, optional
        Of a Dirichlet prior on the proportions. Below 1, needless components empty out.
    random_state : int, NumPy generator or None
    weights_init, means_init, precisions_init : arrays, optional
        As in scikit-learn. With `means_init` there is no search, only plain EM steps.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : arrays, shaped as in scikit-learn
    labels_ : NumPy array for input in memory, and otherwise a lazy Dask array
    classes_ : array
        The known class that each component stands for.
    log_likelihood_, bic_, icl_ : float
        Of all the training rows, with their known classes. `lower_bound_` is the first, over their weight.
    n_parameters_, n_iter_ : int
    converged_ : bool
    """


@dataclass(eq=False, repr=False)
class MixtureModel(MixtureMethod, _Mixture):
    """A mixture with one distribution for each column, for mixed, missing and uncertain data.

    Parameters
    ----------
    n_components, tol, reg_covar, max_iter, n_init, init_params, weight_concentration_prior, random_state
        As in `GaussianMixture`.
    distributions : dict, optional
        Maps a column's name or position to "gaussian", "categorical", "poisson", "ordinal", "von_mises" or
        "time_of_day", or to a dict such as `{"type": "ordinal", "levels": [...]}` or
        `{"type": "von_mises", "period": 360}`. Other numbers are Gaussian, and other text is categorical.
    uncertain : list of str, optional
        Columns that may hold intervals such as `[0.25 0.45]` and sets such as `{red,green}`.
    covariance_type : "diag", "full", "tied", "spherical" or "auto"
        Among the exact Gaussian columns. "auto", the command line's default, is "full" where all columns are such.

    Attributes
    ----------
    distributions_ : dict
        For each column, its `type` and its parameters, with a row for each component.
    weights_, labels_, classes_, log_likelihood_, bic_, icl_, n_parameters_, n_iter_, converged_
        As in `GaussianMixture`; so are `means_` and `covariances_`, of the exact Gaussian columns.
    """

    _: KW_ONLY
    covariance_type: str = "diag"

    def _publish(self, model: FittedMixture) -> None:
        super()._publish(model)
        self.distributions_ = {}
        for fields, part in model.parts:
            for position, field in enumerate(fields):
                own = part.marginal(position) if isinstance(part, Normal) else part.parameters()
                self.distributions_[field.name] = {"type": field.family, **own}
