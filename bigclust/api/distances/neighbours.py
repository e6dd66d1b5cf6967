"""Nearest neighbours and near-duplicates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bigclust.api.distances.arguments import NameOrFunction, chunked_like, open_dataset, opened, resolve_metric
from bigclust.core.errors import InputError, check_count
from bigclust.distances.reductions import Nearest
from bigclust.fit.pairwise import results
from bigclust.fit.pairwise.deduplication import Deduplication
from bigclust.neighbours.search import check_recall


def pairwise_distances_argmin_min(
    X: Any,
    Y: Any,
    axis: int = 1,
    metric: NameOrFunction = "euclidean",
    batch_size: Any = None,
    metric_kwargs: Mapping[str, Any] | None = None,
) -> tuple[Any, Any]:
    """Find the nearest row of Y to each row of X.

    Parameters
    ----------
    X, Y : array, sparse matrix, data frame, path or dataset
        Any inputs that an estimator takes.
    axis : {0, 1}, default=1
        With 0, find the nearest row of X to each row of Y instead.
    metric : str or callable, default="euclidean"
        A metric of `pairwise_distances`.
    batch_size : optional
        Ignored. It is accepted for compatibility with dask-ml.
    metric_kwargs : dict, optional
        The parameters of the metric.

    Returns
    -------
    positions : array of int64
        The position of each nearest row. Ties go to the lower position.
    distances : array
        The distance to that row.

    Examples
    --------
    >>> import bigclust as bc
    >>> positions, distances = bc.pairwise_distances_argmin_min([[1], [8]], [[0], [10]])
    >>> positions.tolist(), distances.tolist()
    ([0, 1], [1.0, 2.0])
    """
    if axis not in (0, 1):
        raise InputError(f"axis must be 0 or 1, not {axis!r}.")
    if Y is None:
        raise InputError("Y is needed. For each row's nearest other row, use nearest_neighbors(X, n_neighbors=1).")
    X, Y = (X, Y) if axis else (Y, X)
    distances, indices = nearest_neighbors(X, Y, 1, metric, **(metric_kwargs or {}))
    return indices[:, 0], distances[:, 0]


def nearest_neighbors(
    X: Any,
    Y: Any = None,
    n_neighbors: int = 5,
    metric: NameOrFunction = "euclidean",
    *,
    recall: float | None = None,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Find the k nearest rows of Y to each row of X, exactly or to a given recall.

    Without Y, a row is not its own neighbour. Compute lazy results together, with `dask.compute(distances, indices)`,
    so that they share one search.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    Y : array, sparse matrix, data frame, path or dataset, optional
        The rows to compare with, which default to those of X. Tables are matched by column name.
    n_neighbors : int, default=5
        The number of neighbours of each row.
    metric : str or callable, default="euclidean"
        A metric of `pairwise_distances`.
    recall : float, optional
        The share of the true neighbours to find, such as 0.95. The search is then approximate and runs at once, tuned
        on a sample. The distances that it returns are exact. The metric must reduce to the Euclidean one.
    **kwargs
        The parameters of the metric.

    Returns
    -------
    distances : array of shape (n_rows_X, n_neighbors)
        The distances to the neighbours, in ascending order.
    indices : array of shape (n_rows_X, n_neighbors)
        The neighbours' positions in Y. Ties go to the lower position.

    Examples
    --------
    >>> import bigclust as bc
    >>> distances, indices = bc.nearest_neighbors([[0], [1], [5]], n_neighbors=1)
    >>> indices.tolist(), distances.tolist()
    ([[1], [0], [1]], [[1.0], [1.0], [4.0]])
    """
    check_count("n_neighbors", n_neighbors)
    k, function = int(n_neighbors), resolve_metric(metric, kwargs)
    check_recall(recall, function)
    with opened(X, Y, function) as (engine, inputs):
        results.check_neighbours(inputs, k)
        inputs = inputs.prepared(engine)
        if recall is None:
            found = results.reduce_rows(engine, inputs, Nearest(inputs.metric, k, inputs.same))
        else:
            found = results.approximate_neighbours(engine, inputs, k, recall)
    found = chunked_like(X, found)
    return found[:, :k].astype(inputs.dtype), found[:, k:].astype(np.int64)


def find_duplicates(
    X: Any,
    threshold: float,
    metric: NameOrFunction = "euclidean",
    *,
    priority: Any = None,
    recall: float | None = 0.99,
    **kwargs: Any,
) -> Any:
    """Choose rows to keep, so that every other row lies within a threshold of one of them.

    In order of priority, a row is dropped if a row that was kept is within the threshold.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    threshold : float
        The greatest distance between a dropped row and the kept row that it duplicates.
    metric : str or callable, default="euclidean"
        A metric of `pairwise_distances`.
    priority : str or array of shape (n_rows,), optional
        A column, or a number for each row. The highest comes first, and otherwise the earliest row does.
    recall : float or None, default=0.99
        The share of the close pairs to find. The search is exact with None, and where an index would not help.
    **kwargs
        The parameters of the metric.

    Returns
    -------
    duplicates : DataFrame
        For each row: whether to `keep` it; as `cluster`, the position of the kept row that it duplicates, or its own;
        and the `distance` to that row.

    Examples
    --------
    >>> import bigclust as bc
    >>> found = bc.find_duplicates([[0], [1], [2], [2], [9]], 1)
    >>> found["keep"].tolist(), found["cluster"].tolist()
    ([True, False, True, False, True], [0, 0, 2, 2, 4])
    """
    import pandas as pd

    task, function = Deduplication(threshold, priority, recall), resolve_metric(metric, kwargs)
    task.check()
    with opened(task.without_priority(open_dataset(X, function)), None, function) as (engine, inputs):
        keepers, distances, *_ = task.run(engine, inputs.prepared(engine).map(engine.cache))
    columns = {"keep": keepers == np.arange(len(keepers)), "cluster": keepers, "distance": distances}
    return pd.DataFrame(columns, X.index if isinstance(X, pd.DataFrame | pd.Series) else None)
