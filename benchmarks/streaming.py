"""StreamingKMeans against MiniBatchKMeans and batch k-means: python -m benchmarks.streaming [CASE...] [events]"""

import itertools
import sys
import time
from collections import Counter

import numpy as np

from benchmarks.harness import DATA, blobs, isolated, print_header, print_row

BLOBS = {
    # name: rows, columns, clusters, the spread of their centres, type, rows in a batch
    "usual": (10_000_000, 32, 64, 1.0, "float32", 10_000),
    "short": (1_000_000, 32, 64, 1.0, "float32", 10_000),
    "small batches": (3_000_000, 20, 30, 2.0, "float64", 1000),
    "large batches": (10_000_000, 12, 50, 2.0, "float32", 100_000),
    "narrow": (8_000_000, 2, 7, 10.0, "float64", 4096),
    "overlapping": (4_000_000, 24, 48, 0.3, "float32", 8000),
    "noise": (4_000_000, 6, 100, 0.0, "float32", 20_000),
    "many columns": (1_000_000, 300, 20, 0.5, "float32", 5000),
    "wide": (2_000_000, 128, 256, 1.0, "float32", 10_000),
}
FILES = {
    # name: clusters, rows in a batch
    "pendigits": (10, 1000),
    "nycflights13_flights": (20, 2000),
    "kddcup99_10pct": (16, 5000),
}


def rows_of(case):
    """Return shuffled rows, their planted clusters if any, the number of clusters to find, and the batch size."""
    if case in BLOBS:
        *shape, size = BLOBS[case]
        x, planted, _ = blobs(*shape)
        return x, planted if shape[3] else None, shape[2], size
    import pandas as pd

    x = pd.read_parquet(DATA / f"real/{case}.parquet").select_dtypes("number")
    x = x.dropna().to_numpy(np.float64)
    x = np.random.default_rng(0).permutation(x[:, x.std(axis=0) > 0])
    return np.ascontiguousarray((x - x.mean(axis=0)) / x.std(axis=0)), None, *FILES[case]


def cost_of(centres, x):
    from bigclust.core.block import Block
    from bigclust.core.points import Points

    return float(Points(centres.astype(x.dtype)).nearest(Block(x))[1].sum())


def feed(model, x, size):
    """Stream `x` through the model. Return the seconds until its centres have been read, and their inertia."""
    started = time.perf_counter()
    for first in range(0, len(x), size):
        model.partial_fit(x[first : first + size])
    centres = model.cluster_centers_
    return time.perf_counter() - started, cost_of(centres, x)


def compare(case):
    from sklearn.cluster import MiniBatchKMeans

    from bigclust import KMeans, StreamingKMeans

    x, planted, k, size = rows_of(case)
    batch = KMeans(k, random_state=0).fit(x)
    rows = []
    for order in "shuffled", "sorted":
        if order == "sorted":
            x = x[np.argsort((batch.labels_ if planted is None else planted).astype(np.int16), kind="stable")]
        runs = []
        for kind in StreamingKMeans, MiniBatchKMeans:
            feed(kind(k), x[: 100_000 + 2 * size], size)
            runs.append(feed(kind(k, random_state=0), x, size))
        (ours, _), (theirs, _) = runs
        shape = f"{case}: {len(x):,} x {x.shape[1]} {x.dtype}, {k}, {size:,}" if order == "shuffled" else ""
        rows.append([shape, order, ours, theirs, theirs / ours, *(f"{c / batch.inertia_ - 1:+.1%}" for _, c in runs)])
    return {"rows": rows}


def batches_to_report(seed, width, k, size, share, gap):
    """Return the batches until a cluster that is `gap` deviations away is reported, and the false reports."""
    from bigclust import StreamingKMeans

    generator = np.random.default_rng([7, seed])
    centres = generator.normal(size=(k, width)) * (30 if width < 4 else 18 / width**0.5)
    outward = centres[np.linalg.norm(centres, axis=1).argmax()]
    new = outward * (1 + gap / np.linalg.norm(outward))
    model, start = StreamingKMeans(k + seed % 2, random_state=seed), int(generator.integers(20, 60))
    for step in range(start + 10):
        x = centres[generator.integers(k, size=size)]
        x[generator.random(size) < share * (step >= start)] = new
        model.partial_fit(x + generator.normal(size=x.shape))
    emerged = [event for event in model.events_ if event.kind == "emerged"]
    delays = [event.row // size - start for event in emerged if np.linalg.norm(event.centre - new) < 0.7 * gap]
    return min(delays, default=np.inf), len(emerged) - len(delays[:1])


def events():
    shapes = itertools.product((2, 9, 40, 120), (5, 24), (1000, 8000), (0.25, 0.02), (7, 12, 25))
    delays, false = zip(*(batches_to_report(seed, *shape) for seed, shape in enumerate(shapes)), strict=True)
    counts = Counter(min(delay, 4) for delay in delays)
    print_header("Trials", "In the first batch", "Second", "Third", "Later or never", "False or repeated reports")
    print_row(len(delays), *(counts[delay] for delay in (1, 2, 3, 4)), sum(false))


if __name__ == "__main__":
    names = sys.argv[1:] or [*BLOBS, *FILES, "events"]
    times = "Seconds", "MiniBatchKMeans", "Ratio"
    print_header("Rows x columns, k, batch", "Order", *times, "Excess cost", "Its excess")
    for case in names:
        for row in isolated(compare, case)["rows"] if case != "events" else ():
            print_row(*row)
    if "events" in names:
        events()
