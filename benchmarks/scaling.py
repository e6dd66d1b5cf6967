"""What a cluster's size costs: the overhead for each block, small workers, checkpoints, and many cores.

python -m benchmarks.scaling [blocks] [small_workers] [checkpoints] [resuming] [replay [ESTIMATOR ...]]
"""

import operator
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

import numpy as np
import psutil

from benchmarks import replay
from benchmarks.harness import (
    WORK,
    best_time,
    blob_lake,
    command_line,
    high_water,
    isolated,
    print_header,
    print_row,
    two_workers,
)
from tests.servers import DaskProcesses


@contextmanager
def separate_cluster():
    """With a scheduler of its own, whose logs would otherwise count as the driver's memory."""
    with tempfile.TemporaryDirectory() as folder:
        processes = DaskProcesses(folder)
        try:
            with processes.client() as client, client.as_current():
                client.wait_for_workers(2)
                yield
        finally:
            processes.stop()


def empty_passes(n_blocks, on_cluster):
    from bigclust.core.block import Block
    from bigclust.core.blocks import Blocks, Part
    from bigclust.core.engine import call
    from bigclust.engine import open_engine

    parts = [Part(partial(list, [Block(np.ones((1, 2)))]), 1)] * n_blocks
    with separate_cluster() if on_cluster else nullcontext(), open_engine() as engine:
        blocks = engine.cache(Blocks(parts, 2, np.dtype(float)))
        one_pass = partial(engine.fold, blocks, call, operator.add, operator.attrgetter("n_rows"))
        seconds, before = best_time(one_pass, 3)[0], psutil.Process().memory_info().rss
        best_time(one_pass, 27)
        return {"seconds": seconds, "before": before, "after": psutil.Process().memory_info().rss}


def on_small_workers(lake, method):
    with two_workers("600MB") as client:
        workers = set(client.nthreads())
        flags = "--method", method, "--cluster", client.scheduler.address, "--scale", "none", "--overwrite"
        record = command_line("fit", lake, "-k", 64, *flags, "--out", WORK / "small-workers")
        peaks = client.run(high_water)
        return {
            "seconds": record["timings"]["total"],
            "restarts": len(workers - set(peaks)),
            "worker": max(peaks.values()),
        }


def with_checkpoints(lake, interval):
    import dask

    flags = "--set=model.refine=false", "--set=model.tol=0", "--set=model.max_iter=30", "--no-report", "--overwrite"
    with dask.config.set({"bigclust.checkpoint-interval": interval}):
        return command_line("fit", lake, "-k", 64, "--scale", "none", *flags, "--out", WORK / "checkpoints")["timings"]


def resumed(*flags):
    """The seconds of a whole run, and those lost if it is killed four fifths of the way."""
    out = WORK / "resumed"
    arguments = "fit", blob_lake(2), *flags, "--scale=none", "--no-report", "--out", out
    shutil.rmtree(out, ignore_errors=True)
    whole = isolated(command_line, *arguments)["wall"]
    shutil.rmtree(out)
    with suppress(subprocess.TimeoutExpired):
        isolated(command_line, *arguments, limit=0.8 * whole)
    return whole, isolated(command_line, *arguments)["wall"] - 0.2 * whole


def replayed(title, method, parameters, path):
    """Print real and simulated seconds on one and two workers, and simulated ones on more."""
    recorded, nbytes = isolated(replay.record, method, parameters, path), _bytes_of(path)
    real = [isolated(replay.on_workers, method, parameters, path, count) for count in (1, 2)]
    # The real runs read from the page cache, so their simulations have no bytes to fetch.
    pairs = [f"{run['seconds']:.1f} ({replay.simulate(recorded, n, 0, 1, 1):.1f})" for n, run in enumerate(real, 1)]
    more = [replay.simulate(recorded, n_cores, nbytes) for n_cores in (16, 128, 1024)]
    ten_terabytes = replay.simulate(recorded, 1024, nbytes, round(1e13 / nbytes))
    print_row(title, *pairs, f"{real[1]['share']:.0%}", real[1]["critical"], *more, round(ten_terabytes))


def _bytes_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


REPLAYED = {
    "KMeans": ("KMeans", {"n_clusters": 64}),
    "KMeans1000": ("KMeans", {"n_clusters": 1000}),
    **{name: (name, {"n_clusters": 64}) for name in ("BisectingKMeans", "FuzzyCMeans", "KernelKMeans")},
    **{
        name: (name, {"n_clusters": 64})
        for name in ("SpectralClustering", "AgglomerativeClustering", "StreamingKMeans")
    },
    "GaussianMixture": ("GaussianMixture", {"n_components": 64, "covariance_type": "diag"}),
    "HDBSCAN": ("HDBSCAN", {}),
}


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["blocks", "small_workers", "checkpoints", "resuming", "replay"]
    if "blocks" in chosen:
        print_header("Blocks", "Engine", "ms a block and pass", "Driver's MB after 3 passes", "After 30")
        for count, on_cluster in (10_000, False), (1000, True), (10_000, True):
            found = isolated(empty_passes, count, on_cluster)
            sizes = (round(found[moment] / 1e6) for moment in ("before", "after"))
            print_row(f"{count:,}", "two workers" if on_cluster else "threads", 1000 * found["seconds"] / count, *sizes)
    if "small_workers" in chosen:
        print_header("12.8 GB on two 600 MB workers", "Seconds", "Restarts", "A worker's peak MB")
        for method in "spectral", "kmeans", "hierarchical":
            found = isolated(on_small_workers, blob_lake(200), method)
            print_row(method, found["seconds"], found["restarts"], round(found["worker"] / 1e6))
    if "checkpoints" in chosen:
        print_header("Checkpoints", "Seconds to fit")
        for title, interval in ("never", "1 day"), ("after every pass", 0):
            print_row(title, min(isolated(with_checkpoints, blob_lake(), interval)["fit"] for _ in range(2)))
    if "resuming" in chosen:
        print_header("1M x 32", "Seconds undisturbed", "Repeated after a kill")
        for flags in "-k1000", "-k64 --method=spectral", "-k64 --method=hierarchical --set=model.summary_size=12000":
            print_row(flags, *resumed(*flags.split()))
    if "replay" in chosen:
        real = "One worker (simulated)", "Two", "Driver's share", "Critical path"
        print_header("10M x 32", *real, "16 cores", "128", "1,024", "10 TB on 1,024")
        for title in [name for name in chosen if name in REPLAYED] or REPLAYED:
            method, parameters = REPLAYED[title]
            replayed(title, method, {**parameters, "random_state": 0}, blob_lake())
