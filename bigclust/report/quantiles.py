"""Quantiles and ranks of a weighted sample with missing values."""

from collections.abc import Mapping

import numpy as np

from bigclust.core.block import Array


class EmpiricalDistribution:
    """The weighted empirical distribution of each column's observed values.

    A column in `periods` is a circle, which is cut opposite its circular mean. Its quantiles ascend from the cut, so
    they may lie below 0 or beyond the period.
    """

    def __init__(self, x: Array, weights: Array, periods: Mapping[int, float]) -> None:
        self._circular, self._periods = list(periods), np.array(list(periods.values()))
        directions = np.exp(2j * np.pi * np.nan_to_num(turns := x[:, self._circular] / self._periods))
        self._cuts = (np.angle(weights @ (directions * ~np.isnan(turns))) / (2 * np.pi) - 0.5) * self._periods
        # Each column ends with an extra NaN, which is the quantile of a column with no values.
        columns = np.full((x.shape[1], len(x) + 1), np.nan, x.dtype)
        columns[:, :-1] = self._unwrapped(x).T
        self._cumulative = None  # Equal weights need no running totals, and so no argsort, which is slow.
        if len(x) and np.ptp(weights) > 0:
            observed_weights = np.append(weights, 0) * ~np.isnan(columns)
            self._cumulative = np.take_along_axis(observed_weights, columns.argsort(), axis=1).cumsum(axis=1)
        columns.sort()
        self._sorted, self._counts = columns, np.count_nonzero(columns == columns, axis=1)

    def quantiles(self, shares: Array) -> Array:
        """Return a row of quantiles for each share. One that falls between two values is their mean, as a median is."""
        if self._cumulative is None:
            targets = shares[:, None] * self._counts
            ends = np.ceil(targets) - 1, np.floor(targets)
        else:
            targets = (shares[:, None] * self._cumulative[:, -1])[..., None]
            ends = (self._cumulative < targets).sum(axis=2), (self._cumulative <= targets).sum(axis=2)
        columns, last = np.arange(len(self._sorted)), np.maximum(self._counts - 1, 0)
        lower, upper = (self._sorted[columns, np.clip(end, 0, last).astype(np.intp)] for end in ends)
        return (lower.astype(np.float64) + upper) / 2

    def ranks(self, values: Array, ties: float = 0.5) -> Array:
        """Return the share of each column that lies below each of `values`, and this share of its `ties`."""
        values, ranks = self._unwrapped(values), np.full(values.shape, 0.5)
        for column in np.flatnonzero(self._counts):
            ordered, wanted = self._sorted[column, : self._counts[column]], values[:, column].astype(self._sorted.dtype)
            ends = np.array([np.searchsorted(ordered, wanted, "left"), np.searchsorted(ordered, wanted, "right")])
            below = np.arange(len(ordered) + 1) if self._cumulative is None else np.append(0, self._cumulative[column])
            ranks[:, column] = np.array([1 - ties, ties]) @ below[ends] / below[-1]
        return np.where(np.isnan(values), 0.5, ranks)

    def _unwrapped(self, x: Array) -> Array:
        if self._circular:
            x = x.copy()
            x[:, self._circular] -= (x[:, self._circular] - self._cuts) // self._periods * self._periods
        return x
