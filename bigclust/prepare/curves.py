"""Projects curves on a basis, so that the Euclidean distance between prepared rows is the L2 distance of the curves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, dense
from bigclust.core.blocks import even_ranges, even_slices
from bigclust.core.errors import SettingError, check_choice, check_count, check_flag, check_number
from bigclust.core.schema import Axis
from bigclust.core.stored import stored
from bigclust.prepare.basis import BASES, Basis
from bigclust.prepare.linear import Affine

_MOST_FUNCTIONS_BY_DEFAULT = 63  # A heuristic, like the rule of twice the root of the number of points.
_STRIP_CELLS = 2**18
_ROUNDING = 1e-10


@dataclass(frozen=True)
class CurveSettings:
    """The keys of `Recipe.curves`, which the manual describes."""

    basis: str = "bspline"
    n_basis: int | None = None
    z_normalize: bool = False
    derivative: int = 0
    times: str | None = None
    align: str = "none"
    period: float | None = None

    @staticmethod
    def of(given: Any) -> "CurveSettings":
        """Check the name of a basis, True, or a mapping of settings."""
        if not isinstance(given, Mapping):
            given = {} if given is True else {"basis": given}
        for key in given:
            check_choice("A key of curves", key, [field.name for field in fields(CurveSettings)])
        own = CurveSettings(**given)
        check_choice("curves.basis", own.basis, BASES)
        check_choice("curves.align", own.align, ("none", "start", "span"))
        check_choice("curves.derivative", str(own.derivative), ("0", "1", "2"))
        check_count("curves.derivative", own.derivative, least=0)
        check_flag("curves.z_normalize", own.z_normalize)
        if own.n_basis is not None:
            check_count("curves.n_basis", own.n_basis, least=4 if own.basis == "bspline" else 3)
            if own.basis == "fourier" and own.n_basis % 2 == 0:
                raise SettingError("curves", "A Fourier basis has a constant and pairs of waves, so n_basis is odd.")
        if own.period is not None:
            check_number("curves.period", own.period, strictly=True)
        return own

    def basis_for(self, first: float, last: float, n_points: float) -> Basis:
        """Return the basis for curves of about `n_points` between these times."""
        if not last > first:
            raise SettingError("curves", "A curve needs values at two different times or more.")
        step = (last - first) / max(n_points - 1, 1)
        size = min(
            2 * math.sqrt(n_points * min(1, (self.period or np.inf) / (last - first))), _MOST_FUNCTIONS_BY_DEFAULT
        )
        size = max(math.ceil(size), 4) if self.basis == "bspline" else max(min(int(size), int(n_points) - 1) | 1, 3)
        # The period of a Fourier series ends one step after the last point, or that would repeat the first.
        span = self.period or last - first + step * (self.basis == "fourier")
        return Basis(self.basis, self.n_basis or size, first, span, folds=self.period is not None)


@stored("curves")
@dataclass(frozen=True)
class Curves:
    """Turns each run of a row's values at `times` into the coefficients of `basis`."""

    basis: Basis
    axis: Axis
    """The times, as people read them."""
    times: Array
    n_curves: int
    """The number of curves in a row."""
    projector: Array
    """The linear map that fits a curve with no missing value."""
    averaging: Array | None
    """If the curves are z-normalised, the means over time of the products of the functions."""
    derivative: int

    @staticmethod
    def of(settings: CurveSettings, basis: Basis, axis: Axis, times: Array, n_curves: int) -> "Curves":
        if basis.size > (count := len(times)):
            raise SettingError("curves", f"A basis of {basis.size} functions needs that many points, not {count}.")
        averaging = basis.gram() / basis.span if settings.z_normalize else None
        return Curves(basis, axis, times, n_curves, _projector(basis, times), averaging, settings.derivative)

    @property
    def changes_shape(self) -> bool:
        return self.averaging is not None or self.derivative > 0

    @property
    def treatment(self) -> str:
        """A description for the user."""
        functions = "cubic B-splines" if self.basis.kind == "bspline" else "Fourier terms"
        steps = [f"curves on {self.basis.size} {functions}", "" if self.averaging is None else "z-normalised"]
        return ", ".join(filter(None, [*steps, ("", "differentiated", "differentiated twice")[self.derivative]]))

    def apply(self, block: Block) -> Block:
        x = dense(block.x).reshape(-1, len(self.times))
        out = np.empty((len(x), self.basis.size), x.dtype)
        for rows in even_slices(len(x), 1 + _STRIP_CELLS // x.shape[1]):
            out[rows] = self._coefficients(x[rows], block.has_missing)
        return block.with_x(out.reshape(block.n_rows, -1), has_missing=block.has_missing and bool(np.isnan(out).any()))

    def orthonormalising(self) -> Affine:
        """Return the map of coefficients under which distances are L2. It drops what no longer varies."""
        gram = self.basis.gram(self.derivative)
        if self.averaging is not None:
            centring = np.eye(self.basis.size) - np.outer(self.averaging @ self.basis.one, self.basis.one)
            gram = centring @ gram @ centring.T
        values, vectors = np.linalg.eigh(gram)
        n_null = max(min(self.derivative, 1 if self.basis.kind == "fourier" else 2), self.averaging is not None)
        return self._for_each_curve((vectors[:, n_null:] * np.sqrt(values[n_null:]))[:, ::-1])

    def evaluating(self, *, is_weighted: bool) -> Affine:
        """Return the map of coefficients to values at `times`. If those are weighted, distances are roughly L2."""
        scale = math.sqrt(self.basis.span / len(self.times)) if is_weighted else 1
        return self._for_each_curve(scale * self.basis.at(self.times, self.derivative).T)

    def _for_each_curve(self, matrix: Array) -> Affine:
        matrix = np.kron(np.eye(self.n_curves), matrix)
        return Affine(zeros := np.zeros(len(matrix)), matrix, np.zeros(matrix.shape[1]), zeros)

    def _coefficients(self, x: Array, has_missing: bool) -> Array:
        found, one = x @ self.projector, self.basis.one
        if has_missing and len(incomplete := np.flatnonzero(np.isnan(found[:, 0]))):
            found[incomplete] = _fitted(self.basis, self.times, x[incomplete])
        if self.averaging is None:
            return found
        means = found @ (self.averaging @ one)
        found -= np.outer(means, one)
        deviations = np.sqrt(np.maximum(np.vecdot(found @ self.averaging, found), 0))
        return found / np.where(deviations > _ROUNDING * np.abs(means), deviations, np.inf)[:, None]


def _projector(basis: Basis, times: Array) -> Array:
    """Return the fit as a matrix. That is the pseudoinverse unless a gap is bridged, which a random curve reveals."""
    count, inverse = len(times), np.linalg.pinv(basis.at(times)).T
    probe = np.random.default_rng(0).normal(size=(1, count))
    if np.allclose(probe @ inverse, _fitted(basis, times, probe), rtol=0, atol=_ROUNDING):
        return inverse
    strips = even_ranges(count, 1 + _STRIP_CELLS // count)
    return np.vstack([_fitted(basis, times, np.eye(len(rows), count, rows.start)) for rows in strips])


def _fitted(basis: Basis, times: Array, x: Array) -> Array:
    return basis.fit(times, x.ravel(), np.arange(len(x) + 1) * len(times))
