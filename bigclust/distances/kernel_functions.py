"""The table of kernel functions, which are similarities between rows. To add one, add an entry to `KERNELS`.

They are used like the metrics in `metrics`. As in scikit-learn, `gamma` defaults to 1 over the number of columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import check_number
from bigclust.core.stored import stored
from bigclust.distances import formulas, maps, metrics
from bigclust.distances.base import NO_PARAMETERS, PairwiseFunction, Parameters, look_up
from bigclust.distances.compiled import sparse as sparse_loops

_STRIP_CELLS = 2**16  # Dot products are transformed in strips, chosen to stay in the processor's cache.


def _exponential_decay(distances: Array, parameters: Parameters) -> Array:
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


def _identity(values: Array, _: Parameters) -> Array:
    return values


class KernelDefinition(NamedTuple):
    """An entry of `KERNELS`: how a kernel is computed, and what is known of its values."""

    transform: Callable[[Array, Parameters], Array]
    """Computes the kernel from the distances under `metric`, or else from the dot products. It may overwrite them."""
    defaults: Parameters = NO_PARAMETERS
    metric: str | None = None
    embed: Callable[[Block, Parameters], Block] = maps.unchanged
    """The map of each row before dot products are taken."""
    non_negative: bool = False
    definite: bool = True
    """Whether its matrices are positive semidefinite under the default parameters."""


KERNELS = {
    "rbf": KernelDefinition(_exponential_decay, {"gamma": None}, "sqeuclidean", non_negative=True),
    "laplacian": KernelDefinition(_exponential_decay, {"gamma": None}, "manhattan", non_negative=True),
    "exponential": KernelDefinition(
        _exponential_decay, {"gamma": 1, "distance": None, "distance_params": None}, "euclidean", non_negative=True
    ),
    "chi2": KernelDefinition(_exponential_decay, {"gamma": 1}, "chi2", non_negative=True),
    "linear": KernelDefinition(_identity),
    "polynomial": KernelDefinition(_polynomial, {"gamma": None, "coef0": 1, "degree": 3}),
    "sigmoid": KernelDefinition(_sigmoid, {"gamma": None, "coef0": 1}, definite=False),
    "cosine": KernelDefinition(_identity, embed=maps.normalised),
    "matching": KernelDefinition(_identity, embed=maps.binarised, non_negative=True),
}
_ALIASES = {"gaussian": "rbf", "poly": "polynomial"}


@stored("kernel function")
@dataclass(frozen=True, eq=False)
class KernelFunction(PairwiseFunction):
    """A kernel function with its parameters."""

    metric: metrics.Metric | None = None
    """The distance that the kernel is a function of, or None if it is a function of dot products."""

    @property
    def definition(self) -> KernelDefinition:
        """The kernel's entry in `KERNELS`. Nothing is assumed about a user's function."""
        return KERNELS[self.name] if isinstance(self.name, str) else KernelDefinition(_identity, definite=False)

    def fit(self, engine: Engine, blocks: Blocks) -> Self:
        return replace(self, metric=self.metric.fit(engine, blocks)) if self.metric else self

    def embed(self, block: Block) -> Block:
        return self.metric.embed(block) if self.metric else self.definition.embed(block, self.parameters)

    def values(self, x: Block, y: Block) -> Array:
        if not isinstance(self.name, str):
            return formulas.user_function(self.name, x, y, self.parameters)
        inner = self.metric.values(x, y) if self.metric else formulas.products(x, y, self.parameters)
        return self._transform(inner, x)

    def fill(self, x: Block, y: Block, out: Array) -> Array:
        """Write the matrix into `out`. Dot products go there in one call, which is faster than many small pieces."""
        if self.metric or callable(self.name) or x.has_missing or y.has_missing or is_sparse(x.x) != is_sparse(y.x):
            return super().fill(x, y, out)
        products = out[: x.n_rows, : y.n_rows]
        if is_sparse(x.x):
            sparse_loops.all_pairs(x.x, y.x, products)
        else:
            np.matmul(x.x, y.x.T, out=products)
        if self.definition.transform is not _identity:
            for strip in np.array_split(products, 1 + products.size // _STRIP_CELLS):
                strip[:] = self._transform(strip, x)
        return out

    def _transform(self, inner: Array, x: Block) -> Array:
        gamma = self.parameters.get("gamma")
        settings = {**self.parameters, "gamma": 1 / x.x.shape[1] if gamma is None else gamma}
        return self.definition.transform(inner, settings)


def resolve(kernel: str | Callable[..., float], parameters: Parameters | None = None) -> KernelFunction:
    """Return the kernel that has this name, or that wraps a function `kernel(row, other, **parameters)`.

    Bad parameters raise `InputError`.
    """
    if callable(kernel):
        return KernelFunction(kernel, dict(parameters or {}))
    name, settings = look_up("kernel", kernel, parameters, KERNELS, _ALIASES)
    for key, least in ("gamma", 0), ("degree", 1), ("coef0", -np.inf):
        if settings.get(key) is not None:
            check_number(key, settings[key], least)
            settings[key] = float(settings[key])
    distance = settings.pop("distance", None) or KERNELS[name].metric
    metric = metrics.resolve(distance, settings.pop("distance_params", None)) if distance else None
    return KernelFunction(name, settings, metric)


def base_metric(function: PairwiseFunction) -> metrics.Metric:
    """Return the metric whose definition says which kinds of data a metric or a kernel accepts."""
    metric = function.metric if isinstance(function, KernelFunction) else function
    return metric if isinstance(metric, metrics.Metric) else metrics.SQUARES
