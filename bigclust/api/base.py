"""What every estimator shares. Each also inherits its method's parameters, and with them its `__init__`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from dask import is_dask_collection
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from bigclust.api.inputs import (
    describe_input,
    fitted_of,
    warn_of_doubtful_input,
    warn_of_lost_preparation,
    warn_of_reading,
)
from bigclust.api.outputs import for_each_row, gather, is_eager, lazily, look_up, one_pass_over
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.cautions import cautions_of
from bigclust.core.engine import Stat, call
from bigclust.core.method import Method, Model
from bigclust.distances.precomputed import is_precomputed
from bigclust.engine import open_engine
from bigclust.export.sql import SqlExport
from bigclust.fit.dataset import Dataset, as_dataset, read_as_in_training
from bigclust.fit.fitted import Fitted
from bigclust.fit.id_matching import EarlierModel, match_ids
from bigclust.fit.renumbered import by_id
from bigclust.fit.training import Adjust, Trained, parameters_of, train
from bigclust.fit.weights import with_weights
from bigclust.io.locations import Location
from bigclust.io.model_files import check_replaceable
from bigclust.io.overlap import check_apart
from bigclust.report.described import described_columns
from bigclust.report.extras import read_extras
from bigclust.report.notebook import summary_html
from bigclust.report.profile import ClusterProfile
from bigclust.report.samples import ClusterSamples
from bigclust.report.statistics import ClusterStatistics, StatisticsCollector
from bigclust.report.verdict.judgement import is_plainly_noise
from bigclust.report.verdict.wording import no_clusters_warning
from bigclust.selection.sweep import Sweep

ModelFunction = Callable[[Any, Block], Stat]
"""A function of the model and a prepared block. Use the model's own methods, or workers would import scikit-learn."""

RowAttributes = dict[str, tuple[Callable[[Block], Array], Any]]
"""For each attribute with a value for every training row: the function of a raw block that gives it, and its type."""


class Clusterer(ClusterMixin, BaseEstimator):
    """The base class of the estimators."""

    labels_: Any
    _method_class: ClassVar[Any]
    _read_only: frozenset[str] = frozenset()
    _training_path: Any = None
    _is_loaded = False
    _had_prepared_rows = False
    _train: Callable[..., Trained] = staticmethod(train)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        self

        Examples
        --------
        >>> import bigclust as bc
        >>> bc.KMeans(2, random_state=0).fit([[0.0], [1.0], [2.0], [10.0], [12.0]]).labels_.tolist()
        [0, 0, 0, 1, 1]
        """
        return self._fit(X, sample_weight)

    def _fit(self, X: Any, sample_weight: Any, adjust: Adjust | None = None, sweep: Sweep | None = None) -> Self:
        method, dataset = self._method() if sweep else self._checked_method(), as_dataset(X, may_prepare=True)
        is_prepared = dataset.is_prepared
        with open_engine(task_bytes=dataset.task_bytes) as engine:
            fitted, prepared, dataset = self._train(
                engine, dataset, method, weights=sample_weight, adjust=adjust, sweep=sweep
            )
            wanted = self._row_attributes(fitted)
            profiled = replace(prepared.raw, known_profile=prepared.profile)
            is_noise = not dataset.roles.by and is_plainly_noise(engine, fitted, profiled)
            if is_eager(dataset):
                found = {name: gather(engine, prepared.raw, function) for name, (function, _) in wanted.items()}
            else:
                blocks = dataset.source.blocks(fitted.preparation.selection)
                if len(blocks.parts) == len(prepared.raw.source_lengths):
                    blocks = blocks.with_lengths(prepared.raw.source_lengths)
                blocks = adjust(engine, blocks) if adjust else blocks
                blocks = fitted.preparation.sized(blocks, fitted.model.takes_codes)
                found = {name: lazily(blocks, function, dtype) for name, (function, dtype) in wanted.items()}
        warn_of_reading(dataset.source, fitted.preparation)
        self._adopt(fitted)
        self.__dict__.update(found, _training_path=dataset.source.location, _is_loaded=False)
        self._had_prepared_rows = is_prepared
        for name in "nodes_", "moves_":
            self.__dict__.pop(name, None)
        if dataset.nodes is not None:
            self.nodes_ = dataset.nodes
        for caution in cautions_of(fitted.model):
            warnings.warn(caution, ConvergenceWarning, stacklevel=2)
        if is_noise:
            warnings.warn(no_clusters_warning(fitted.model.n_in_use), stacklevel=3)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Cluster the rows of `X`, and return their labels.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        array of shape (n_samples,)
            It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import bigclust as bc
        >>> bc.KMeans(2, random_state=0).fit_predict([[0.0], [1.0], [2.0], [10.0], [12.0]]).tolist()
        [0, 0, 0, 1, 1]
        """
        return self.fit(X, y, **given(sample_weight=sample_weight)).labels_

    def predict(self, X: Any) -> Any:
        """Return the cluster of each row, or -1 for a row that belongs to none.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows. Columns are matched by name if both this and the training input have names.

        Returns
        -------
        int32 array of shape (n_samples,)
            It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import bigclust as bc
        >>> model = bc.KMeans(2, random_state=0).fit([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> model.predict([[3.0], [9.0]]).tolist()
        [0, 1]
        """
        fitted, dataset, blocks = self._read(X)
        return for_each_row(dataset, blocks, fitted.clusters, np.int32)

    def match_ids(self, earlier: Any, X: Any, sample_weight: Any = None) -> Self:
        """Number the clusters by their overlap with those of an earlier model, of any method and any columns.

        As many rows of `X` as possible keep their id. A cluster that continues none gets an id that was never used.
        `moves_` is then a DataFrame of `old_cluster`, `new_cluster`, `n_rows` and `share_of_old`.

        Parameters
        ----------
        earlier : estimator or path
            A fitted estimator, a saved model or a result folder.
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            Rows that both models can label.
        sample_weight : array of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        self
            Its labels, predictions and attributes have the matched ids, until it is fitted again.

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> earlier = bc.KMeans(2, init=[[11.0], [1.0]]).fit(X)
        >>> bc.DBSCAN(3, min_samples=2).fit(X).match_ids(earlier, X).labels_.tolist()
        [1, 1, 1, 0, 0]
        """
        import pandas as pd

        old, (fitted, dataset, raw) = fitted_of(earlier), self._read(X)
        fitted.check_ungrouped("Matching ids")
        before = EarlierModel(old, dataset)
        with one_pass_over(dataset) as engine:
            ids, moves = match_ids(engine, fitted, with_weights(engine, sample_weight, raw), before)
        for note in before.notes():
            warnings.warn(note, stacklevel=2)
        if hasattr(self, "labels_"):
            self.labels_ = look_up(np.append(ids.values, np.array([-2, -1], np.int32)), self.labels_)
        self._adopt(self._fitted.with_ids(ids))
        self.moves_ = pd.DataFrame(moves.columns())
        return self

    def profile(self, X: Any, sample_weight: Any = None) -> Any:
        """Describe the clusters of `X`.

        Parameters
        ----------
        X : array, DataFrame, path or any other input that `bigclust.read` takes
            The rows.
        sample_weight : array of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        DataFrame
            A row for each cluster, with `n_rows`, `share`, a `description` and its `typical_rows`. Then come the median
            of each numeric column in the input's units, the share of each category (`column=level`), and the rates of
            missing values (`column missing`). Sparse input gets means, of only the columns in which some cluster
            stands out. Columns that are only described follow, and free text gives `keywords` and `examples`.
            `attrs["whole"]` describes all rows together.

        Examples
        --------
        >>> import bigclust as bc
        >>> X = [[0.0], [1.0], [2.0], [10.0], [12.0]]
        >>> bc.KMeans(2, random_state=0).fit(X).profile(X)["n_rows"].tolist()
        [3, 2]
        """
        fitted, dataset = self._open(X)
        fitted.check_ungrouped("A profile")
        dataset = dataset.with_ids_of(fitted.preparation)
        with one_pass_over(dataset) as engine:
            raw = with_weights(engine, sample_weight, fitted.blocks(dataset, type(self).__name__))
            described = described_columns(engine, dataset, fitted.preparation)
            statistics = engine.fold(
                raw,
                StatisticsCollector.label_and_collect,
                ClusterStatistics.merge,
                StatisticsCollector.of(fitted, raw, len(described.names)).with_room(engine),
            )
            samples = ClusterSamples(fitted.described, dataset.source.columns, statistics, most=None)
            extras = read_extras(engine, dataset, described, samples)
        for warning in extras.warnings:
            warnings.warn(warning, stacklevel=2)
        return ClusterProfile(samples, extras).frame()

    def save(self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> None:
        """Save the model, without its labels, as a folder of JSON and arrays that `bigclust.load` opens.

        Unlike a pickle, a saved model opens in every later version of bigclust.

        Parameters
        ----------
        path : str or path
            A local folder or a URL. A model that was saved there is replaced. A result folder is refused, and so is a
            place inside the training input.
        storage_options : dict, optional
            Options for the URL's file system, as in fsspec.

        Examples
        --------
        >>> import bigclust as bc
        >>> bc.KMeans(2, random_state=0).fit([[0.0], [1.0], [10.0]]).save("model")
        >>> bc.load("model").n_clusters
        2
        """
        check_is_fitted(self)
        check_replaceable(folder := Location.of(path, storage_options))
        if self._training_path:
            check_apart(folder, self._training_path, owned=())
        warn_of_lost_preparation(self._fitted, had_prepared_rows=self._had_prepared_rows)
        self._fitted.save(folder)

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        columns: str | Sequence[str] | None = None,
        label_column: str | None = None,
    ) -> str:
        """Return a query that gives a table's columns and the cluster that `predict` would give each row.

        It needs the `sql` extra. A model that does not label by centres or diagonal densities is refused.

        Parameters
        ----------
        table : str or list of str
            The table's name, in which dots separate a schema, or the parts of that name.
        dialect : {"duckdb", "postgres", "bigquery", "databricks", "snowflake", "spark"}, default="duckdb"
            The database. Only the first two have been run.
        columns : str or list of str, optional
            For a model that was fitted on an array, the table's columns in order, or its one list column.
        label_column : str, optional
            The name of the added column. It is "cluster", or "cluster_cluster" if the training table had a "cluster".

        Returns
        -------
        str

        Examples
        --------
        >>> import duckdb
        >>> import bigclust as bc
        >>> model = bc.KMeans(2, random_state=0).fit({"size": [0.0, 1.0, 2.0, 10.0, 12.0]})
        >>> duckdb.sql(f"WITH shops AS (SELECT 9 AS size) FROM ({model.to_sql('shops')})").fetchall()
        [(9, 1)]
        """
        check_is_fitted(self)
        return SqlExport(table, dialect, columns, label_column).query(self._fitted)

    def _method(self) -> Any:
        return self._method_class(**{field.name: getattr(self, field.name) for field in fields(self._method_class)})

    def _checked_method(self) -> Method:
        method = self._method()
        method.check()
        return method

    @property
    def _model(self) -> Any:
        check_is_fitted(self)
        return self._fitted.model.own

    def _by_id(self, values: Array, vacant: Any = np.nan) -> Array:
        """Return a copy, indexed by id, of an array with an entry for each cluster of `_model`."""
        return ids.table(values, vacant) if (ids := self._fitted.model.matched_ids) else np.array(values)

    def _row_attributes(self, fitted: Fitted) -> RowAttributes:
        return {"labels_": (fitted.for_training_rows().clusters, np.int32)}

    def _publish(self, model: Any) -> None:
        """Set the attributes, ending in an underscore, that show the model to users."""

    def _adopt(self, fitted: Fitted) -> None:
        self._fitted, self._read_only = fitted, frozenset()
        describe_input(self, fitted.preparation)
        self._publish(fitted.model.own)
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        self._read_only = frozenset(name for name in arrays if name.endswith("_")) - {"labels_", "feature_names_in_"}
        self._protect_arrays()

    def _adopt_assigned(self, fitted: Fitted, model: Model, **parameters: Any) -> None:
        """Adopt a model whose parameters the user has set. The training rows' sizes and distances no longer hold."""
        training = fitted.training and replace(fitted.training, sizes=None, distances=None)
        self._adopt(replace(fitted, model=model, parameters={**fitted.parameters, **parameters}, training=training))

    def _fitted_to_centres(self, method: Method, centres: Array) -> Fitted:
        """Return a model that can take assigned parameters, for an estimator that has seen no rows."""
        with one_pass_over(dataset := as_dataset(centres)) as engine:
            return replace(
                train(engine, dataset, method).fitted, parameters=parameters_of(self._method()), training=None
            )

    def _protect_arrays(self) -> None:
        for name in self._read_only:
            self.__dict__[name] = view = self.__dict__[name].view()
            view.flags.writeable = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._read_only:
            raise AttributeError(
                f"{name} shows the fitted model, and changing it would not change the predictions. "
                "To start from values of your own, pass them as `init` and fit again."
            )
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._protect_arrays()

    def _open(self, X: Any) -> tuple[Fitted, Dataset]:
        """Return the model that labels `X`, and `X` opened as the training input was."""
        check_is_fitted(self)
        dataset = as_dataset(X, may_prepare=True, cube=self._fitted.preparation.schema.cube)
        fitted = self._fitted.for_input(dataset)
        warn_of_doubtful_input(self._fitted, dataset, is_raw=fitted is not self._fitted, is_loaded=self._is_loaded)
        return fitted, read_as_in_training(dataset, fitted.preparation)

    def _read(self, X: Any) -> tuple[Fitted, Dataset, Blocks]:
        """Open `X`, and also return its unprepared blocks."""
        fitted, dataset = self._open(X)
        return fitted, dataset, fitted.blocks(dataset, type(self).__name__)

    def _map(self, X: Any, function: ModelFunction[Array], dtype: Any = None, width: int | None = None) -> Any:
        """Return `function` of each row of `X`, in the prepared rows' type unless `dtype` is given."""
        fitted, dataset, blocks = self._read(X)
        return for_each_row(dataset, blocks, partial(fitted.apply, function), dtype or blocks.dtype, width)

    def _map_to_clusters(self, X: Any, function: ModelFunction[Array], vacant: Any, dtype: Any = None) -> Any:
        """Do as `_map` with a function that gives a column for each cluster. An id that is not in use is `vacant`."""
        check_is_fitted(self)
        ids = self._fitted.model.matched_ids
        return self._map(
            X, partial(by_id, function, ids, vacant) if ids else function, dtype, self._fitted.model.n_clusters
        )

    def _fold(
        self, X: Any, stat: ModelFunction[Stat], merge: Callable[[Stat, Stat], Stat], weights: Any = None
    ) -> Stat:
        """Merge `stat` over all the blocks of `X`."""
        fitted, dataset, blocks = self._read(X)
        with one_pass_over(dataset) as engine:
            return engine.fold(with_weights(engine, weights, blocks), call, merge, partial(fitted.apply, stat))

    def _html_repr(self) -> str:
        """Show scikit-learn's box of parameters in a notebook, and under it a summary of the fit."""
        return estimator_html_repr(self) + (summary_html(self._fitted) if hasattr(self, "_fitted") else "")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out lazy labels, and load what the model keeps in files. A pickle may well outlive both."""
        state = {name: v for name, v in super().__getstate__().items() if not is_dask_collection(v)}
        state.pop("_training_path", None)  # Its file system may hold credentials.
        if fitted := state.get("_fitted"):
            state["_fitted"] = replace(fitted, model=fitted.model.in_memory())
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.pairwise = is_precomputed(getattr(self, "metric", None)) or self._method().takes_graph()
        tags.input_tags.sparse = self._method_class.takes_sparse
        return tags


def given(**arguments: Any) -> dict[str, Any]:
    """Return the arguments that are not None, because the `fit` of a user's subclass may not take the others."""
    return {name: value for name, value in arguments.items() if value is not None}
