"""The estimator for mixtures with a distribution for each column."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from bigclust.api.estimators.mixture import MixtureEstimator
from bigclust.methods.mixture.mixed import MixtureMethod, MixtureModelParameters
from bigclust.methods.mixture.model import FittedMixture


@dataclass(eq=False, repr=False)
class _MixtureModelDefaults(MixtureModelParameters):
    _: KW_ONLY
    covariance_type: str = "diag"


class MixtureModel(_MixtureModelDefaults, MixtureEstimator):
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
        Maps a column's name or position to "gaussian", "categorical", "poisson", "ordinal", "von_mises", "time_of_day"
        or, for rankings, "plackett_luce". A dict gives options too, as in `{"type": "ordinal", "levels": [...]}`,
        `{"type": "von_mises", "period": 360}` and `{"type": "plackett_luce", "items": [...]}`. Other numbers are
        Gaussian, and other text is categorical.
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
            column.name: {"type": column.family, **self._parameters_by_id(distribution.describe(column))}
            for column, distribution in model.column_distributions()
        }

    def _parameters_by_id(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: self._by_id(own) if isinstance(own, np.ndarray) else own for name, own in parameters.items()}
