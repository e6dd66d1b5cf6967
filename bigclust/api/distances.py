"""Distances, kernels and nearest neighbours between the rows of any inputs.

Results are NumPy arrays if every input is in memory, and otherwise lazy Dask arrays. They are float32 if every input
is. `docs/distances.md` lists the metrics and kernels with their parameters.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_count, check_flag
from bigclust.distances import kernel_functions, metrics
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.reductions import ClusterSums, Nearest, with_clusters
from bigclust.engine import open_engine
from bigclust.engine.lazy import alongside
from bigclust.fit.containers import is_instance
from bigclust.fit.dataset import Dataset, as_dataset
from bigclust.fit.pairwise import results
from bigclust.fit.pairwise.deduplication import Deduplication
from bigclust.fit.pairwise.inputs import PairwiseInputs, in_memory, open_inputs
from bigclust.fit.pairwise.output import DistanceOutput
from bigclust.fit.weights import one_for_each_row, with_weights
from bigclust.io.locations import Location
from bigclust.io.overlap import check_source_apart
from bigclust.neighbours.search import check_recall
from bigclust.store.publisher import claim
from bigclust.store.records import DATASET

NameOrFunction = str | Callable[..., float]


def pairwise_distances(
    X: Any, Y: Any = None, metric: NameOrFunction = "euclidean", n_jobs: Any = None, **kwargs: Any
) -> Any:
    """Compute the distance from every row of X to every row of Y.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    Y : array, sparse matrix, data frame, path or dataset, optional
        The rows to compare with, which default to those of X. Tables are matched by column name.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "seuclidean", "mahalanobis", "cosine", "correlation", "manhattan", "chebyshev",
        "minkowski", "hamming", "jaccard", "dice", "braycurtis", "canberra", "haversine", "haversine_km",
        "nan_euclidean", "gower", "levenshtein", or a symmetric function of two rows. "precomputed" returns X.
    n_jobs : optional
        Ignored. It is accepted for compatibility with dask-ml and scikit-learn.
    **kwargs
        The parameters of the metric, such as `p`, `VI` or the column weights `w`.

    Returns
    -------
    distances : array of shape (n_rows_X, n_rows_Y)
        A NumPy array if both inputs are in memory, and otherwise a lazy Dask array.

    Examples
    --------
    >>> import bigclust as bc
    >>> bc.pairwise_distances([[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    return X if metric == "precomputed" else _matrix(X, Y, _metric(metric, kwargs))


def euclidean_distances(
    X: Any, Y: Any = None, Y_norm_squared: Any = None, squared: bool = False, X_norm_squared: Any = None
) -> Any:
    """Compute the Euclidean distance from every row of X to every row of Y.

    Parameters
    ----------
    X, Y : array, sparse matrix, data frame, path or dataset
        As in `pairwise_distances`. Y defaults to X.
    squared : bool, default=False
        Whether to give the squares of the distances.
    Y_norm_squared, X_norm_squared : optional
        Ignored. They only save dask-ml and scikit-learn some work.

    Returns
    -------
    distances : array of shape (n_rows_X, n_rows_Y)
        A NumPy array if both inputs are in memory, and otherwise a lazy Dask array.

    Examples
    --------
    >>> import bigclust as bc
    >>> bc.euclidean_distances([[3.0, 4.0]], [[0.0, 0.0]], squared=True).tolist()
    [[25.0]]
    """
    check_flag("squared", squared)
    return pairwise_distances(X, Y, "sqeuclidean" if squared else "euclidean")


def pairwise_kernels(
    X: Any,
    Y: Any = None,
    metric: NameOrFunction = "linear",
    filter_params: bool = False,
    n_jobs: Any = None,
    **kwds: Any,
) -> Any:
    """Compute a kernel function, or similarity, between every row of X and every row of Y.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    Y : array, sparse matrix, data frame, path or dataset, optional
        The rows to compare with, which default to those of X. Tables are matched by column name.
    metric : str or callable, default="linear"
        "linear", "rbf", "laplacian", "exponential", "polynomial", "sigmoid", "cosine", "matching", or a function of
        two rows. "precomputed" returns X.
    filter_params : bool, default=False
        Whether to drop parameters that the kernel does not take, instead of refusing them.
    n_jobs : optional
        Ignored. It is accepted for compatibility with dask-ml and scikit-learn.
    **kwds
        The parameters of the kernel, such as `gamma`, `degree` and `coef0`.

    Returns
    -------
    similarities : array of shape (n_rows_X, n_rows_Y)
        A NumPy array if both inputs are in memory, and otherwise a lazy Dask array.

    Examples
    --------
    >>> import bigclust as bc
    >>> bc.pairwise_kernels([[0.0], [1.0]], metric="rbf", gamma=1).round(3).tolist()
    [[1.0, 0.368], [0.368, 1.0]]
    """
    if metric == "precomputed":
        return X
    if filter_params and isinstance(metric, str):
        accepted = kernel_functions.resolve(metric).definition.defaults
        kwds = {name: value for name, value in kwds.items() if name in accepted}
    return _matrix(X, Y, kernel_functions.resolve(metric, kwds))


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
    k, function = int(n_neighbors), _metric(metric, kwargs)
    check_recall(recall, function)
    with _opened(X, Y, function) as (engine, inputs):
        results.check_neighbours(inputs, k)
        inputs = inputs.prepared(engine)
        if recall is None:
            found = results.reduce_rows(engine, inputs, Nearest(inputs.metric, k, inputs.same))
        else:
            found = results.approximate_neighbours(engine, inputs, k, recall)
    found = _chunked_like(X, found)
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

    task, function = Deduplication(threshold, priority, recall), _metric(metric, kwargs)
    task.check()
    with _opened(task.without_priority(_dataset(X, function)), None, function) as (engine, inputs):
        keepers, distances, *_ = task.run(engine, inputs.prepared(engine).map(engine.cache))
    columns = {"keep": keepers == np.arange(len(keepers)), "cluster": keepers, "distance": distances}
    return pd.DataFrame(columns, X.index if isinstance(X, pd.DataFrame | pd.Series) else None)


def distance_sums(
    X: Any,
    Y: Any = None,
    *,
    labels: Any,
    sample_weight: Any = None,
    metric: NameOrFunction = "euclidean",
    **kwargs: Any,
) -> Any:
    """Sum the distances from each row of X to the rows of each cluster of Y.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    Y : array, sparse matrix, data frame, path or dataset, optional
        The rows to compare with, which default to those of X. Tables are matched by column name.
    labels : array of int
        The cluster of each row of Y, numbered from 0. Rows labelled -1 are left out.
    sample_weight : array, optional
        The weight of each row of Y.
    metric : str or callable, default="euclidean"
        A metric of `pairwise_distances`.
    **kwargs
        The parameters of the metric.

    Returns
    -------
    sums : float64 array of shape (n_rows_X, n_clusters)
        A NumPy array if both inputs are in memory, and otherwise a lazy Dask array.

    Examples
    --------
    >>> import bigclust as bc
    >>> bc.distance_sums([[0], [1], [5]], labels=[0, 0, 1]).tolist()
    [[1.0, 5.0], [1.0, 4.0], [9.0, 0.0]]
    """
    with _opened(X, Y, _metric(metric, kwargs)) as (engine, inputs):
        labels = one_for_each_row("labels", labels, inputs.right)
        if labels.dtype.kind not in "iu" or not 0 <= (last := int(labels.max())) < 2**31 - 1:
            raise InputError("labels must be whole numbers that count the clusters from 0, with -1 for none.")
        engine.reserve(64 * last, f"the sums of {last + 1:,} clusters")
        inputs = inputs.prepared(engine)
        members = alongside(with_weights(engine, sample_weight, inputs.right), labels, with_clusters)
        sums = results.reduce_rows(engine, replace(inputs, right=members), ClusterSums(inputs.function, last + 1))
    return _chunked_like(X, sums)


def write_distances(
    X: Any,
    Y: Any = None,
    *,
    out: str | os.PathLike[str],
    metric: NameOrFunction = "euclidean",
    n_neighbors: int | None = None,
    radius: float | None = None,
    recall: float | None = None,
    max_size: int | str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Write the distance matrix as Zarr, or its nearest pairs as a Parquet edge list.

    An edge list is written if `n_neighbors` or `radius` is given. Its columns are `source` and `target`, which are
    positions in X and Y, and `distance`. Without Y, no row is paired with itself.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    Y : array, sparse matrix, data frame, path or dataset, optional
        The rows to compare with, which default to those of X. Tables are matched by column name.
    out : str or path
        The folder to write, as a local path or an fsspec URL.
    metric : str or callable, default="euclidean"
        A metric of `pairwise_distances`.
    n_neighbors : int, optional
        Keep only this many nearest neighbours of each row.
    radius : float, optional
        Keep only the pairs that are at most this far apart.
    recall : float, optional
        The share of the edges to find by an approximate search, such as 0.95. Without it, the search is exact.
    max_size : int or str, optional
        Refuse a result larger than this, such as "50GB". The default is the free space of a local disk, or 1 TB in
        an object store.
    overwrite : bool, default=False
        Whether to replace distances that were written to `out` before.
    storage_options : dict, optional
        Options for the fsspec file system of `out`.
    **kwargs
        The parameters of the metric.

    Examples
    --------
    >>> import tempfile
    >>> import pandas as pd
    >>> import bigclust as bc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bc.write_distances([[0], [1], [5]], out=f"{folder}/edges", radius=2)
    ...     print(pd.read_parquet(f"{folder}/edges"))
       source  target  distance
    0       0       1       1.0
    1       1       0       1.0
    """
    check_flag("overwrite", overwrite)
    function = _metric(metric, kwargs)
    output = DistanceOutput(Location.of(out, storage_options), n_neighbors, radius, max_size, recall)
    output.check(function)
    X, Y = _dataset(X, function), None if Y is None else _dataset(Y, function)
    for dataset in filter(None, (X, Y)):
        check_source_apart(output.folder, dataset.source)
    with claim(output.folder, DATASET) as publisher:
        if publisher.earlier and not overwrite:
            raise InputError(f"{output.folder.shown} already holds distances. Pass overwrite=True to replace them.")
        with _opened(X, Y, function, local=False) as (engine, inputs):
            publisher.publish(output.write(engine, inputs, publisher.stage))


def _metric(metric: NameOrFunction, parameters: dict[str, Any]) -> metrics.Metric:
    if metric in ("euclidean", "l2") and parameters.pop("squared", False):
        metric = "sqeuclidean"
    return metrics.resolve(metric, parameters)


def _dataset(data: Any, function: PairwiseFunction) -> Dataset:
    """Open an input, taking a series or a list of strings as one column."""
    if is_instance(data, "pandas", "Series") or is_instance(data, "dask.dataframe", "Series"):
        data = data.to_frame(0)
    elif kernel_functions.base_metric(function).definition.takes_text and isinstance(data, list | tuple | np.ndarray):
        import pandas as pd

        if not (isinstance(data, np.ndarray) and data.dtype.kind in "fiub"):
            data = pd.DataFrame(data).infer_objects()
    return as_dataset(data)


@contextmanager
def _opened(X: Any, Y: Any, function: PairwiseFunction, local: bool = True) -> Iterator[tuple[Engine, PairwiseInputs]]:
    """Open both inputs and an engine. If `local`, input in memory is not sent to a cluster."""
    x, y = _dataset(X, function), None if Y is None else _dataset(Y, function)
    with open_engine(local=local and in_memory(x, y)) as engine:
        yield engine, open_inputs(engine, x, y, function)


def _matrix(X: Any, Y: Any, function: PairwiseFunction) -> Any:
    with _opened(X, None if Y is X else Y, function) as (engine, inputs):
        return results.matrix(engine, inputs)


def _chunked_like(X: Any, result: Any) -> Any:
    """Give a lazy result the row chunks of X, if X is a Dask array of known length."""
    has_chunks = is_instance(X, "dask.array", "Array") and not np.isnan(X.shape[0])
    return result.rechunk({0: X.chunks[0]}) if has_chunks else result
