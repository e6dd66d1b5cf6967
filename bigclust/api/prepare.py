from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bigclust.api.base import describe_input, warn_of_reading
from bigclust.api.outputs import for_each_row
from bigclust.engine import open_engine
from bigclust.fit.dataset import as_dataset
from bigclust.fit.training import prepare
from bigclust.prepare.fitting import Needs, Recipe


@dataclass(eq=False, repr=False)
class Prepare(Recipe, TransformerMixin, BaseEstimator):
    """Chooses, scales and encodes a table's columns, as the command line does.

    Parameters
    ----------
    scale : "auto", "standard", "minmax" or "none"
        "auto" standardises a table's columns and tames heavy tails. It leaves arrays and list columns alone.
    pca : int or float, optional
        Keep this many principal components or, below 1, this share of the variance.
    whiten : bool
        Give each component unit variance.
    normalize : bool
        Finally give each row unit length.
    steps : list
        dask-ml transformers to fit before any PCA, each a name or `{"name": ..., **parameters}`.

    Attributes
    ----------
    treatments_, left_out_ : dict
        What is done with each column that is used, and why each other one is not.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self.check()
        dataset = as_dataset(X)
        with open_engine(input_bytes=dataset.nbytes) as engine:
            self._preparation = prepare(engine, dataset, self, Needs(), sample_weight).preparation
        self.treatments_, self.left_out_ = (
            dict(self._preparation.treatments),
            dict(self._preparation.left_out),
        )
        warn_of_reading(dataset.source, self._preparation)
        describe_input(self, self._preparation)
        return self

    def transform(self, X: Any) -> Any:
        """The prepared matrix, with NaN for missing values."""
        check_is_fitted(self)
        dataset, preparation = as_dataset(X, self._preparation), self._preparation
        blocks = preparation.blocks(dataset.source, dataset.roles, type(self).__name__)
        return for_each_row(dataset, blocks, preparation.matrix, blocks.dtype, preparation.width)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return np.array(self._preparation.names or [f"x{n}" for n in range(self._preparation.width)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
