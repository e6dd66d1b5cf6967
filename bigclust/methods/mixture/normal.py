"""Gaussian columns: independent or correlated."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.core.stored import stored
from bigclust.methods.mixture import kernels
from bigclust.methods.mixture.distribution import Distribution, Strip, least_variances, profile_of
from bigclust.simd.jit import frozen
from bigclust.simd.tile import GROUP, TILE, aligned, padded
from bigclust.simd.vector import LANES

COVARIANCE_TYPES = "full", "tied", "diag", "spherical"
_WORST_CONDITION = 1e9
_EXACT_FLOOR = 1e-5
_NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class Normal(Distribution):
    """Moments are taken about the present means, so that a far origin costs no digits."""

    learned = "means", "covariances"

    places: Array
    means: Array
    covariances: Array
    covariance_type: str
    floor: Array
    """For each column, the least variance."""
    ridge: float
    """Added to every variance."""

    def read(self, strip: Strip) -> Any:
        return strip

    def coordinates(self, strip: Strip) -> Array:
        return self._columns(strip)[:, None]

    def marginal(self, column: int) -> dict[str, Array]:
        """One column's parameters, for people."""
        spreads = self.covariances.diagonal(axis1=1, axis2=2) if self.covariances.ndim == 3 else self.covariances
        return {"means": self.means[:, column].copy(), "variances": spreads[:, column].copy()}

    def _columns(self, strip: Strip) -> Array:
        return strip.columns if len(self.places) == len(strip.columns) else frozen(strip.columns[self.places])


@stored("mixture-independent")
@dataclass(frozen=True)
class Independent(Normal):
    """`covariances` holds a variance for each component and column."""

    def add_log_density(self, cells: Strip, logs: Array) -> None:
        kernels.add_independent(self._columns(cells), frozen(self.means), *self._terms, cells.block.has_missing, logs)

    def statistic(self, cells: Strip, shares: Array) -> Array:
        moments = np.zeros((3, *self.means.shape))
        kernels.independent_moments(self._columns(cells), shares, frozen(self.means), moments)
        return moments

    def updated(self, statistic: Array) -> Self:
        seen, sums, squares = statistic
        moves = ratio(sums, seen)
        scatter, floor = np.maximum(squares - moves * sums, 0), self.floor
        if self.covariance_type == "spherical":
            scatter, seen, floor = scatter.sum(axis=1, keepdims=True), seen.sum(axis=1, keepdims=True), floor.min()
        variances = ratio(scatter + seen * self.ridge, seen, self.covariances)
        return replace(self, means=self.means + moves, covariances=np.maximum(variances, floor))

    def n_parameters(self, n_components: int) -> int:
        return n_components * (len(self.places) + (1 if self.covariance_type == "spherical" else len(self.places)))

    def guess(self, cells: Strip, probabilities: Array) -> Array:
        columns = self._columns(cells)
        return np.where(np.isnan(columns), self.means.T @ probabilities, columns)

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        return frozen(self.covariances**-0.5), frozen(np.log(math.tau * self.covariances))


@stored("mixture-correlated")
@dataclass(frozen=True)
class Correlated(Normal):
    """`covariances` holds a matrix for each component. Missing cells are integrated out, given the row's others."""

    def add_log_density(self, cells: Strip, logs: Array) -> None:
        rows, (whiteners, norms) = self._gappy(cells), self._terms
        before, tile = logs[:, rows], aligned(len(self.places), TILE)
        kernels.add_correlated(self._columns(cells), frozen(self.means), whiteners, norms, tile, logs)
        for component in range(len(logs) if len(rows) else 0):
            gaps, missing_norms, _ = self._condition(cells, rows, component, np.zeros(len(rows)))
            z = gaps @ whiteners[component].T
            squares = np.fmin(np.einsum("ij,ij->i", z, z), kernels.FARTHEST)
            logs[component, rows] = before[component] - (squares + norms[component] + missing_norms) / 2

    def statistic(self, cells: Strip, shares: Array) -> Array:
        """For each component: the lower triangle of its products, a row of sums, and a row of its weight."""
        (count, width), rows = self.means.shape, self._gappy(cells)
        weights, stride, complete = shares.sum(axis=1), padded(width, LANES), shares
        if len(rows):
            complete = shares.copy()
            complete[:, rows] = 0
        sums, products = np.zeros((count, stride)), np.zeros((count, stride, stride))
        least, batch = weights * (_NEGLIGIBLE / cells.n_rows), aligned(2, kernels.BATCH, stride)
        kernels.correlated_moments(self._rows(cells), complete, least, frozen(self.means), batch, sums, products)
        for component in range(count if len(rows) else 0):
            own = rows[shares[component, rows] > least[component]]
            gaps, _, spread = self._condition(cells, own, component, share := shares[component, own])
            sums[component, :width] += share @ gaps
            products[component, :width, :width] += (gaps.T * share) @ gaps + spread
        out = np.empty((count, width + 2, width))
        out[:, :width], out[:, -2], out[:, -1] = products[:, :width, :width], sums[:, :width], weights[:, None]
        return out

    def updated(self, statistic: Array) -> Self:
        lower, sums, weights = np.tril(statistic[:, :-2]), statistic[:, -2], statistic[:, -1:, :1]
        moves = ratio(sums, weights[:, 0])
        scatter = lower + np.tril(lower, -1).mT - moves[:, :, None] * moves[:, None] * weights
        if self.covariance_type == "tied":
            scatter, weights = scatter.sum(axis=0, keepdims=True), weights.sum(axis=0, keepdims=True)
        scatter += weights * self.ridge * np.eye(len(self.places))
        covariances = _floored(ratio(scatter, weights, self.covariances[: len(scatter)]), self.floor)
        return replace(
            self, means=self.means + moves, covariances=covariances.repeat(len(moves) // len(scatter), axis=0)
        )

    def n_parameters(self, n_components: int) -> int:
        width = len(self.places)
        return n_components * width + (1 if self.covariance_type == "tied" else n_components) * math.comb(width + 1, 2)

    def guess(self, cells: Strip, probabilities: Array) -> Array:
        columns, rows = self._columns(cells).copy(), self._gappy(cells)
        expected = np.zeros((len(self.places), len(rows)))
        for component, chances in enumerate(probabilities[:, rows]):
            gaps = self._condition(cells, rows, component, np.zeros(len(rows)))[0]
            expected += (gaps + self.means[component]).T * chances
        columns[:, rows] = np.where(np.isnan(columns[:, rows]), expected, columns[:, rows])
        return columns

    @cached_property
    def whiteners(self) -> Array:
        """The inverses of the covariances' Cholesky factors."""
        distinct = self.covariances[: 1 if self.covariance_type == "tied" else None]
        scales = np.sqrt(distinct.diagonal(axis1=1, axis2=2))[:, None]
        whiteners = np.tril(np.linalg.inv(np.linalg.cholesky(distinct / scales / scales.mT))) / scales
        return np.broadcast_to(whiteners, self.covariances.shape)

    @cached_property
    def precisions(self) -> Array:
        return self.whiteners.mT @ self.whiteners

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        count, width = self.means.shape
        whiteners = np.zeros((count, padded(width, GROUP), width))
        whiteners[:, :width] = self.whiteners
        norms = width * math.log(math.tau) - 2 * np.log(self.whiteners.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return frozen(whiteners), frozen(norms)

    def _rows(self, strip: Strip) -> Array:
        return strip.x if len(self.places) == strip.x.shape[1] else frozen(strip.x[:, self.places])

    def _gappy(self, strip: Strip) -> Array:
        if not strip.block.has_missing:
            return np.arange(0)
        return np.flatnonzero(np.isnan(self._columns(strip)[:, : strip.n_rows]).any(axis=0))

    def _condition(self, strip: Strip, rows: Array, component: int, shares: Array) -> tuple[Array, Array, Array]:
        """The rows, centred and completed; what their missing cells add to the norm; and to the scatter."""
        gaps = np.ascontiguousarray(strip.x[rows].take(self.places, axis=1) - self.means[component])
        norms, spread = np.empty(len(rows)), np.zeros(self.covariances.shape[1:])
        kernels.condition(gaps, frozen(self.precisions[component]), frozen(shares), norms, spread)
        return gaps, norms, spread


def blank_normal(
    places: Array, n_components: int, covariance_type: str, ridge: float | None, sample: Array, exact: bool = False
) -> Independent | Correlated:
    """Equal components, with the moments of `sample`. A `ridge` of None sets the floor by its steps instead.

    With `exact`, where no search can be misled, that floor is so low that it only keeps the densities finite.
    """
    profile = profile_of(sample)
    means, variances = profile.mean, profile.variance
    floor = np.full(len(places), 1e-280) if ridge else least_variances(sample, profile)
    floor *= _EXACT_FLOOR if exact else 1
    variances = np.maximum(variances + (ridge or 0), floor)
    cls, spread = (Correlated, np.diag(variances)) if covariance_type in ("full", "tied") else (Independent, variances)
    repeated = (np.repeat(value[None], n_components, axis=0) for value in (means, spread))
    return cls(places, next(repeated), next(repeated), covariance_type, floor, ridge or 0.0)


def _floored(covariances: Array, floor: Array) -> Array:
    """With no direction narrower than `floor`, or too narrow to invert. Sound matrices are not touched."""
    scales = np.sqrt(np.maximum(floor, covariances.diagonal(axis1=1, axis2=2) / _WORST_CONDITION))[:, None]
    scaled = covariances / scales / scales.mT
    try:
        np.linalg.cholesky(scaled - np.eye(len(floor)))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        lift = vectors * np.sqrt(np.maximum(1 - values, 0))[:, None]
        return covariances + lift @ lift.mT * scales * scales.mT
    return covariances
