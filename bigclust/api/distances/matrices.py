"""Matrices of distances and kernels, and their sums by cluster."""

from dataclasses import replace
from typing import Any

from bigclust.api.distances.arguments import NameOrFunction, chunked_like, opened, resolve_metric
from bigclust.core.errors import InputError, check_flag
from bigclust.distances import kernel_functions
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.reductions import ClusterSums, with_clusters
from bigclust.engine.lazy import alongside
from bigclust.fit.pairwise import results
from bigclust.fit.weights import one_for_each_row, with_weights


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
        "euclidean", "sqeuclidean", "seuclidean", "mahalanobis", "cosine", "correlation", "spearman", "kendall",
        "manhattan", "chebyshev", "minkowski", "hamming", "jaccard", "dice", "rogerstanimoto", "russellrao",
        "sokalsneath", "yule", "braycurtis", "canberra", "chi2", "haversine", "haversine_km", "nan_euclidean", "gower",
        "levenshtein", or a symmetric function of two rows. "precomputed" returns X.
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
    return X if metric == "precomputed" else _matrix(X, Y, resolve_metric(metric, kwargs))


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
        "linear", "rbf", "laplacian", "exponential", "chi2", "polynomial", "sigmoid", "cosine", "matching", or a
        function of two rows. "precomputed" returns X.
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
    with opened(X, Y, resolve_metric(metric, kwargs)) as (engine, inputs):
        labels = one_for_each_row("labels", labels, inputs.right)
        if labels.dtype.kind not in "iu" or not 0 <= (last := int(labels.max())) < 2**31 - 1:
            raise InputError("labels must be whole numbers that count the clusters from 0, with -1 for none.")
        engine.reserve(64 * last, f"the sums of {last + 1:,} clusters")
        inputs = inputs.prepared(engine)
        members = alongside(with_weights(engine, sample_weight, inputs.right), labels, with_clusters)
        sums = results.reduce_rows(engine, replace(inputs, right=members), ClusterSums(inputs.function, last + 1))
    return chunked_like(X, sums)


def _matrix(X: Any, Y: Any, function: PairwiseFunction) -> Any:
    with opened(X, None if Y is X else Y, function) as (engine, inputs):
        return results.matrix(engine, inputs)
