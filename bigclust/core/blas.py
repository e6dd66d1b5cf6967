"""Limits BLAS to one thread, for work that is already parallel or whose rounding must not depend on the core count."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """The limit holds for the whole process, so of several concurrent fits only the last to end may lift it."""

    def __init__(self) -> None:
        self._lock, self._n_holders, self._limits = threading.Lock(), 0, ExitStack()
        self._limited: ThreadpoolController | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if (libraries := _libraries(len(sys.modules))) is not self._limited:
                self._limits.enter_context(libraries.limit(limits=1, user_api="blas"))
            self._limited, self._n_holders = libraries, self._n_holders + 1
        try:
            yield
        finally:
            with self._lock:
                self._n_holders -= 1
                if not self._n_holders:
                    self._limited = None
                    self._limits.close()


one_blas_thread = _SharedLimit().held


@lru_cache(1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Find the loaded BLAS libraries. The search is slow, so it is repeated only after a new import."""
    return ThreadpoolController().select(user_api="blas")
