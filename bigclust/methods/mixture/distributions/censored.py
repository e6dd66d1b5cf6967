"""Censored and interval data: numbers that are known only to lie in an interval, which may be open at one end."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array
from bigclust.core.stored import stored
from bigclust.methods.mixture import kernels
from bigclust.methods.mixture.distributions.base import ColumnFamily, MixtureColumn, RowStrip
from bigclust.methods.mixture.distributions.gaussian import DiagonalGaussian, initial_gaussian
from bigclust.simd.jit import frozen

UNBOUNDED = 1e150
"""Stands for an infinite end of an interval. Its square is still finite."""


class TruncatedNormal(NamedTuple):
    """The probability that a standard normal variable lies in an interval, and its moments given that it does."""

    log_mass: Array
    mean: Array
    variance: Array

    @staticmethod
    def between(low: Array, high: Array) -> "TruncatedNormal":
        """Truncate to intervals with finite ends. The results are finite however remote or narrow those are."""
        from scipy.special import log_ndtr

        sign = np.where(low + high > 0, -1, 1)  # Mirror into the lower tail, where the mass keeps its digits.
        low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
        middle, norm = (low + high) / 2, math.log(math.tau) / 2
        with np.errstate(all="ignore"):
            narrow = (high - low) * (1 - middle) < 1e-4
            below = log_ndtr(high)
            log_mass = below + np.log(-np.expm1(log_ndtr(low) - below))
            log_mass = np.where(narrow, np.log(high - low) - middle**2 / 2 - norm, log_mass)
            log_mass = np.fmax(log_mass, -kernels.MAX_SQUARED_DISTANCE)
            at_low, at_high = (np.exp(-(end**2) / 2 - norm - log_mass) for end in (low, high))
            mean = np.fmin(np.fmax(at_low - at_high, np.maximum(low, np.minimum(high, 0) - 1)), high)
            variance = np.fmin(np.fmax(1 + low * at_low - high * at_high - mean**2, 0), 1)
        return TruncatedNormal(log_mass, sign * np.where(narrow, middle, mean), np.where(narrow, 0, variance))


def interval_ends(strip: RowStrip, position: int) -> tuple[Array, Array, Array]:
    """Return the rows that hold an interval, and their lower and upper ends."""
    low, high = strip.columns[position : position + 2]
    rows = np.flatnonzero((low != high) & ~(np.isnan(low) & np.isnan(high)))
    return rows, np.fmax(low[rows], -UNBOUNDED), np.fmin(high[rows], UNBOUNDED)


def midpoints(low: Array, high: Array) -> Array:
    """Return each interval's midpoint, or its finite end if it is open."""
    return (np.fmin(low, high) + np.fmax(low, high)) / 2


class _Intervals(NamedTuple):
    exact: Array
    """The exact values as one column, with NaN where a row holds an interval."""
    rows: Array
    truncated: TruncatedNormal


@stored("mixture-gaussian", positions="places", variance_floor="floor", reg_covar="ridge")
@dataclass(frozen=True)
class CensoredGaussian(DiagonalGaussian, ColumnFamily):
    """A Gaussian column with censored values. The likelihood of an interval is its probability.

    Gaussian columns that hold only exact values share one `Gaussian` instead.
    """

    expects = "a number, or an interval such as [0.25 0.45]"

    @classmethod
    def initial(cls, column: MixtureColumn, n_components: int, observed: Array) -> Self:
        gaussian = initial_gaussian(np.array([column.position]), n_components, "diag", None, observed[:, None], False)
        return cls(**vars(gaussian))

    def read(self, strip: RowStrip) -> _Intervals:
        exact, (rows, *ends) = strip.columns[self.positions], interval_ends(strip, self.positions[0])
        exact[:, rows] = np.nan
        low, high = (np.clip((end - self.means) * self._terms[0], -UNBOUNDED, UNBOUNDED) for end in ends)
        return _Intervals(frozen(exact), rows, TruncatedNormal.between(low, high))

    def add_log_density(self, cells: Any, logs: Array) -> None:
        kernels.add_diagonal_log_density(cells.exact, frozen(self.means), *self._terms, True, logs)
        logs[:, cells.rows] += cells.truncated.log_mass

    def statistics(self, cells: Any, resp: Array) -> Array:
        own, (_, mean, variance) = resp[:, cells.rows], cells.truncated
        terms = own, own * mean * np.sqrt(self.covariances), own * (mean**2 + variance) * self.covariances
        moments = np.stack([term.sum(axis=1, keepdims=True) for term in terms])
        kernels.diagonal_moments(cells.exact, resp, frozen(self.means), moments)
        return moments

    def impute(self, cells: Any, resp: Array) -> Array:
        values = np.where(np.isnan(cells.exact), self.means.T @ resp, cells.exact)
        truncated = self.means + cells.truncated.mean * np.sqrt(self.covariances)
        values[0, cells.rows] = (truncated * resp[:, cells.rows]).sum(axis=0)
        return values

    def kmeans_features(self, strip: RowStrip) -> Array:
        return midpoints(*strip.columns[self.positions[0] :][:2])[None, None]
