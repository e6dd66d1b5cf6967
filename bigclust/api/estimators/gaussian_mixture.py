"""The Gaussian mixture estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from itertools import cycle
from typing import Any, cast

import numpy as np

from bigclust.api.estimators.mixture import MixtureEstimator
from bigclust.core.errors import InputError, check_count, check_flag
from bigclust.fit.training import seed_of
from bigclust.methods.mixture.gaussian import GaussianMethod, GaussianParameters

_ASSIGNABLE = "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"


@dataclass(eq=False, repr=False)
class _CompatibleGaussianParameters(GaussianParameters):
    """Adds the parameters of scikit-learn that a pipeline has no use for."""

    _: KW_ONLY
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10


class GaussianMixture(_CompatibleGaussianParameters, MixtureEstimator):
    """A Gaussian mixture model for data of any size.

    It is initialised on a coreset, and then takes exact EM steps over all rows. Missing values are marginalised out.
    The weights, the means and any form of the covariances may be assigned, and the predictions then follow them.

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
        ids = self._fitted.model.matched_ids
        return np.concatenate(rows), np.repeat(ids.values if ids else np.arange(len(counts), dtype=np.int32), counts)

    def __setattr__(self, name: str, value: Any) -> None:
        is_fitted = hasattr(self, "_fitted")
        if name not in _ASSIGNABLE or (is_fitted and (name not in self._read_only or self._fitted.model.matched_ids)):
            return super().__setattr__(name, value)
        shown = {each: vars(self)[each] for each in _ASSIGNABLE if each in vars(self)} | {name: np.array(value, float)}
        if is_fitted:
            self._assign(self._fitted, self._starting_from({name: shown[name]}))
        elif {"weights_", "means_"} < shown.keys():
            method = self._starting_from(shown)
            self._assign(self._fitted_to_centres(method, shown["means_"]), method)
        # The other attributes stay as they were, since a program that reorders the components assigns each in turn.
        self.__dict__.update(shown)
        return self._protect_arrays()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _starting_from(self, given: dict[str, Any]) -> GaussianMethod:
        """Return a checked method that starts from these attributes' values, and takes no step."""
        kind, precisions = self.covariance_type, given.get("precisions_")
        is_matrix = kind in ("full", "tied")
        if (root := given.get("precisions_cholesky_")) is not None:
            precisions = root @ root.mT if is_matrix else root**2
        elif (covariances := given.get("covariances_")) is not None:
            precisions = np.linalg.inv(covariances) if is_matrix else 1 / covariances
        weights, means = given.get("weights_"), given.get("means_")
        starts: dict[str, Any] = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
        method = GaussianMethod(None if means is None else len(means), covariance_type=kind, max_iter=0, **starts)
        method.check()
        return method

    def _assign(self, fitted: Any, method: GaussianMethod) -> None:
        model = replace(fitted.model, mixture=method.with_given(fitted.model.mixture))
        self._adopt_assigned(fitted, model, n_components=model.n_clusters)

    def _checked_method(self) -> Any:
        check_flag("warm_start", self.warm_start)
        method = cast(GaussianMethod, super()._checked_method())
        if self.warm_start and hasattr(self, "_fitted"):
            if not self._fitted.preparation.changes_nothing or self._fitted.model.matched_ids:
                raise InputError(
                    "This model has a preparation or matched ids, so continue it with `bigclust fit --warm-start`."
                )
            method.resumed = self._model
        return method
