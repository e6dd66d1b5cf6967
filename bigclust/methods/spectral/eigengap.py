"""The eigengap heuristic, which chooses the number of clusters from the smallest eigenvalues of the Laplacian."""

from collections.abc import Sequence

import numpy as np

from bigclust.core.block import Array

# Eigenvalues below this fraction of the largest one considered count as 0. Tuned on the quality benchmarks.
_FLOOR = 0.003


def eigengaps(eigenvalues: Array, ks: Sequence[int]) -> Array:
    """Return for each k the logarithm of eigenvalue k + 1 over eigenvalue k, or NaN if there are too few eigenvalues.

    The gap is a ratio because the eigenvalues of a ring or a curve grow quadratically, so that the last difference
    would always be the largest.
    """
    counts, gaps = np.asarray(ks), np.full(len(ks), np.nan)
    if (known := counts < len(eigenvalues)).any():
        floor = max(_FLOOR * eigenvalues[counts[known].max()], np.finfo(float).tiny)
        gaps[known] = np.diff(np.log(eigenvalues + floor))[counts[known] - 1]
    return gaps


def best_k(eigenvalues: Array, ks: Sequence[int]) -> int:
    """Return the k with the widest eigengap. A model fitted with `max_clusters=max(ks)` has enough eigenvalues."""
    return ks[int(np.nan_to_num(eigengaps(eigenvalues, ks), nan=-1).argmax())]
