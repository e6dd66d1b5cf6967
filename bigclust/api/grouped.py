"""The estimator that fits another one to each group of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
from sklearn.utils.validation import check_is_fitted

from bigclust import registry
from bigclust.api.base import Clusterer
from bigclust.api.outputs import for_each_row
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import Method
from bigclust.fit.by_group.training import train_by_group
from bigclust.fit.dataset import Dataset
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import Trained
from bigclust.groups.keys import Keys
from bigclust.groups.model import FITTED, GroupedModel
from bigclust.prepare.roles import Roles
from bigclust.selection.search import check_sweep
from bigclust.selection.sweep import Sweep, size_setting, with_n_clusters


class Grouped(Clusterer):
    """One preparation and model for each group of rows, from one read of the input.

    Clusters are numbered from 0 within each group. A row is labelled -1 if its key has a missing value, if its group
    had too few rows or could not be fitted, or if `fit` did not see its group. To scale and encode each group by its
    own rows, as the command line does, fit on `bigclust.read(X, prepare=True)`.

    Parameters
    ----------
    estimator : estimator of bigclust
        What to fit to each group. If its number of clusters is "auto", a range such as "2:10" or a list, each group
        chooses its own.
    by : str or list of str
        The columns whose values name the groups.
    criterion : str, optional
        What chooses the number of clusters, as in `select_k`.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's cluster within its group. It is a NumPy array for input in memory, and otherwise a lazy Dask array.
    groups_ : DataFrame
        For each group, by its key: `n_rows`, `n_clusters`, `inertia`, `status` and any `note`.
    estimators_ : mapping
        The fitted estimator of each group that has one, by its key, which is a tuple if there are several `by` columns.

    Examples
    --------
    >>> import bigclust as bc
    >>> table = {"shop": list("aaabbb"), "spend": [1.0, 2.0, 9.0, 100.0, 900.0, 910.0]}
    >>> model = bc.Grouped(bc.KMeans(2, random_state=0), by="shop").fit(table)
    >>> model.labels_.tolist()
    [0, 0, 1, 1, 0, 0]
    >>> model.estimators_["b"].cluster_centers_.tolist()
    [[905.0], [100.0]]
    >>> model.predict({"shop": ["a", "b"], "spend": [8.0, 950.0]}).tolist()
    [1, 0]
    """

    def __init__(self, estimator: Any, by: str | Sequence[str], *, criterion: str | None = None) -> None:
        self.estimator, self.by, self.criterion = estimator, by, criterion

    @property
    def groups_(self) -> Any:
        """What the fit found of each group, as a DataFrame."""
        import pandas as pd

        model = self._model
        keys = pa.Table.from_arrays(model.keys.columns(), list(model.by)).to_pandas()
        index = pd.MultiIndex.from_frame(keys) if model.by[1:] else pd.Index(keys[model.by[0]])
        return pa.table(model.summary()).to_pandas().set_index(index)

    @property
    def estimators_(self) -> Mapping[Any, Any]:
        """The fitted estimator of each group. Each is built when it is asked for."""
        check_is_fitted(self)
        return _Estimators(self._fitted, self._model)

    def predict(self, X: Any) -> Any:
        """Return the cluster of each row within its group, or -1. A group that `fit` did not see gives a warning.

        Parameters
        ----------
        X : DataFrame, path or any other table that `bigclust.read` takes
            The rows, with the `by` columns.

        Returns
        -------
        int32 array of shape (n_samples,)
            It is a NumPy array for input in memory, and otherwise a lazy Dask array.

        Examples
        --------
        >>> import bigclust as bc
        >>> model = bc.Grouped(bc.KMeans(2), by="shop").fit({"shop": list("aaa"), "spend": [1.0, 2.0, 9.0]})
        >>> model.predict({"shop": ["a"], "spend": [8.0]}).tolist()
        [1]
        """
        _, dataset, blocks = self._read(X)
        return for_each_row(dataset, blocks, self._model.predict, np.int32)

    @classmethod
    def _holding(cls, fitted: Fitted) -> Self:
        """Return an estimator with the settings of a saved model."""
        parameters = dict(fitted.parameters)
        criterion, by = parameters.pop("criterion", None), list(fitted.preparation.selection.by)
        return cls(registry.estimator_class(fitted.method)(**parameters), by if by[1:] else by[0], criterion=criterion)

    def _method(self) -> NoReturn:
        raise InputError(
            "Each group chooses its own k. Give Grouped an estimator whose n_clusters is 'auto' or a range."
        )

    def _checked_method(self) -> Method:
        method, sweep = self._method_and_sweep()
        check_sweep(method, sweep) if sweep else method.check()
        return method

    def _method_and_sweep(self) -> tuple[Method, Sweep | None]:
        if not isinstance(self.estimator, Clusterer) or isinstance(self.estimator, Grouped):
            raise InputError(f"Grouped takes a clustering estimator of bigclust, not {self.estimator!r}.")
        method = self.estimator._method()
        if isinstance(ks := getattr(method, size_setting(method), None), str | Sequence):
            sweep = Sweep.of(ks, self.criterion)
            return with_n_clusters(method, sweep.largest_known_k), sweep
        if self.criterion is not None:
            raise InputError(
                "criterion chooses among values of k. Give the estimator 'auto', or a range such as '2:40'."
            )
        return method, None

    def _train(self, engine: Engine, dataset: Dataset, method: Method, weights: Any, **_: Any) -> Trained:
        if not (by := Roles.of(by=self.by).by):
            raise InputError("by must name at least one column.")
        dataset = replace(dataset, roles=replace(dataset.roles, by=by).bound_to(dataset.source))
        return train_by_group(engine, dataset, method, weights=weights, sweep=self._method_and_sweep()[1])

    def __sklearn_tags__(self) -> Any:
        tags = super(Clusterer, self).__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class _Estimators(Mapping[Any, Any]):
    def __init__(self, fitted: Fitted, model: GroupedModel) -> None:
        self._fitted, self._model, self._groups = fitted, model, np.flatnonzero(model.table.status == FITTED)

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[Any]:
        columns = [column.to_pylist() for column in self._model.keys.take(self._groups).columns()]
        return zip(*columns, strict=True) if columns[1:] else iter(columns[0])

    def __getitem__(self, key: Any) -> Any:
        fitted, model, values = self._fitted, self._model, key if isinstance(key, tuple) else (key,)
        if len(values) != len(model.by):
            raise KeyError(key)
        wanted, _ = Keys.of(pa.table([[str(value)] for value in values], list(model.by)), model.by)
        if not (found := np.intersect1d(model.keys.positions_of(wanted), self._groups).tolist()):
            raise KeyError(key)
        [member], parameters = model.members(found, fitted.preparation), dict(fitted.parameters)
        if "criterion" in parameters:  # The group chose its own k.
            del parameters["criterion"]
            parameters["n_clusters" if "n_clusters" in parameters else "n_components"] = member.model.n_in_use
        selection = replace(member.preparation.selection, by=())
        preparation = replace(member.preparation, selection=selection, schema=fitted.preparation.schema)
        estimator = registry.estimator_class(fitted.method)(**parameters)
        estimator._adopt(Fitted(fitted.method, parameters, preparation, member.model))
        return estimator
