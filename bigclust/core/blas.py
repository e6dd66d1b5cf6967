"""Limits BLAS to one thread, for work that is already parallel or whose rounding must not depend on the core count."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[Any]:
    return _libraries(len(sys.modules)).limit(limits=1, user_api="blas")


@lru_cache(1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Find the loaded BLAS libraries. The search is slow, so it is repeated only after a new import."""
    return ThreadpoolController()
