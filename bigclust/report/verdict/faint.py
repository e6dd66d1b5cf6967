"""Looks for clusters that differ only slightly in each of many columns.

A sample's principal axes miss these, but a model that was fitted on all rows does not. So the rows are projected on the
directions of the model's clusters. A row of a real cluster lies far out in one of them, further than noise would.
"""

import numpy as np

from bigclust.core.block import Array, is_sparse, ratio
from bigclust.core.points import squared_norms
from bigclust.core.random import Seed
from bigclust.report.coordinates import group_means
from bigclust.report.verdict.rows import SampledRows
from bigclust.report.verdict.structure import MAX_WIDTH

_MIN_ROWS_EACH = 8
# k-means overfits noise, the more so with more clusters. These limits lie above what it reached on the kinds of noise
# in benchmarks/verdict.py, from 300 to 20,000 rows.
_LEAST_EXCESS, _EXCESS_PER_CLUSTER, _MOST_EXCESS = 1.05, 0.022, 1.16


def could_hide_clusters(pool: SampledRows) -> bool:
    """Return whether the rows have more columns than the comparison with matched noise looks at."""
    return not is_sparse(pool.numbers) and pool.numbers.shape[1] > MAX_WIDTH


def has_faint_clusters(pool: SampledRows, seed: Seed) -> bool:
    """Return whether the rows lie further out towards some cluster than Gaussian noise and shuffled columns do."""
    _, labels, sizes = np.unique(pool.clusters, return_inverse=True, return_counts=True)
    is_used = (sizes >= _MIN_ROWS_EACH) & (np.unique(pool.clusters) >= 0)
    if not could_hide_clusters(pool) or (k := np.count_nonzero(is_used)) < 2:
        return False
    x, generator = pool.numbers - pool.numbers.mean(axis=0), seed.generator()
    means = group_means(x, labels)
    along = x @ means.T
    along[np.arange(len(x)), labels] -= squared_norms(x) / sizes[labels]  # A row's own part in its cluster's mean.
    along = along[:, is_used]
    limit = _mean_greatest(along) / min(_LEAST_EXCESS + _EXCESS_PER_CLUSTER * k, _MOST_EXCESS)
    gaussian = generator.multivariate_normal(np.zeros(k), np.cov(along.T), len(x), "ignore", method="eigh")
    return _mean_greatest(gaussian) < limit and _mean_greatest(generator.permuted(x, axis=0) @ means[is_used].T) < limit


def _mean_greatest(along: Array) -> float:
    """Return the mean over the rows of their greatest standard score."""
    return float(ratio(along - along.mean(axis=0), along.std(axis=0)).max(axis=1).mean())
