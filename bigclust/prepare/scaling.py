"""Puts numeric columns on one scale."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.profile import Profile
from bigclust.core.stored import stored
from bigclust.simd.columns import rescale
from bigclust.simd.jit import frozen

SCALES = "auto", "standard", "minmax", "none"
_HEAVY_KURTOSIS = 12  # The normal distribution has 3, and the exponential 9.
_CLIP = 4.0
_FEWEST_CELLS = 512
_HARMLESS_DEVIATIONS = _HEAVY_KURTOSIS**0.5  # No column within this many of its mean can have such a kurtosis.


@stored("scaling")
@dataclass(frozen=True)
class Scaling:
    """`(x - shift) * scale`. The `heavy` columns then take an asinh, are standardised, and are clipped."""

    shift: Array
    scale: Array
    heavy: Array
    heavy_mean: Array
    heavy_scale: Array
    clip: float = _CLIP

    def apply(self, x: Array, out: Array) -> None:
        """Into the first columns of `out`."""
        # Short rows would leave the vector lanes idle, so several are taken as one.
        together = _FEWEST_CELLS // x.shape[1] if x.shape == out.shape else 0
        if n_rows := len(x) - len(x) % together if together > 1 else 0:
            shift, scale = (frozen(np.tile(values, together)) for values in (self.shift, self.scale))
            rescale(frozen(x[:n_rows]).reshape(-1, len(shift)), shift, scale, out[:n_rows].reshape(-1, len(shift)))
        rescale(frozen(x[n_rows:]), frozen(self.shift), frozen(self.scale), out[n_rows:])
        for first in range(0, len(x) if len(self.heavy) else 0, rows := 1 + 2**17 // out.shape[1]):
            strip = out[first : first + rows]
            tamed = np.arcsinh(strip[:, self.heavy])
            tamed -= self.heavy_mean.astype(out.dtype)
            tamed *= self.heavy_scale.astype(out.dtype)
            strip[:, self.heavy] = np.clip(tamed, -self.clip, self.clip, out=tamed)


def fit_scaling(kind: str, profile: Profile, scaled: Array, get_sample: Callable[[], Block]) -> Scaling:
    """`scaled` marks the columns to scale. A sample is drawn only if some column may have a heavy tail."""
    deviation = np.sqrt(profile.variance)
    shift, spread = (profile.low, profile.high - profile.low) if kind == "minmax" else (profile.mean, deviation)
    varies = scaled & (profile.high > profile.low) & (spread > 0)
    shift, scale = np.where(scaled & (profile.seen > 0), shift, 0), 1 / np.where(varies, spread, 1)
    reach = np.maximum(profile.high - profile.mean, profile.mean - profile.low)
    suspects = np.flatnonzero(varies & (reach > _HARMLESS_DEVIATIONS * deviation) & (kind == "auto"))
    tails = {}
    if len(suspects):
        sample = get_sample()
        for column, values in zip(suspects, sample.x.T[suspects].astype(np.float64), strict=True):
            seen = ~np.isnan(values)
            if seen.any() and (tail := _tail(values[seen], sample.mass()[seen], deviation[column])):
                shift[column], scale[column], *tails[column] = tail
    means, scales = np.array(list(tails.values())).reshape(-1, 2).T
    return Scaling(shift, scale, np.array(list(tails), np.intp), means, scales)


def _tail(values: Array, mass: Array, deviation: float) -> tuple[float, float, float, float] | None:
    """For a heavy tail: the shift and scale before the asinh, and the mean and scale after it."""
    mass = mass / mass.sum()
    squares = np.square((values - mass @ values) / deviation)
    variance = mass @ squares
    # A sample far narrower than the whole column has missed rare, huge values.
    if variance > 0.5 and mass @ np.square(squares) <= _HEAVY_KURTOSIS * variance**2:
        return None
    centre = _median(values, mass)
    differs = values != centre
    if not differs.any():
        return centre, 1 / deviation, 0, 1
    # Many such columns are mostly one value, so their usual robust spreads are 0.
    spread = _median(np.abs(values[differs] - centre), mass[differs])
    tamed = np.arcsinh((values - centre) / spread)
    mean = mass @ tamed
    return centre, 1 / spread, mean, 1 / np.sqrt(mass @ np.square(tamed - mean))


def _median(values: Array, mass: Array) -> float:
    return float(np.quantile(values, 0.5, weights=mass, method="inverted_cdf"))
