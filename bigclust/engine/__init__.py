"""Runs passes on Dask: on this machine's threads, or on the cluster of the active `distributed.Client`."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from bigclust.core.engine import Progress
from bigclust.engine.resources import local_plan, reusing_temporaries
from bigclust.engine.threads import ThreadEngine


@contextmanager
def open_engine(
    memory: int | str | None = None,
    progress: Progress | None = None,
    task_bytes: int | None = None,
    *,
    local: bool = False,
) -> Iterator[ThreadEngine]:
    """Open an engine whose cache lasts for the `with` block. `memory` is the budget of each process.

    A `local` engine runs on threads even where a client is active.
    """
    plan, progress = local_plan(memory, task_bytes), progress or Progress()
    # A client cannot be active unless its library was imported, and that import is slow.
    if "distributed" in sys.modules and not local:
        from bigclust.engine.cluster import ClusterEngine, active_client

        if client := active_client():
            with (
                reusing_temporaries(plan),
                closing(ClusterEngine(client, plan, progress, memory, task_bytes)) as cluster,
            ):
                yield cluster
            return
    with reusing_temporaries(plan), closing(ThreadEngine(plan, progress)) as threads:
        yield threads
