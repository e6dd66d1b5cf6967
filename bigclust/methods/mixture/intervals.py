"""Numbers that are known only to lie in an interval, and the Gaussian column that takes them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array
from bigclust.core.stored import stored
from bigclust.methods.mixture import kernels
from bigclust.methods.mixture.distribution import Family, Field, Strip
from bigclust.methods.mixture.normal import Independent, blank_normal
from bigclust.simd.jit import frozen

OPEN_END = 1e100


class Truncated(NamedTuple):
    """A standard normal variable within an interval."""

    log_mass: Array
    mean: Array
    variance: Array

    @staticmethod
    def between(low: Array, high: Array) -> "Truncated":
        """The ends are finite. Stays finite however far out, and however narrow, the interval is."""
        from scipy.special import log_ndtr

        sign = np.where(low + high > 0, -1, 1)  # Mirror into the lower tail, where the mass keeps its digits.
        low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
        middle, norm = (low + high) / 2, math.log(math.tau) / 2
        with np.errstate(all="ignore"):
            narrow = (high - low) * (1 - middle) < 1e-4
            below = log_ndtr(high)
            log_mass = below + np.log(-np.expm1(log_ndtr(low) - below))
            log_mass = np.where(narrow, np.log(high - low) - middle**2 / 2 - norm, log_mass)
            log_mass = np.fmax(log_mass, -kernels.FARTHEST)
            at_low, at_high = (np.exp(-(end**2) / 2 - norm - log_mass) for end in (low, high))
            mean = np.fmin(np.fmax(at_low - at_high, np.maximum(low, np.minimum(high, 0) - 1)), high)
            variance = np.fmin(np.fmax(1 + low * at_low - high * at_high - mean**2, 0), 1)
        return Truncated(log_mass, sign * np.where(narrow, middle, mean), np.where(narrow, 0, variance))


def interval_ends(strip: Strip, place: int) -> tuple[Array, Array, Array]:
    """The rows that hold an interval, with its ends."""
    low, high = strip.columns[place : place + 2]
    rows = np.flatnonzero((low != high) & ~(np.isnan(low) & np.isnan(high)))
    return rows, np.fmax(low[rows], -OPEN_END), np.fmin(high[rows], OPEN_END)


def midpoints(low: Array, high: Array) -> Array:
    """An open interval gives its one end."""
    return (np.fmin(low, high) + np.fmax(low, high)) / 2


class _Intervals(NamedTuple):
    exact: Array
    """As one column, with NaN for an interval."""
    rows: Array
    within: Truncated


@stored("mixture-gaussian")
@dataclass(frozen=True)
class Gaussian(Independent, Family):
    """One uncertain column: an interval counts with its probability. Exact columns join one `Normal` instead."""

    expects = "a number, or an interval such as [0.25 0.45]"

    @classmethod
    def blank(cls, field: Field, n_components: int, seen: Array) -> Self:
        return cls(**vars(blank_normal(np.array([field.place]), n_components, "diag", None, seen[:, None])))

    def read(self, strip: Strip) -> _Intervals:
        exact, (rows, *ends) = strip.columns[self.places], interval_ends(strip, self.places[0])
        exact[:, rows] = np.nan
        low, high = (np.clip((end - self.means) * self._terms[0], -OPEN_END, OPEN_END) for end in ends)
        return _Intervals(frozen(exact), rows, Truncated.between(low, high))

    def add_log_density(self, cells: Any, logs: Array) -> None:
        kernels.add_independent(cells.exact, frozen(self.means), *self._terms, True, logs)
        logs[:, cells.rows] += cells.within.log_mass

    def statistic(self, cells: Any, shares: Array) -> Array:
        own, (_, mean, variance) = shares[:, cells.rows], cells.within
        terms = own, own * mean * np.sqrt(self.covariances), own * (mean**2 + variance) * self.covariances
        moments = np.stack([term.sum(axis=1, keepdims=True) for term in terms])
        kernels.independent_moments(cells.exact, shares, frozen(self.means), moments)
        return moments

    def guess(self, cells: Any, probabilities: Array) -> Array:
        values = np.where(np.isnan(cells.exact), self.means.T @ probabilities, cells.exact)
        within = self.means + cells.within.mean * np.sqrt(self.covariances)
        values[0, cells.rows] = (within * probabilities[:, cells.rows]).sum(axis=0)
        return values

    def coordinates(self, strip: Strip) -> Array:
        return midpoints(*strip.columns[self.places[0] :][:2])[None, None]
