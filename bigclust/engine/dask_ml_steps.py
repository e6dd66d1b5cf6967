"""Preparation steps that dask-ml fits. Only their fitted arrays are kept, as an affine transform."""

import pkgutil
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import dask
import numpy as np

from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError, check_choice
from bigclust.engine.lazy import to_array
from bigclust.prepare.linear import Affine

_MODULES = {
    "TruncatedSVD": "decomposition",
    "PCA": "decomposition",
    "IncrementalPCA": "decomposition",
    "RobustScaler": "preprocessing",
    "StandardScaler": "preprocessing",
    "MinMaxScaler": "preprocessing",
}


def build_step(step: Any) -> Any:
    """Return the dask-ml transformer for a name, or for a mapping of `name` and parameters."""
    parameters = dict(step) if isinstance(step, Mapping) else {"name": step}
    name = parameters.pop("name", None)
    check_choice("The name of a preparation step", name, _MODULES)
    try:
        transformer = pkgutil.resolve_name(f"dask_ml.{_MODULES[name]}:{name}")(**parameters)
    except TypeError as error:
        raise InputError(f"The preparation step {name} cannot take its parameters: {error}") from None
    if getattr(transformer, "random_state", 0) is None:
        transformer.random_state = 0
    return transformer


def fit_step(step: Any, blocks: Blocks) -> Affine:
    """Fit a step on the rows that have no missing value, and return it as an affine transform."""
    import dask.array as da

    transformer, width = build_step(step), blocks.width
    x = to_array(blocks, attrgetter("x"), blocks.dtype, width)
    if blocks.profile.has_missing:
        x = x[~da.isnan(x).any(axis=1)].compute_chunk_sizes()
    try:
        transformer.fit(x)
    except ValueError as error:
        raise InputError(f"The preparation step {type(transformer).__name__} failed: {error}") from error

    def transform(rows: Any) -> Any:
        return np.asarray(dask.compute(transformer.transform(da.from_array(rows)))[0], np.float64)

    mean = blocks.profile.mean
    offset = transform(np.stack([mean, mean]))[0]
    if hasattr(transformer, "components_"):
        matrix = np.asarray(transformer.components_, np.float64).T
        if getattr(transformer, "whiten", False):
            matrix = matrix / np.sqrt(transformer.explained_variance_)
        return Affine(mean, matrix, offset, mean)
    probe = np.sqrt(blocks.profile.variance) + (blocks.profile.variance == 0)
    slopes = (transform(np.stack([mean + probe] * 2))[0] - offset) / probe
    return Affine(mean, np.nan_to_num(slopes, posinf=1), np.nan_to_num(offset), mean)
