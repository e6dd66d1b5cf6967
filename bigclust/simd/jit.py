"""The two ways in which a function is compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Never parallel=True: Dask supplies the threads. Never full fastmath: NaN marks a missing value.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the machine code on disk."""
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba found no writable cache folder.
        return njit(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It counts no references, so it cannot allocate."""
    return njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A contiguous read-only view, so that writable and mapped arrays share one compiled signature."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
