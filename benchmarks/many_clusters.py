"""k-means with thousands of clusters on real vectors, beside SuperKMeans and faiss. Times include every row's label.

python -m benchmarks.many_clusters VECTORS K [fast] [balanced] [thorough] [flat] [two_levels] [faiss]
python -m benchmarks.many_clusters VECTORS K lake MILLIONS_OF_ROWS ...

VECTORS is a .npy file, or a Parquet file with a list column named `embedding`. A lake is drawn from the vectors' first
128 columns, with noise, and is clustered by the command line under `--memory 2GB`.
"""

import json
import sys
import time
from contextlib import redirect_stderr
from datetime import datetime
from functools import partial

import numpy as np

from benchmarks.harness import WORK, command_line, isolated, lake, print_header, print_row


def load(path):
    if path.endswith(".npy"):
        return np.load(path)
    import pyarrow.parquet as pq

    column = pq.read_table(path, columns=["embedding"])["embedding"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), -1).copy()


def ours(effort, x, k):
    import bigclust as bc

    model = bc.KMeans(k, effort=effort, random_state=0).fit(x)
    return model.cluster_centers_, model.labels_


def superkmeans(hierarchical, x, k):
    """On all rows, and with the faster of its two ways to label them."""
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, x.shape[1], hierarchical, sampling_fraction=1.0, max_points_per_cluster=len(x))
    centres = model.train(x)
    return centres, model.assign_training_points(x, centres)


def faiss(x, k):
    import faiss

    model = faiss.Kmeans(x.shape[1], k, niter=10, min_points_per_centroid=1, max_points_per_centroid=len(x))
    model.train(x)
    return model.centroids, model.index.search(x, 1)[1][:, 0]


CONTENDERS = {effort: partial(ours, effort) for effort in ("fast", "balanced", "thorough")} | {
    "flat": partial(superkmeans, False),
    "two_levels": partial(superkmeans, True),
    "faiss": faiss,
}


def fit(contender, path, k):
    x = load(path)
    CONTENDERS[contender](x[:12_000], 512)  # This loads the libraries and kernels.
    started = time.perf_counter()
    centres, labels = CONTENDERS[contender](x, k)
    seconds = time.perf_counter() - started
    pieces = np.array_split(np.arange(len(x)), 100)
    cost = sum(np.square(x[rows] - centres[labels[rows]]).sum(dtype=float) for rows in pieces)
    return {"seconds": seconds, "cost": cost / len(x)}


def jittered_lake(path, n_files):
    """A quarter of a million rows a file. The noise has 0.3 of the vectors' standard deviation."""
    import pyarrow as pa

    vectors = load(path)[:, :128].copy()

    def rows(number):
        generator = np.random.default_rng(number)
        x = vectors[generator.integers(len(vectors), size=250_000)]
        x += 0.3 * vectors.std() * generator.standard_normal(x.shape, dtype="float32")
        return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), 128)})

    return lake(f"jittered-{n_files}", n_files, rows)


def whole_job(folder, k):
    """Return run.json's inertia, and the longest wait between two lines of progress."""
    flags = "-k", k, "--memory", "2GB", "--log", "json", "--overwrite", "--out", WORK / "many-clusters"
    with open(log := WORK / "many-clusters.log", "w") as file, redirect_stderr(file):
        record = command_line("fit", folder, *flags)
    times = [datetime.fromisoformat(json.loads(line)["time"]).timestamp() for line in log.read_text().splitlines()]
    return {"cost": record["inertia"] / record["n_rows"], "silence": np.diff(times).max()}


if __name__ == "__main__":
    path, k, *chosen = sys.argv[1:]
    if chosen[:1] == ["lake"]:
        print_header("Millions of rows", "Seconds", "Mean squared distance", "Peak MB", "Longest silence")
        for millions in map(int, chosen[1:]):
            result = isolated(whole_job, jittered_lake(path, 4 * millions), k)
            print_row(millions, result["wall"], result["cost"], round(result["peak"] / 1e6), result["silence"])
    else:
        print_header(f"k = {int(k):,}", "Seconds", "Mean squared distance", "Peak MB")
        for contender in chosen or CONTENDERS:
            result = isolated(fit, contender, path, int(k))
            print_row(contender, result["seconds"], f"{result['cost']:.4f}", round(result["peak"] / 1e6))
