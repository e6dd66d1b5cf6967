"""Weighted moments of the columns, merged as by Chan, Golub and LeVeque (1979)."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, is_sparse, join_short_rows, ratio
from bigclust.core.one_hot import OneHotRows
from bigclust.simd import columns
from bigclust.simd.jit import frozen
from bigclust.simd.tile import padded
from bigclust.simd.vector import LANES

_NO_WEIGHTS = frozen(np.empty(0))


class Profile(NamedTuple):
    """The count, mean, variance and range of each column, ignoring missing values."""

    n_rows: int
    n_usable: int
    """The number of rows that have an observed value and a positive weight."""
    weight: float
    """The total weight of those rows."""
    seen: Array
    """For each column, the total weight of the rows in which it is observed."""
    mean: Array
    scatter: Array
    """The weighted sums of squared deviations from the means."""
    low: Array
    high: Array
    has_missing: bool

    @property
    def variance(self) -> Array:
        return ratio(self.scatter, self.seen)

    @staticmethod
    def of(block: Block) -> "Profile":
        usable = block.n_rows
        weight = float(usable)
        if block.has_missing or block.weights is not None:
            masses = block.usable_mass()
            usable, weight = int(np.count_nonzero(masses)), float(masses.sum())
        shift, (seen, sums, squares, low, high) = _shifted_moments(block)
        with np.errstate(over="ignore", invalid="ignore"):
            offset = ratio(sums, seen)
            scatter = np.maximum(squares - offset * sums, 0)
        return Profile(block.n_rows, usable, weight, seen, shift + offset, scatter, low, high, block.has_missing)

    def merge(self, other: "Profile") -> "Profile":
        seen = self.seen + other.seen
        delta, fraction = other.mean - self.mean, ratio(other.seen, seen)
        with np.errstate(over="ignore", invalid="ignore"):
            scatter = self.scatter + other.scatter + delta * fraction * delta * self.seen
        return Profile(
            n_rows=self.n_rows + other.n_rows,
            n_usable=self.n_usable + other.n_usable,
            weight=self.weight + other.weight,
            seen=seen,
            mean=self.mean + delta * fraction,
            scatter=scatter,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            has_missing=self.has_missing or other.has_missing,
        )


def kernel_weights(block: Block) -> Array:
    """Return the sample weights in the form that kernels take: an empty array if they are all 1."""
    return _NO_WEIGHTS if block.weights is None else frozen(block.weights)


def _shifted_moments(block: Block) -> tuple[Array, Array]:
    """Return an origin, and each column's weight, sum and sum of squares about it, least value and greatest value."""
    if isinstance(block.x, OneHotRows):
        return _coded_moments(block)
    return _sparse_moments(block) if is_sparse(block.x) else _dense_moments(block)


def _dense_moments(block: Block) -> tuple[Array, Array]:
    x, width = block.x, block.x.shape[1]
    # Shifting by a value from the data avoids cancellation when the mean is far from zero.
    shift = np.nan_to_num(x[np.isnan(x).argmin(axis=0), np.arange(width)]) if block.has_missing else x[0]
    weights = kernel_weights(block)
    views = join_short_rows(x) if block.weights is None else [(x, 1)]
    parts = np.hstack([_moments(view, weights, np.tile(shift, n)) for view, n in views])
    parts = parts.reshape(5, sum(n for _, n in views), width)
    return shift.astype(np.float64), np.vstack([parts[:3].sum(axis=1), parts[3].min(axis=0), parts[4].max(axis=0)])


def _moments(x: Array, weights: Array, shift: Array) -> Array:
    width = x.shape[1]
    centre, out = np.zeros(padded(width, LANES)), np.zeros((5, padded(width, LANES)))
    centre[:width], out[3], out[4] = shift, np.inf, -np.inf
    if width:
        columns.moments(frozen(x), weights, centre, out)
    return out[:, :width]


def _coded_moments(block: Block) -> tuple[Array, Array]:
    shift, numbers = _dense_moments(block.with_x(block.x.numbers))
    [sums], [seen] = block.x.level_sums(kernel_weights(block), np.zeros(block.n_rows, np.int32), 1)
    value = block.x.value
    low, high = np.where(sums >= seen * value * (1 - 1e-7), value, 0), np.where(sums > 0, value, 0)
    levels = np.stack([seen, sums, sums * value, np.where(seen > 0, low, np.inf), np.where(seen > 0, high, -np.inf)])
    return np.append(shift, np.zeros(len(sums))), np.hstack([numbers, levels])


def _sparse_moments(block: Block) -> tuple[Array, Array]:
    x, mass = block.x.astype(np.float64), block.mass()
    seen = np.full(x.shape[1], mass.sum())
    extremes = x.min(axis=0).toarray().ravel(), x.max(axis=0).toarray().ravel()
    return np.zeros(x.shape[1]), np.stack([seen, mass @ x, mass @ x.power(2), *extremes])
