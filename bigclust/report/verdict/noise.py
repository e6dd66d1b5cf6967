"""Draws matched noise: one cloud that has the data's covariance, and its marginal distributions made unimodal."""

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.core.discrete import jittered

# These were tuned on the cases of benchmarks/verdict.py.
_N_BINS = 12
_ROUNDS = 2
_TAIL_ROWS = 4


def smoothed(x: Array, generator: np.random.Generator) -> Array:
    """Spread discrete values evenly over the gaps between them, and clip each column's few most extreme values.

    Otherwise each value of a count would pass for a cluster, and one outlier would outweigh all the other rows.
    """
    ordered, tail = np.sort(x.T), _n_tail_rows(len(x))
    return jittered(x.clip(ordered[:, tail], ordered[:, -1 - tail]), generator)


def matched_noise(x: Array, generator: np.random.Generator) -> Array:
    """Return as many rows as `x` has, from a Gaussian copula. Correlations and marginals are imposed by turns."""
    standard = _standardised(x)
    if not standard.any():
        return x
    marginals = _standardised(_without_valleys(np.sort(standard, axis=0))).T
    root = _power(standard.T @ standard / len(x), 0.5)

    def correlated(columns: Array) -> Array:
        return root @ _power(columns @ columns.T / len(x), -0.5) @ columns

    columns = generator.standard_normal(marginals.shape)
    for _ in range(_ROUNDS):
        np.put_along_axis(columns, correlated(columns).argsort(axis=1), marginals, axis=1)
    return correlated(columns).T * x.std(axis=0) + x.mean(axis=0)


def _without_valleys(ordered: Array) -> Array:
    """Return sorted columns in which the gaps between dense stretches are closed, so that each has one mode."""
    n_rows = len(ordered)
    step, tail = max(n_rows / _N_BINS, 8), _n_tail_rows(n_rows)
    doubling = tail + 8 * (2 ** np.arange(int(np.log2(step / 8)) + 1) - 1)
    middle = np.linspace(doubling[-1], n_rows - 1 - doubling[-1], max(round((n_rows - 2 * doubling[-1]) / step), 1) + 1)
    knots = np.unique(np.concatenate([doubling, middle.round().astype(int), n_rows - 1 - doubling]))
    spacings = np.diff(ordered[knots], axis=0) / np.diff(knots)[:, None]
    # Under one mode, the spacing of the sorted values falls and then rises.
    spacings = np.maximum(np.minimum.accumulate(spacings), np.minimum.accumulate(spacings[::-1])[::-1])
    inner = np.repeat(spacings, np.diff(knots), axis=0).cumsum(axis=0)
    return np.concatenate([np.zeros((tail + 1, inner.shape[1])), inner, inner[[-1] * tail]])


def _n_tail_rows(n_rows: int) -> int:
    return min(_TAIL_ROWS, n_rows // 100)


def _standardised(x: Array) -> Array:
    return ratio(x - x.mean(axis=0), x.std(axis=0))


def _power(matrix: Array, exponent: float) -> Array:
    """Raise a covariance matrix to a power, leaving out the directions that have no variance."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-9 * values[-1]
    return vectors[:, kept] * values[kept] ** exponent @ vectors[:, kept].T
