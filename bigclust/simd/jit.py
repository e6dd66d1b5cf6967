"""The Numba decorators with which every loop in the package is compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bigclust.simd.kernel_cache import KernelCache

# `parallel` stays off because Dask supplies the threads, and `fastmath` because NaN marks a missing value.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and cache its machine code on disk."""
    compiled = njit(**_OPTIONS)(function)
    compiled._cache = KernelCache(function)  # Numba has no public way to choose a cache.
    return compiled


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only other compiled functions call, and inline it into them.

    Reference counting is off, so the function cannot allocate arrays.
    """
    return njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous read-only view, so that writable and memory-mapped arrays share one compiled signature."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
