"""The scikit-learn transformer that prepares a table for clustering."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bigclust.api.inputs import describe_input, warn_of_reading
from bigclust.api.outputs import for_each_row
from bigclust.engine import open_engine
from bigclust.fit.dataset import as_dataset, read_as_in_training
from bigclust.fit.drift import Snapshot
from bigclust.fit.prepared_arrays import RawInput, remember_origin
from bigclust.fit.training import prepare
from bigclust.prepare.recipe import Needs, Recipe, check_recipe


class Prepare(Recipe, TransformerMixin, BaseEstimator):
    """Select, scale and encode the columns of a table, as the command line does before it clusters.

    Columns that would mislead a clustering, such as ids, constants and free text, are left out. Numeric columns are
    scaled, and categorical columns are one-hot encoded. The input does not need to fit in memory.

    To keep the preparation with a model, give it to `bigclust.read` as `prepare`.

    Parameters
    ----------
    scale : {"auto", "standard", "minmax", "none"}, default="auto"
        How to scale numeric columns. "auto" standardises a table's columns, and applies an asinh transform and
        clipping to those with heavy tails. It does not scale arrays or list columns.
    pca : int or float, optional
        The number of principal components to keep or, if below 1, the fraction of the variance to keep.
    whiten : bool, default=False
        Whether to project onto the principal components and scale each to unit variance.
    normalize : bool, default=False
        Whether to scale each row to unit L2 norm, as the last step.
    steps : sequence of str or dict, default=()
        The dask-ml transformers to fit before any PCA. Each is a class name or `{"name": ..., **parameters}`.
    column_weights : dict, optional
        The weight of some columns in the squared distance, after scaling and before any projection. The others have 1.
        An array's columns are given by position.
    curves : {"bspline", "fourier"} or dict, optional
        Treat each row as a curve, and give its coordinates in an orthonormal basis, so that Euclidean distances are L2
        distances. A dict may have `basis`, `n_basis`, `z_normalize`, `derivative`, `times`, `align` and `period`.

    Attributes
    ----------
    treatments_ : dict of str to str
        A description of how each selected column is prepared.
    left_out_ : dict of str to str
        The reason why each other column is left out.
    n_features_in_ : int
        The number of input features.
    feature_names_in_ : ndarray of str
        The names of the input features, if they have names.

    Examples
    --------
    >>> import pandas as pd
    >>> import bigclust as bc
    >>> table = pd.DataFrame({"size": [1.5, 3.5, 1.5, 3.5], "kind": ["a", "a", "b", "b"], "version": 2.5})
    >>> prepare = bc.Prepare().fit(table)
    >>> prepare.treatments_
    {'size': 'standardised', 'kind': '2 categories'}
    >>> prepare.left_out_
    {'version': 'is constant'}
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Select the columns, and fit their scaling, encoding and projection.

        Parameters
        ----------
        X : array, DataFrame, path or the result of `bigclust.read`
            The training data.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        Prepare
            This transformer, fitted.

        Examples
        --------
        >>> import bigclust as bc
        >>> bc.Prepare(scale="standard").fit([[0.0, 1.0], [2.0, 5.0]]).n_features_in_
        2
        """
        check_recipe(self)
        dataset = as_dataset(X)
        with open_engine(task_bytes=dataset.task_bytes) as engine:
            preparation, _, profile, _ = prepare(engine, dataset, self, Needs(), sample_weight)
        self._origin = RawInput(preparation, Snapshot.of(profile))
        self.treatments_, self.left_out_ = dict(preparation.treatments), dict(preparation.left_out)
        warn_of_reading(dataset.source, preparation)
        describe_input(self, preparation)
        return self

    def transform(self, X: Any) -> Any:
        """Apply the fitted preparation.

        Parameters
        ----------
        X : array, DataFrame, path or the result of `bigclust.read`
            The data to prepare. A table's columns are matched to the training columns by name.

        Returns
        -------
        array of shape (n_samples, n_features_out)
            The prepared matrix, with NaN for missing values. It is a lazy Dask array unless `X` is in memory.

        Examples
        --------
        >>> import bigclust as bc
        >>> bc.Prepare(scale="minmax").fit([[0.0], [4.0]]).transform([[1.0], [2.0]]).tolist()
        [[0.25], [0.5]]
        """
        check_is_fitted(self)
        preparation = self._origin.preparation
        dataset = read_as_in_training(X, preparation)
        blocks = preparation.blocks(dataset.source, dataset.roles, type(self).__name__)
        return for_each_row(dataset, blocks, preparation.matrix, blocks.dtype, preparation.width)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the names of the prepared columns.

        Parameters
        ----------
        input_features : None
            Ignored. It is accepted for compatibility with scikit-learn.

        Returns
        -------
        ndarray of str
            The names. A one-hot column is named `column=level`, and a principal component `component0` and so on.

        Examples
        --------
        >>> import pandas as pd
        >>> import bigclust as bc
        >>> table = pd.DataFrame({"size": [1.5, 3.5, 1.5, 3.5], "kind": ["a", "a", "b", "b"]})
        >>> bc.Prepare().fit(table).get_feature_names_out().tolist()
        ['size', 'kind=a', 'kind=b']
        """
        check_is_fitted(self)
        preparation = self._origin.preparation
        return np.array(preparation.names or [f"x{n}" for n in range(preparation.width)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _remembering_origin(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def remembering(self: Prepare, *arguments: Any, **keywords: Any) -> Any:
        prepared, preparation = method(self, *arguments, **keywords), self._origin.preparation
        if preparation.selection.names is not None or not preparation.changes_nothing:
            remember_origin(prepared, self._origin)
        return prepared

    return remembering


# These go around the wrappers that scikit-learn adds to the class, which make the DataFrames of `set_output`.
for _name in "transform", "fit_transform":
    setattr(Prepare, _name, _remembering_origin(getattr(Prepare, _name)))
