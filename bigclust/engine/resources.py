"""Decides how much of this machine a run may use, and when freed memory goes back to the system."""

import ctypes
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import dask
import numpy as np
import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from bigclust.core.errors import InputError
from bigclust.core.memory import RESERVED, MemoryPlan, plan_memory

_DEFAULT_SHARE = 0.6
_SHORT_OF_MEMORY = 0.6  # Dask pauses a worker at 0.8 of its limit.
_LARGEST_TEMPORARY = 8 * 2**20
_TIGHT_BUDGET = 3 * RESERVED  # A heuristic: a larger budget has a cache that can make room by spilling.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC_MMAP_THRESHOLD_MAX = 32 * 2**20
_tight_runs: list[MemoryPlan] = []


def stated_budget(memory: int | str | None) -> int | None:
    """Return `memory`, or else Dask's setting `bigclust.memory`, in bytes."""
    memory = dask.config.get("bigclust.memory", None) if memory is None else memory
    try:
        return None if memory is None else parse_bytes(memory)
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise InputError(f"The memory budget must be a size such as 4GB, not {memory!r}.") from None


def local_plan(memory: int | str | None, task_bytes: int | None) -> MemoryPlan:
    """Plan this process's memory. Without a stated budget, it may use a share of what is available."""
    budget = stated_budget(memory)
    if budget is None:
        available = min([psutil.virtual_memory().available, *cgroup_limits(Path("/"))])
        budget = max(int(_DEFAULT_SHARE * available), 2 * RESERVED)
    return plan_memory(budget, dask.config.get("num_workers", None) or CPU_COUNT, task_bytes)


def scratch_folder() -> str:
    return dask.config.get("temporary-directory", None) or tempfile.gettempdir()


def cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the memory limit of each control group that this process is in, as containers, Slurm and systemd set."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        mount, names = ("memory", ["memory.limit_in_bytes"]) if controllers else ("", ["memory.max", "memory.high"])
        if not controllers or "memory" in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group, name in product((own, *own.parents), names):
                with suppress(OSError, ValueError):  # There is no such file, or it says "max".
                    yield int((root / "sys/fs/cgroup" / mount / group / name).read_text())


@contextmanager
def reusing_temporaries(plan: MemoryPlan) -> Iterator[None]:
    """Make glibc keep the memory of temporary arrays and, during a run on a tight budget, of no larger ones."""
    np.empty(_LARGEST_TEMPORARY, np.uint8)  # It keeps arrays of a size only once it has freed one.
    if plan.budget >= _TIGHT_BUDGET:
        yield
        return
    _tight_runs.append(plan)
    fix_malloc_thresholds()  # Left to adapt, it keeps up to two blocks for each of Zarr's idle threads.
    try:
        yield
    finally:
        _tight_runs.pop()
        if not _tight_runs:  # glibc cannot adapt again, so it is left at the highest threshold that it would reach.
            fix_malloc_thresholds(_GLIBC_MMAP_THRESHOLD_MAX)


def fix_malloc_thresholds(largest: int = _LARGEST_TEMPORARY) -> None:
    """Make glibc keep freed arrays up to this size. On a worker, Dask's settings stop it from keeping any."""
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, largest)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, 2 * largest)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def release_memory_if_short(room: float) -> None:
    """Give freed memory back to the system if this process is close to using `room` bytes.

    Arrow's allocator and glibc's keep what tasks have freed, some 100 MB a thread, which speeds up later tasks.
    """
    if resident_bytes() < _SHORT_OF_MEMORY * room:
        return
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
