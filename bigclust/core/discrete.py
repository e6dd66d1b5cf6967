"""Rows of ratings, counts or flags, in which every combination of values can pass for a perfect cluster."""

import numpy as np

from bigclust.core.block import Array, Matrix, is_sparse

# Both are heuristics.
_MAX_UNREPEATED = 0.1
_MIN_COMBINATIONS = 8  # So few distinct rows may well be the clusters.


def n_repeated(x: Matrix) -> int:
    """Return the number of distinct rows if nearly every row of a sample has an exact copy in it, and otherwise 0."""
    if is_sparse(x) or not x.size:
        return 0
    # Equal rows have equal sums, which are far quicker to sort.
    sums = (np.nan_to_num(x) * np.random.default_rng(0).random(x.shape[1])).sum(axis=1)
    counts = np.unique(sums, return_counts=True)[1]
    return len(counts) if np.count_nonzero(counts == 1) < _MAX_UNREPEATED * len(x) else 0


def is_discrete(x: Matrix) -> bool:
    """Return whether the rows of a sample are repeated combinations of a few values."""
    if (n_distinct := n_repeated(x)) < _MIN_COMBINATIONS:
        return False
    # Rows that share no values are only repeated, and no step lies between them.
    return x.shape[1] == 1 or all(len(np.unique(column)) < n_distinct for column in x.T)


def jittered(x: Array, generator: np.random.Generator) -> Array:
    """Return a copy in which each column with repeated values has them spread evenly over its smallest step."""
    gaps = np.diff(np.sort(x.T))
    discrete = np.flatnonzero((gaps == 0).any(axis=1) & (gaps > 0).any(axis=1))
    steps = np.where(gaps[discrete] > 0, gaps[discrete], np.inf).min(axis=1, initial=np.inf)
    x = x.copy()
    x[:, discrete] += (generator.random((len(x), len(discrete))) - 0.5) * steps
    return x
