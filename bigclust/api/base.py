"""What every estimator shares. A subclass also inherits its method's settings, and with them its `__init__`."""

import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from bigclust import registry
from bigclust.api.outputs import for_each_row, gather, one_pass_over
from bigclust.core.block import Array, Block
from bigclust.core.engine import Stat, call
from bigclust.core.method import Method
from bigclust.core.source import Source
from bigclust.engine import open_engine
from bigclust.engine.lazy import to_array
from bigclust.fit.containers import is_instance
from bigclust.fit.dataset import as_dataset
from bigclust.fit.edge_lists import as_graph
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import Adjust, train
from bigclust.fit.weights import with_weights
from bigclust.prepare.preparation import Preparation
from bigclust.report.notebook import summary_html
from bigclust.report.profile import ClusterProfile
from bigclust.report.statistics import ClusterStatistics, StatisticsCollector
from bigclust.selection.sweep import Sweep

ModelFunction = Callable[[Any, Block], Stat]
"""Takes the model and a prepared block. Use the model's own methods, or workers would import scikit-learn."""

RowAttributes = dict[str, tuple[Callable[[Block], Array], Any]]
"""For each attribute with a value for every training row: what gives it from a raw block, and its type."""


class Clusterer(ClusterMixin, BaseEstimator, Method):
    labels_: Any
    _sweep: Sweep | None = None
    """Set for one fit by `select_k`."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit any input that `bigclust.read` takes or gives. `y` is ignored."""
        return self._fit(X, sample_weight)

    def _fit(self, X: Any, sample_weight: Any, adjust: Adjust | None = None) -> Self:
        self.check()
        dataset = as_dataset(X)
        with open_engine(input_bytes=dataset.nbytes) as engine:
            dataset = as_graph(engine, dataset, self)  # An edge list gets labels, and weights, for its nodes.
            fitted, prepared = train(engine, dataset, self, weights=sample_weight, adjust=adjust, sweep=self._sweep)
            wanted = self._row_attributes(fitted)
            if dataset.source.in_memory:
                found = {name: gather(engine, prepared.raw, function) for name, (function, _) in wanted.items()}
            else:
                blocks = dataset.source.blocks(fitted.preparation.selection)
                if len(blocks.parts) == len(prepared.raw.source_lengths):
                    blocks = blocks.with_lengths(prepared.raw.source_lengths)
                blocks = adjust(engine, blocks) if adjust else blocks
                found = {name: to_array(blocks, function, dtype) for name, (function, dtype) in wanted.items()}
        warn_of_reading(dataset.source, fitted.preparation)
        self._adopt(fitted)
        self.__dict__.update(found)
        for caution in fitted.model.cautions():
            warnings.warn(caution, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, y, sample_weight).labels_

    def predict(self, X: Any) -> Any:
        """Each row's cluster, as int32. Columns are matched by name where both inputs have names."""
        return self._map(X, type(self._model).clusters, np.int32)

    def profile(self, X: Any, sample_weight: Any = None) -> Any:
        """A DataFrame that describes the clusters of `X`, from one pass. Its `attrs["whole"]` describes all rows.

        Each cluster has `n_rows`, `share`, a `description` and its `typical_rows`; then its median of each number, in
        the input's units, its share of each category (`column=level`), and its rates of gaps (`column missing`).
        Sparse rows get means, of only the columns in which some cluster stands out.
        """
        check_is_fitted(self)
        dataset = as_dataset(X, self._fitted.preparation).with_ids_of(self._fitted.preparation)
        with one_pass_over(dataset) as engine:
            raw = with_weights(engine, sample_weight, self._fitted.blocks(dataset, type(self).__name__))
            statistics = engine.fold(
                raw,
                StatisticsCollector.label_and_collect,
                ClusterStatistics.merge,
                StatisticsCollector.of(self._fitted, raw),
            )
        return ClusterProfile(self._fitted, dataset.source.columns, statistics, most=None).frame()

    def save(self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a folder of JSON and arrays that `bigclust.load` opens. The labels are not saved."""
        from bigclust.io.locations import Location

        check_is_fitted(self)
        self._fitted.save(Location.of(path, storage_options))

    @property
    def _model(self) -> Any:
        check_is_fitted(self)
        return self._fitted.model

    def _row_attributes(self, fitted: Fitted) -> RowAttributes:
        return {"labels_": (fitted.for_training_rows().clusters, np.int32)}

    def _publish(self, model: Any) -> None:
        """Set the attributes, ending in an underscore, that show the model to users."""

    def _adopt(self, fitted: Fitted) -> None:
        self._fitted = fitted
        describe_input(self, fitted.preparation)
        self._publish(fitted.model)

    def _map(self, X: Any, function: ModelFunction[Array], dtype: Any = None, width: int | None = None) -> Any:
        """A result for each row of `X`, of the prepared rows' type unless `dtype` is given."""
        check_is_fitted(self)
        dataset = as_dataset(X, self._fitted.preparation)
        blocks = self._fitted.blocks(dataset, type(self).__name__)
        return for_each_row(dataset, blocks, partial(self._fitted.apply, function), dtype or blocks.dtype, width)

    def _fold(
        self, X: Any, stat: ModelFunction[Stat], merge: Callable[[Stat, Stat], Stat], weights: Any = None
    ) -> Stat:
        """One figure for all the rows of `X`."""
        check_is_fitted(self)
        dataset = as_dataset(X, self._fitted.preparation)
        blocks = self._fitted.blocks(dataset, type(self).__name__)
        with one_pass_over(dataset) as engine:
            return engine.fold(with_weights(engine, weights, blocks), call, merge, partial(self._fitted.apply, stat))

    def _html_repr(self) -> str:
        """scikit-learn's box of parameters, and under it a summary of the fit."""
        return estimator_html_repr(self) + (summary_html(self._fitted) if hasattr(self, "_fitted") else "")

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are a recipe over the input, which a pickle may well outlive."""
        return {name: v for name, v in super().__getstate__().items() if not is_instance(v, "dask.array", "Array")}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self.takes_sparse
        return tags


class Transforming(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """One whose `transform` gives a column for each cluster."""

    @property
    def _n_features_out(self) -> int:
        return self._model.n_clusters

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def load(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Any:
    """The estimator in a saved model or a result folder. It prepares its input as its training input was."""
    from bigclust.io.locations import Location

    fitted = Fitted.load(Location.of(path, storage_options))
    estimator = registry.estimator_class(fitted.method)(**fitted.parameters)
    estimator._adopt(fitted)
    return estimator


def warn_of_reading(source: Source, preparation: Preparation) -> None:
    """Pass on what the command line would print about how the input was read."""
    for note in *source.all_notes(), *preparation.notes, *preparation.warnings:
        warnings.warn(note, stacklevel=4)


def describe_input(estimator: Any, preparation: Preparation) -> None:
    selection = preparation.selection
    estimator.n_features_in_ = selection.width + len(selection.text)
    vars(estimator).pop("feature_names_in_", None)
    if preparation.has_names:
        estimator.feature_names_in_ = np.array([*(selection.names or ()), *selection.text], object)
