"""Scales numeric columns: standardisation, min-max scaling, and an asinh transform for heavy tails."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bigclust.core.block import Array, Block, join_short_rows
from bigclust.core.blocks import even_slices
from bigclust.core.profile import Profile
from bigclust.core.stored import stored
from bigclust.simd.columns import rescale
from bigclust.simd.jit import frozen

SCALES = "auto", "standard", "minmax", "none"
HEAVY_KURTOSIS = 12  # The normal distribution has 3, and the exponential 9.
CLIP = 4.0  # In standard deviations. It is a heuristic.
# A column whose values all lie within this many standard deviations of its mean cannot reach that kurtosis.
_LIGHT_TAIL_DEVIATIONS = HEAVY_KURTOSIS**0.5
_STRIP_CELLS = 2**17  # This many values stay in the processor's cache.

Observe = Callable[[Array], Iterable[tuple[int, Array, Array]]]
"""Takes the positions of some columns, and yields each with a sample of its values and their weights."""


@stored("scaling")
@dataclass(frozen=True)
class Scaling:
    """The transform `(x - shift) * scale`.

    The heavy-tailed columns then take an asinh, and are standardised and clipped.
    """

    shift: Array
    scale: Array
    heavy: Array
    """The indices of the heavy-tailed columns."""
    heavy_mean: Array
    heavy_scale: Array
    clip: float = CLIP

    def apply(self, x: Array) -> Array:
        out = np.empty_like(x)
        for (view, n), (target, _) in zip(join_short_rows(x), join_short_rows(out), strict=True):
            rescale(frozen(view), frozen(np.tile(self.shift, n)), frozen(np.tile(self.scale, n)), target)
        if not len(self.heavy):
            return out
        for rows in even_slices(len(x), 1 + _STRIP_CELLS // out.shape[1]):
            strip = out[rows]
            transformed = np.arcsinh(strip[:, self.heavy])
            transformed -= self.heavy_mean.astype(out.dtype)
            transformed *= self.heavy_scale.astype(out.dtype)
            strip[:, self.heavy] = np.clip(transformed, -self.clip, self.clip, out=transformed)
        return out


def fit_scaling(kind: str, profile: Profile, scaled: Array, observe: Observe) -> Scaling:
    """Fit the columns in the mask `scaled`. Only those that may have a heavy tail are observed."""
    deviation = np.sqrt(profile.variance)
    shift, spread = (profile.low, profile.high - profile.low) if kind == "minmax" else (profile.mean, deviation)
    varies = scaled & (profile.high > profile.low) & (spread > 0)
    shift, scale = np.where(scaled & (profile.seen > 0), shift, 0), 1 / np.where(varies, spread, 1)
    max_deviation = np.maximum(profile.high - profile.mean, profile.mean - profile.low)
    candidates = np.flatnonzero(varies & (max_deviation > _LIGHT_TAIL_DEVIATIONS * deviation) & (kind == "auto"))
    tails = {}
    for column, values, mass in observe(candidates) if len(candidates) else ():
        seen = ~np.isnan(values)
        if seen.any() and (tail := _fit_heavy_tail(values[seen].astype(np.float64), mass[seen], deviation[column])):
            shift[column], scale[column], *tails[column] = tail
    means, scales = np.array(list(tails.values())).reshape(-1, 2).T
    return Scaling(shift, scale, np.array(list(tails), np.intp), means, scales)


def sampled_values(get_sample: Callable[[], Block], columns: Array) -> Iterator[tuple[int, Array, Array]]:
    """Observe columns in one sample of rows."""
    sample = get_sample()
    return ((column, values, sample.mass()) for column, values in zip(columns, sample.x.T[columns], strict=True))


def _fit_heavy_tail(values: Array, mass: Array, deviation: float) -> tuple[float, float, float, float] | None:
    """Return the shift and scale before the asinh, and the mean and scale after it, or None for a light tail."""
    mass = mass / mass.sum()
    squares = np.square((values - mass @ values) / deviation)
    variance = mass @ squares
    # If the sample varies far less than the whole column, it has missed rare, huge values, so the tail is heavy.
    if variance > 0.5 and mass @ np.square(squares) <= HEAVY_KURTOSIS * variance**2:
        return None
    centre = _weighted_median(values, mass)
    differs = values != centre
    if not differs.any():
        return centre, 1 / deviation, 0, 1
    # Such columns are often mostly one value, which would make the usual median absolute deviation 0.
    spread = _weighted_median(np.abs(values[differs] - centre), mass[differs])
    transformed = np.arcsinh((values - centre) / spread)
    mean = mass @ transformed
    return centre, 1 / spread, mean, 1 / np.sqrt(mass @ np.square(transformed - mean))


def _weighted_median(values: Array, mass: Array) -> float:
    # NumPy's weighted quantile gives the same, but its overhead counts where each of many small groups is scaled.
    order = np.argsort(values)
    cumulative = mass[order].cumsum()
    return float(values[order[np.searchsorted(cumulative / cumulative[-1], 0.5)]])
