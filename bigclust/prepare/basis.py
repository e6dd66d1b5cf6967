"""Cubic B-splines and Fourier series, and their least-squares fit to curves with gaps.

Least squares is stable as long as no gap is much longer than the basis can resolve (Gröchenig 1993, for Fourier
series). Longer gaps are therefore bridged by points of little weight on a straight line, which is level at either end.
"""

from dataclasses import dataclass

import numpy as np

from bigclust.core.block import Array
from bigclust.core.stored import stored
from bigclust.simd.jit import frozen, inline, kernel

BASES = "bspline", "fourier"
# These gave the least error on simulated curves with random and with long gaps.
_LONG_GAP = 0.75  # In units of the span divided by the number of functions.
_LONG_END_GAP = 0.3  # To a point's mirror image. Splines can turn faster at the ends.
_BRIDGE_WEIGHT = 0.1  # As a share of the points that a curve has for each function, or of 1.
_EDGE = 1e-9  # Rounding may put the first or the last time this far outside the span.


@stored("basis")
@dataclass(frozen=True)
class Basis:
    """`size` functions of the times from `start` to `start + span`. Splines have evenly spaced knots."""

    kind: str
    size: int
    start: float
    span: float
    folds: bool = False
    """Whether the span is a period, so that every time has its place in it."""

    def at(self, times: Array, derivative: int = 0) -> Array:
        """Return the value of each function, or of a derivative, with a row for each time."""
        if self.kind == "bspline":
            from scipy.interpolate import BSpline

            knots = self.start + self.span * np.pad(np.linspace(0, 1, self.size - 2), 3, "edge")
            return BSpline(knots, np.eye(self.size), 3)(self.start + self.span * self._places(times), derivative)
        rates = 2j * np.pi * np.arange(1, self.size // 2 + 1) / self.span
        waves = rates**derivative * np.exp(np.outer(times - self.start, rates))
        return np.column_stack([np.full(len(times), float(not derivative)), waves.view(np.float64)])

    def gram(self, derivative: int = 0) -> Array:
        """Return the integrals of the products of the functions, or of their derivatives. The quadratures are exact."""
        count = self.size - 3 if self.kind == "bspline" else self.size
        nodes, weights = np.polynomial.legendre.leggauss(4)
        times = self.start + self.span / count * np.add.outer(np.arange(count), (nodes + 1) / 2).ravel()
        values = self.at(times, derivative)
        return values.T * np.tile(weights * self.span / count / 2, count) @ values

    @property
    def one(self) -> Array:
        """The coefficients of the constant 1."""
        return np.ones(self.size) if self.kind == "bspline" else np.eye(1, self.size)[0]

    def fit(self, times: Array, values: Array, offsets: Array) -> Array:
        """Return the coefficients of each curve, whose points lie between two `offsets`, or NaN if it has none.

        Points that lack a time or a value, or are outside the span, are passed over. If there are fewer `times` than
        `values`, all the curves share them.
        """
        out = np.empty((len(offsets) - 1, self.size))
        values, offsets = np.asarray(values, np.float64), np.asarray(offsets, np.int64)
        scratch = *np.empty((2, np.diff(offsets).max() + 2)), np.empty((self.size,) * 2), np.empty(self.size, complex)
        _fit(frozen(self._places(times)), frozen(values), frozen(offsets), self.kind == "fourier", scratch, out)
        return out

    def _places(self, times: Array) -> Array:
        """Return the times as shares of the span."""
        places = (np.asarray(times, np.float64) - self.start) / self.span
        return np.where(np.abs(places - 0.5) > 0.5 + _EDGE, places % 1, places) if self.folds else places


@kernel
def _fit(
    places: Array, values: Array, offsets: Array, is_fourier: bool, scratch: tuple[Array, ...], out: Array
) -> None:
    size, (u, y, gram, waves) = out.shape[1], scratch
    for row in range(len(out)):
        count, is_sorted, shift = 0, True, offsets[row] * (len(places) < len(values))
        for point in range(offsets[row], offsets[row + 1]):
            if values[point] == values[point] and -_EDGE <= places[point - shift] <= 1 + _EDGE:
                count += 1
                u[count], y[count] = places[point - shift], values[point]
                is_sorted &= count == 1 or u[count - 1] <= u[count]
        if not count:
            out[row] = np.nan
            continue
        if not is_sorted:
            _sort_by_place(u, y, count)
        # Each end gets a neighbour: the next period's, or its own mirror image.
        if is_fourier:
            u[0], y[0], u[count + 1], y[count + 1] = u[count] - 1, y[count], u[1] + 1, y[1]
        else:
            u[0], y[0], u[count + 1], y[count + 1] = -u[1], y[1], 2 - u[count], y[count]
        sums, level = out[row], y[1]  # Fitting the differences from one value leaves a constant curve exact.
        sums[:], gram[:], waves[:] = 0, 0, 0
        for point in range(count + 1):
            if point:
                _add(u[point], y[point] - level, 1.0, is_fourier, gram, waves, sums)
            gap, rise = u[point + 1] - u[point], y[point + 1] - y[point]
            is_end = not is_fourier and point in (0, count)
            if gap * size > (_LONG_END_GAP if is_end else _LONG_GAP) and (point or not is_fourier):
                steps = 2 * int(gap * size + 1)
                for step in range(1, steps):
                    place, value = u[point] + gap * step / steps, y[point] + rise * step / steps - level
                    if is_fourier or -_EDGE <= place <= 1 + _EDGE:
                        _add(place, value, _BRIDGE_WEIGHT * max(count / size, 1), is_fourier, gram, waves, sums)
        if is_fourier:
            _products_of_waves(waves, gram)
        _solve(gram, sums, size if is_fourier else 3)
        for function in range(1 if is_fourier else size):
            sums[function] += level


@inline
def _sort_by_place(u: Array, y: Array, count: int) -> None:
    """Shell-sort the points from 1 to `count`. NumPy's sort would take Numba many seconds to compile."""
    step = count
    while step > 1:
        step = step // 3 + 1 if step > 2 else 1
        for point in range(step + 1, count + 1):
            while point > step and u[point - step] > u[point]:
                u[point], u[point - step] = u[point - step], u[point]
                y[point], y[point - step] = y[point - step], y[point]
                point -= step


@inline
def _add(place: float, value: float, weight: float, is_fourier: bool, gram: Array, waves: Array, sums: Array) -> None:
    """Add a point to the normal equations. For a Fourier series, `waves` stands in for `gram`."""
    size = len(sums)
    if is_fourier:
        turn, wave = np.exp(2j * np.pi * place), complex(weight)
        waves[0] += weight
        sums[0] += weight * value
        for frequency in range(1, size):
            wave *= turn
            waves[frequency] += wave
            if 2 * frequency < size:
                sums[2 * frequency - 1] += value * wave.real
                sums[2 * frequency] += value * wave.imag
        return
    first = min(int(place * (size - 3)), size - 4)
    splines = _splines(place * (size - 3) - first, first, size - 4 - first)
    for i in range(4):
        sums[first + i] += weight * splines[i] * value
        for j in range(i + 1):
            gram[first + i, first + j] += weight * splines[i] * splines[j]


@inline
def _splines(t: float, n_before: int, n_after: int) -> tuple[float, float, float, float]:
    """Return the four splines at a share `t` of a knot interval, which has these numbers of others on either side."""
    left2, left3 = t + min(n_before, 1), t + min(n_before, 2)
    right1, right2, right3 = 1 - t, 1 - t + min(n_after, 1), 1 - t + min(n_after, 2)
    a, b = right1 / (right1 + left2), t / (right2 + t)  # This is de Boor's recurrence, unrolled.
    c, d, e = right1 * a / (right1 + left3), (left2 * a + right2 * b) / (right2 + left2), t * b / (right3 + t)
    return right1 * c, left3 * c + right2 * d, left2 * d + right3 * e, t * e


@inline
def _products_of_waves(waves: Array, gram: Array) -> None:
    """Fill the lower triangle by the product-to-sum identities. A sine is the real part of -i times a wave."""
    for i in range(len(gram)):
        for j in range(i + 1):
            high, low = (i + 1) // 2, (j + 1) // 2
            own, other = -1j if i and not i % 2 else 1 + 0j, -1j if j and not j % 2 else 1 + 0j
            gram[i, j] = (own * (other * waves[high + low] + other.conjugate() * waves[high - low])).real / 2


@inline
def _solve(gram: Array, sums: Array, band: int) -> None:
    """Solve in place by Cholesky's method, given the lower triangle of a matrix with `band` diagonals below its own."""
    size = len(sums)
    for i in range(size):
        for j in range(max(i - band, 0), i + 1):
            rest = gram[i, j]
            for k in range(max(i - band, 0), j):
                rest -= gram[i, k] * gram[j, k]
            gram[i, j] = rest * gram[j, j] if j < i else 1 / np.sqrt(rest)  # The diagonal holds reciprocals.
            sums[i] = sums[i] - gram[i, j] * sums[j] if j < i else sums[i] * gram[i, i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, min(i + band + 1, size)):
            sums[i] -= gram[j, i] * sums[j]
        sums[i] *= gram[i, i]
