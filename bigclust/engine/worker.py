"""What runs on a cluster's worker, beside the tasks."""

import math
import weakref
from functools import partial
from typing import Any

from distributed import get_worker

from bigclust.core.memory import MemoryPlan, plan_memory
from bigclust.engine.cache import Cache, close_cache
from bigclust.engine.resources import fix_malloc_thresholds, local_plan, release_memory_if_short

_HEADROOM = 0.25  # A worker pauses at 80% of its limit.


def worker_plan(budget: int | None, task_bytes: int | None, dask_worker: Any = None) -> MemoryPlan:
    """Plan a worker's memory, within both `budget` and the worker's own limit."""
    worker = dask_worker or get_worker()
    limits = budget, worker.memory_manager.memory_limit
    budget = min(filter(None, limits), default=None) or local_plan(None, task_bytes).budget
    plan = plan_memory(budget, worker.state.nthreads, task_bytes)
    return plan._replace(cache=max(0, plan.cache - int(_HEADROOM * budget)))


def worker_cache(budget: int | None, task_bytes: int | None) -> Cache:
    """Create a run's cache on the worker that calls this."""
    fix_malloc_thresholds()
    plan = worker_plan(budget, task_bytes)
    return Cache(plan.cache, get_worker().local_directory, plan.threads, partial(release_on_worker, get_worker()))


def release_on_worker(dask_worker: Any) -> None:
    """Give freed memory back to the system. Otherwise Dask may pause the worker for it, and never resume it."""
    release_memory_if_short(dask_worker.memory_manager.memory_limit or math.inf)


def anchor(run: str) -> object:
    """Return a task result that frees the run's cache when Dask forgets it, as it does if the driver dies."""
    held = _Anchor()
    weakref.finalize(held, close_cache, run)
    return held


class _Anchor:
    """The result of `anchor`. If Dask spills it for lack of memory, that frees the cache too."""
