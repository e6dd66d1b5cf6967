"""Scores of a clustering, under scikit-learn's names, for data of any size.

`X` is any input that an estimator takes. Labels are a NumPy, pandas or Dask array of any values that sort, with one for
each row; as in scikit-learn, -1 is a label like any other. In their place may stand a fitted estimator, which then
prepares and labels `X`. A weight counts as so many repeats of its row, and columns that a row lacks are left out.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bigclust.api.scoring import contingency, labelled_blocks
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count
from bigclust.distances.metrics import resolve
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

_MOST_ROWS_FOR_EXACT = 2_000_000
_MOST_DENSE_CELLS = 2**27


def within_inertia(X: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """The sum of the rows' squared distances to the means of their clusters."""
    with _scoring(X, labels, sample_weight) as scoring:
        return scoring.found.within


def between_inertia(X: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """The sum, over the rows, of the squared distance from their cluster's mean to the mean of all."""
    with _scoring(X, labels, sample_weight) as scoring:
        return scoring.found.between


def calinski_harabasz_score(X: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Between over within inertia, each for a degree of freedom. Higher is better."""
    with _scoring(X, labels, sample_weight) as scoring:
        score = scoring.partition().calinski_harabasz
    return 1.0 if score == np.inf else float(score)  # As scikit-learn has it.


def davies_bouldin_score(X: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """The mean, over clusters, of the worst ratio of two clusters' radii to their distance. Lower is better."""
    with _scoring(X, labels, sample_weight, cache=True) as scoring:
        return davies_bouldin(scoring.engine, scoring.blocks, scoring.partition())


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
    """The mean silhouette, from -1 to 1. It is exact, and takes every pair of rows, unless `sample_size` is given."""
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
    """The mean silhouette of about `sample_size` rows, and its standard error, which is 0 if those are all the rows."""
    return _silhouette(X, labels, metric, metric_params, sample_size, random_state, sample_weight)


def adjusted_rand_score(labels_true: Any, labels_pred: Any, *, sample_weight: Any = None) -> float:
    """1 for the same partition, and about 0 for unrelated ones."""
    return contingency(labels_true, labels_pred, sample_weight).adjusted_rand()


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic", sample_weight: Any = None
) -> float:
    """Mutual information over an average of the two entropies, from 0 to 1."""
    check_choice("average_method", average_method, AVERAGES)
    return contingency(labels_true, labels_pred, sample_weight).normalized_mutual_information(average_method)


def contingency_matrix(labels_true: Any, labels_pred: Any, *, sparse: bool = False, sample_weight: Any = None) -> Any:
    """The rows, or their weight, with each true label (down) and each predicted one (across), both in sorted order."""
    from scipy.sparse import csr_array

    table = contingency(labels_true, labels_pred, sample_weight)
    matrix = csr_array((table.weights, table.places()))
    if not sparse and matrix.shape[0] * matrix.shape[1] > _MOST_DENSE_CELLS:
        raise InputError(f"A table of {matrix.shape[0]:,} by {matrix.shape[1]:,} labels needs sparse=True.")
    return matrix if sparse else matrix.toarray()


class _Scoring(NamedTuple):
    engine: Engine
    blocks: Blocks
    found: Dispersion

    def partition(self) -> Dispersion:
        """For scores that compare clusters, and rows within them."""
        k, n = self.found.n_occupied, max(self.found.counts.sum(), self.found.weights.sum())
        if not 1 < k < n:
            raise InputError(f"Number of labels is {k}. Valid values are 2 to n_samples - 1 (inclusive).")
        return self.found


@contextmanager
def _scoring(X: Any, labels: Any, weights: Any, *, cache: bool = False, text: bool = False) -> Iterator[_Scoring]:
    dataset = as_dataset(X)
    with open_engine(input_bytes=dataset.nbytes) as engine, explaining_emptiness(dataset):
        blocks, n_clusters = labelled_blocks(engine, dataset, labels, weights, takes_text=text)
        blocks = engine.cache(blocks) if cache else blocks
        yield _Scoring(engine, blocks, dispersion(engine, blocks, n_clusters))


def _silhouette(
    X: Any, labels: Any, name: Any, parameters: Mapping[str, Any], n_rows: int | None, random_state: Any, weights: Any
) -> Estimate:
    def check_size(count: int | None) -> None:
        if n_rows is None and (count or 0) > _MOST_ROWS_FOR_EXACT:
            raise InputError(f"The exact silhouette takes at most {_MOST_ROWS_FOR_EXACT:,} rows. Give a sample_size.")

    metric, seed, dataset = resolve(name, parameters), seed_of(random_state), as_dataset(X)
    if n_rows is not None:
        check_count("sample_size", n_rows, least=2)
    check_size(dataset.source.n_rows)
    with _scoring(dataset, labels, weights, cache=True, text=metric.definition.takes_text) as scoring:
        engine, blocks, sizes = scoring.engine, scoring.blocks, scoring.partition().weights
        check_size(blocks.n_rows)
        metric = metric.fit(engine, blocks)
        if n_rows is None or n_rows >= blocks.profile.n_usable:
            return Estimate(silhouette.exact(engine, blocks, metric, sizes), 0.0)
        return silhouette.sampled(engine, blocks, metric, sizes, n_rows, seed)
