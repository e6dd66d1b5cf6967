"""Remembers which preparation made an array, so that a model fitted on that array can also label raw tables.

The arrays stay plain arrays or DataFrames, as scikit-learn's pipelines expect, so they are known by their identity.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.stored import stored
from bigclust.fit.containers import is_instance
from bigclust.fit.drift import Snapshot
from bigclust.prepare.preparation import Preparation


@stored("raw-input")
@dataclass(frozen=True)
class RawInput:
    """The input from which an array was prepared."""

    preparation: Preparation
    training: Snapshot


_MARK = "prepared_by_bigclust"
_ORIGINS: dict[int, tuple[Any, RawInput]] = {}


def remember_origin(array: Any, origin: RawInput) -> None:
    _ORIGINS[id(array)] = fingerprint(array), origin
    weakref.finalize(array, _ORIGINS.pop, id(array), None)
    if is_instance(array, "pandas", "DataFrame"):
        array.attrs[_MARK] = True


def is_prepared(data: Any) -> bool:
    """Return whether `data` is known to hold prepared rows. pandas passes its mark on to slices and copies."""
    return id(data) in _ORIGINS or (is_instance(data, "pandas", "DataFrame") and _MARK in data.attrs)


def origin_of(data: Any) -> RawInput | None:
    """Return what `data` was prepared from, unless it has been changed in place since."""
    known, origin = _ORIGINS.get(id(data), (None, None))
    return origin if origin and known == fingerprint(data) else None


def fingerprint(data: Any) -> Any:
    """Return a few rows of an array in memory, or a Dask array's name, by which to tell that it has been refilled."""
    if isinstance(data, np.ndarray):
        return data[:: 1 + len(data) // 16].tobytes()
    if is_instance(data, "pandas", "DataFrame") or is_instance(data, "polars", "DataFrame"):
        return list(data.columns), data[:: 1 + len(data) // 16].to_numpy().tobytes()
    return data.name if is_instance(data, "dask.array", "Array") else None
