"""Gaussian columns whose values are exact, with a diagonal or a full covariance matrix."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigclust.core.blas import one_blas_thread
from bigclust.core.block import Array, ratio
from bigclust.core.profile import Profile
from bigclust.core.rows import as_block
from bigclust.core.rules import GaussianTerm, NoRuleError
from bigclust.core.stored import stored
from bigclust.methods.mixture import kernels
from bigclust.methods.mixture.distributions.base import (
    LEAST_VARIANCE,
    ComponentDistribution,
    MixtureColumn,
    RowStrip,
    variance_floors,
)
from bigclust.simd.jit import frozen
from bigclust.simd.tile import GROUP, TILE, aligned, padded
from bigclust.simd.vector import LANES

COVARIANCE_TYPES = "full", "tied", "diag", "spherical"
NOT_DIAGONAL = "its covariances are {}. Fit it with covariance_type diag or spherical"
_MAX_CONDITION_NUMBER = 1e9  # A heuristic. Inverting such a covariance keeps about seven of float64's digits.
_LOW_FLOOR_FACTOR = 1e-5  # A heuristic.
_NEGLIGIBLE_WEIGHT = 1e-13  # The share of a component's weight that may be skipped. It is a heuristic.


@dataclass(frozen=True)
class Gaussian(ComponentDistribution):
    """A multivariate Gaussian. Moments are taken about the current means, so a distant origin costs no precision."""

    parameter_names = "means", "covariances"

    positions: Array
    means: Array
    covariances: Array
    covariance_type: str
    variance_floor: Array
    """The least variance of each column."""
    reg_covar: float
    """A constant that is added to every variance."""

    def read(self, strip: RowStrip) -> Any:
        return strip

    def kmeans_features(self, strip: RowStrip) -> Array:
        return self._columns(strip)[:, None]

    def describe(self, column: MixtureColumn) -> dict[str, Any]:
        variances = self.covariances.diagonal(axis1=1, axis2=2) if self.covariances.ndim == 3 else self.covariances
        index = np.searchsorted(self.positions, column.position)
        return {"means": self.means[:, index].copy(), "variances": variances[:, index].copy()}

    def _columns(self, strip: RowStrip) -> Array:
        return strip.columns if len(self.positions) == len(strip.columns) else frozen(strip.columns[self.positions])


@stored("mixture-independent", positions="places", variance_floor="floor", reg_covar="ridge")
@dataclass(frozen=True)
class DiagonalGaussian(Gaussian):
    """Covariance types "diag" and "spherical". `covariances` holds a variance for each component and column."""

    def add_log_density(self, cells: RowStrip, logs: Array) -> None:
        columns, has_missing = self._columns(cells), cells.block.has_missing
        kernels.add_diagonal_log_density(columns, frozen(self.means), *self._terms, has_missing, logs)

    def term(self, column: MixtureColumn) -> GaussianTerm:
        return GaussianTerm(self.positions, self.means, self.covariances)

    def statistics(self, cells: RowStrip, resp: Array) -> Array:
        moments = np.zeros((3, *self.means.shape))
        kernels.diagonal_moments(self._columns(cells), resp, frozen(self.means), moments)
        return moments

    def m_step(self, statistics: Array) -> Self:
        weights, sums, squares = statistics
        shifts = ratio(sums, weights)
        scatter, floor = np.maximum(squares - shifts * sums, 0), self.variance_floor
        if self.covariance_type == "spherical":
            scatter, weights, floor = scatter.sum(axis=1)[:, None], weights.sum(axis=1)[:, None], floor.min()
        variances = ratio(scatter + weights * self.reg_covar, weights, self.covariances)
        return replace(self, means=self.means + shifts, covariances=np.maximum(variances, floor))

    def n_parameters(self, n_components: int) -> int:
        width = len(self.positions)
        return n_components * (width + (1 if self.covariance_type == "spherical" else width))

    def impute(self, cells: RowStrip, resp: Array) -> Array:
        columns = self._columns(cells)
        return np.where(np.isnan(columns), self.means.T @ resp, columns)

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        return frozen(self.covariances**-0.5), frozen(np.log(math.tau * self.covariances))


@stored("mixture-correlated", positions="places", variance_floor="floor", reg_covar="ridge")
@dataclass(frozen=True)
class FullGaussian(Gaussian):
    """Covariance types "full" and "tied". `covariances` holds a matrix for each component.

    Missing values are marginalised out of the density, and enter the M-step through their conditional mean and
    covariance given the rest of their row.
    """

    def add_log_density(self, cells: RowStrip, logs: Array) -> None:
        rows, (factors, norms) = self._incomplete_rows(cells), self._terms
        before, tile = logs[:, rows], aligned(len(self.positions), TILE)
        kernels.add_full_log_density(self._columns(cells), frozen(self.means), factors, norms, tile, logs)
        for component in range(len(logs) if len(rows) else 0):
            centred, missing_norms, _ = self._conditional(cells, rows, component, np.zeros(len(rows)))
            z = centred @ factors[component].T
            squares = np.fmin(np.einsum("ij,ij->i", z, z), kernels.MAX_SQUARED_DISTANCE)
            logs[component, rows] = before[component] - (squares + norms[component] + missing_norms) / 2

    def term(self, column: MixtureColumn) -> GaussianTerm:
        raise NoRuleError(NOT_DIAGONAL.format(self.covariance_type))

    def statistics(self, cells: RowStrip, resp: Array) -> Array:
        """Return, for each component, the lower triangle of its products, a row of sums and a row of its weight."""
        (count, width), rows = self.means.shape, self._incomplete_rows(cells)
        weights, stride, complete = resp.sum(axis=1), padded(width, LANES), resp
        if len(rows):
            complete = resp.copy()
            complete[:, rows] = 0
        sums, products = np.zeros((count, stride)), np.zeros((count, stride, stride))
        threshold, batch = weights * (_NEGLIGIBLE_WEIGHT / cells.n_rows), aligned(2, kernels.BATCH, stride)
        kernels.full_moments(self._rows(cells), complete, threshold, frozen(self.means), batch, sums, products)
        for component in range(count if len(rows) else 0):
            own = rows[resp[component, rows] > threshold[component]]
            centred, _, spread = self._conditional(cells, own, component, own_resp := resp[component, own])
            sums[component, :width] += own_resp @ centred
            products[component, :width, :width] += (centred.T * own_resp) @ centred + spread
        out = np.empty((count, width + 2, width))
        out[:, :width], out[:, -2], out[:, -1] = products[:, :width, :width], sums[:, :width], weights[:, None]
        return out

    def m_step(self, statistics: Array) -> Self:
        lower, sums, weights = np.tril(statistics[:, :-2]), statistics[:, -2], statistics[:, -1:, :1]
        shifts = ratio(sums, weights[:, 0])
        scatter = lower + np.tril(lower, -1).mT - shifts[:, :, None] * shifts[:, None] * weights
        if self.covariance_type == "tied":
            scatter, weights = scatter.sum(axis=0, keepdims=True), weights.sum(axis=0, keepdims=True)
        scatter += weights * self.reg_covar * np.eye(len(self.positions))
        covariances = _with_floor(ratio(scatter, weights, self.covariances[: len(scatter)]), self.variance_floor)
        return replace(self, means=self.means + shifts, covariances=np.resize(covariances, self.covariances.shape))

    def n_parameters(self, n_components: int) -> int:
        width = len(self.positions)
        return n_components * width + (1 if self.covariance_type == "tied" else n_components) * math.comb(width + 1, 2)

    def impute(self, cells: RowStrip, resp: Array) -> Array:
        columns, rows = self._columns(cells).copy(), self._incomplete_rows(cells)
        expected = np.zeros((len(self.positions), len(rows)))
        for component, own in enumerate(resp[:, rows]):
            centred = self._conditional(cells, rows, component, np.zeros(len(rows)))[0]
            expected += (centred + self.means[component]).T * own
        columns[:, rows] = np.where(np.isnan(columns[:, rows]), expected, columns[:, rows])
        return columns

    @cached_property
    def inverse_cholesky(self) -> Array:
        """The inverses of the covariances' Cholesky factors, which whiten a centred row."""
        distinct = self.covariances[: 1 if self.covariance_type == "tied" else None]
        scales = np.sqrt(distinct.diagonal(axis1=1, axis2=2))[:, None]
        inverses = np.tril(np.linalg.inv(np.linalg.cholesky(distinct / scales / scales.mT))) / scales
        return np.broadcast_to(inverses, self.covariances.shape)

    @cached_property
    def precisions(self) -> Array:
        return self.inverse_cholesky.mT @ self.inverse_cholesky

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        count, width = self.means.shape
        factors = np.zeros((count, padded(width, GROUP), width))
        factors[:, :width] = self.inverse_cholesky
        norms = width * math.log(math.tau) - 2 * np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return frozen(factors), frozen(norms)

    def _rows(self, strip: RowStrip) -> Array:
        return strip.x if len(self.positions) == strip.x.shape[1] else frozen(strip.x[:, self.positions])

    def _incomplete_rows(self, strip: RowStrip) -> Array:
        if not strip.block.has_missing:
            return np.arange(0)
        return np.flatnonzero(np.isnan(self._columns(strip)[:, : strip.n_rows]).any(axis=0))

    def _conditional(self, strip: RowStrip, rows: Array, component: int, resp: Array) -> tuple[Array, Array, Array]:
        """Condition the missing values of `rows` on their observed values, under one component.

        Returns the centred rows with conditional means filled in, each row's correction to the log normaliser, and the
        weighted sum of the conditional covariances.
        """
        centred = np.ascontiguousarray(strip.x[rows].take(self.positions, axis=1) - self.means[component])
        norms, spread = np.empty(len(rows)), np.zeros(self.covariances.shape[1:])
        kernels.condition_on_observed(centred, frozen(self.precisions[component]), frozen(resp), norms, spread)
        return centred, norms, spread


def initial_gaussian(
    positions: Array, n_components: int, covariance_type: str, reg_covar: float | None, sample: Array, low_floor: bool
) -> DiagonalGaussian | FullGaussian:
    """Return identical components with the moments of `sample`.

    Without `reg_covar`, the variances get the floors of `variance_floors`. `low_floor` lowers those until they only
    keep the densities finite, which suits a fit that has no initialisation for collapsed components to mislead.
    """
    profile = Profile.of(as_block(frozen(sample)))
    variance_floor = np.zeros(len(positions)) if reg_covar else variance_floors(sample)
    variance_floor = np.maximum(variance_floor * (_LOW_FLOOR_FACTOR if low_floor else 1), LEAST_VARIANCE)
    variances = np.maximum(profile.variance + (reg_covar or 0), variance_floor)
    is_full = covariance_type in ("full", "tied")
    means = np.tile(profile.mean, (n_components, 1))
    covariances = np.array([np.diag(variances) if is_full else variances] * n_components)
    cls = FullGaussian if is_full else DiagonalGaussian
    return cls(positions, means, covariances, covariance_type, variance_floor, reg_covar or 0.0)


def _with_floor(covariances: Array, variance_floor: Array) -> Array:
    """Widen any direction that is narrower than the floor, or too narrow to invert. Other matrices stay as they are."""
    variances = covariances.diagonal(axis1=1, axis2=2)
    scales = np.sqrt(np.maximum(variance_floor, variances / _MAX_CONDITION_NUMBER))[:, None]
    scaled = covariances / scales / scales.mT
    if _exceeds_identity(scaled):
        return covariances
    widened = covariances.copy()
    with one_blas_thread():  # On a busy machine, BLAS threads make many small problems tens of times slower.
        for component in (number for number, own in enumerate(scaled) if not _exceeds_identity(own)):
            values, vectors = np.linalg.eigh(scaled[component])
            lift = vectors[:, values < 1] * np.sqrt(1 - values[values < 1]) * scales[component].T
            widened[component] += lift @ lift.T
    return widened


def _exceeds_identity(matrices: Array) -> bool:
    """Return whether every eigenvalue of some symmetric matrices is above 1."""
    try:
        np.linalg.cholesky(matrices - np.eye(matrices.shape[-1]))
    except np.linalg.LinAlgError:
        return False
    return True
