"""Scores of a clustering, under scikit-learn's names, for data of any size.

Labels are a NumPy, pandas or Dask array of sortable values, with one for each row. As in scikit-learn, -1 is a label
like any other. A weight counts as that many repeats of its row, and missing values are left out of distances. For
distance metrics, see `bigclust.pairwise_distances`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from bigclust.api.scoring import contingency, labelled_blocks
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count
from bigclust.distances.metrics import SQUARES, Metric, resolve
from bigclust.engine import open_engine
from bigclust.fit.dataset import as_dataset, explaining_emptiness
from bigclust.fit.training import seed_of
from bigclust.scores import silhouette
from bigclust.scores.agreement import AVERAGES
from bigclust.scores.dispersion import Dispersion, davies_bouldin, dispersion
from bigclust.scores.silhouette import Estimate

__all__ = [
    "adjusted_rand_score",
    "between_inertia",
    "calinski_harabasz_score",
    "contingency_matrix",
    "davies_bouldin_score",
    "normalized_mutual_info_score",
    "silhouette_estimate",
    "silhouette_score",
    "within_inertia",
]

# Both limits were simply chosen, to refuse work that would take hours or gigabytes.
_MOST_ROWS_FOR_EXACT = 2_000_000
_MOST_DENSE_CELLS = 2**27

_Scoring = tuple[Engine, Blocks, Dispersion]


def within_inertia(X: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Compute the within-cluster sum of squares.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    labels : array or fitted estimator
        The cluster of each row. An estimator prepares and labels X itself.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    inertia : float
        The sum of the rows' squared distances to the means of their clusters.

    Examples
    --------
    >>> from bigclust.metrics import within_inertia
    >>> within_inertia([[0], [2], [10], [12]], [0, 0, 1, 1])
    4.0
    """
    with _scoring(X, labels, sample_weight) as (_, _, found):
        return found.within


def between_inertia(X: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Compute the between-cluster sum of squares.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    labels : array or fitted estimator
        The cluster of each row. An estimator prepares and labels X itself.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    inertia : float
        The sum, over the rows, of the squared distance from their cluster's mean to the overall mean.

    Examples
    --------
    >>> from bigclust.metrics import between_inertia
    >>> between_inertia([[0], [2], [10], [12]], [0, 0, 1, 1])
    100.0
    """
    with _scoring(X, labels, sample_weight) as (_, _, found):
        return found.between


def calinski_harabasz_score(X: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Compute the variance ratio criterion of Caliński and Harabasz (1974).

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    labels : array or fitted estimator
        The cluster of each row. An estimator prepares and labels X itself.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    score : float
        The between-cluster over the within-cluster sum of squares, each per degree of freedom. Higher is better.

    Examples
    --------
    >>> from bigclust.metrics import calinski_harabasz_score
    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    with _scoring(X, labels, sample_weight) as (_, _, found):
        score = _checked(found).calinski_harabasz
    return 1.0 if score == np.inf else float(score)  # This follows scikit-learn.


def davies_bouldin_score(X: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Compute the index of Davies and Bouldin (1979).

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    labels : array or fitted estimator
        The cluster of each row. An estimator prepares and labels X itself.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    score : float
        The mean, over the clusters, of the largest ratio of two clusters' summed radii to the distance between their
        means. Lower is better.

    Examples
    --------
    >>> from bigclust.metrics import davies_bouldin_score
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    with _scoring(X, labels, sample_weight, SQUARES) as (engine, blocks, found):
        return davies_bouldin(engine, blocks, _checked(found))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    sample_weight: Any = None,
    **metric_params: Any,
) -> float:
    """Compute the mean silhouette coefficient (Rousseeuw 1987).

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    labels : array or fitted estimator
        The cluster of each row. An estimator prepares and labels X itself.
    metric : str or callable, default="euclidean"
        A metric of `bigclust.pairwise_distances`.
    sample_size : int, optional
        Score only about this many rows. The default is the exact score, which compares every pair of rows and
        allows up to 2,000,000 rows.
    random_state : int, NumPy generator or None, default=None
        Seeds the sample.
    sample_weight : array, optional
        The weight of each row.
    **metric_params
        The parameters of the metric.

    Returns
    -------
    score : float
        From -1 to 1. Higher is better.

    Examples
    --------
    >>> from bigclust.metrics import silhouette_score
    >>> round(silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 3)
    0.798
    """
    return _silhouette(X, labels, metric, metric_params, sample_size, random_state, sample_weight).value


def silhouette_estimate(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int = 2000,
    random_state: Any = None,
    sample_weight: Any = None,
    **metric_params: Any,
) -> Estimate:
    """Estimate the mean silhouette coefficient from a sample, with its standard error.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    labels : array or fitted estimator
        The cluster of each row. An estimator prepares and labels X itself.
    metric : str or callable, default="euclidean"
        A metric of `bigclust.pairwise_distances`.
    sample_size : int, default=2000
        The approximate number of rows to score.
    random_state : int, NumPy generator or None, default=None
        Seeds the sample.
    sample_weight : array, optional
        The weight of each row.
    **metric_params
        The parameters of the metric.

    Returns
    -------
    estimate : named tuple of (value, error)
        The mean and its standard error, which is 0 if the sample holds all the rows.

    Examples
    --------
    >>> from bigclust.metrics import silhouette_estimate
    >>> value, error = silhouette_estimate([[0], [2], [10], [12]], [0, 0, 1, 1])
    >>> round(value, 3), error
    (0.798, 0.0)
    """
    return _silhouette(X, labels, metric, metric_params, sample_size, random_state, sample_weight)


def adjusted_rand_score(labels_true: Any, labels_pred: Any, *, sample_weight: Any = None) -> float:
    """Compute the Rand index, adjusted for chance (Hubert and Arabie 1985).

    Parameters
    ----------
    labels_true, labels_pred : array
        Two labellings of the same rows.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    score : float
        1 for identical partitions, and about 0 for unrelated ones.

    Examples
    --------
    >>> from bigclust.metrics import adjusted_rand_score
    >>> adjusted_rand_score([0, 0, 1, 1], [1, 1, 0, 0])
    1.0
    """
    return contingency(labels_true, labels_pred, sample_weight).adjusted_rand()


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic", sample_weight: Any = None
) -> float:
    """Compute the normalised mutual information of two labellings.

    Parameters
    ----------
    labels_true, labels_pred : array
        Two labellings of the same rows.
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        The average of the two entropies by which the mutual information is divided.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    score : float
        From 0 for independent partitions to 1 for identical ones.

    Examples
    --------
    >>> from bigclust.metrics import normalized_mutual_info_score
    >>> round(normalized_mutual_info_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.8
    """
    check_choice("average_method", average_method, AVERAGES)
    return contingency(labels_true, labels_pred, sample_weight).normalized_mutual_information(average_method)


def contingency_matrix(labels_true: Any, labels_pred: Any, *, sparse: bool = False, sample_weight: Any = None) -> Any:
    """Count the rows that have each combination of two labels.

    Parameters
    ----------
    labels_true, labels_pred : array
        Two labellings of the same rows.
    sparse : bool, default=False
        Whether to return a SciPy CSR array, which a very large table requires.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    table : array of shape (n_true_labels, n_predicted_labels)
        The number of rows, or their weight, with each pair of labels. The labels of both axes are in sorted order.

    Examples
    --------
    >>> from bigclust.metrics import contingency_matrix
    >>> contingency_matrix([0, 0, 1, 1], [0, 0, 0, 1]).tolist()
    [[2, 0], [1, 1]]
    """
    from scipy.sparse import csr_array

    table = contingency(labels_true, labels_pred, sample_weight)
    matrix = csr_array((table.weights, table.places()))
    if not sparse and matrix.shape[0] * matrix.shape[1] > _MOST_DENSE_CELLS:
        raise InputError(f"A table of {matrix.shape[0]:,} by {matrix.shape[1]:,} labels needs sparse=True.")
    return matrix if sparse else matrix.toarray()


def _checked(found: Dispersion) -> Dispersion:
    """Return the dispersion, after checking that there are several clusters and that one has several rows."""
    if not 1 < found.n_occupied < max(found.counts.sum(), found.weights.sum()):
        raise InputError(f"Number of labels is {found.n_occupied}. Valid values are 2 to n_samples - 1 (inclusive).")
    return found


@contextmanager
def _scoring(X: Any, labels: Any, weights: Any, metric: Metric | None = None) -> Iterator[_Scoring]:
    dataset = as_dataset(X, may_prepare=hasattr(labels, "fit"))
    with open_engine(task_bytes=dataset.task_bytes) as engine, explaining_emptiness(dataset):
        blocks, n_clusters = labelled_blocks(engine, dataset, labels, weights, metric)
        blocks = engine.cache(blocks) if metric else blocks
        yield engine, blocks, dispersion(engine, blocks, n_clusters)


def _silhouette(
    X: Any, labels: Any, name: Any, parameters: Mapping[str, Any], n_rows: int | None, random_state: Any, weights: Any
) -> Estimate:
    def check_size(count: int | None) -> None:
        if n_rows is None and (count or 0) > _MOST_ROWS_FOR_EXACT:
            raise InputError(f"The exact silhouette takes at most {_MOST_ROWS_FOR_EXACT:,} rows. Give a sample_size.")

    metric, seed, dataset = (
        resolve(name, parameters),
        seed_of(random_state),
        as_dataset(X, may_prepare=hasattr(labels, "fit")),
    )
    if n_rows is not None:
        check_count("sample_size", n_rows, least=2)
    check_size(dataset.source.n_rows)
    with _scoring(dataset, labels, weights, metric) as (engine, blocks, found):
        sizes = _checked(found).weights
        check_size(blocks.n_rows)
        metric = metric.fit(engine, blocks)
        if n_rows is None or n_rows >= blocks.profile.n_usable:
            return Estimate(silhouette.exact(engine, blocks, metric, sizes), 0.0)
        return silhouette.sampled(engine, blocks, metric, sizes, n_rows, seed)
