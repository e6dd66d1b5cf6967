"""The Nyström map (Williams and Seeger 2001): a kernel between all rows, from their kernels to a few landmarks.

With `C` the rows' kernels to the landmarks and `A` the landmarks' own, `C @ root(A)` has dot products `C A⁺ Cᵀ`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.centroids.landmarks import Landmarks
from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_number
from bigclust.core.points import squared_norms
from bigclust.core.random import Seed
from bigclust.core.stored import stored
from bigclust.core.summary import sample
from bigclust.distances import kernel_functions as kernels
from bigclust.distances.kernel_functions import KernelFunction

_LEAST_EIGENVALUE = 1e-10  # As a share of the largest. Inverting less would amplify rounding more than it adds.
_BANDWIDTH_ROWS = 1024


@stored("nystrom")
@dataclass(frozen=True)
class Nystrom:
    kernel: KernelFunction
    landmarks: Landmarks

    def to_landmarks(self, strip: Block) -> Array:
        """In float64, since the pseudo-inverse would lose all the digits of float32."""
        strip = self.landmarks.fill(strip)
        with np.errstate(over="ignore"):
            return self.kernel.matrix(strip.x.astype(np.float64, copy=False), self._x)

    def among_landmarks(self) -> Array:
        matrix = self.to_landmarks(Block(self._x))
        if not np.isfinite(matrix).all():
            raise InputError(f"The kernel {self.kernel.name!r} is not finite on these rows. Lower gamma or the degree.")
        return matrix

    def with_bandwidth(self, engine: Engine, blocks: Blocks, seed: Seed, rank: int, share: float) -> "Nystrom":
        """Takes `gamma` from a sample, so that the unit does not matter.

        For `share` of the rows, a kernel of distances is at least 1/e at the landmark that has `rank` nearer ones.
        One of dot products counts the squared lengths of that share as at most 1.
        """
        if "gamma" not in self.kernel.definition.defaults:
            return self
        rows = self.landmarks.fill(sample(engine, blocks, _BANDWIDTH_ROWS, seed))
        x, metric = rows.x.astype(np.float64), self.kernel.metric
        sizes = np.partition(metric.matrix(x, self._x), rank)[:, rank] if metric else squared_norms(x)
        size = 1.0
        if (some := sizes > 0).any():
            size = float(np.quantile(sizes[some], share, weights=rows.mass()[some], method="inverted_cdf"))
        return replace(self, kernel=replace(self.kernel, parameters={**self.kernel.parameters, "gamma": 1 / size}))

    @cached_property
    def _x(self) -> Array:
        return self.landmarks.x.astype(np.float64, copy=False)


def inverse_sqrt(matrix: Array) -> Array:
    """`R`, with `R @ R.T` the pseudo-inverse. Negative eigenvalues, as of a sigmoid kernel, are dropped."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _LEAST_EIGENVALUE * np.abs(values).max()
    if not kept.any():
        raise InputError("The kernel has no positive eigenvalue on these rows. Change gamma or coef0.")
    return vectors[:, kept] / np.sqrt(values[kept])


def resolve_kernel(
    kernel: str | Callable[..., Any], settings: Mapping[str, Any], more: Mapping[str, Any] | None
) -> KernelFunction:
    """Of an estimator's `gamma`, `degree` and `coef0`, a kernel takes those it has. It must take all of `more`."""
    if settings["gamma"] is not None:
        check_number("gamma", settings["gamma"], strictly=True)
    if more is not None and not isinstance(more, Mapping):
        raise InputError(f"kernel_params must be a mapping of names to values, not {more!r}.")
    taken = kernels.resolve(kernel).definition.defaults
    return kernels.resolve(kernel, {**{name: settings[name] for name in settings if name in taken}, **(more or {})})


def has_gamma(gamma: float | None, more: Mapping[str, Any] | None) -> bool:
    return gamma is not None or (more or {}).get("gamma") is not None
