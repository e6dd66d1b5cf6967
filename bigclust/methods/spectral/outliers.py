"""Finds the components of a graph that are outliers, which must not each take a cluster."""

import numpy as np

from bigclust.core.block import Array

# Both were simply chosen.
_MOST_ROWS = 10
_MOST_SHARE = 0.05  # As a fraction of the mean size of a cluster.


def outlier_components(sizes: Array, n_clusters: int) -> Array:
    """Return a mask of the outliers among components that hold `sizes` rows.

    An outlier is far smaller than a cluster, and either has only a few rows or is one of too many components for each
    to get a cluster. If the outliers would hold half of the rows, there are none.
    """
    small = sizes < _MOST_SHARE * sizes.sum() / n_clusters
    outliers = small & (sizes < _MOST_ROWS)
    if np.count_nonzero(~outliers) > n_clusters:
        outliers = small
    return outliers if sizes[outliers].sum() < sizes.sum() / 2 else np.zeros_like(outliers)
