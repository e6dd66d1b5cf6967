"""The table of kernels, or similarities. Adding one is adding an entry to `KERNELS`.

    kernel = resolve("rbf", {"gamma": 0.5})   # checks the settings; also takes a function of two rows
    kernel = kernel.fit(engine, blocks)       # checks the data; needed where a metric under it learns something
    kernel.matrix(x, y)                       # arrays, CSR or `Block`s, in memory

A `KernelFunction` is `stored`. `gamma` is 1 over the number of columns unless it is given, as in
scikit-learn. `KERNELS[name].defaults` lists the parameters that a kernel takes, and any other is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import check_choice, check_number
from bigclust.core.stored import stored
from bigclust.distances import formulas, maps, metrics
from bigclust.distances.base import NO_PARAMETERS, PairwiseFunction, Parameters, with_defaults
from bigclust.distances.compiled import sparse as sparse_pairs

_STRIP_CELLS = 2**15


def _decay(distances: Array, parameters: Parameters) -> Array:
    distances *= -parameters["gamma"]
    return np.exp(distances, out=distances)


def _affine(products: Array, parameters: Parameters) -> Array:
    products *= parameters["gamma"]
    products += parameters["coef0"]
    return products


def _polynomial(products: Array, parameters: Parameters) -> Array:
    base, degree = _affine(products, parameters), parameters["degree"]
    if degree not in range(2, 8):
        return np.power(base, degree, out=base)
    raised = base * base  # NumPy's power is many times slower than a few products.
    for _ in range(int(degree) - 2):
        raised *= base
    return raised


def _sigmoid(products: Array, parameters: Parameters) -> Array:
    return np.tanh(_affine(products, parameters), out=products)


def _as_they_are(values: Array, _: Parameters) -> Array:
    return values


class KernelDefinition(NamedTuple):
    transform: Callable[[Array, Parameters], Array]
    """The kernel, from the distances under `metric` or else from the dot products. It may overwrite them."""
    defaults: Parameters = NO_PARAMETERS
    metric: str | None = None
    embed: Callable[[Block, Parameters], Block] = maps.unchanged
    """The map before dot products."""
    non_negative: bool = False
    definite: bool = True
    """Whether its matrices are positive semidefinite, with the default parameters."""


KERNELS = {
    "rbf": KernelDefinition(_decay, {"gamma": None}, "sqeuclidean", non_negative=True),
    "laplacian": KernelDefinition(_decay, {"gamma": None}, "manhattan", non_negative=True),
    "exponential": KernelDefinition(
        _decay, {"gamma": 1, "distance": None, "distance_params": None}, "euclidean", non_negative=True
    ),
    "linear": KernelDefinition(_as_they_are),
    "polynomial": KernelDefinition(_polynomial, {"gamma": None, "coef0": 1, "degree": 3}),
    "sigmoid": KernelDefinition(_sigmoid, {"gamma": None, "coef0": 1}, definite=False),
    "cosine": KernelDefinition(_as_they_are, embed=maps.unit),
    "matching": KernelDefinition(_as_they_are, embed=maps.flags, non_negative=True),
}
_ALIASES = {"gaussian": "rbf", "poly": "polynomial"}


@stored("kernel function")
@dataclass(frozen=True, eq=False)
class KernelFunction(PairwiseFunction):
    metric: metrics.Metric | None = None
    """The distance that it falls with, if it is a function of one."""

    @property
    def definition(self) -> KernelDefinition:
        """Of a user's function, nothing is known."""
        return KERNELS[self.name] if isinstance(self.name, str) else KernelDefinition(_as_they_are, definite=False)

    @property
    def basis(self) -> metrics.Metric:
        return self.metric or metrics.SQUARES

    def fit(self, engine: Engine, blocks: Blocks) -> Self:
        return replace(self, metric=self.metric.fit(engine, blocks)) if self.metric else self

    def embed(self, block: Block) -> Block:
        return self.metric.embed(block) if self.metric else self.definition.embed(block, self.parameters)

    def values(self, x: Block, y: Block) -> Array:
        if not isinstance(self.name, str):
            return formulas.each_pair(self.name, x, y, self.parameters)
        inner = self.metric.values(x, y) if self.metric else formulas.products(x, y, self.parameters)
        return self.definition.transform(inner, self._settings(x))

    def uses_blas(self, x: Block, y: Block) -> bool:
        return self._of_products and not (x.has_missing or y.has_missing or is_sparse(x.x) or is_sparse(y.x))

    def fill(self, x: Block, y: Block, out: Array) -> Array:
        """Dot products go straight into `out`, and are shaped there."""
        target = out[: x.n_rows, : y.n_rows]
        if self.uses_blas(x, y):
            np.matmul(x.x, y.x.T, out=target)
        elif self._of_products and is_sparse(x.x) and is_sparse(y.x) and target.flags.c_contiguous:
            sparse_pairs.products(x.x, y.x, target)
        else:
            return super().fill(x, y, out)
        if self.definition.transform is not _as_they_are:
            step, settings = 1 + _STRIP_CELLS // max(y.n_rows, 1), self._settings(x)
            for first in range(0, x.n_rows, step):
                target[first : first + step] = self.definition.transform(target[first : first + step], settings)
        return out

    @property
    def _of_products(self) -> bool:
        return isinstance(self.name, str) and self.metric is None

    def _settings(self, x: Block) -> Parameters:
        gamma = self.parameters.get("gamma")
        return {**self.parameters, "gamma": 1 / x.x.shape[1] if gamma is None else gamma}


def resolve(
    kernel: str | Callable[..., float] | KernelFunction, parameters: Parameters | None = None
) -> KernelFunction:
    """A kernel by its name, or a function `kernel(row, other, **parameters)`. Raises `InputError` for bad settings."""
    if isinstance(kernel, KernelFunction):
        return kernel
    if callable(kernel):
        return KernelFunction(kernel, dict(parameters or {}))
    check_choice("kernel", kernel, [*KERNELS, *_ALIASES])
    name = _ALIASES.get(kernel, kernel)
    settings = with_defaults(f"the kernel {kernel!r}", parameters, KERNELS[name].defaults)
    for key, least in ("gamma", 0), ("degree", 1), ("coef0", -np.inf):
        if settings.get(key) is not None:
            check_number(key, settings[key], least)
            settings[key] = float(settings[key])
    distance = settings.pop("distance", None) or KERNELS[name].metric
    metric = metrics.resolve(distance, settings.pop("distance_params", None)) if distance else None
    return KernelFunction(name, settings, metric)
