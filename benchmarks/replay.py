"""Records the tasks of a fit, and simulates them on more cores than this machine has. `benchmarks.scaling` runs it."""

import heapq
import math
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cloudpickle
import dask
import numpy as np

from benchmarks.harness import local_workers
from bigclust.engine.cluster import LARGE_JOB_BYTES

CORES_PER_WORKER = 8
NETWORK, STORAGE = 1.25e9, 0.5e9
"""The bytes a second that one worker can exchange with another, and read from storage or scratch."""
WORKER_CACHE = 16e9
SECONDS_PER_TASK, SECONDS_PER_PASS = 0.001, 0.02
"""The scheduler's overheads, rounded from `benchmarks.scaling blocks`."""


class Pass(NamedTuple):
    stage: str
    block_seconds: list[float]
    merge_seconds: float
    """The mean time of one merge."""
    state_bytes: int
    result_bytes: int


def _fit(method, parameters, path):
    import bigclust as bc

    return getattr(bc, method)(**parameters).fit(bc.read(path))


def _first_file(path):
    return min(Path(path).glob("*.parquet"))


def record(method, parameters, path):
    """Fit on one thread. Return the passes that a cluster would run, and the CPU seconds of everything else."""
    from bigclust.engine.threads import ThreadEngine

    passes, in_passes, run = [], [], ThreadEngine._run

    def timed(function, seconds):
        def call(*arguments):
            started, result = time.thread_time(), function(*arguments)
            seconds.append(time.thread_time() - started)
            return result

        return call

    def recording(engine, parts, graphs, job, stage, *, on_driver):
        if on_driver:
            return run(engine, parts, graphs, job, stage, on_driver=True)
        started, blocks, merges = time.process_time(), [], []
        watched = job._replace(work=timed(job.work, blocks), merge=timed(job.merge, merges))
        result = run(engine, parts, graphs, watched, stage, on_driver=False)
        passes.append(Pass(stage, blocks, float(np.mean(merges or 0)), _pickled_bytes(job), _pickled_bytes(result)))
        in_passes.append(time.process_time() - started)
        return result

    with dask.config.set(num_workers=1):
        _fit(method, parameters, _first_file(path))  # This loads the kernels.
        with patch.object(ThreadEngine, "_run", recording):
            started = time.process_time()
            _fit(method, parameters, path)
    return {"passes": passes, "driver": time.process_time() - started - sum(in_passes)}


def _pickled_bytes(value):
    buffers = []
    return len(cloudpickle.dumps(value, 5, buffers.append)) + sum(buffer.raw().nbytes for buffer in buffers)


def simulate(recorded, n_cores, input_bytes, repeats=1, cores_per_worker=CORES_PER_WORKER):
    """Return the seconds of the recorded fit on `n_cores`, if each block of the input stood for `repeats` of them."""
    n_workers, seconds = -(-n_cores // cores_per_worker), recorded["driver"]
    bytes_per_worker = input_bytes * repeats / n_workers
    for number, (_, blocks, merge, state_bytes, result_bytes) in enumerate(recorded["passes"]):
        n_blocks = len(blocks) * repeats
        n_tasks = n_blocks / min(16, max(1, n_blocks // (4 * n_cores)))
        compute = _makespan(blocks, n_cores) if repeats == 1 else max(sum(blocks) * repeats / n_cores, *blocks)
        unread = bytes_per_worker if number == 0 else max(bytes_per_worker - WORKER_CACHE, 0)
        seconds += max(compute + merge * n_blocks / n_cores, unread / STORAGE, n_tasks * SECONDS_PER_TASK)
        # The state spreads by doubling. The results merge a few at a time, and the last goes to the driver.
        n_busy, fan_in = min(n_workers, n_blocks), 2 if state_bytes > LARGE_JOB_BYTES else 8
        n_hops = 1 + min(n_busy - 1, fan_in - 1) * math.ceil(math.log(n_busy, fan_in))
        seconds += state_bytes / NETWORK * (2 + math.log2(n_busy)) + n_hops * (result_bytes / NETWORK + merge)
        seconds += SECONDS_PER_PASS
    return seconds


def _makespan(seconds, n_cores):
    ends = [0.0] * n_cores
    for duration in seconds:
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def on_workers(method, parameters, path, n_workers):
    """Time a fit on real workers, with the driver's and scheduler's share of CPU and the critical path."""
    from distributed import get_task_stream

    with local_workers(n_workers) as client:
        _fit(method, parameters, _first_file(path))

        def clocks():
            return np.array([time.perf_counter(), time.process_time(), sum(client.run(time.process_time).values())])

        with get_task_stream() as stream:
            before = clocks()
            _fit(method, parameters, path)
            seconds, driver, workers = clocks() - before
    return {
        "seconds": seconds,
        "share": driver / (driver + workers),
        "critical": seconds - _parallel_seconds(stream.data),
    }


def _parallel_seconds(tasks):
    """Return what endless workers could save: in each pass, the time that its blocks took beyond the longest task."""
    passes = defaultdict(list)
    for task in tasks:
        if isinstance(task["key"], tuple) and task["key"][0].startswith("bigclust-block"):
            passes[task["key"][0]] += [(s["start"], s["stop"]) for s in task["startstops"] if s["action"] == "compute"]
    return sum(np.ptp(spans) - np.diff(spans).max() for spans in passes.values())
