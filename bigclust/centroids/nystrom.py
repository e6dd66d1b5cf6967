"""The Nyström approximation (Williams and Seeger 2001) of a kernel matrix, from the kernels to a few landmarks.

Let `C` hold the kernels from the rows to the landmarks, and `A` those among the landmarks. The features `C @
inverse_sqrt(A)` then have the dot products `C A⁺ Cᵀ`.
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

_MIN_EIGENVALUE = 1e-10  # A share of the largest. Inverting smaller ones would mostly amplify rounding errors.
_BANDWIDTH_ROWS = 1024  # A round number that is ample for a quantile.


@stored("nystrom")
@dataclass(frozen=True)
class Nystrom:
    """A kernel function with its landmarks."""

    kernel: KernelFunction
    landmarks: Landmarks

    def to_landmarks(self, strip: Block) -> Array:
        """Return the kernel from each row to each landmark, in float64: the pseudo-inverse would ruin float32."""
        strip = self.landmarks.fill(strip)
        with np.errstate(over="ignore"):
            return self.kernel.matrix(strip.x.astype(np.float64, copy=False), self._x)

    def among_landmarks(self) -> Array:
        matrix = self.to_landmarks(Block(self._x))
        if not np.isfinite(matrix).all():
            raise InputError(f"The kernel {self.kernel.name!r} is not finite on these rows. Lower gamma or the degree.")
        return matrix

    def with_bandwidth(self, engine: Engine, blocks: Blocks, seed: Seed, rank: int, share: float) -> "Nystrom":
        """Choose `gamma` from a sample, so that the result does not depend on the data's unit.

        For a kernel of distances, `share` of the rows get a kernel of at least 1/e with the landmark that has `rank`
        nearer ones. For a kernel of dot products, that share of the rows get a scaled squared length of at most 1.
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
    """Return `R` such that `R @ R.T` is the pseudo-inverse. Negative eigenvalues, as of a sigmoid, are dropped."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _MIN_EIGENVALUE * np.abs(values).max()
    if not kept.any():
        raise InputError("The kernel has no positive eigenvalue on these rows. Change gamma or coef0.")
    return vectors[:, kept] / np.sqrt(values[kept])


def resolve_kernel(
    kernel: str | Callable[..., Any], settings: Mapping[str, Any], extra: Mapping[str, Any] | None
) -> KernelFunction:
    """Look up a kernel. It gets those of `gamma`, `degree` and `coef0` that it takes, and must take all of `extra`."""
    if settings["gamma"] is not None:
        check_number("gamma", settings["gamma"], strictly=True)
    if extra is not None and not isinstance(extra, Mapping):
        raise InputError(f"kernel_params must be a mapping of names to values, not {extra!r}.")
    taken = kernels.resolve(kernel).definition.defaults
    return kernels.resolve(kernel, {**{name: settings[name] for name in settings if name in taken}, **(extra or {})})


def has_gamma(gamma: float | None, extra: Mapping[str, Any] | None) -> bool:
    return gamma is not None or (extra or {}).get("gamma") is not None
