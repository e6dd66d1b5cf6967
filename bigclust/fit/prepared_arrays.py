"""Remembers which preparation made an array, so that a model fitted on that array can also label raw tables.

The arrays stay plain NumPy or Dask arrays, as scikit-learn's pipelines expect, so they are known by their identity.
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


_ORIGINS: dict[int, tuple[Any, RawInput]] = {}


def remember_origin(array: Any, origin: RawInput) -> None:
    _ORIGINS[id(array)] = fingerprint(array), origin
    weakref.finalize(array, _ORIGINS.pop, id(array), None)


def origin_of(data: Any) -> RawInput | None:
    """Return what `data` was prepared from, unless it has been changed in place since."""
    known, origin = _ORIGINS.get(id(data), (None, None))
    return origin if origin and known == fingerprint(data) else None


def fingerprint(data: Any) -> Any:
    """Return a few rows of an array in memory, or a Dask array's name, by which to tell that it has been refilled."""
    if isinstance(data, np.ndarray):
        return data[:: 1 + len(data) // 16].tobytes()
    return data.name if is_instance(data, "dask.array", "Array") else None
