"""Clustering for data that does not fit in memory, on Dask."""

import pkgutil
from typing import Any

from bigclust.registry import METHODS

__version__ = "0.2.0"

# Names are imported when first used, so that workers and `--help` never pay for scikit-learn.
_EXPORTS = {
    "InputError": "core.errors",
    "RunError": "core.errors",
    "Grouped": "api.grouped",
    "Prepare": "api.prepare",
    "load": "api.load",
    "read": "fit.dataset",
    "run": "pipeline.api",
    "linkage": "api.linkage",
    "distance_sums": "api.distances.matrices",
    "euclidean_distances": "api.distances.matrices",
    "find_duplicates": "api.distances.neighbours",
    "nearest_neighbors": "api.distances.neighbours",
    "pairwise_distances": "api.distances.matrices",
    "pairwise_distances_argmin_min": "api.distances.neighbours",
    "pairwise_kernels": "api.distances.matrices",
    "write_distances": "api.distances.writing",
    "MiniBatchKMeans": "api.estimators.mini_batch",
    "select_k": "api.select_k",
    **{name: f"api.estimators.{module}" for module, name in (entry[1].split(":") for entry in METHODS.values())},
}
__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return pkgutil.resolve_name("bigclust.metrics:")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'bigclust' has no attribute {name!r}")
    return pkgutil.resolve_name(f"bigclust.{_EXPORTS[name]}:{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "metrics"]
